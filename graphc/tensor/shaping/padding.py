"""NumPy's ``pad``."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from graphc import scalar
from graphc.graph import Variable
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor.creation.filled import alloc
from graphc.tensor.creation.ranges import positions
from graphc.tensor.dtypes import asarray
from graphc.tensor.elemwise import cast
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.keys import take
from graphc.tensor.known import uniform_value
from graphc.tensor.reductions.quantiles import median
from graphc.tensor.reductions.reduction import max, mean, min
from graphc.tensor.shaping.axes import flip, shape_padright, unbroadcast
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import as_size, get_vector_length, size_at, sizes_of
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype, standing_for

_SOURCES: dict[str, Callable[[TensorVariable, TensorVariable], TensorVariable]] = {
    "edge": lambda place, n: scalar.minimum(scalar.maximum(place, 0), n - 1),
    "wrap": lambda place, n: place % n,
    "reflect": lambda place, n: n - 1 - abs(place % scalar.maximum(2 * n - 2, 1) - (n - 1)),
    "symmetric": lambda place, n: scalar.minimum(place % (2 * n), (-1 - place) % (2 * n)),
}
"""For the modes that repeat elements: which of ``n`` goes to a place, counted from the first."""
_STATISTICS: dict[str, Callable[..., TensorVariable]] = {
    "maximum": max, "minimum": min, "mean": mean, "median": median,
}  # fmt: skip


def _pairs(given: TensorLike | None, ndim: int) -> list[Sequence[TensorLike | None]]:
    """Broadcast one value, or a pair, to a pair for each axis."""

    def listed(x: TensorLike | None) -> object:
        if isinstance(x, Variable) and x.type.ndim:
            return [listed(x[k]) for k in range(get_vector_length(x))]
        if isinstance(x, (list, tuple)) or (isinstance(x, np.ndarray) and x.ndim):
            return [listed(item) for item in x]
        values.append(x)
        return len(values) - 1

    values: list[TensorLike | None] = []
    try:
        numbers = np.broadcast_to(np.array(listed(given)), (ndim, 2))
    except ValueError:
        raise ValueError(f"expected one value, a pair, or {ndim} pairs; got {given!r}") from None
    return [[values[k] for k in pair] for pair in numbers]


def _margin(
    x: TensorVariable, axis: int, mode: str, width: TensorVariable, setting: TensorLike | None
) -> TensorVariable:
    """Return what goes before the first element along an axis."""
    front, sizes = (slice(None),) * axis, sizes_of(x)
    if mode == "constant":
        values = asarray(setting, x.dtype)  # type: ignore[arg-type]
    elif mode == "linear_ramp":
        share = shape_padright(cast(positions(width), "float64") / width, x.ndim - axis - 1)
        values = setting + (cast(x[(*front, 0, None)], "float64") - setting) * share
        values = scalar.floor(values) if x.dtype in discrete_dtypes else values
    else:
        values = _STATISTICS[mode](x[(*front, slice(setting))], axis, keepdims=True)
        values = scalar.round_half_to_even(values) if x.dtype in discrete_dtypes else values
    return alloc(cast(values, x.dtype), *sizes[:axis], width, *sizes[axis + 1 :])


def _repeated_margins(
    x: TensorVariable, axis: int, mode: str, before: TensorVariable, after: TensorVariable
) -> list[TensorVariable]:
    """Gather each from the few elements that it repeats, so that its gradient touches only those."""
    front, margins = (slice(None),) * axis, []
    for width, is_after in ((before, False), (after, True)):
        start = scalar.maximum(size_at(x, axis) - width - 1, 0)
        cut = slice(start, None) if is_after != (mode == "wrap") else slice(width + 1)
        n = size_at(near := x[(*front, cut)], axis)
        places = positions(width) + n if is_after else positions(width) - width
        margins.append(take(near, _SOURCES[mode](places, n), axis))
    return margins


def pad(
    x: TensorLike,
    pad_width: TensorLike,
    mode: str = "constant",
    *,
    constant_values: TensorLike = 0,
    end_values: TensorLike = 0,
    stat_length: TensorLike | None = None,
) -> TensorVariable:
    """Extend each axis at both ends, by one width, a pair, or a pair for each axis.

    The modes are "constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp", "maximum",
    "minimum", "mean" and "median", as in NumPy.
    """
    settings = {"constant": constant_values, "linear_ramp": end_values}
    if mode not in (modes := [*settings, *_SOURCES, *_STATISTICS]):
        raise ValueError(f"the mode is one of {', '.join(modes)}; got {mode!r}")
    result = source = in_common_dtype([as_tensor_variable(x)], sums=True)[0]  # to hold any margin
    widths, ends = (_pairs(v, result.ndim) for v in (pad_width, settings.get(mode, stat_length)))
    for axis, (pair, (first, last)) in enumerate(zip(widths, ends)):
        before, after = map(as_size, pair)
        if uniform_value(before) == 0 == uniform_value(after):
            result = unbroadcast(result, axis)
            continue
        result = Assert("a width cannot be negative", "ValueError")(result, before >= 0, after >= 0)
        if mode in _SOURCES:
            ahead, behind = _repeated_margins(result, axis, mode, before, after)
        else:
            ahead = _margin(result, axis, mode, before, first)
            behind = flip(_margin(flip(result, axis), axis, mode, after, last), axis)
        result = join(axis, ahead, result, behind)
    return standing_for(source, result)
