"""Fourier transforms of real data, over all axes but the first.

A spectrum is real too: its last axis holds the real and the imaginary part.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, disconnected
from graphc.scalar.holomorphic import is_complex
from graphc.tensor.arithmetic import as_float
from graphc.tensor.creation.ranges import positions
from graphc.tensor.elemwise import cast
from graphc.tensor.host import HostOp, plain
from graphc.tensor.shaping.shapes import product_of, size_at, sizes_of
from graphc.tensor.variable import TensorVariable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

__all__ = ["irfft", "rfft"]


def _multiplicity(spectrum: Any, length: Any) -> Any:
    """How many frequencies of the full spectrum each stored one stands for."""
    frequency = positions(size_at(spectrum, -2))
    return cast(1 + ((frequency > 0) & (2 * frequency < length)), spectrum.dtype)[:, None]


def _check_real(x: TensorVariable) -> None:
    if is_complex(x):
        raise TypeError(
            "rfft and irfft take no complex numbers; a spectrum's last axis holds the parts"
        )


class RealFFT(HostOp):
    def output_types(self, x: Any) -> list[Any]:
        if x.ndim < 2:
            raise TypeError("rfft needs a batch axis and at least one more")
        _check_real(x)
        return [plain(x.dtype, x.ndim + 1)]

    def compute(self, x: Any) -> Any:
        spectrum = np.fft.rfftn(x, axes=range(1, x.ndim))
        return np.stack([spectrum.real, spectrum.imag], -1)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (g,), length = output_grads, size_at(inputs[0], -1)
        return [InverseRealFFT()(g / _multiplicity(g, length), length)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [batch.parted(self(batch.merged(0)), 0)]


class InverseRealFFT(HostOp):
    """Not divided by the number of points. The second input is the last axis's length."""

    def output_types(self, x: Any, length: Any) -> list[Any]:
        if x.ndim < 3:
            raise TypeError("irfft needs a batch axis, frequencies, and real and imaginary parts")
        _check_real(x)
        return [plain(x.dtype, x.ndim - 1)]

    def compute(self, x: Any, length: Any) -> Any:
        sizes = (*x.shape[1:-2], int(length))
        return np.fft.irfftn(x[..., 0] + 1j * x[..., 1], sizes, range(1, x.ndim - 1), "forward")

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [RealFFT()(output_grads[0]) * _multiplicity(*inputs), disconnected()]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return (
            [batch.parted(self(batch.merged(0), batch.inputs[1]), 0)] if batch.shares(1) else None
        )

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]


def _points(signal: Any, norm: str | None) -> Any:
    if norm not in (None, "ortho", "no_norm"):
        raise ValueError(f"norm is None, 'ortho' or 'no_norm', got {norm!r}")
    return cast(product_of(sizes_of(signal)[1:]), signal.dtype)


def rfft(inp: Any, norm: str | None = None) -> Any:
    """The Fourier transform over all axes but the first. A new last axis holds (real, imag)."""
    (x,) = as_float(inp)
    points, spectrum = _points(x, norm), RealFFT()(x)
    return spectrum / scalar.sqrt(points) if norm == "ortho" else spectrum


def irfft(inp: Any, norm: str | None = None, is_odd: bool = False) -> Any:
    """The inverse of ``rfft``. ``is_odd`` says that the signal's last size was odd."""
    (x,) = as_float(inp)
    signal = InverseRealFFT()(x, 2 * (size_at(x, -2) - 1) + int(is_odd))
    points = _points(signal, norm)
    return signal if norm == "no_norm" else signal / (scalar.sqrt(points) if norm else points)
