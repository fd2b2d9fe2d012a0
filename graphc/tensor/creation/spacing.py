"""Evenly spaced numbers, grids, and the indices of triangles."""

from __future__ import annotations

from numpy.typing import DTypeLike

from graphc import scalar
from graphc.scalar.dtypes import dtype_name, integer_dtypes
from graphc.tensor.creation.filled import fill
from graphc.tensor.creation.ranges import positions, tri
from graphc.tensor.elemwise import cast
from graphc.tensor.indexing.sorting import nonzero
from graphc.tensor.shaping.axes import flatten, moveaxis, shape_padright
from graphc.tensor.shaping.broadcasting import broadcast_arrays
from graphc.tensor.shaping.shapes import as_size
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


def _spaced(
    start: TensorLike, stop: TensorLike, num: TensorLike, endpoint: bool
) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
    """Return float64 points along the first axis, their spacing, and each one's number."""
    first, last, count = cast(start, "float64"), cast(stop, "float64"), as_size(num)
    intervals = scalar.maximum(count - endpoint, 1)
    step = (last - first) / intervals
    numbers = shape_padright(positions(count), step.ndim)
    return scalar.switch(scalar.eq(numbers, intervals), last, first + numbers * step), step, numbers


def _finished(points: TensorVariable, dtype: DTypeLike | None, axis: int) -> TensorVariable:
    whole = dtype_name(dtype) in integer_dtypes
    return moveaxis(cast(scalar.floor(points) if whole else points, dtype_name(dtype)), 0, axis)


def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: TensorLike = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> TensorVariable | tuple[TensorVariable, TensorVariable]:
    """``num`` evenly spaced numbers, by default ``floatX``; with ``retstep``, also the spacing."""
    points, step, _ = _spaced(start, stop, num, endpoint)
    return (_finished(points, dtype, axis), step) if retstep else _finished(points, dtype, axis)


def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: TensorLike = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> TensorVariable:
    """``base`` to evenly spaced powers."""
    exponents = _spaced(fill(base, start), stop, num, endpoint)[0]
    return _finished(as_tensor_variable(base) ** exponents, dtype, axis)


def geomspace(
    start: TensorLike,
    stop: TensorLike,
    num: TensorLike = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> TensorVariable:
    """Numbers from ``start`` to ``stop``, each the same multiple of the one before."""
    first, last = cast(start, "float64"), cast(stop, "float64")
    sign = scalar.sgn(first)
    exponents, _, numbers = _spaced(
        scalar.log10(sign * first), scalar.log10(sign * last), num, endpoint
    )
    inner = scalar.switch(scalar.eq(numbers, as_size(num) - endpoint), last, sign * 10**exponents)
    return _finished(scalar.switch(scalar.eq(numbers, 0), first, inner), dtype, axis)


def meshgrid(
    *arrays: TensorLike, indexing: str = "xy", sparse: bool = False
) -> list[TensorVariable]:
    """A coordinate array for each vector. With "xy", and not "ij", the first two axes swap."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(arrays)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    grids = [
        flatten(x).dimshuffle([0 if k == own else "x" for k in range(len(arrays))])
        for x, own in zip(arrays, axes)
    ]
    return grids if sparse else broadcast_arrays(*grids)


def tril_indices(
    n: TensorLike, k: TensorLike = 0, m: TensorLike | None = None
) -> tuple[TensorVariable, ...]:
    """The rows and columns of the elements on and below diagonal ``k``."""
    return nonzero(tri(n, m, k, "bool"))


def triu_indices(
    n: TensorLike, k: TensorLike = 0, m: TensorLike | None = None
) -> tuple[TensorVariable, ...]:
    """The rows and columns of the elements on and above diagonal ``k``."""
    return nonzero(~tri(n, m, as_size(k) - 1, "bool"))
