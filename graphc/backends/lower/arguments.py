"""A program's view of an argument, in terms of the sizes that each call brings."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.ir.sizes import Term, derived, fixed
from graphc.backends.ir.strided import Strided, dense_strides

Argument = np.ndarray | Strided[object]
"""An array on the host, or on a device."""


def shape(arguments: Sequence[Argument], position: int, axis: int) -> int:
    return arguments[position].shape[axis]


def strides(arguments: Sequence[Argument], position: int, axis: int) -> int:
    x = arguments[position]
    return x.strides[axis] if isinstance(x, Strided) else x.strides[axis] // x.itemsize


def is_aligned(arguments: Sequence[Argument], position: int) -> bool:
    return isinstance(x := arguments[position], Strided) and x.is_aligned


def value(arguments: Sequence[Argument], position: int) -> np.ndarray:
    return np.array(arguments[position])


def argument_view(
    source: Sequence[Argument] | Term,
    position: int,
    example: Argument,
    declared: Sequence[int | None] = (),
) -> View:
    """A whole class shares sizes 0 and 1, ``declared`` ones, and strides that follow from sizes."""
    sizes = [derived(shape, source, position, axis) for axis in range(example.ndim)]
    sizes = [fixed(n) if known or n <= 1 else n for n, known in zip_longest(sizes, declared)]
    given = tuple(derived(strides, source, position, axis) for axis in range(example.ndim))
    layout = Strided(None, example.dtype, tuple(sizes), given)
    if layout.is_dense():
        given, low, high = dense_strides(sizes), 0, layout.size
    else:
        low, high = layout.span()
    on_device = isinstance(example, Strided)  # its own offset is added when the program runs
    aligned = on_device and example.ndim > 0 and fixed(derived(is_aligned, source, position))
    nbytes = (high - low) * example.dtype.itemsize
    storage = Storage(Kind.ARGUMENT, nbytes, on_device, is_aligned=aligned)
    return Strided(storage, example.dtype, tuple(sizes), given, 0 if on_device else -low)
