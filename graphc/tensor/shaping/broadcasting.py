"""Stretching tensors to a shape, and filling a shape with a value."""

from __future__ import annotations

import functools

from numpy.typing import DTypeLike

from graphc.tensor.creation.filled import alloc, fill
from graphc.tensor.dtypes import asarray
from graphc.tensor.shaping.shapes import as_sizes
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype, weakness


def broadcast_to(x: TensorLike, shape: TensorLike) -> TensorVariable:
    """Stretch a tensor along new leading axes and its broadcastable ones."""
    return alloc(x, *as_sizes(shape))


def broadcast_arrays(*arrays: TensorLike) -> list[TensorVariable]:
    """Stretch tensors to their common shape."""
    tensors = [as_tensor_variable(x) for x in arrays]
    return [functools.reduce(lambda y, model: fill(model, y), tensors, x) for x in tensors]


def full(
    shape: TensorLike, fill_value: TensorLike, dtype: DTypeLike | None = None
) -> TensorVariable:
    """A tensor filled with a value, by default in the dtype that ``asarray`` gives it."""
    return broadcast_to(asarray(fill_value, dtype), shape)


def full_like(
    x: TensorLike, fill_value: TensorLike, dtype: DTypeLike | None = None
) -> TensorVariable:
    """A value in the shape of ``x``, and by default its dtype."""
    model = as_tensor_variable(x)
    if dtype is None and weakness(model):
        return fill(model, in_common_dtype([as_tensor_variable(fill_value), model])[0])
    return fill(model, asarray(fill_value, model.dtype if dtype is None else dtype))


def _one_or_all(tensors: list[TensorVariable]) -> TensorVariable | list[TensorVariable]:
    return tensors[0] if len(tensors) == 1 else tensors


def atleast_1d(*arrays: TensorLike) -> TensorVariable | list[TensorVariable]:
    """Make a scalar a vector."""
    return _one_or_all([pad_left(as_tensor_variable(x), 1) for x in arrays])


def atleast_2d(*arrays: TensorLike) -> TensorVariable | list[TensorVariable]:
    """Make a scalar or a vector a row."""
    return _one_or_all([pad_left(as_tensor_variable(x), 2) for x in arrays])


def atleast_3d(*arrays: TensorLike) -> TensorVariable | list[TensorVariable]:
    """Make a vector a row, and give a matrix a last axis."""
    matrices = [pad_left(as_tensor_variable(x), 2) for x in arrays]
    return _one_or_all([x[:, :, None] if x.ndim == 2 else x for x in matrices])
