"""A program's view of an argument, in terms of the sizes that each call brings."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.ir.sizes import ELEMENT, OFFSET, SHAPE, STRIDE, Size, SizeTable, fixed
from graphc.backends.ir.strided import WIDEST_LOAD, Strided, dense_strides
from graphc.backends.lower.builder import constant
from graphc.backends.machine import Place

Argument = np.ndarray | Strided[object]
"""An array on the host, or on a device."""


def argument_view(
    table: SizeTable, position: int, example: Argument, declared: Sequence[int | None] = ()
) -> View:
    """Sizes 0 and 1 and ``declared`` ones get guards, as do strides that follow from the sizes."""
    axes, item = range(example.ndim), example.dtype.itemsize
    place = Place.DEVICE if isinstance(example, Strided) else Place.HOST
    sizes = [table.leaf(SHAPE, position, example, axis) for axis in axes]
    sizes = [fixed(n) if known or n <= 1 else n for n, known in zip_longest(sizes, declared)]
    unit = item if place is Place.HOST else 1  # NumPy counts in bytes
    strides = tuple(table.leaf(STRIDE, position, example, axis) // unit for axis in axes)
    layout = Strided(None, example.dtype, tuple(sizes), strides)
    low: Size
    if layout.is_dense():
        strides, low, high = dense_strides(sizes), 0, layout.size
    else:
        low, high = layout.span()
    if place is Place.HOST:
        storage = Storage(Kind.ARGUMENT, (high - low) * item, is_aligned=False)
        return Strided(storage, example.dtype, tuple(sizes), strides, -low)
    # A device array's own offset is added when the program runs.
    is_aligned = bool(axes) and table.leaf(OFFSET, position, example) * item % WIDEST_LOAD == 0
    storage = Storage(Kind.ARGUMENT, (high - low) * item, place, is_aligned=is_aligned)
    return Strided(storage, example.dtype, tuple(sizes), strides)


def known_argument(table: SizeTable, position: int, example: Argument) -> View:
    """Return a small argument as a constant, each of whose elements is a term."""
    shape = [fixed(table.leaf(SHAPE, position, example, axis)) for axis in range(example.ndim)]
    elements = (table.leaf(ELEMENT, position, example, k) for k in range(example.size))
    return constant(np.fromiter(elements, object).reshape(shape), example.dtype)
