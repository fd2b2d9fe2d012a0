"""Shapes without the values behind them, fills that need no memory, and merged views."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from graphc import scalar
from graphc.graph import Apply, Variable
from graphc.graph.op import apply_shape_rule
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.opt.rules.folding import ALWAYS
from graphc.tensor import (
    Alloc,
    CAReduce,
    DimShuffle,
    Elemwise,
    Rebroadcast,
    Reshape,
    Shape,
    TensorType,
    TensorVariable,
    addbroadcast,
    alloc,
    cast,
    fill,
    ones_like,
    unbroadcast,
)
from graphc.tensor.creation.filled import Extent
from graphc.tensor.reductions.reduction import without_axes
from graphc.tensor.shaping.expectations import CheckGradientShape
from graphc.tensor.shaping.shapes import (
    MakeVector,
    ShapeAt,
    as_size,
    constant_size,
    product_of,
    size_at,
    sizes_of,
)

_LONGEST_UPDATE = 32


@rule(Shape, examples=[lambda x: x.shape])
def shape_as_sizes(node: Apply) -> Any:
    """A shape is a vector of sizes, each of which can be folded by itself."""
    (x,) = node.inputs
    if not isinstance(x.type, TensorType):
        return None
    return MakeVector("int64")(*sizes_of(x))


def _inferred_size(x: TensorVariable, axis: int) -> TensorVariable | None:
    node = x.owner
    if x.type.shape[axis] is not None:
        return as_size(x.type.shape[axis])
    if node is None or x.index is None:
        return None
    try:
        shapes = [sizes_of(v) if isinstance(v.type, TensorType) else None for v in node.inputs]
        shape = apply_shape_rule(node.op.infer_shape, node, shapes)[x.index]
    except NotImplementedError:
        return None
    return None if shape is None or shape[axis] is None else as_size(shape[axis])


@rule(ShapeAt, examples=[lambda x: scalar.exp(x).T.shape[0], lambda x: x[1:].shape[0]])
def fold_size(node: Apply[ShapeAt]) -> Any:
    """A size is computed from the sizes of the inputs, so ``f(x).shape`` does not compute ``f``."""
    x, axis, path = node.inputs[0], node.op.axis, []
    while True:
        # Remembering where each walk ended keeps a long chain from being walked again and again.
        shortcut = vars(x).setdefault("size_sources", {}).get(axis)
        if shortcut is not None and getattr(shortcut[0], "clients", None):
            x, axis = shortcut
        size = _inferred_size(x, axis)
        if size is None or size.owner is None or not isinstance(size.owner.op, ShapeAt):
            break
        path.append((x, axis))
        x, axis = size.owner.inputs[0], size.owner.op.axis
    for visited, own in path:
        vars(visited).setdefault("size_sources", {})[own] = x, axis
    return size if size is not None or x is node.inputs[0] else size_at(x, axis)


def _has_sizes(x: TensorVariable, sizes: Sequence[TensorVariable]) -> bool:
    """Say whether the graph shows a tensor to have these sizes."""
    for axis, wanted in enumerate(sizes):
        own = size_at(x, axis)
        if own.owner is not None and (folded := fold_size.propose(own.owner)) is not None:
            own = folded
        if own.owner is not None and wanted.owner is not None:
            if (
                not isinstance(own.owner.op, ShapeAt)
                or own.owner.op != wanted.owner.op
                or own.owner.inputs[0] is not wanted.owner.inputs[0]
            ):
                return False
        elif constant_size(own) is None or constant_size(own) != constant_size(wanted):
            return False
    return True


def _meets_its_variable(node: Apply) -> bool:
    """Say whether elementwise ops join a gradient with its variable, as most updates do."""
    gradient, *sizes = node.inputs
    readers = [(k, size.owner) for k, size in enumerate(sizes) if not gradient.broadcastable[k]]
    if _unfilled(gradient) is not gradient:  # the update would drop the fill, and its shape
        return False
    if not all(reader and reader.op == ShapeAt(axis) for axis, reader in readers):
        return False
    measured, pending = {reader.inputs[0] for _, reader in readers if reader}, [node.out]
    for value in itertools.islice(pending, _LONGEST_UPDATE) if len(measured) == 1 else ():
        for user, _ in value.clients:
            if user == "output" or not isinstance(user.op, Elemwise):
                continue
            if user.op.scalar_op not in (scalar.second, scalar.switch):
                if not measured.isdisjoint(user.inputs):
                    return True
                pending += user.outputs
    return False


@rule(
    CheckGradientShape,
    tags=ALWAYS,
    examples=[
        lambda x: CheckGradientShape()(scalar.exp(x), *sizes_of(x)),
        lambda x, y: x - CheckGradientShape()(y, *sizes_of(x)),
    ],
)
def remove_shape_check(node: Apply) -> TensorVariable | None:
    """A gradient's shape is not checked if it is sure to be right, or an update checks it anyway."""
    gradient, *sizes = node.inputs
    # Every sweep comes by, and the answer is the same until an input is replaced.
    if (judged := vars(node.out).get("judged_for")) and all(map(operator.is_, judged, node.inputs)):
        return None
    vars(node.out)["judged_for"] = list(node.inputs)
    return gradient if _meets_its_variable(node) or _has_sizes(gradient, sizes) else None


@rule(
    CheckGradientShape,
    stage="lower",
    examples=[lambda x, y: CheckGradientShape()(scalar.exp(y), *sizes_of(x)).sum()],
)
def shape_check_as_fill(node: Apply) -> TensorVariable | None:
    """Between two ops that fuse, a gradient's shape is checked by a fill, which fuses with them."""
    gradient, *sizes = node.inputs
    users = [user.op for user, _ in node.out.clients if isinstance(user, Apply)]
    is_between = gradient.owner and isinstance(gradient.owner.op, Elemwise)
    if not is_between or not any(isinstance(op, (CAReduce, DimShuffle, Elemwise)) for op in users):
        return None
    return fill(Extent(gradient.broadcastable)(*sizes), gradient)


def _is_extent(x: Variable) -> bool:
    return x.owner is not None and isinstance(x.owner.op, Extent)


@rule(
    Elemwise, examples=[lambda x, row: fill(scalar.exp(x), row), lambda x, row: ones_like(x) * row]
)
def lift_fill(node: Apply[Elemwise]) -> Any:
    """A fill moves after the arithmetic on it, and needs only the shape of its model."""
    if node.op.scalar_op == scalar.second:
        model, value = node.inputs
        is_final = _is_extent(model) and value.broadcastable != node.out.broadcastable
        return None if is_final and not operands_of(value, scalar.second) else _unfilled(value)
    operands = [_unfilled(x) for x in node.inputs]
    return None if all(map(operator.is_, operands, node.inputs)) else _reapplied(node, operands)


def _reapplied(node: Apply, operands: list[Any]) -> list[Any]:
    """Keep the dtypes, which may have followed from another ``floatX``."""
    shape = node.op.make_node(*operands).outputs[0].type.shape
    return Apply(node.op, operands, [y.type.clone(shape=shape)() for y in node.outputs]).outputs


def _unfilled(x: Any) -> Any:
    return (operands_of(x, scalar.second) or [x])[-1]


@rule(DimShuffle, examples=[lambda x: x.T.T, lambda x: x.T[None], lambda x: ones_like(x).T])
def merge_shuffles(node: Apply[DimShuffle]) -> Any:
    """Two shuffles of axes become one or none, and a shuffle moves inside a fill."""
    (x,), order = node.inputs, node.op.new_order
    if order == tuple(range(x.ndim)):
        return x
    if x.owner is not None and isinstance(x.owner.op, DimShuffle):
        return x.owner.inputs[0].dimshuffle(node.op.rearrange(x.owner.op.new_order, "x"))
    return None if _unfilled(x) is x else _unfilled(x).dimshuffle(order)


@rule(Rebroadcast, examples=[lambda row: addbroadcast(unbroadcast(row, 0), 0)])
def merge_rebroadcasts(node: Apply) -> Any:
    """Changes of broadcast pattern that undo each other are removed."""
    (x,) = node.inputs
    if (
        x.owner is not None
        and isinstance(x.owner.op, Rebroadcast)
        and x.owner.inputs[0].type == node.out.type
    ):
        return x.owner.inputs[0]
    return x if x.type == node.out.type else None


@rule(Reshape, examples=[lambda x: x.flatten().reshape(x.shape[::-1])])
def merge_reshapes(node: Apply[Reshape]) -> Any:
    """Of two reshapes in a row, the first is removed."""
    x, *sizes = node.inputs
    if x.owner is None or not isinstance(x.owner.op, Reshape):
        return None
    return node.op(x.owner.inputs[0], *sizes)


@rule(CAReduce, examples=[lambda row: row.sum(0), lambda row: row.max(0)])
def remove_trivial_reduction(node: Apply[CAReduce]) -> Any:
    """Reducing only axes of size 1 just drops them."""
    x, op = node.inputs[0], node.op
    if op.pre_scalar_op is not None or not all(x.broadcastable[axis] for axis in op.axis):
        return None
    return cast(x, op.acc_dtype).dimshuffle(without_axes(range(x.ndim), op.axis))


@rule(CAReduce, examples=[lambda x, row: fill(x, row * 0 + 2).sum(0), lambda x: ones_like(x).sum()])
def sum_of_fill(node: Apply[CAReduce]) -> Any:
    """Summing a value along the axes that it was spread over is a multiplication."""
    x, op, value = node.inputs[0], node.op, _unfilled(node.inputs[0])
    if (
        op.scalar_op != scalar.add
        or op.pre_scalar_op
        or value is x
        or not x.dtype == op.acc_dtype == "float64"
    ):
        return None
    if not all(value.broadcastable[axis] for axis in op.axis):
        return None
    count = product_of([size_at(x, axis) for axis in op.axis])
    each = value.dimshuffle(without_axes(range(x.ndim), op.axis))
    return scalar.switch(count > 0, each * cast(count, op.acc_dtype), 0)


@rule(Alloc, stage="lower", examples=[lambda row: alloc(row, 3, row.shape[1])])
def alloc_as_fill(node: Apply[Alloc]) -> Any:
    """An allocation becomes a fill, which fuses into its readers."""
    value, *sizes = node.inputs
    if any(mine > theirs for mine, theirs in zip(node.out.broadcastable, value.broadcastable)):
        return None
    return fill(Extent(node.op.broadcastable)(*sizes), value)
