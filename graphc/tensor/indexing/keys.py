"""Translating ``x[...]``, and writes to it, into slices and gathers."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import scalar
from graphc.graph import Constant, Variable
from graphc.graph.trace import describe
from graphc.scalar.dtypes import float_dtypes, integer_dtypes, upcast
from graphc.tensor.creation.filled import fill
from graphc.tensor.creation.ranges import positions
from graphc.tensor.elemwise import cast
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.gather import Gather, Scatter, stretched_together
from graphc.tensor.indexing.masks import mask_indices, mask_of, masked_write
from graphc.tensor.indexing.slicing import SYMBOLIC, IncSubtensor, Slice, Subtensor, fit_update
from graphc.tensor.shaping.axes import along, unbroadcast
from graphc.tensor.shaping.shapes import (
    Reshape,
    Shape,
    as_size,
    reshape_like,
    size_at,
    sizes_of,
)
from graphc.tensor.shaping.views import DimShuffle, Rebroadcast, pad_left, patternbroadcast
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable, constant
from graphc.tensor.weak import NARROW, in_common_dtype, weak_cast, weakness


def _as_entry(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if isinstance(entry, (list, tuple)) and not len(entry):
        return constant(np.zeros(0, "int64"))
    index = as_tensor_variable(entry)
    if index.dtype not in integer_dtypes and not (index.dtype == "bool" and index.ndim):
        raise TypeError(f"an index must be an integer or a boolean mask, got {describe(index)}")
    return index


def _as_tuple(key: Any) -> tuple[Any, ...]:
    """As in Theano, a list that cannot be an array of indices has an entry for each axis."""
    if isinstance(key, list) and any(e is None or e is ... or isinstance(e, slice) for e in key):
        return tuple(key)
    return key if isinstance(key, tuple) else (key,)


def _expand(x: Any, key: Any) -> list[Any]:
    """Return a key of only new axes, slices and integers."""
    given = [_as_entry(entry) for entry in _as_tuple(key)]
    masks = {e for e in given if isinstance(e, Variable) and e.type.dtype == "bool"}
    named = [e for e in given if e is not None and e is not Ellipsis]
    used = sum(e.type.ndim if isinstance(e, Variable) and e in masks else 1 for e in named)
    if used > x.ndim or sum(entry is Ellipsis for entry in given) > 1:
        raise IndexError(f"too many indices for {describe(x)}")
    entries: list[Any] = []
    for entry in given:
        if entry is Ellipsis:
            entries += [slice(None)] * (x.ndim - used)
        elif isinstance(entry, Variable) and entry in masks:
            first = sum(e is not None for e in entries)
            entries += mask_indices(as_tensor_variable(entry), sizes_of(x)[first:])
        else:
            entries.append(entry)
    return entries


def _sliced(x: Any, entries: Sequence[Any]) -> Any:
    bounds = []

    def part(value: Any) -> Any:
        if value is None:
            return None
        size = as_size(value)
        if isinstance(size, Constant):
            return int(size.data)
        bounds.append(size)
        return SYMBOLIC

    pattern = [
        Slice(part(e.start), part(e.stop), part(e.step)) if isinstance(e, slice) else part(e)
        for e in entries
    ]
    if any(isinstance(entry, Slice) and entry.step == 0 for entry in pattern):
        raise ValueError("a slice's step cannot be zero")
    while pattern and pattern[-1] == Slice():
        pattern.pop()
    return Subtensor(tuple(pattern))(x, *bounds) if pattern else x


def _with_new_axes(x: Any, entries: Sequence[Any]) -> Any:
    """Insert an axis for each ``None`` among entries that otherwise each stand for an axis."""
    if all(entry is not None for entry in entries):
        return x
    axes = iter(range(x.ndim))
    return x.dimshuffle([*["x" if entry is None else next(axes) for entry in entries], *axes])


def _advanced(x: Any, entries: Sequence[Any]) -> Any:
    picking = [k for k, entry in enumerate(entries) if isinstance(entry, Variable)]
    cuts = [e if isinstance(e, slice) else slice(None) for e in entries if e is not None]
    x = _with_new_axes(_sliced(x, cuts), entries)
    order = picking + [axis for axis in range(x.ndim) if axis not in picking]
    indices = [entries[k] for k in picking]
    indices = stretched_together(indices) if mask_of(indices) is None else indices
    picked = Gather()(x if order == sorted(order) else x.dimshuffle(order), *indices)
    # As in NumPy, adjacent index arrays put their axes where they stand; others put them first.
    start, rank = picking[0], picked.ndim - x.ndim + len(picking)
    if len(picking) > 1:  # as in Theano
        picked = unbroadcast(picked, *range(rank))
    if start == 0 or picking[-1] - start != len(picking) - 1:
        return picked
    axes = list(range(picked.ndim))
    return picked.dimshuffle(axes[rank : rank + start] + axes[:rank] + axes[rank + start :])


def getitem(x: Any, key: Any) -> Any:
    """``x[key]``, by NumPy's rules."""
    if x.owner and isinstance(x.owner.op, Shape) and isinstance(key, (int, np.integer)):
        measured = x.owner.inputs[0]
        if not isinstance(measured.type, TensorType):
            return _picked(x, key)
        if not -measured.ndim <= key < measured.ndim:
            raise IndexError(f"{describe(measured)} has no axis {key}")
        return _noting_source(size_at(measured, int(key)), x, key)
    return _noting_source(_picked(x, key), x, key)


def _noting_source(part: Any, x: Any, key: Any) -> Any:
    """One key may take several ops, so a write needs to be told where they began."""
    part.indexed_from = (
        x,
        copy.copy(key) if isinstance(key, list) else key,
    )  # the user may refill it
    return part


def _picked(x: Any, key: Any) -> Any:
    entries = _expand(x, key)
    if any(isinstance(entry, Variable) and entry.type.ndim for entry in entries):
        return _advanced(x, entries)
    part = _sliced(x, [entry for entry in entries if entry is not None])
    part = _with_new_axes(part, [e for e in entries if not isinstance(e, Variable)])
    return Subtensor(())(x) if part is x else part


def _widened(part: TensorVariable, y: TensorVariable, overwrite: bool) -> TensorVariable:
    """If nobody chose the dtype of the tensor that ``part`` is from, have it hold what is written."""
    if not hasattr(part, "indexed_from") or not weakness((source := vars(part)["indexed_from"])[0]):
        return part
    dtype = in_common_dtype([source[0], y])[0].dtype
    if dtype == "float64" and part.dtype in float_dtypes:
        dtype = upcast(part.dtype, "floatX")
    if dtype in NARROW:
        dtype = upcast(dtype, part.dtype) if overwrite else "int64"
    convert = weak_cast if weakness(y) else cast
    return part if dtype == part.dtype else getitem(convert(source[0], dtype), source[1])


def _written(part: Any, y: Any, overwrite: bool) -> Any:
    """Undo the ops that led from a tensor to ``part``, writing ``y`` on the way back."""
    part = _widened(part, y := as_tensor_variable(y), overwrite)
    y, base, has_indexed = fit_update(y, part.dtype, part.ndim), None, False
    while part is not base and (base is not None or not has_indexed):
        if base is None and hasattr(part, "indexed_from"):
            base, part = part.indexed_from[0], _picked(*part.indexed_from)
        node = part.owner
        op = node and node.op
        if isinstance(op, Subtensor):
            y = IncSubtensor(op.pattern, overwrite)(node.inputs[0], y, *node.inputs[1:])
        elif isinstance(op, Gather):
            if y.broadcastable[0] and (mask := mask_of(node.inputs[1:])) is not None:
                y = masked_write(node.inputs[0], y, mask, overwrite)
            else:
                y = Scatter(overwrite)(node.inputs[0], y, *node.inputs[1:])
        elif isinstance(op, DimShuffle):
            new_axes = [axis == "x" or flag for axis, flag in zip(op.new_order, y.broadcastable)]
            y = op.inverse(patternbroadcast(y, new_axes))
        elif isinstance(op, Rebroadcast):
            pass
        elif isinstance(op, Reshape):
            y = reshape_like(fill(part, y), node.inputs[0])
        else:
            raise TypeError(f"expected an indexed tensor, as in x[1:], got {describe(part)}")
        if isinstance(op, (Subtensor, Gather)):
            overwrite = has_indexed = True
        part = node.inputs[0]
    return y if has_indexed else fill(part, y) if overwrite else part + y


def set_subtensor(
    x: Any, y: Any, inplace: bool = False, tolerate_inplace_aliasing: bool = False
) -> Any:
    """``set_subtensor(z[key], y)`` is ``z`` with that part replaced by ``y``.

    The optimizer decides what works in place, whatever the last two arguments say.
    """
    return _written(x, y, overwrite=True)


def inc_subtensor(
    x: Any,
    y: Any,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
) -> Any:
    """``inc_subtensor(z[key], y)`` is ``z`` with ``y`` added there, once for each repeat."""
    return _written(x, y, set_instead_of_inc)


def _limited(indices: Any, size: Any, mode: str) -> Any:
    if mode == "clip":
        return scalar.minimum(scalar.maximum(cast(indices, "int64"), 0), size - 1)
    if mode not in ("raise", "wrap"):
        raise ValueError(f"the mode is 'raise', 'wrap' or 'clip', got {mode!r}")
    return cast(indices, "int64") % size if mode == "wrap" else indices


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Any:
    """Pick along an axis; an index out of range may ``"raise"``, ``"wrap"`` or ``"clip"``."""
    a, axis = along(a, axis)
    return a[(*[slice(None)] * axis, _limited(_as_entry(indices), size_at(a, axis), mode))]


def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Any:
    """Pick along an axis, with other indices for each place on the other axes."""
    x, axis = along(x, axis)
    grid = [
        positions(size).dimshuffle([0 if k == own else "x" for k in range(x.ndim)])
        if not x.broadcastable[own]
        else constant(0)
        for own, size in enumerate(sizes_of(x))
    ]
    return Gather()(x, *grid[:axis], indices, *grid[axis + 1 :])


def permute_row_elements(x: TensorLike, y: TensorLike, inverse: bool = False) -> TensorVariable:
    """Reorder each row of ``x`` by the matching row of permutations ``y``, or undo that."""
    from graphc.tensor.indexing.sorting import argsort

    rows, order = as_tensor_variable(x), _as_entry(y)
    rank = max(rows.ndim, order.ndim)
    check = Assert("a permutation must be as long as the rows", "ValueError")
    order = check(order, scalar.eq(size_at(rows, -1), size_at(order, -1)))
    order = argsort(order, -1) if inverse else order
    return take_along_axis(pad_left(rows, rank), pad_left(order, rank))


def inverse_permutation(perm: TensorLike) -> TensorVariable:
    """The permutation that undoes each row of ``perm``."""
    order = _as_entry(perm)
    return cast(permute_row_elements(positions(size_at(order, -1)), order, True), order.dtype)


def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Any:
    """For each element of ``a``, take the same element of ``choices[a]``."""
    if out is not None:
        raise TypeError("a graph cannot write into out; use the result")
    a = as_tensor_variable(a)
    if isinstance(choices, (list, tuple)):
        options = [as_tensor_variable(choice) for choice in choices]
        model = functools.reduce(fill, options)
        choices = [fill(model, option) for option in options]
    choices = as_tensor_variable(choices)
    if mode == "raise":
        a = Assert("a choice cannot be negative", "ValueError")(a, (a >= 0).all())
    new_axes = ["x"] * (a.ndim - choices.ndim + 1)
    choices = choices.dimshuffle([0, *new_axes, *range(1, choices.ndim)])
    picks = pad_left(_limited(a, size_at(choices, 0), mode), choices.ndim)
    return take_along_axis(choices, picks, 0)[0]
