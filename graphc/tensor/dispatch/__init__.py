"""What NumPy's own functions do when they are given a variable."""
