"""The workloads, each written once against a small namespace that every system provides."""

from benchmarks.workloads import dense, fusion, loops, models, others
from benchmarks.workloads.registry import WORKLOADS as _UNSORTED

SETS = ("fusion", "small", "model", "loops", "dense", "other")
WORKLOADS = dict(sorted(_UNSORTED.items(), key=lambda item: SETS.index(item[1].group)))
