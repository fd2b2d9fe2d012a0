"""The workloads, each written once against a small namespace that every system provides."""

from benchmarks.workloads import dense, everyday, fusion, loops, models, others
from benchmarks.workloads.registry import WORKLOADS

SETS = ("fusion", "small", "model", "loops", "dense", "everyday", "other")

# Sorted in place, so that a workload which registers later is found too.
for _name in sorted(WORKLOADS, key=lambda name: SETS.index(WORKLOADS[name].group)):
    WORKLOADS[_name] = WORKLOADS.pop(_name)
