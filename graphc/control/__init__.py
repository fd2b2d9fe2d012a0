"""Ops that hold an inner graph: loops, branches, and graphs packed as ops."""

from graphc.control.builders import OpFromGraph, as_op, clone, graph_replace
from graphc.control.checkpointing import checkpoint
from graphc.control.scanning import (
    OrderedUpdates,
    foldl,
    foldr,
    map,
    reduce,
    scan,
    scan_checkpoints,
    until,
)
