"""Looking values up among sorted points."""

from __future__ import annotations

from graphc import scalar
from graphc.tensor.arithmetic import clip
from graphc.tensor.dtypes import as_inexact
from graphc.tensor.extra_ops import searchsorted
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.sorting import argsort
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.ufuncs import select
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
    period: TensorLike | None = None,
) -> TensorVariable:
    """Interpolate linearly between the points ``(xp, fp)``, of which ``xp`` must rise."""
    at, knots, values = as_tensor_variable(x), as_inexact(xp), as_inexact(fp)
    if (knots.ndim, values.ndim) != (1, 1):
        raise ValueError(f"xp and fp must be vectors, got {knots.type} and {values.type}")
    check = Assert("xp and fp must be equally long, and not empty", "ValueError")
    knots = check(knots, scalar.eq(size_at(knots, 0), size_at(values, 0)), size_at(knots, 0) > 0)
    if period is not None:
        span = abs(as_tensor_variable(period))
        at, order = at % span, argsort(knots % span)
        knots, values = (knots % span)[order], values[order]
        knots = join(0, knots[-1:] - span, knots, knots[:1] + span)
        values = join(0, values[-1:], values, values[:1])
    last = size_at(knots, 0) - 1
    high = clip(searchsorted(knots, at, "right"), scalar.minimum(last, 1), last)
    low = scalar.maximum(high - 1, 0)
    run, rise = knots[high] - knots[low], values[high] - values[low]
    # The line is drawn from the knot that the point lies on, or else from one that is finite.
    is_far = scalar.isinf(knots[low]) | scalar.isinf(values[low])
    from_high = scalar.eq(at, knots[high]) | (is_far & scalar.neq(at, knots[low]))
    knot, value = (scalar.switch(from_high, v[high], v[low]) for v in (knots, values))
    line = value + rise / run * (at - knot)
    is_plain = scalar.eq(at, knot) | (scalar.eq(values[low], values[high]) & ~scalar.isnan(at))
    outside = [values[0] if left is None else left, values[-1] if right is None else right]
    places = [at < knots[0], at > knots[-1], scalar.eq(last, 0) | (is_plain & scalar.isnan(line))]
    return select(places, [*outside, value], line)


def digitize(x: TensorLike, bins: TensorLike, right: bool = False) -> TensorVariable:
    """The number of each element's bin, between edges that rise or fall."""
    edges, side = as_tensor_variable(bins), "left" if right else "right"
    falling = size_at(edges, 0) - searchsorted(edges[::-1], x, side)
    return scalar.switch((edges[:1] > edges[-1:]).any(), falling, searchsorted(edges, x, side))
