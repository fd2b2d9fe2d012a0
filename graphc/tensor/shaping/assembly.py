"""Stacking, splitting, tiling, repeating and rolling."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Variable
from graphc.graph.op import Shapes
from graphc.scalar.dtypes import integer_dtypes
from graphc.tensor.creation.filled import alloc
from graphc.tensor.flow.branching import for_symbolic_axis, is_symbolic
from graphc.tensor.flow.checks import Assert
from graphc.tensor.host import HostOp, plain
from graphc.tensor.indexing.keys import take
from graphc.tensor.shaping.axes import along, flatten, moveaxis, shape_padaxis
from graphc.tensor.shaping.broadcasting import atleast_2d, atleast_3d
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import (
    as_size,
    as_sizes,
    constant_size,
    make_vector,
    reshape,
    size_at,
    sizes_of,
)
from graphc.tensor.shaping.views import pad_left, patternbroadcast
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


def concatenate(tensor_list: Sequence[Any], axis: Any = 0) -> Any:
    """Join a list of tensors along an existing axis, or with ``None`` flattened."""
    if not isinstance(tensor_list, (list, tuple)):
        raise TypeError("concatenate takes a list of tensors: write concatenate([a, b])")
    return join(0, *map(flatten, tensor_list)) if axis is None else join(axis, *tensor_list)


def stack(*tensors: Any, **options: Any) -> Any:
    """Join equally shaped tensors along a new axis: ``stack([a, b], axis=0)``."""
    axis = options.pop("axis", 0)
    tensors = (options.pop("tensors"), *tensors) if "tensors" in options else tensors
    if options:
        raise TypeError(f"stack got unexpected arguments {sorted(options)}")
    if tensors and isinstance(tensors[0], (list, tuple)):
        tensors, axis = tuple(tensors[0]), tensors[1] if len(tensors) > 1 else axis
    if not tensors:
        raise ValueError("there is nothing to stack")
    parts = [as_tensor_variable(x) for x in tensors]
    if all(part.ndim == 0 for part in parts):
        return make_vector(parts)
    return join(axis, *[shape_padaxis(part, axis) for part in parts])


def unstack(x: TensorLike, axis: int = 0) -> tuple[TensorVariable, ...]:
    """The slices along an axis, whose size must be known when the graph is built."""
    tensor, axis = along(x, axis)
    count = constant_size(size_at(tensor, axis))
    slices = moveaxis(tensor, axis, 0)
    return tuple(slices if count is None else [slices[k] for k in range(count)])


def hstack(tup: Sequence[TensorLike]) -> TensorVariable:
    """Join along the second axis, or vectors along their only one."""
    parts = [pad_left(as_tensor_variable(x), 1) for x in tup]
    return join(int(any(part.ndim > 1 for part in parts)), *parts)


def vstack(tup: Sequence[TensorLike]) -> TensorVariable:
    """Join along the first axis; a vector counts as a row."""
    return join(0, *map(atleast_2d, tup))


def dstack(tup: Sequence[TensorLike]) -> TensorVariable:
    """Join along the third axis."""
    return join(2, *map(atleast_3d, tup))


def column_stack(tup: Sequence[TensorLike]) -> TensorVariable:
    """Join along the second axis; a vector counts as a column."""
    parts = [as_tensor_variable(x) for x in tup]
    return join(1, *[pad_left(part, 2).T if part.ndim < 2 else part for part in parts])


def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> TensorVariable:
    """Join two tensors along an axis, by default flattened."""
    return concatenate([arr, values], axis)


def stacklists(arg: Any) -> Any:
    """Stack nested lists of tensors."""
    return stack([stacklists(item) for item in arg]) if isinstance(arg, (list, tuple)) else arg


def _join_matrices(axis: int, matrices: Sequence[Any]) -> Any:
    if len(matrices) < 2 or any(as_tensor_variable(m).ndim != 2 for m in matrices):
        raise ValueError("expected two or more matrices; use concatenate for other ranks")
    return join(axis, *matrices)


def horizontal_stack(*matrices: Any) -> Any:
    """Matrices side by side."""
    return _join_matrices(1, matrices)


def vertical_stack(*matrices: Any) -> Any:
    """Matrices, one above another."""
    return _join_matrices(0, matrices)


def array_split(
    x: TensorLike, indices_or_sections: int | Sequence[TensorLike], axis: int = 0
) -> list[TensorVariable]:
    """Cut before the given indices, or into so many parts, of which the first may be longer."""
    tensor, axis = along(x, axis)
    cuts = indices_or_sections
    if isinstance(cuts, (int, np.integer)):
        if cuts < 1:
            raise ValueError(f"cannot cut a tensor into {cuts} parts")
        size, extra = divmod(size_at(tensor, axis), cuts)
        cuts = [k * size + scalar.minimum(k, extra) for k in range(1, cuts)]
    front = (slice(None),) * axis
    return [tensor[(*front, slice(*ends))] for ends in itertools.pairwise([None, *cuts, None])]


def split(x: Any, splits_size: Any, n_splits: int | None = None, axis: Any = 0) -> Any:
    """Cut a tensor into ``n_splits`` parts of the given sizes, or into a number of equal parts."""
    if n_splits is None:
        if not isinstance(splits_size, (int, np.integer)):
            raise TypeError(
                "give n_splits for parts of these sizes, or cut at indices with array_split"
            )
        divides = scalar.eq(size_at(*along(x, axis)) % splits_size, 0)
        whole = Assert("the parts cannot be equal; use array_split", "ValueError")(x, divides)
        return array_split(whole, int(splits_size), axis)
    if is_symbolic(axis):
        ndim = as_tensor_variable(x).ndim
        return for_symbolic_axis(axis, ndim, lambda known: split(x, splits_size, n_splits, known))
    x, axis = along(x, axis)
    sizes = as_sizes(splits_size, n_splits)
    edges = [as_size(0), *itertools.accumulate(sizes)]
    message = "the parts' sizes must not be negative, and must add up to the axis's size"
    fits = scalar.eq(edges[-1], size_at(x, axis))
    whole = Assert(message, "ValueError")(x, fits, *[size >= 0 for size in sizes])
    before = (slice(None),) * axis
    parts = [whole[(*before, slice(*ends))] for ends in itertools.pairwise(edges)]
    return parts[0] if n_splits == 1 else parts


def tile(x: Any, reps: Any, ndim: int | None = None) -> Any:
    """Repeat the whole tensor ``reps[k]`` times along each axis ``k``."""
    x = as_tensor_variable(x)
    if ndim is not None and ndim < x.ndim:
        raise ValueError(f"ndim={ndim} is below the tensor's {x.ndim} dimensions")
    if isinstance(reps, Variable) and reps.type.ndim == 1 and ndim is not None:
        counts = as_sizes(join(0, np.ones(ndim, "int64"), reps)[-ndim:], ndim)
    else:
        counts = as_sizes(reps)
    rank = max(x.ndim, len(counts), ndim or 0)
    x, counts = pad_left(x, rank), [as_size(1)] * (rank - len(counts)) + counts
    pairs = list(zip(counts, sizes_of(x)))
    spread = x.dimshuffle([entry for axis in range(rank) for entry in ("x", axis)])
    return reshape(alloc(spread, *itertools.chain(*pairs)), [n * size for n, size in pairs])


class RepeatedPositions(HostOp):
    """Each position below a length, as many times as its count."""

    def output_types(self, length: Any, counts: Any) -> list[Any]:
        return [plain("int64", 1)]

    def compute(self, length: Any, counts: Any) -> Any:
        return np.repeat(np.arange(length), counts.astype("int64"))

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(None,)]


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    """Repeat each element; ``repeats`` is one count, or a vector with one for each element."""
    repeats = as_tensor_variable(repeats)
    if repeats.ndim > 1 or repeats.dtype not in integer_dtypes:
        raise TypeError(f"repeats must be an integer or a vector of them, got {repeats.type}")
    x, axis = along(x, axis)
    if repeats.broadcastable == (False,):
        return take(x, RepeatedPositions()(size_at(x, axis), repeats), axis)
    count, sizes = as_size(repeats[0] if repeats.ndim else repeats), sizes_of(x)
    spread = alloc(shape_padaxis(x, axis + 1), *sizes[: axis + 1], count, *sizes[axis + 1 :])
    return reshape(spread, [*sizes[:axis], sizes[axis] * count, *sizes[axis + 1 :]])


def roll(x: Any, shift: Any, axis: int | Sequence[int] | None = None) -> Any:
    """Shift elements along an axis; those that fall off the end come back at the start."""
    x = as_tensor_variable(x)
    if isinstance(axis, Sequence) or isinstance(shift, Sequence):
        shifts, axes = (v if isinstance(v, Sequence) else [v] for v in (shift, axis))
        count = max(len(shifts), len(axes))
        for step, own in zip(
            *[[*v] * count if len(v) == 1 else v for v in (shifts, axes)], strict=True
        ):
            x = roll(x, step, own)
        return x
    if axis is None:
        return reshape(roll(flatten(x), shift, 0), sizes_of(x))
    x, axis = along(x, axis)
    size, before = size_at(x, axis), (slice(None),) * axis
    edge = size - as_size(shift) % scalar.maximum(size, 1)
    rolled = join(axis, x[(*before, slice(edge, None))], x[(*before, slice(edge))])
    return patternbroadcast(rolled, [b and k != axis for k, b in enumerate(x.broadcastable)])
