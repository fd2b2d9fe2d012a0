"""Graphs from C-like text."""
