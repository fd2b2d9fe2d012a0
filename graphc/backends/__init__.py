"""The ways to run an optimized graph."""
