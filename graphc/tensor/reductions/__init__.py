"""Folding along axes, and what is composed of that."""
