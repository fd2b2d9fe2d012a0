"""Ops that only the optimizer adds."""
