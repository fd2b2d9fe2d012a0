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


def _between(low: TensorVariable, high: TensorVariable, share: TensorVariable) -> TensorVariable:
    """Step from the nearer end, which is exact there and for equal ends, and never passes the other."""
    gap = high - low
    stepped = scalar.switch(share < 0.5, low + gap * share, high - gap * (1 - share))
    # Weights need no finite gap, and round a median only once.
    weighted = scalar.switch(share > 0, low * (1 - share) + high * share, low)
    is_halfway = scalar.eq(share, 0.5) & scalar.neq(gap, 0)
    return scalar.switch(scalar.isnan(gap) | scalar.isinf(gap) | is_halfway, weighted, stepped)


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
    below = cast(scalar.floor(place), "int64")
    low, high = rising[below], rising[scalar.minimum(below + 1, size_at(rising, 0) - 1)]
    between = _between(low, high, shape_padright(cast(place - below, x.dtype), rising.ndim - 1))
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
