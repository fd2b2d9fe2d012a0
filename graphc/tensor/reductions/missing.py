"""Reductions that leave nan out."""

from __future__ import annotations

import math

from graphc import scalar
from graphc.scalar.dtypes import discrete_dtypes
from graphc.scalar.op import like
from graphc.tensor.dtypes import as_inexact
from graphc.tensor.elemwise import cast
from graphc.tensor.reductions.norms import root_sum_squares, squared_size
from graphc.tensor.reductions.quantiles import Axes
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


def _filled(a: TensorLike, value: float) -> TensorVariable:
    x = as_tensor_variable(a)
    return x if x.dtype in discrete_dtypes else scalar.switch(scalar.isnan(x), like(x, value), x)


def nansum(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> TensorVariable:
    """The sum of the elements that are not nan."""
    return _filled(a, 0).sum(axis, keepdims=keepdims)


def nanprod(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> TensorVariable:
    """The product of the elements that are not nan."""
    return _filled(a, 1).prod(axis, keepdims=keepdims)


def _mean_of_known(
    terms: TensorVariable, model: TensorVariable, axis: Axes, ddof: int, keepdims: bool
) -> TensorVariable:
    is_known, wide = ~scalar.isnan(model), scalar.upcast(terms.dtype, "float32")
    count = scalar.maximum(is_known.sum(axis, keepdims=keepdims) - ddof, 0)
    total = scalar.switch(is_known, terms, 0).sum(axis, wide, keepdims)
    return cast(scalar.switch(count > 0, total / cast(count, wide), math.nan), terms.dtype)


def nanmean(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> TensorVariable:
    """The mean of the elements that are not nan."""
    x = as_inexact(a)
    return _mean_of_known(x, x, axis, 0, keepdims)


def _centred(x: TensorVariable, axis: Axes) -> TensorVariable:
    return cast(x, scalar.upcast(x.dtype, "float32")) - nanmean(x, axis, keepdims=True)


def nanvar(
    a: TensorLike, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False
) -> TensorVariable:
    """The variance of the elements that are not nan."""
    x = as_inexact(a)
    squares = squared_size(_centred(x, axis))
    return cast(_mean_of_known(squares, x, axis, ddof, keepdims), abs(x).dtype)


def nanstd(
    a: TensorLike, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False
) -> TensorVariable:
    """The standard deviation of the elements that are not nan."""
    x = as_inexact(a)
    is_known = ~scalar.isnan(x)
    known, count = scalar.switch(is_known, _centred(x, axis), 0), is_known.sum(axis) - ddof
    count = scalar.switch(count > 0, count, math.nan)
    return cast(root_sum_squares(known, axis, keepdims, count), abs(x).dtype)


def _unless_all_nan(
    result: TensorVariable, a: TensorLike, axis: Axes, keepdims: bool
) -> TensorVariable:
    if result.dtype in discrete_dtypes:
        return result
    is_void = scalar.isnan(as_tensor_variable(a)).all(axis, keepdims)
    return scalar.switch(is_void, like(result, math.nan), result)


def nanmax(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> TensorVariable:
    """The largest element that is not nan."""
    return _unless_all_nan(_filled(a, -math.inf).max(axis, keepdims), a, axis, keepdims)


def nanmin(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> TensorVariable:
    """The smallest element that is not nan."""
    return _unless_all_nan(_filled(a, math.inf).min(axis, keepdims), a, axis, keepdims)
