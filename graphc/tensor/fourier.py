"""The discrete Fourier transforms as ops. None of them divides by the number of points."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np
import scipy

from graphc import scalar
from graphc.graph import Apply, Variable, disconnected
from graphc.graph.op import Shapes, parametrized
from graphc.graph.size import Size
from graphc.scalar.dtypes import real_part, upcast
from graphc.scalar.holomorphic import is_complex
from graphc.tensor.creation.ranges import positions
from graphc.tensor.elemwise import cast
from graphc.tensor.host import HostOp
from graphc.tensor.shaping.axes import shape_padright
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable as Tensor

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

Item = TypeVar("Item")


def scaled(x: Tensor, factor: Tensor) -> Tensor:
    """Multiply by real numbers, without making complex ones of them."""
    factor = cast(factor, real_part(x.dtype))
    return scalar.complex(x.real * factor, x.imag * factor) if is_complex(x) else x * factor


@parametrized
class Fourier(HostOp):
    """A transform along distinct ``axes``. Of a real signal's spectrum, the last holds only half."""

    axes: tuple[int, ...]

    def _check_type(self, x: Tensor, *dtypes: str) -> None:
        if x.dtype not in dtypes:
            raise TypeError(f"{self} takes {' or '.join(dtypes)}, got {x.type}")
        if not self.axes or len(set(self.axes) & set(range(x.ndim))) < len(self.axes):
            raise ValueError(f"{self} needs distinct axes of {x.type}")

    def check_points(self, signal: Sequence[Size]) -> None:
        if any(signal[axis] < 1 for axis in self.axes):
            raise ValueError(
                f"a Fourier transform needs one or more points, got the shape {signal}"
            )

    def with_last(self, shape: Sequence[Item], size: Item) -> tuple[Item, ...]:
        """Return a shape with another size along the last of the axes."""
        return tuple(size if axis == self.axes[-1] else own for axis, own in enumerate(shape))

    def _multiplicity(self, spectrum: Tensor, points: Tensor) -> Tensor:
        """Count the frequencies of the full spectrum that each stored one stands for."""
        frequency = positions(size_at(spectrum, self.axes[-1]))
        counts = cast(1 + ((frequency > 0) & (2 * frequency < points)), real_part(spectrum.dtype))
        return shape_padright(counts, spectrum.ndim - 1 - self.axes[-1])

    def _after_batch_axis(self) -> Self:
        return dataclasses.replace(self, axes=tuple(axis + 1 for axis in self.axes))

    def batched(self, batch: Batch) -> Sequence[Tensor] | None:
        return [self._after_batch_axis()(*batch.inputs)] if batch.shares(1) else None

    def fails_on_values(self, node: Apply) -> bool:
        return False


@parametrized
class FFT(Fourier):
    """From complex numbers to complex numbers."""

    inverse: bool = False

    def output_types(self, x: Tensor) -> list[TensorType]:
        self._check_type(x, "complex64", "complex128")
        return [TensorType(x.dtype, shape=x.type.shape)]

    def compute(self, x: np.ndarray) -> np.ndarray:
        self.check_points(x.shape)
        if self.inverse:
            return np.asarray(scipy.fft.ifftn(x, axes=self.axes, norm="forward"))
        return np.asarray(scipy.fft.fftn(x, axes=self.axes))

    def grad(self, inputs: Sequence[Tensor], output_grads: Sequence[Tensor]) -> list[Variable]:
        return [FFT(self.axes, not self.inverse)(*output_grads)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return shapes


class RFFT(Fourier):
    """From a real signal to half of its spectrum."""

    def output_types(self, x: Tensor) -> list[TensorType]:
        self._check_type(x, "float32", "float64")
        return [TensorType(upcast(x.dtype, "complex64"), shape=self.with_last(x.type.shape, None))]

    def compute(self, x: np.ndarray) -> np.ndarray:
        self.check_points(x.shape)
        return np.asarray(scipy.fft.rfftn(x, axes=self.axes))

    def grad(self, inputs: Sequence[Tensor], output_grads: Sequence[Tensor]) -> list[Variable]:
        (g,), points = output_grads, size_at(inputs[0], self.axes[-1])
        return [IRFFT(self.axes)(scaled(g, 1 / self._multiplicity(g, points)), points)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [self.with_last(shapes[0], shapes[0][self.axes[-1]] // 2 + 1)]


class IRFFT(Fourier):
    """From half of a spectrum to a real signal. The second input is its length along the last axis."""

    def output_types(self, x: Tensor, points: Tensor) -> list[TensorType]:
        self._check_type(x, "complex64", "complex128")
        return [TensorType(real_part(x.dtype), shape=self.with_last(x.type.shape, None))]

    def signal_shape(self, spectrum: Sequence[Size], points: Size) -> tuple[Size, ...]:
        self.check_points(shape := self.with_last(spectrum, points))
        if spectrum[self.axes[-1]] != points // 2 + 1:
            raise ValueError(f"a signal of shape {shape} has no spectrum of shape {spectrum}")
        return shape

    def compute(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        shape = self.signal_shape(x.shape, int(points))
        return np.asarray(scipy.fft.irfftn(x, [shape[k] for k in self.axes], self.axes, "forward"))

    def grad(self, inputs: Sequence[Tensor], output_grads: Sequence[Tensor]) -> list[Variable]:
        return [scaled(RFFT(self.axes)(*output_grads), self._multiplicity(*inputs)), disconnected()]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [self.with_last(shapes[0], node.inputs[1])]


@parametrized
class Resize(HostOp):
    """An axis cut to a length, or padded to it with zeros. Only padding takes a copy."""

    axis: int
    view_map = {0: [0]}

    def output_types(self, x: Tensor, size: Tensor) -> list[TensorType]:
        shape = [None if axis == self.axis else n for axis, n in enumerate(x.type.shape)]
        return [TensorType(x.dtype, shape=shape)]

    def result_shape(self, shape: Sequence[Item], size: Item) -> list[Item]:
        return [size if axis == self.axis else own for axis, own in enumerate(shape)]

    def first(self, size: Size) -> tuple[slice, ...]:
        if size < 0:
            raise ValueError(f"a length cannot be negative, got {size}")
        return *[slice(None)] * self.axis, slice(size)

    def compute(self, x: np.ndarray, size: np.ndarray) -> np.ndarray:
        part = x[self.first(int(size))]
        result = np.zeros(self.result_shape(x.shape, int(size)), x.dtype)
        result[self.first(x.shape[self.axis])] = part
        return result

    def grad(self, inputs: Sequence[Tensor], output_grads: Sequence[Tensor]) -> list[Variable]:
        return [self(*output_grads, size_at(inputs[0], self.axis)), disconnected()]

    def batched(self, batch: Batch) -> Sequence[Tensor] | None:
        return [Resize(self.axis + 1)(*batch.inputs)] if batch.shares(1) else None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def picked_inputs(self, node: Apply) -> list[Variable]:
        return []

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [tuple(self.result_shape(shapes[0], node.inputs[1]))]

    def fails_on_values(self, node: Apply) -> bool:
        return False
