"""Reductions that are composed of the basic ones."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.scalar.dtypes import discrete_dtypes, half_dtypes
from graphc.scalar.holomorphic import conjugated
from graphc.tensor.creation.filled import fill
from graphc.tensor.dtypes import as_inexact
from graphc.tensor.elemwise import cast
from graphc.tensor.reductions.norms import root_sum_squares, squared_size
from graphc.tensor.reductions.quantiles import Axes
from graphc.tensor.reductions.reduction import argmax, mean, normalize_axes
from graphc.tensor.shaping.assembly import concatenate
from graphc.tensor.shaping.axes import moveaxis
from graphc.tensor.shaping.shapes import product_of, size_at
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


def var(
    input: Any,
    axis: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    corrected: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    """The variance. ``corrected`` also removes the rounding error of the mean.

    ``correction`` is another name for ``ddof``.
    """
    x, ddof = as_tensor_variable(input), ddof if correction is None else correction
    if isinstance(ddof, bool):
        raise ValueError("the third argument is ddof; pass keepdims by name")
    if x.dtype in half_dtypes:  # whose squares overflow
        spread = var(cast(x, "float32"), axis, ddof, keepdims, corrected)
        return spread if ddof else cast(spread, x.dtype)
    axes = normalize_axes(axis, x.ndim)
    centred = x - mean(x, axes, keepdims=True)
    squares = squared_size(centred)
    spread = mean(squares, axes, keepdims=keepdims)
    if corrected:
        spread = spread - squared_size(mean(centred, axes, keepdims=keepdims))
    if not ddof:
        return spread
    count = product_of([size_at(x, position) for position in axes])
    return spread * (cast(count, "float64") / scalar.maximum(count - ddof, 0))


def std(
    input: Any,
    axis: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    corrected: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    """The standard deviation. Where it is 0, so is its gradient."""
    x, ddof = as_tensor_variable(input), ddof if correction is None else correction
    dtype, axes = var(x, axis, ddof).dtype, normalize_axes(axis, x.ndim)
    x = cast(x, "float32") if x.dtype in half_dtypes else x
    centred = x - mean(x, axes, keepdims=True)
    if corrected:
        centred = centred - mean(centred, axes, keepdims=True)
    count = product_of([size_at(x, position) for position in axes])
    freedom = scalar.maximum(count - ddof, 0) if ddof else count
    return cast(root_sum_squares(centred, axes, keepdims, freedom), dtype)


def average(
    a: TensorLike, axis: Axes = None, weights: TensorLike | None = None, *, keepdims: bool = False
) -> TensorVariable:
    """The mean under weights, which are shaped like ``a`` or lie along one axis."""
    x = as_inexact(a)
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    w = as_tensor_variable(weights)
    if w.ndim != x.ndim:
        if w.ndim != 1 or not isinstance(axis, int):
            raise ValueError(f"weights of {w.type} need the shape of {x.type}, or one axis")
        w = moveaxis(pad_left(w, x.ndim), -1, axis)
    return (x * w).sum(axis, keepdims=keepdims) / fill(x, w).sum(axis, keepdims=keepdims)


def count_nonzero(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """How many elements along the axes are not zero."""
    return cast(a, "bool").sum(axis, keepdims=keepdims)


def trapezoid(
    y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1
) -> TensorVariable:
    """Integrate by the trapezoid rule, over the points ``x`` or with the spacing ``dx``."""
    heights = moveaxis(as_inexact(y), axis, -1)
    if x is not None:
        points = as_tensor_variable(x)
        points = moveaxis(points, axis, -1) if points.ndim > 1 else points
        dx = points[..., 1:] - points[..., :-1]
    return ((heights[..., 1:] + heights[..., :-1]) * dx).sum(-1) / 2


def ptp(a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The largest element minus the smallest."""
    a = as_tensor_variable(a)
    return a.max(axis, keepdims) - a.min(axis, keepdims)


def max_and_argmax(a: Any, axis: Any = None, keepdims: bool = False) -> list[Any]:
    """The largest elements along the axes, and their positions."""
    return [as_tensor_variable(a).max(axis, keepdims), argmax(a, axis, keepdims)]


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: None = None,
    aweights: None = None,
) -> Any:
    """The covariance matrix of variables that are rows, or with ``rowvar=False`` columns."""
    if fweights is not None or aweights is not None:
        raise NotImplementedError("cov takes no weights")
    tables = [as_tensor_variable(t) for t in (m, y) if t is not None]
    rows = concatenate([t[None] if t.ndim == 1 else t if rowvar else t.T for t in tables])
    if rows.dtype in discrete_dtypes:
        rows = cast(rows, "float64")
    centred = rows - rows.mean(1, keepdims=True)
    freedom = scalar.maximum(size_at(rows, 1) - (int(not bias) if ddof is None else ddof), 0)
    return (centred.dot(conjugated(centred.T)) / cast(freedom, "float64")).squeeze()


def corrcoef(x: TensorLike, y: TensorLike | None = None, rowvar: bool = True) -> TensorVariable:
    """The matrix of Pearson's correlations; the arguments are those of ``cov``."""
    c = cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    spread = scalar.sqrt(c.diagonal())
    return (c / spread / spread[:, None]).clip(-1, 1)
