"""Pooling: a reduction over each of a tensor's windows."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.scalar.dtypes import half_dtypes, to_float
from graphc.scalar.fused import identity_of
from graphc.tensor.creation.filled import ones
from graphc.tensor.flow.checks import Assert
from graphc.tensor.reductions.reduction import sum_in_own_dtype
from graphc.tensor.shaping.shapes import as_sizes, constant_size, product_of, sizes_of
from graphc.tensor.shaping.windows import OverlapAdd, Windows, pad as padded
from graphc.tensor.variable import as_tensor_variable

__all__ = ["max_pool_2d_same_size", "pool_2d", "pool_3d"]

_MODES = ("max", "sum", "average_inc_pad", "average_exc_pad")


def _overhang(size: Any, window: Any, step: Any) -> Any:
    """How far past the end the last window reaches, when partial windows count."""
    apart = (size - 1) // step + 1
    overlapping = scalar.maximum(0, (size - 1 - window + step) // step) + 1
    count = scalar.switch(step >= window, apart, overlapping)
    return scalar.maximum((count - 1) * step + window - size, 0)


def pool(
    rank: int, input: Any, ws: Any, ignore_border: Any, stride: Any, pad: Any, mode: str
) -> Any:
    """Pool over the last ``rank`` axes."""
    x = as_tensor_variable(input)
    if x.ndim < rank:
        raise TypeError(f"pooling over {rank} axes needs as many dimensions, got {x.type}")
    if x.dtype in half_dtypes:  # the sums of overlapping windows' gradients need the width too
        return pool(rank, x.astype("float32"), ws, ignore_border, stride, pad, mode).astype(x.dtype)
    if mode not in _MODES:
        raise ValueError(f"the mode is one of {', '.join(_MODES)}; got {mode!r}")
    if ws is None:
        raise ValueError("pooling needs a window size, ws")
    windows, widths = as_sizes(ws, rank), as_sizes((0,) * rank if pad is None else pad, rank)
    steps = windows if stride is None else as_sizes(stride, rank)
    known = [(constant_size(p), constant_size(w)) for p, w in zip(widths, windows)]
    if any(p and w and p >= w for p, w in known):
        raise ValueError(f"the padding {pad} must be smaller than the window {ws}")
    if not ignore_border and any(p for p, _ in known):
        raise ValueError("padding needs ignore_border=True")
    for width, window, (p, w) in zip(widths, windows, known):
        if p is None or (p and w is None):
            rule = "smaller than the window" if ignore_border else "0, unless ignore_border=True"
            fits = scalar.lt(width, window) if ignore_border else scalar.eq(width, 0)
            x = Assert(f"the padding must be {rule}", "ValueError")(x, fits)
    sizes = sizes_of(x)[-rank:]
    margins = [(width, width) for width in widths]
    if not ignore_border:
        margins = [(0, _overhang(*triple)) for triple in zip(sizes, windows, steps)]
    axes = tuple(range(-rank, 0))

    def windowed(values: Any, outside: Any = 0) -> Any:
        return Windows(rank)(padded(values, margins, outside), *windows, *steps)

    if mode == "max":
        return windowed(x, identity_of(scalar.maximum, x.dtype)).max(axes)
    if mode == "sum":
        return sum_in_own_dtype(windowed(x), axes)
    total = windowed(x).sum(axes)
    if ignore_border and (mode == "average_inc_pad" or all(p == 0 for p, _ in known)):
        count = product_of(windows)
    else:
        count = windowed(ones(sizes, "int32")).sum(axes)
    return (total / count.astype(to_float(x.dtype))).astype(x.dtype)


def pool_2d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Any:
    """Pool over the last two axes. ``ds``, ``st`` and ``padding`` are older names.

    Windows that stick out past the end count, unless ``ignore_border`` is true.
    """
    ws, stride, pad = (
        new if old is None else old for new, old in ((ws, ds), (stride, st), (pad, padding))
    )
    return pool(2, input, ws, ignore_border, stride, pad, mode)


def pool_3d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Any:
    """Like ``pool_2d``, over the last three axes."""
    ws, stride, pad = (
        new if old is None else old for new, old in ((ws, ds), (stride, st), (pad, padding))
    )
    return pool(3, input, ws, ignore_border, stride, pad, mode)


def max_pool_2d_same_size(input: Any, patch_size: tuple[int, int]) -> Any:
    """Keep each patch's largest elements, and zero the others."""
    x = as_tensor_variable(input)
    patches = Windows(2)(x, *patch_size, *patch_size)
    kept = scalar.switch(scalar.eq(patches, patches.max((-2, -1), keepdims=True)), patches, 0)
    return OverlapAdd(2)(kept, *patch_size, *patch_size, *sizes_of(x)[-2:])
