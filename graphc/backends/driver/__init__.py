"""Running a ``Program``: its memory, and the Python function that takes its steps."""
