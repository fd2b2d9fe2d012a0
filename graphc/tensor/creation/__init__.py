"""Tensors made from sizes."""
