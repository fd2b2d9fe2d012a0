"""Discrete Fourier transforms, with the names, arguments and conventions of ``numpy.fft``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import graphc.tensor as T
from graphc import scalar
from graphc.scalar.dtypes import upcast
from graphc.scalar.holomorphic import conjugated, is_complex
from graphc.tensor.dtypes import as_inexact
from graphc.tensor.fourier import FFT, IRFFT, RFFT, Resize, scaled
from graphc.tensor.shaping.shapes import (
    as_size,
    constant_size,
    normalize_axis,
    product_of,
    size_at,
)
from graphc.tensor.variable import TensorLike, TensorVariable as Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Length: TypeAlias = int | Tensor | None
Lengths: TypeAlias = Sequence[Length] | None
Axes: TypeAlias = Sequence[int] | None

_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _opposite(norm: str | None) -> str:
    """Return the ``norm`` that scales a transform as this one scales its inverse."""
    if norm not in _OPPOSITE:
        raise ValueError(f"norm is 'backward', 'ortho' or 'forward', got {norm!r}")
    return _OPPOSITE[norm]


def _normalized(y: Tensor, points: Sequence[Tensor], norm: str | None) -> Tensor:
    if _opposite(norm) == "forward":
        return y
    count = T.cast(product_of(points), "float64")
    return scaled(y, 1 / (scalar.sqrt(count) if norm == "ortho" else count))


def _operand(a: TensorLike, at_least: str) -> Tensor:
    x = as_inexact(a)
    return T.cast(x, upcast(x.dtype, at_least))


def _lengths(x: Tensor, s: Lengths, axes: Axes) -> list[tuple[int, Tensor | None]]:
    """Pair each axis with the length that is asked for, if one is."""
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} lengths for {len(axes)} axes")
    pairs = []
    for axis, n in zip(axes, [None] * len(axes) if s is None else s):
        size = None if n is None else as_size(n)
        if size is not None and (known := constant_size(size)) is not None and known < 1:
            if known != -1:
                raise ValueError(f"a Fourier transform needs one or more points, got {known}")
            size = size_at(x, axis)
        pairs.append((normalize_axis(axis, x.ndim), size))
    return pairs


def _resized(x: Tensor, axis: int, size: Tensor | None) -> Tensor:
    """Cut an axis to a length, or pad it with zeros."""
    if size is None or (own := size_at(x, axis)) is size:
        return x
    if None not in (known := [constant_size(own), constant_size(size)]) and known[0] == known[1]:
        return x
    return Resize(axis)(x, size)


def _one(n: Length) -> Lengths:
    if isinstance(n, int) and n < 1:
        raise ValueError(f"a Fourier transform needs one or more points, got {n}")
    return [n]


def _complex(
    x: Tensor, pairs: Sequence[tuple[int, Tensor | None]], norm: str | None, inverse: bool
) -> Tensor:
    axes = tuple(axis for axis, _ in pairs)
    if len(set(axes)) < len(axes):  # an axis that is named twice is transformed twice
        return _complex(_complex(x, pairs[1:], norm, inverse), pairs[:1], norm, inverse)
    for axis, size in pairs:
        x = _resized(x, axis, size)
    y = FFT(tuple(sorted(axes)), inverse)(x) if axes else x
    return _normalized(y, [size_at(x, axis) for axis in axes], norm)


def fftn(a: TensorLike, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Tensor:
    """The transform along some axes, each of which is first cut or padded to its length in ``s``."""
    x = _operand(a, "complex64")
    return _complex(x, _lengths(x, s, axes), norm, False)


def ifftn(a: TensorLike, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Tensor:
    """The inverse of ``fftn``."""
    x = _operand(a, "complex64")
    return _complex(x, _lengths(x, s, axes), _opposite(norm), True)


def _real_axes(pairs: Sequence[tuple[int, Tensor | None]]) -> tuple[int, ...] | None:
    """Return the axes, or ``None`` if one is named twice."""
    if not pairs:
        raise ValueError("a real transform needs an axis")
    axes = tuple(axis for axis, _ in pairs)
    return axes if len(set(axes)) == len(axes) else None


def rfftn(a: TensorLike, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Tensor:
    """``fftn`` of real numbers, without the negative frequencies of the last of the axes."""
    if is_complex(x := _operand(a, "float32")):
        raise TypeError(f"a real transform takes real numbers, got {x.type}")
    if not (distinct := _real_axes(pairs := _lengths(x, s, axes))):
        pairs = [(axis, size_at(x, axis) if size is None else size) for axis, size in pairs]
        return _complex(rfft(x, pairs[-1][1], pairs[-1][0], norm), pairs[:-1], norm, False)
    for axis, size in pairs:
        x = _resized(x, axis, size)
    return _normalized(RFFT(distinct)(x), [size_at(x, axis) for axis in distinct], norm)


def irfftn(a: TensorLike, s: Lengths = None, axes: Axes = None, norm: str | None = None) -> Tensor:
    """The inverse of ``rfftn``. Without ``s``, the last of the axes gets an even length."""
    x = _operand(a, "complex64")
    distinct = _real_axes(pairs := _lengths(x, s, axes))
    *others, (last, n) = pairs
    points = 2 * (size_at(x, last) - 1) if n is None else n
    if not distinct:
        return irfft(_complex(x, others[::-1], _opposite(norm), True), points, last, norm)
    for axis, size in [*others, (last, None if n is None else n // 2 + 1)]:
        x = _resized(x, axis, size)
    sizes = [*(size_at(x, axis) for axis in distinct[:-1]), points]
    return _normalized(IRFFT(distinct)(x, points), sizes, _opposite(norm))


def fft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The transform along an axis, which is first cut or padded with zeros to ``n`` points.

    ``norm`` names the direction that divides by ``n``: ``"backward"``, the default, or ``"forward"``.
    With ``"ortho"``, both divide by its root.
    """
    return fftn(a, _one(n), [axis], norm)


def ifft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of ``fft``."""
    return ifftn(a, _one(n), [axis], norm)


def rfft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The first ``n // 2 + 1`` frequencies of the ``fft`` of real numbers."""
    return rfftn(a, _one(n), [axis], norm)


def irfft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of ``rfft``. ``n`` is the length of the result, which by default is even."""
    return irfftn(a, _one(n), [axis], norm)


def hfft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real spectrum of a Hermitian signal, from the first half of that."""
    return irfft(conjugated(T.as_tensor_variable(a)), n, axis, _opposite(norm))


def ihfft(a: TensorLike, n: Length = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of ``hfft``."""
    return conjugated(rfft(a, n, axis, _opposite(norm)))


def fft2(
    a: TensorLike, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None
) -> Tensor:
    """``fftn`` along the last two axes."""
    return fftn(a, s, axes, norm)


def ifft2(
    a: TensorLike, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None
) -> Tensor:
    """``ifftn`` along the last two axes."""
    return ifftn(a, s, axes, norm)


def rfft2(
    a: TensorLike, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None
) -> Tensor:
    """``rfftn`` along the last two axes."""
    return rfftn(a, s, axes, norm)


def irfft2(
    a: TensorLike, s: Lengths = None, axes: Axes = (-2, -1), norm: str | None = None
) -> Tensor:
    """``irfftn`` along the last two axes."""
    return irfftn(a, s, axes, norm)


def _cycles(steps: Tensor, n: Tensor, d: TensorLike) -> Tensor:
    return T.cast(steps, "float64") * (1 / (T.cast(n, "float64") * d))


def fftfreq(n: int | Tensor, d: TensorLike = 1.0) -> Tensor:
    """The frequency of each result of ``fft``, for ``n`` points that lie ``d`` apart."""
    steps = T.arange(size := as_size(n))
    return _cycles(scalar.switch(2 * steps < size, steps, steps - size), size, d)


def rfftfreq(n: int | Tensor, d: TensorLike = 1.0) -> Tensor:
    """The frequency of each result of ``rfft``."""
    return _cycles(T.arange((size := as_size(n)) // 2 + 1), size, d)


def _shifted(a: TensorLike, axes: int | Axes, direction: int) -> Tensor:
    x = T.as_tensor_variable(a)
    for axis in range(x.ndim) if axes is None else axes if isinstance(axes, Sequence) else [axes]:
        x = T.roll(x, direction * (size_at(x, axis) // 2), axis)
    return x


def fftshift(x: TensorLike, axes: int | Axes = None) -> Tensor:
    """Move the frequency zero to the middle of some axes, or of all."""
    return _shifted(x, axes, 1)


def ifftshift(x: TensorLike, axes: int | Axes = None) -> Tensor:
    """The inverse of ``fftshift``."""
    return _shifted(x, axes, -1)
