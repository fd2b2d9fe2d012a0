"""Ops that choose between tensors, or check them."""
