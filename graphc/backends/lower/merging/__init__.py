"""Making one kernel of several steps."""
