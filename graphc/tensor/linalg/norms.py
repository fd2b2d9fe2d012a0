"""Norms of vectors and of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.scalar.dtypes import discrete_dtypes, half_dtypes
from graphc.tensor.elemwise import cast
from graphc.tensor.linalg.orthogonal import svdvals
from graphc.tensor.linalg.solving import inv
from graphc.tensor.linalg.stacks import as_matrices
from graphc.tensor.reductions.norms import root_sum_squares
from graphc.tensor.reductions.reduction import normalize_axes, restore_axes
from graphc.tensor.shaping.axes import moveaxis
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

Order = float | str | None
Axes = int | Sequence[int] | None
_NAMED_ORDERS: dict[Order, Order] = {"inf": math.inf, "-inf": -math.inf}


def vector_norm(
    x: TensorLike, axis: Axes = None, keepdims: bool = False, ord: Order = 2
) -> TensorVariable:
    """The norm of the elements along the axes, by default all."""
    values, ord = as_tensor_variable(x), _NAMED_ORDERS.get(ord, ord)
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is not the order of a vector norm")
    if values.dtype in half_dtypes:  # whose powers overflow
        return cast(vector_norm(cast(values, "float32"), axis, keepdims, ord), values.dtype)
    if ord in (None, 2):
        values = cast(values, "float64") if values.dtype in discrete_dtypes else values
        return root_sum_squares(values, axis, keepdims)
    if ord == 1:
        return abs(values).sum(axis, keepdims=keepdims)
    result = values.norm(ord, axis, keepdims)
    return (
        result if ord == 0 or values.dtype in discrete_dtypes else cast(result, abs(values).dtype)
    )


def matrix_norm(x: TensorLike, keepdims: bool = False, ord: Order = "fro") -> TensorVariable:
    """The norm of each matrix: ``ord`` is "fro", "nuc", or plus or minus 1, 2 or infinity."""
    matrix, ord = as_matrices(x), _NAMED_ORDERS.get(ord, ord)
    if ord is None or ord == "fro":
        result = vector_norm(matrix, (-2, -1))
    elif ord == "nuc":
        result = svdvals(matrix).sum(-1)
    elif isinstance(ord, str) or abs(ord) not in (1, 2, math.inf):
        raise ValueError(f"{ord!r} is not the order of a matrix norm")
    else:
        sizes = svdvals(matrix) if abs(ord) == 2 else abs(matrix).sum(-2 if abs(ord) == 1 else -1)
        result = sizes.max(-1) if ord > 0 else sizes.min(-1)
    return result[..., None, None] if keepdims else result


def norm(
    x: TensorLike, ord: Order = None, axis: Axes = None, keepdims: bool = False
) -> TensorVariable:
    """The norm of vectors along one axis or of matrices along two, as in NumPy."""
    values = as_tensor_variable(x)
    axes = normalize_axes(axis, values.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(values, axes, keepdims, ord)
    if len(axes) != 2:
        raise ValueError(f"norm takes a vector or a matrix, or one or two axes; got {values.type}")
    result = matrix_norm(moveaxis(values, axes if axis is None else axis, (-2, -1)), ord=ord)
    return restore_axes(result, axes) if keepdims else result


def cond(x: TensorLike, p: Order = None) -> TensorVariable:
    """The condition number in the norm ``p``, by default the spectral one."""
    if p not in (None, 2, -2):
        return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    values = svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
