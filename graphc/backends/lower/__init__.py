"""From a graph to a ``Program``: a planner for each op, and the passes that finish it."""
