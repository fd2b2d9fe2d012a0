"""Medians and other quantiles."""

from __future__ import annotations

from collections.abc import Sequence

from graphc import scalar
from graphc.tensor.dtypes import as_inexact
from graphc.tensor.elemwise import cast
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.sorting import sort
from graphc.tensor.reductions.reduction import normalize_axes, restore_axes, without_axes
from graphc.tensor.shaping.axes import shape_padright
from graphc.tensor.shaping.shapes import product_of, reshape, size_at, sizes_of
from graphc.tensor.variable import TensorLike, TensorVariable

Axes = int | Sequence[int] | None


def quantile(
    a: TensorLike, q: TensorLike, axis: Axes = None, keepdims: bool = False
) -> TensorVariable:
    """Interpolate linearly between the sorted elements. The axes of ``q`` come first."""
    x, levels = as_inexact(a), cast(q, "float64")
    axes, sizes = normalize_axes(axis, x.ndim), sizes_of(x)
    merged = [product_of([sizes[k] for k in axes]), *without_axes(sizes, axes)]
    rising = sort(reshape(x.dimshuffle(*axes, *without_axes(range(x.ndim), axes)), merged), 0)
    check = Assert("a quantile is between 0 and 1, and a percentile 100", "ValueError")
    place = check(levels, ((levels >= 0) & (levels <= 1)).all()) * (size_at(rising, 0) - 1)
    low, high = (rising[cast(f(place), "int64")] for f in (scalar.floor, scalar.ceil))
    share = shape_padright(cast(place - scalar.floor(place), x.dtype), rising.ndim - 1)
    between = scalar.switch(share > 0, low * (1 - share) + high * share, low)
    result = scalar.switch(scalar.isnan(rising[-1]), rising[-1], between)
    return restore_axes(result, [k + levels.ndim for k in axes]) if keepdims else result


def percentile(
    a: TensorLike, q: TensorLike, axis: Axes = None, keepdims: bool = False
) -> TensorVariable:
    """The quantile ``q / 100``."""
    return quantile(a, cast(q, "float64") / 100, axis, keepdims)


def median(a: TensorLike, axis: Axes = None, keepdims: bool = False) -> TensorVariable:
    """The middle element, or the mean of the middle two."""
    return quantile(a, 0.5, axis, keepdims)
