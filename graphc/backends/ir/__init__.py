"""The three forms of a computation below the graph: ``Program``, ``Loop`` and ``Kernel``."""
