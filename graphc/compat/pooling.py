"""Theano's pooling op classes, and the oldest name of ``pool_2d``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from graphc import scalar
from graphc.compat.stand_ins import op_class
from graphc.gradient import Lop, Rop
from graphc.graph import Variable
from graphc.tensor import TensorVariable, as_tensor_variable
from graphc.tensor.shaping.windows import OverlapAdd, Windows
from graphc.tensor.signal.pool import pool, pool_2d
from graphc.tensor.variable import TensorLike

Sizes: TypeAlias = "TensorLike | None"
Size = int | TensorVariable


@op_class(Windows)
def Pool(
    x: TensorLike,
    ws: TensorLike,
    stride: Sizes = None,
    pad: Sizes = None,
    *,
    ignore_border: bool = False,
    mode: str = "max",
    ndim: int = 2,
    openmp: bool | None = None,
) -> TensorVariable:
    return pool(ndim, x, ws, ignore_border, stride, (0,) * ndim if pad is None else pad, mode)


def _places(size: Size, window: Size, step: Size, width: Size, ignore_border: bool) -> Size:
    is_symbolic = any(isinstance(x, Variable) for x in (size, window, step, width))
    larger = scalar.maximum if is_symbolic else max
    size += 2 * width
    if ignore_border:
        return larger((size - window) // step + 1, 0)
    # A last, partial window counts if it begins inside and reaches what no other does.
    return 1 - larger(-((size - 1) // step), -larger(-((window - size) // step), 0))


def _out_shape(
    imgshape: Sequence[Size],
    ws: Sequence[Size] | None = None,
    ignore_border: bool = False,
    stride: Sequence[Size] | None = None,
    pad: Sequence[Size] | None = None,
    ndim: int = 2,
    ds: Sequence[Size] | None = None,
    st: Sequence[Size] | None = None,
    padding: Sequence[Size] | None = None,
) -> list[Size]:
    ws, stride, pad = (a if b is None else b for a, b in ((ws, ds), (stride, st), (pad, padding)))
    sizes = list(imgshape)
    if ws is None or len(sizes) < ndim:
        raise TypeError(f"pooling needs a window size, and an image of {ndim} dimensions or more")
    steps, widths = ws if stride is None else stride, (0,) * ndim if pad is None else pad
    counts = [
        _places(sizes[k - ndim], ws[k], steps[k], widths[k], ignore_border) for k in range(ndim)
    ]
    return [*sizes[:-ndim], *counts]


Pool.out_shape = staticmethod(_out_shape)


def _pooled(
    x: TensorLike, geometry: Sequence[Sizes], *options: object
) -> tuple[TensorVariable, TensorVariable]:
    """Pool a copy of ``x``, so that a derivative for that copy sees no other use of ``x``."""
    own = as_tensor_variable(x).copy()
    return Pool(*options)(own, *geometry), own


@op_class(OverlapAdd)
def MaxPoolGrad(
    x: TensorLike,
    maxout: TensorLike,
    gz: TensorLike,
    ws: TensorLike,
    stride: Sizes = None,
    pad: Sizes = None,
    *,
    ignore_border: bool,
    ndim: int = 2,
    openmp: bool | None = None,
) -> TensorVariable:
    return Lop(*_pooled(x, (ws, stride, pad), ignore_border, "max", ndim), gz)


@op_class(OverlapAdd)
def AveragePoolGrad(
    x: TensorLike,
    gz: TensorLike,
    ws: TensorLike,
    stride: Sizes = None,
    pad: Sizes = None,
    *,
    ignore_border: bool,
    mode: str = "average_inc_pad",
    ndim: int = 2,
) -> TensorVariable:
    return Lop(*_pooled(x, (ws, stride, pad), ignore_border, mode, ndim), gz)


@op_class()
def DownsampleFactorMaxGradGrad(
    x: TensorLike,
    maxout: TensorLike,
    gz: TensorLike,
    ws: TensorLike,
    stride: Sizes = None,
    pad: Sizes = None,
    *,
    ignore_border: bool,
    mode: str = "max",
    ndim: int = 2,
    openmp: bool | None = None,
) -> TensorVariable:
    return Rop(*_pooled(x, (ws, stride, pad), ignore_border, mode, ndim), gz)


@op_class(Windows)
def DownsampleFactorMax(
    x: TensorLike,
    *,
    ds: TensorLike,
    ignore_border: bool = False,
    st: Sizes = None,
    padding: TensorLike = (0, 0),
    mode: str = "max",
) -> TensorVariable:
    return pool_2d(x, ds, ignore_border, st, padding, mode)


def max_pool_2d(
    input: TensorLike,
    ds: TensorLike,
    ignore_border: bool = False,
    st: Sizes = None,
    padding: TensorLike = (0, 0),
    mode: str = "max",
) -> TensorVariable:
    return pool_2d(input, ds, ignore_border, st, padding, mode)
