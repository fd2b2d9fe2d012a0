"""Reductions that are composed of the basic ones."""

from __future__ import annotations

import math
from typing import Any

from graphc import scalar
from graphc.scalar.dtypes import complex_dtypes, discrete_dtypes
from graphc.tensor.elemwise import cast
from graphc.tensor.reductions.reduction import argmax, mean, normalize_axes
from graphc.tensor.shaping.assembly import concatenate
from graphc.tensor.shaping.shapes import product_of, size_at
from graphc.tensor.variable import as_tensor_variable


def var(
    input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
) -> Any:
    """The variance. ``corrected`` also removes the rounding error of the mean."""
    x = as_tensor_variable(input)
    if isinstance(ddof, bool):
        raise ValueError("the third argument is ddof; pass keepdims by name")
    axes = normalize_axes(axis, x.ndim)
    centred = x - mean(x, axes, keepdims=True)
    squares = scalar.sqr(abs(centred) if x.dtype in complex_dtypes else centred)
    spread = mean(squares, axes, keepdims=keepdims)
    if corrected:
        spread = spread - scalar.sqr(abs(mean(centred, axes, keepdims=keepdims)))
    if not ddof:
        return spread
    count = product_of([size_at(x, position) for position in axes])
    return spread * (cast(count, "float64") / (count - ddof))


def std(
    input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False
) -> Any:
    """The standard deviation."""
    return scalar.sqrt(var(input, axis, ddof, keepdims, corrected))


def ptp(a: Any, axis: Any = None) -> Any:
    """The largest element minus the smallest."""
    a = as_tensor_variable(a)
    return a.max(axis) - a.min(axis)


def max_and_argmax(a: Any, axis: Any = None, keepdims: bool = False) -> list[Any]:
    """The largest elements along the axes, and their positions."""
    return [as_tensor_variable(a).max(axis, keepdims), argmax(a, axis, keepdims)]


def norm(x: Any, L: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The ``L``-norm of the elements along the axes."""
    sizes = abs(as_tensor_variable(x))
    if L == 0:
        return scalar.neq(sizes, 0).sum(axis, keepdims=keepdims)
    if L in (math.inf, -math.inf):
        return (sizes.max if L > 0 else sizes.min)(axis, keepdims)
    return (sizes**L).sum(axis, keepdims=keepdims) ** (1.0 / L)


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
    freedom = size_at(rows, 1) - (int(not bias) if ddof is None else ddof)
    return (centred.dot(centred.T) / cast(freedom, "float64")).squeeze()
