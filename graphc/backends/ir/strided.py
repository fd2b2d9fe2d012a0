"""Strided views: NumPy's indexing, transposing and reshaping, on sizes that may be symbolic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Generic, Self, TypeVar

import numpy as np

from graphc.backends.ir.sizes import Size, fixed, larger, smaller

Memory = TypeVar("Memory", covariant=True)
Owner = TypeVar("Owner")
Shape = tuple[Size, ...]
Entry = Size | slice | EllipsisType | None
WIDEST_LOAD = 16


def dense_strides(shape: Sequence[Size], order: Sequence[int] | None = None) -> Shape:
    """Return the strides of a contiguous array; ``order`` lists its axes, outermost first."""
    step: Size
    strides, step = list[Size]([0] * len(shape)), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * (shape[axis] or 1)
    return tuple(strides)


def _slice_range(entry: slice, size: Size) -> tuple[Size, Size, Size]:
    """Return a slice's start, length and step. Unlike ``range``, it leaves sizes symbolic."""
    step = 1 if entry.step is None else entry.step
    if not step:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        if bound < 0:
            return larger(bound + size, low)
        return smaller(bound, high) if bound else smaller(0, high) if step < 0 else 0

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clamped(entry.start, first), clamped(entry.stop, last)
    reach = stop - start if step > 0 else start - stop
    return start, (reach + (abs(step) - 1)) // abs(step) if reach > 0 else 0, step


@dataclass(frozen=True, slots=True, eq=False)
class Strided(Generic[Memory]):
    """Element ``(i, j, ...)`` lies ``offset + i * strides[0] + ...`` elements into ``memory``."""

    memory: Memory
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: Size = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.size * self.dtype.itemsize

    @property
    def steps(self) -> Shape:
        """The strides for broadcasting: 0 along each axis of size 1."""
        return tuple([0 if n == 1 else stride for n, stride in zip(self.shape, self.strides)])

    @property
    def is_aligned(self) -> bool:
        """Whether its offset is a multiple of ``WIDEST_LOAD`` bytes, as a GPU's vector loads need."""
        return not self.offset * self.dtype.itemsize % WIDEST_LOAD

    def span(self) -> tuple[Size, Size]:
        """Return the lowest position that the view reaches, and one past the highest."""
        if not self.size:
            return self.offset, self.offset
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return self.offset + low, self.offset + high + 1

    def order(self) -> list[int]:
        """List the axes by decreasing stride."""
        return sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Say whether the view is contiguous with its axes in this order; by default C order."""
        return self.steps == self.view(self.shape, dense_strides(self.shape, order)).steps

    def view(self, shape: Sequence[Size], strides: Sequence[Size], shift: Size = 0) -> Self:
        return type(self)(
            self.memory, self.dtype, tuple(shape), tuple(strides), self.offset + shift
        )

    def transpose(self, axes: Sequence[int]) -> Self:
        return self.view([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    @property
    def mT(self) -> Self:
        return self.transpose([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def __getitem__(self, key: Entry | tuple[Entry, ...]) -> Self:
        """Index with integers, slices, ``None`` and ``...``, as in NumPy."""
        entries = list(key) if isinstance(key, tuple) else [key]
        gap = entries.index(...) if ... in entries else len(entries)
        named = sum(entry is not None and entry is not ... for entry in entries)
        entries[gap : gap + 1] = [slice(None)] * (self.ndim - named)
        shape, strides = list[Size](), list[Size]()
        shift: Size = 0
        axes = enumerate(zip(self.shape, self.strides))
        for entry in entries:
            axis, (size, stride) = (0, (1, 0)) if entry is None else next(axes)
            if entry is None or (
                isinstance(entry, slice) and entry.start is entry.stop is entry.step is None
            ):
                shape.append(size)
                strides.append(stride)
            elif isinstance(entry, slice):
                start, length, step = _slice_range(entry, size)
                shape.append(length)
                strides.append(stride * step if length > 1 else stride)
                shift += start * stride if length else 0
            elif entry is not ... and -size <= entry < size:
                shift += (entry + size if entry < 0 else entry) * stride
            else:
                raise IndexError(f"index {entry} is out of range for axis {axis} of size {size}")
        return self.view(shape, strides, shift)

    def reshaped(self, shape: Sequence[Size]) -> Self | None:
        """Return a view with another shape, or ``None`` if the strides do not allow one."""
        if not self.size:
            return self.view(shape, dense_strides(shape))
        runs: list[tuple[Size, Size]] = []
        for size, stride in zip(self.shape, self.strides):
            if size > 1 and runs and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size > 1:
                runs.append((size, stride))
        strides = list[Size]()
        left: Size = 1
        stride = 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.view(shape, strides[::-1])

    def array_in(self, flat: np.ndarray) -> np.ndarray:
        """Return the NumPy view of these elements in a contiguous array."""
        item = self.dtype.itemsize
        if not self.size:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(
            self.shape, self.dtype, flat, self.offset * item, [s * item for s in self.strides]
        )


def layout_of(array: np.ndarray, memory: Owner) -> Strided[Owner]:
    """Return an array's layout as a view of ``memory``, which starts at its lowest address."""
    strides = tuple([stride // array.itemsize for stride in array.strides])
    layout = Strided(memory, array.dtype, array.shape, strides)
    return layout.view(array.shape, strides, -layout.span()[0])


def flat_span(array: np.ndarray) -> np.ndarray:
    """Return a contiguous view of all memory from an array's lowest element to its highest."""
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return array.ravel("K")
    forwards = array[tuple([slice(None, None, -1 if s < 0 else 1) for s in array.strides])]
    return np.lib.stride_tricks.as_strided(
        forwards, (fixed(layout_of(array, None).span()[1]),), (array.itemsize,)
    )
