"""Plans: for given shapes and strides, a run of nodes as one straight-line Python function."""
