"""Products of vectors that lie along an axis."""

from __future__ import annotations

from graphc.scalar.holomorphic import conjugated
from graphc.tensor.products.contraction import dot, tensordot
from graphc.tensor.reductions.reduction import sum_in_own_dtype
from graphc.tensor.shaping.assembly import stack
from graphc.tensor.shaping.axes import flatten, moveaxis, specify_shape
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


def vecdot(x1: TensorLike, x2: TensorLike, axis: int = -1) -> TensorVariable:
    """The inner products along an axis; the other axes broadcast, and ``x1`` is conjugated."""
    terms = conjugated(moveaxis(x1, axis, -1)) * moveaxis(x2, axis, -1)
    return sum_in_own_dtype(terms, -1)


def vdot(a: TensorLike, b: TensorLike) -> TensorVariable:
    """The inner product of all elements, with ``a`` conjugated."""
    return dot(conjugated(flatten(a)), flatten(b))


def inner(a: TensorLike, b: TensorLike) -> TensorVariable:
    """Sum products over the last axis of both."""
    x, y = as_tensor_variable(a), as_tensor_variable(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


def matvec(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """Each matrix of a stack times each vector of another."""
    return (as_tensor_variable(x1) @ as_tensor_variable(x2)[..., None])[..., 0]


def vecmat(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """Each vector of a stack, conjugated, times each matrix of another."""
    return (conjugated(as_tensor_variable(x1))[..., None, :] @ x2)[..., 0, :]


def cross(a: TensorLike, b: TensorLike, axis: int = -1) -> TensorVariable:
    """The cross products of vectors of three elements."""
    x, y = (moveaxis(v, axis, -1) for v in (a, b))
    x, y = (specify_shape(v, [*[None] * (v.ndim - 1), 3]) for v in (x, y))
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, axis)
