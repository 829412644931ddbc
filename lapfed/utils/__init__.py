"""Small parts that know nothing of sources or strategies."""
