"""Choosing the values of a loop's body that its gradient reads back instead of computing again."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphc import scalar
from graphc.control.demand import Demand
from graphc.control.loop import OpenScan
from graphc.control.sizes import Sizes
from graphc.graph import Apply, Variable
from graphc.graph.op import UpdateOp
from graphc.graph.traversal import toposort
from graphc.tensor import (
    BatchedDot,
    DimShuffle,
    Dot,
    Elemwise,
    Gather,
    Join,
    Rebroadcast,
    Reshape,
    Subtensor,
)
from graphc.tensor.nnet.correlation import CorrelationOp

_KEEP_THE_SCALE = (DimShuffle, Elemwise, Join, Rebroadcast, Reshape, Subtensor)


def _feeding_states(loop: OpenScan, nodes: Sequence[Apply]) -> set[Variable]:
    """Find the values that reach a state through no reduction or product, so are about its size."""
    found = set(loop.following.values())
    for node in reversed(nodes):
        if isinstance(node.op, _KEEP_THE_SCALE) and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


def _products(loop: OpenScan, nodes: Sequence[Apply]) -> Iterator[Variable]:
    """A product that is only a term of a sum is represented by that sum."""
    readers, feeding = collections.defaultdict(list), _feeding_states(loop, nodes)
    for node in nodes:
        for x in node.inputs:
            readers[x].append(node)
    for x in (n.out for n in nodes if isinstance(n.op, (Dot, BatchedDot, CorrelationOp))):
        while len(readers[x]) == 1 and getattr(readers[x][0].op, "scalar_op", None) == scalar.add:
            x = readers[x][0].out
        if x in feeding:
            yield x


def _parts_of_tables(loop: OpenScan, nodes: Sequence[Apply]) -> list[Variable]:
    """List what a step reads of the states that it changes only in parts."""
    tables = set[Variable]()
    for state, y in loop.following.items():
        versions = []
        while y.owner and isinstance(y.owner.op, UpdateOp):
            versions += [y, y := y.owner.inputs[0]]
        tables.update(versions if y is state else ())
    return [n.out for n in nodes if isinstance(n.op, (Subtensor, Gather)) and n.inputs[0] in tables]


def worth_storing(loop: OpenScan, sizes: Mapping[Variable, Sizes]) -> list[Any]:
    """Products cost less to store than to compute again, and parts less than a whole state.

    Left out are the values that may change their shape, and those that a step may not need.
    """
    nodes, demand = toposort(loop.results()), Demand(loop.results())
    stored = dict.fromkeys([*_products(loop, nodes), *_parts_of_tables(loop, nodes)])
    return [x for x in stored if None not in sizes[x] and demand.is_certain(x)]
