"""Choosing the values of a loop's body that its gradient reads back instead of computing again."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any

from graphc import scalar
from graphc.control.demand import Demand
from graphc.control.loop import OpenScan
from graphc.control.sizes import Sizes
from graphc.graph import Variable
from graphc.graph.traversal import toposort
from graphc.tensor import BatchedDot, Dot
from graphc.tensor.nnet.correlation import CorrelationOp


def worth_storing(loop: OpenScan, sizes: Mapping[Variable, Sizes]) -> list[Any]:
    """List the body's products, which cost less to store than to compute again.

    A product that is only a term of a sum is represented by that sum. Left out are those
    that may change their shape, and those that a step may not need.
    """
    nodes, readers = toposort(loop.results()), collections.defaultdict(list)
    for node in nodes:
        for x in node.inputs:
            readers[x].append(node)
    stored = []
    for x in (n.out for n in nodes if isinstance(n.op, (Dot, BatchedDot, CorrelationOp))):
        while len(readers[x]) == 1 and getattr(readers[x][0].op, "scalar_op", None) == scalar.add:
            x = readers[x][0].out
        stored.append(x)
    demand = Demand(loop.results())
    return [x for x in dict.fromkeys(stored) if None not in sizes[x] and demand.is_certain(x)]
