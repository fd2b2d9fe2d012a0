"""Reading and writing diagonals."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.tensor.creation.filled import Alloc
from graphc.tensor.creation.ranges import positions
from graphc.tensor.indexing.keys import set_subtensor
from graphc.tensor.shaping.axes import flatten, moveaxis
from graphc.tensor.shaping.shapes import as_size, normalize_axis, size_at
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable, constant
from graphc.tensor.weak import standing_for


def _places(x: Any, offset: Any) -> tuple[Any, Any]:
    """Return the indices, in the first two axes, of a diagonal's elements."""
    offset = as_size(offset)
    row, column = scalar.maximum(-offset, 0), scalar.maximum(offset, 0)
    length = scalar.minimum(size_at(x, 0) - row, size_at(x, 1) - column)
    steps = positions(scalar.maximum(length, 0))
    return row + steps, column + steps


def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """The diagonal of two axes, which becomes the last axis."""
    a = as_tensor_variable(a)
    if a.ndim < 2:
        raise ValueError(f"a diagonal needs two or more dimensions, got {a.type}")
    pair = [normalize_axis(axis1, a.ndim), normalize_axis(axis2, a.ndim)]
    a = a.dimshuffle(pair + [axis for axis in range(a.ndim) if axis not in pair])
    return moveaxis(a[_places(a, offset)], 0, -1)


def diag(v: Any, k: Any = 0) -> Any:
    """Diagonal ``k`` of a matrix, or the matrix that has a vector there."""
    v = as_tensor_variable(v)
    if v.ndim != 1:
        return diagonal(v, k)
    side = size_at(v, 0) + abs(as_size(k))
    blank = Alloc([False, False])(constant(0, dtype=v.dtype), side, side)
    return standing_for(v, set_subtensor(blank[_places(blank, k)], v))


def diagflat(v: TensorLike, k: TensorLike = 0) -> TensorVariable:
    """The matrix that has all of a tensor's elements on diagonal ``k``."""
    return diag(flatten(v), k)


def trace(X: Any, offset: TensorLike = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """The sum of a matrix's diagonal."""
    return diagonal(X, offset, axis1, axis2).sum(-1)


def fill_diagonal(a: Any, val: Any) -> Any:
    """Return ``a`` with a scalar wherever all indices are equal."""
    a = as_tensor_variable(a)
    if a.ndim < 2 or as_tensor_variable(val).ndim:
        raise TypeError("fill_diagonal takes a tensor of two or more dimensions and a scalar")
    return set_subtensor(a[(_places(a, 0)[0],) * a.ndim], val)


def fill_diagonal_offset(a: Any, val: Any, offset: Any) -> Any:
    """Return a matrix with a scalar on diagonal ``offset``."""
    a = as_tensor_variable(a)
    if a.ndim != 2 or as_tensor_variable(val).ndim:
        raise TypeError("fill_diagonal_offset takes a matrix and a scalar")
    return set_subtensor(a[_places(a, offset)], val)
