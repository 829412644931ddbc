"""The data sets that lapfed knows by name."""
