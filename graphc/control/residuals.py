"""Choosing the values of a loop's body that its gradient reads back instead of computing again."""

from __future__ import annotations

import collections
from typing import Any

from graphc import scalar
from graphc.config import change_flags
from graphc.control.loop import Loop
from graphc.graph import Apply, Variable
from graphc.graph.traversal import ancestors, toposort
from graphc.tensor import BatchedDot, Dot, TensorType
from graphc.tensor.nnet.correlation import CorrelationOp
from graphc.tensor.shapes import Shape, ShapeAt


def _decided_by(node: Apply) -> list[Any]:
    """List the inputs whose values, and not only their shapes, may decide the outputs' shapes."""
    shapes = [
        [TensorType("int64", ())() for _ in range(getattr(x.type, "ndim", 0))] for x in node.inputs
    ]
    try:
        sizes = [size for shape in node.op.infer_shape(node, shapes) for size in shape or [None]]
    except NotImplementedError:
        return node.inputs
    if any(size is None for size in sizes):
        return node.inputs
    reached = set(ancestors([size for size in sizes if isinstance(size, Variable)], node.inputs))
    return [x for x in node.inputs if x in reached]


def _changing_shapes(loop: Loop) -> set[Any]:
    """Find the body's values whose shape may differ from one step to the next."""
    values, shapes = {*loop.sequences, *loop.initial}, set[Any]()
    for node in toposort(loop.results()):
        if values.isdisjoint(node.inputs):
            continue
        if not shapes.isdisjoint(node.inputs) or not values.isdisjoint(_decided_by(node)):
            shapes.update(node.outputs)
        if not isinstance(node.op, (Shape, ShapeAt)) or node.inputs[0] in shapes:
            values.update(node.outputs)
    return shapes


def worth_storing(loop: Loop) -> list[Any]:
    """List the body's products, which cost less to store than to compute again.

    A product that is only a term of a sum is represented by that sum.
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
    with change_flags(compute_test_value="off"):
        changing = _changing_shapes(loop) if stored else ()
    return [x for x in dict.fromkeys(stored) if x not in changing]
