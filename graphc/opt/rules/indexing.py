"""Slices and indexed writes."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.variable import applies
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.tensor import (
    Elemwise,
    IncSubtensor,
    Scatter,
    Subtensor,
    TensorVariable,
    inc_subtensor,
    stack,
    take_along_axis,
    zeros_like,
)
from graphc.tensor.indexing.slicing import SYMBOLIC, Slice, fill_pattern
from graphc.tensor.indexing.sorting import ArgSort, ArgTopK, Sort
from graphc.tensor.known import constant_value, uniform_value
from graphc.tensor.shaping.shapes import MakeVector, ShapeAt

_MOST_SELECTED = 256


@rule(
    Subtensor,
    examples=[
        lambda x: x[:],
        lambda x: x[0::1],
        lambda x: x[::-1][::-1],
        lambda x: x[: x.shape[0]],
    ],
)
def remove_whole_slice(node: Apply[Subtensor]) -> Any:
    """A slice that takes everything is removed, and so are two reversals."""
    x, *bounds = node.inputs
    if x.owner is not None and x.owner.op == node.op and node.op.pattern == (Slice(step=-1),):
        return x.owner.inputs[0]
    for axis, cut in enumerate(fill_pattern(node.op.pattern, bounds)):
        if not isinstance(cut, slice) or cut.start not in (None, 0) or cut.step not in (None, 1):
            return None
        reader = getattr(cut.stop, "owner", None)
        to_the_end = reader and reader.inputs == [x] and reader.op == ShapeAt(axis)
        if cut.stop is not None and not to_the_end:
            return None
    return x


@rule(
    Subtensor,
    examples=[lambda x: stack([x.sum(), x.size])[1], lambda x: stack([x.size, x.size + 1])[::-1]],
)
def pick_from_vector(node: Apply[Subtensor]) -> Any:
    """Indexing a vector that was made of scalars picks from those."""
    source = node.inputs[0].owner
    if (
        source is None
        or not isinstance(source.op, MakeVector)
        or node.nin > 1
        or not node.op.pattern
    ):
        return None
    (key,) = fill_pattern(node.op.pattern, [])
    if isinstance(key, slice):
        return source.op(*source.inputs[key])
    return source.inputs[key] if -source.nin <= key < source.nin else None


@rule(Subtensor, examples=[lambda x: x.argsort(1)[:, 1:3], lambda x: x.sort(0)[-2:]])
def select_ends_of_sort(node: Apply[Subtensor]) -> TensorVariable | None:
    """If only a few elements at one end of a sort are read, those are selected."""
    ordered, pattern = node.inputs[0], node.op.pattern
    if not (applies(source := ordered.owner, ArgSort) or applies(source, Sort)):
        return None
    axis, (x,) = source.op.axis, source.inputs
    readers = [reader for reader, _ in ordered.clients]
    ends = [_end_read_by(reader, axis) if isinstance(reader, Apply) else 0 for reader in readers]
    if min(ends) * max(ends) <= 0 or abs(count := max(ends, key=abs)) > _MOST_SELECTED:
        return None
    places = ArgTopK(axis)(x, np.int64(count))
    selected = places if isinstance(source.op, ArgSort) else take_along_axis(x, places, axis)
    return Subtensor(pattern)(selected, *node.inputs[1:])


def _end_read_by(node: Apply, axis: int) -> int:
    """Say how many of the last elements a slice lies within, or minus that of the first; else 0."""
    if not isinstance(node.op, Subtensor) or axis >= len(node.op.pattern):
        return 0
    cut = node.op.pattern[axis]
    if not isinstance(cut, Slice):
        return 0 if isinstance(cut, str) else -cut - (cut >= 0)
    if SYMBOLIC in cut or cut.step not in (None, 1):
        return 0
    start, stop = cut.start or 0, -1 if cut.stop is None else cut.stop
    return -stop if 0 <= start < stop else -start if start < 0 and stop < 0 else 0


def sparse_increments(x: TensorVariable) -> list[Apply[IncSubtensor | Scatter]]:
    """List the nodes that compute ``x`` by adding to parts of an array of zeros, from the first."""
    nodes: list[Apply[IncSubtensor | Scatter]] = []
    while applies(node := x.owner, IncSubtensor) or applies(node, Scatter):
        if node.op.set_instead_of_inc or (nodes and len(x.clients) != 1):
            return []
        nodes, x = [node, *nodes], node.inputs[0]
    return nodes if uniform_value(x) == 0 else []


def _scaled_increment(x: TensorVariable) -> tuple[list[Apply[IncSubtensor | Scatter]], Any]:
    for factor, other in (pair, pair[::-1]) if (pair := operands_of(x, scalar.mul)) else ():
        scale = constant_value(factor)
        if (
            scale is not None
            and np.isfinite(scale)
            and other.type == x.type
            and len(other.clients) == 1
        ):
            return sparse_increments(other), scale
    return sparse_increments(x), None


@rule(
    scalar.add,
    scalar.sub,
    stage="specialize",
    examples=[
        lambda x: x + inc_subtensor(zeros_like(x)[1:], x[:-1]),
        lambda x: x - 2 * inc_subtensor(zeros_like(x)[x.argsort(0)[:, :1].ravel()], 1),
    ],
)
def add_sparse_increment(node: Apply[Elemwise]) -> Any:
    """Adding an array that is zero but for some parts touches only those parts."""
    subtracts = node.op.scalar_op == scalar.sub
    for base, change in (node.inputs, node.inputs[::-1])[: 2 - subtracts]:
        increments, scale = _scaled_increment(change)
        if increments and base.type == change.type == node.out.type and len(change.clients) == 1:
            if base.dtype == "bool" and subtracts:
                return None
            for step in increments:
                amount = step.inputs[1] if scale is None else step.inputs[1] * scale
                base = step.op(base, -amount if subtracts else amount, *step.inputs[2:])
            return base
    return None
