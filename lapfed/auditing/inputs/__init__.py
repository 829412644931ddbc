"""Find the sources whose inputs differ from the others'."""
