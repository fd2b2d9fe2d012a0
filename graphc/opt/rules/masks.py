"""Work on the elements that a mask picks is done on all of them, and a ``switch`` then chooses.

No size depends on the data after that, so the work fuses, and a loop of it needs no Python.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Variable
from graphc.graph.variable import applies
from graphc.opt.rule import rule
from graphc.scalar.fused import identity_of
from graphc.tensor import (
    Alloc,
    Assert,
    CAReduce,
    DimShuffle,
    Dot,
    Elemwise,
    Gather,
    Rebroadcast,
    Reshape,
    Scatter,
    TensorVariable,
    constant,
    dot,
    logsumexp,
    ones_like,
    patternbroadcast,
    reshape,
    set_subtensor,
)
from graphc.tensor.creation.filled import Extent
from graphc.tensor.indexing.gather import LastPicks
from graphc.tensor.indexing.masks import mask_indices, mask_of, masked_write
from graphc.tensor.reductions.norms import RootSumSquares
from graphc.tensor.reductions.reduction import without_axes
from graphc.tensor.reductions.softmax import LogSumExp
from graphc.tensor.shaping.shapes import product_of, sizes_of

_Picks = tuple[TensorVariable, int]
"""A value, and its axis that may have an entry for each true element of a mask."""

_FARTHEST_MASK = 64
"""Every reduction looks for a mask, and in a long chain it may not look all the way."""


def _unchecked(mask: TensorVariable) -> TensorVariable:
    while applies(mask.owner, Assert):
        mask = mask.owner.inputs[0]
    return mask


def _counted(size: Variable) -> TensorVariable | None:
    """Return the mask whose true elements a size counts, if it does."""
    if not applies(node := size.owner, CAReduce) or node.op.scalar_op != scalar.add:
        return None
    terms = node.inputs[0]
    is_count = terms.dtype == "bool" and node.op.acc_dtype == "int64" and not node.op.pre_scalar_op
    return terms if is_count and terms.ndim else None


def _size_position(node: Apply, axis: int) -> int | None:
    """Return which input gives the size of the result's axis, for the ops that are told that."""
    is_told = isinstance(node.op, (Alloc, Extent, Reshape))
    return node.nin - node.out.ndim + axis if is_told else None


def _own_mask(x: TensorVariable, axis: int) -> TensorVariable | None:
    """Return the mask that the op which made a value was given, for that axis."""
    if applies(node := x.owner, Gather):
        return mask_of(node.inputs[1:]) if axis == 0 else None
    position = None if node is None else _size_position(node, axis)
    return None if node is None or position is None else _counted(node.inputs[position])


def _links(node: Apply, axis: int) -> list[tuple[int, int]] | None:
    """List the inputs that run along an axis, and their own axes, if its entries are independent."""
    if node.nout > 1:
        return None
    op, x = node.op, node.out
    if isinstance(op, (Extent, Gather)):
        return []
    if isinstance(op, Alloc) or (isinstance(op, Elemwise) and not op.fails_on_values(node)):
        return [
            (k, axis) for k, v in enumerate(node.inputs) if v.ndim and not v.broadcastable[axis]
        ]
    keeps_rows = isinstance(op, Reshape) and node.inputs[0].ndim == x.ndim and axis == 0
    if keeps_rows or isinstance(op, Rebroadcast):
        return [(0, axis)]
    if isinstance(op, Dot):
        return [(0, 0)] if axis < node.inputs[0].ndim - 1 else [(1, 1)]
    if isinstance(op, DimShuffle):
        return [(0, int(op.new_order[axis]))]
    if isinstance(op, CAReduce) and op.pre_scalar_op is None:
        return [(0, without_axes(range(node.inputs[0].ndim), op.axis)[axis])]
    return None


def _operands(x: TensorVariable, axis: int) -> list[_Picks] | None:
    if (node := x.owner) is None or (links := _links(node, axis)) is None:
        return None
    return [(node.inputs[k], own) for k, own in links]


def _mask_behind(x: TensorVariable, axis: int) -> TensorVariable | None:
    for _ in range(_FARTHEST_MASK):
        if x.broadcastable[axis]:
            break
        if (mask := _own_mask(x, axis)) is not None or not (operands := _operands(x, axis)):
            return mask
        x, axis = operands[0]
    return None


def _remade(node: Apply, axis: int, operands: list[TensorVariable]) -> TensorVariable:
    """Apply a node's op to all of the mask's elements."""
    x, mask = node.out, _own_mask(node.out, axis)
    inputs = list(node.inputs)
    for (k, _), operand in zip(_links(node, axis) or (), operands):
        inputs[k] = operand
    if mask is not None and isinstance(node.op, Gather):
        whole, sizes = inputs[0], sizes_of(inputs[0])
        if applies(check := mask.owner, Assert):
            whole = check.op(whole, *check.inputs[1:])
        if mask.ndim > 1:
            whole = reshape(whole, [product_of(sizes[: mask.ndim]), *sizes[mask.ndim :]])
        return patternbroadcast(whole, x.broadcastable)
    if mask is not None and (position := _size_position(node, axis)) is not None:
        inputs[position] = product_of(sizes_of(mask))
    shape = node.op.make_node(*inputs).out.type.shape
    return Apply(node.op, inputs, [x.type.clone(shape=shape)()]).out


def _on_all_elements(x: TensorVariable, axis: int, mask: TensorVariable) -> TensorVariable | None:
    """Return what ``x`` would be if the mask were true throughout, if it is made of its picks."""
    made: dict[_Picks, TensorVariable] = {}
    pending = [(x, axis)]
    while pending:
        value, along = pending[-1]
        node, operands = value.owner, _operands(value, along)
        if node is None or operands is None or value.broadcastable[along]:
            return None
        if (own := _own_mask(value, along)) is None:
            if not operands or isinstance(node.op, (Alloc, Reshape)):
                return None
        elif _unchecked(own) is not _unchecked(mask):
            return None
        if waiting := [picks for picks in operands if picks not in made]:
            pending += waiting
        elif (done := pending.pop()) not in made:
            made[done] = _remade(node, along, [made[picks] for picks in operands])
    return made[x, axis]


def _or_else(
    values: TensorVariable, axis: int, mask: TensorVariable, neutral: np.generic
) -> TensorVariable:
    along = mask.flatten().dimshuffle([0 if k == axis else "x" for k in range(values.ndim)])
    return scalar.switch(along, values, constant(neutral))


def _picks(formula: Callable[[TensorVariable], TensorVariable]) -> Callable[..., TensorVariable]:
    return lambda x: formula(x[x > 0])


@rule(Scatter, examples=[lambda x: set_subtensor(x[x > 0], scalar.sqrt(x[x > 0]))])
def write_through_mask(node: Apply[Scatter]) -> TensorVariable | None:
    """Writing a function of the elements that a mask picks back through it is a ``switch``."""
    x, y, *indices = node.inputs
    if (mask := mask_of(indices)) is None:
        return None
    values = y if y.broadcastable[0] else _on_all_elements(y, 0, mask)
    return None if values is None else masked_write(x, values, mask, node.op.set_instead_of_inc)


@rule(
    LastPicks,
    examples=[lambda x: LastPicks()(*mask_indices(x > 0, sizes_of(x)), *sizes_of(x))],
)
def mask_picks_once(node: Apply[LastPicks]) -> TensorVariable | None:
    """Indices that come from a mask never repeat, so they are not searched for repeats."""
    indices = node.inputs[: node.nin // 2]
    return None if mask_of(indices) is None else ones_like(indices[0], "bool")


@rule(
    CAReduce,
    LogSumExp,
    RootSumSquares,
    examples=[_picks(lambda v: (v * v).sum()), _picks(lambda v: v.prod()), _picks(logsumexp)],
)
def reduce_through_mask(
    node: Apply[CAReduce | LogSumExp | RootSumSquares],
) -> TensorVariable | None:
    """Reducing the elements that a mask picks reduces all, with the identity for the others."""
    op, (x, *others) = node.op, node.inputs
    if isinstance(op, CAReduce) and op.pre_scalar_op is not None:
        return None
    for axis in op.axis if isinstance(op, CAReduce) else op.axes:
        mask = _mask_behind(x, axis)
        if mask is None or (values := _on_all_elements(x, axis, mask)) is None:
            continue
        if not isinstance(op, CAReduce):
            neutral = x.type.numpy_dtype.type(-math.inf if isinstance(op, LogSumExp) else 0)
        elif op.scalar_op == scalar.mul and x.type.numpy_dtype.kind == "c":
            return None  # times 1, a complex infinity is nan
        else:
            neutral = identity_of(op.scalar_op, x.dtype)
            if op.scalar_op in (scalar.maximum, scalar.minimum) and not op.allow_empty:
                check = Assert(f"cannot take the {op.scalar_op} over an empty axis", "ValueError")
                values = check(values, mask.any())
        return op(_or_else(values, axis, mask, neutral), *others)
    return None


@rule(Dot, examples=[_picks(lambda v: dot(v, v))])
def dot_through_mask(node: Apply[Dot]) -> TensorVariable | None:
    """A product along the elements that a mask picks runs along all, with zeros for the others."""
    factors = (node.inputs[0], node.inputs[0].ndim - 1), (node.inputs[1], 0)
    if (mask := _mask_behind(*factors[0])) is None:
        return None
    zeroed = []
    for x, axis in factors:
        if (values := _on_all_elements(x, axis, mask)) is None:
            return None
        zeroed.append(_or_else(values, axis, mask, x.type.numpy_dtype.type(0)))
    return node.op(*zeroed)
