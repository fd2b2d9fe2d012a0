"""NumPy's transforms of real data: along one axis, and with a complex spectrum."""

from __future__ import annotations

import graphc.tensor as T
from graphc import scalar
from graphc.tensor.dtypes import as_inexact
from graphc.tensor.fft import InverseRealFFT, RealFFT
from graphc.tensor.shaping.shapes import as_size, product_of, size_at, sizes_of
from graphc.tensor.variable import TensorVariable as Tensor

__all__ = ["irfft", "rfft"]

_FORWARD_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""For each ``norm``, the power of the number of points by which the spectrum is divided."""


def _rows(x: Tensor, length: Tensor) -> Tensor:
    """Return a matrix of the last axis, cut or padded with zeros to a length."""
    rows = T.reshape(x, [product_of(sizes_of(x)[:-1]), size_at(x, -1)])
    missing = scalar.maximum(length - size_at(x, -1), 0)
    return T.pad(rows, [(0, 0), (0, missing)])[:, :length]


def _forward_power(norm: str | None) -> float:
    if norm not in _FORWARD_POWERS:
        raise ValueError(f"norm is 'backward', 'ortho' or 'forward', got {norm!r}")
    return _FORWARD_POWERS[norm]


def _restored(rows: Tensor, model: Tensor, axis: int) -> Tensor:
    return T.moveaxis(T.reshape(rows, [*sizes_of(model)[:-1], size_at(rows, 1)]), -1, axis)


def _scaled(x: Tensor, points: Tensor, power: float) -> Tensor:
    return x / T.cast(T.cast(points, "float64") ** power, x.dtype) if power else x


def rfft(a: Tensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    if a.dtype in T.complex_dtypes:
        raise TypeError(f"rfft takes real numbers, got {a.type}")
    signal = T.moveaxis(as_inexact(a), axis, -1)
    points = size_at(signal, -1) if n is None else as_size(n)
    parts = _scaled(RealFFT()(_rows(signal, points)), points, _forward_power(norm))
    return _restored(scalar.complex(parts[..., 0], parts[..., 1]), signal, axis)


def irfft(a: Tensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    spectrum = T.moveaxis(as_inexact(a), axis, -1)
    points = 2 * (size_at(spectrum, -1) - 1) if n is None else as_size(n)
    rows = _rows(spectrum, points // 2 + 1)
    signal = InverseRealFFT()(T.stack([rows.real, rows.imag], axis=-1), points)
    return _restored(_scaled(signal, points, 1 - _forward_power(norm)), spectrum, axis)
