"""``Program``: typed steps over views whose sizes are expressions."""
