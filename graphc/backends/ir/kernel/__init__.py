"""``Kernel``: a typed nest of loops, which schedules transform and renderers print."""
