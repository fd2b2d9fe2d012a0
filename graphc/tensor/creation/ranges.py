"""Tensors whose elements follow from their positions."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.scalar.dtypes import discrete_dtypes, dtype_name, uint_dtypes, upcast
from graphc.tensor.creation.filled import Extent, FlatIndex, fill
from graphc.tensor.elemwise import cast
from graphc.tensor.flow.checks import Assert
from graphc.tensor.known import uniform_value
from graphc.tensor.shaping.shapes import as_size, size_at
from graphc.tensor.variable import as_tensor_variable
from graphc.tensor.weak import standing_for


def positions(length: Any) -> Any:
    """Return the int64 vector 0, 1, ..., ``length - 1``."""
    return FlatIndex()(Extent([False])(length))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """Evenly spaced values from ``start`` up to, but not including, ``stop``."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = given = [as_tensor_variable(bound) for bound in bounds]
    if any(bound.ndim for bound in given):
        raise TypeError("arange takes scalars")
    common = upcast(*(bound.dtype for bound in given))
    is_whole = all(bound.dtype in discrete_dtypes for bound in given)
    if dtype is None:
        dtype = "uint64" if common in uint_dtypes else "int64" if is_whole else common
    start, stop, step = (cast(bound, "int64" if is_whole else "float64") for bound in given)
    if is_whole and uniform_value(start) == 0 and uniform_value(step) == 1:
        return cast(positions(scalar.maximum(stop, 0)), dtype)
    count = -((start - stop) // step) if is_whole else scalar.ceil((stop - start) / step)
    length = scalar.maximum(cast(count, "int64"), 0)
    length = Assert("the step of a range cannot be zero", "ValueError")(length, scalar.neq(step, 0))
    return cast(start + step * positions(length), dtype)


def _diagonal_numbers(rows: Any, columns: Any) -> Any:
    columns = rows if columns is None else columns
    return positions(as_size(columns))[None, :] - positions(as_size(rows))[:, None]


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    """An ``n`` by ``m`` matrix with ones on diagonal ``k``."""
    return cast(scalar.eq(_diagonal_numbers(n, m), k), dtype_name(dtype))


def identity_like(x: Any) -> Any:
    """Ones on the diagonal of a matrix of ``x``'s shape and dtype."""
    return standing_for(x, eye(size_at(x, 0), size_at(x, 1), dtype=x.dtype))


def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    """An ``N`` by ``M`` matrix with ones on and below diagonal ``k``."""
    return cast(_diagonal_numbers(N, M) <= k, dtype_name(dtype))


def _masked(m: Any, keep: Any) -> Any:
    m = as_tensor_variable(m)
    numbers = _diagonal_numbers(size_at(m, -2), size_at(m, -1))
    return standing_for(m, scalar.switch(keep(numbers), m, scalar.op.like(m, 0)))


def tril(m: Any, k: Any = 0) -> Any:
    """Zero the elements above diagonal ``k``."""
    return _masked(m, lambda numbers: numbers <= k)


def triu(m: Any, k: Any = 0) -> Any:
    """Zero the elements below diagonal ``k``."""
    return _masked(m, lambda numbers: numbers >= k)


class Grid:
    """``mgrid[0:3, 0:4]`` gives a full coordinate array for each slice, ``ogrid`` an open one."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        cuts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(cut.step, complex) for cut in cuts):
            raise NotImplementedError("a grid takes real steps only")
        ranges = [arange(cut.start or 0, cut.stop, cut.step or 1) for cut in cuts]
        grids = [
            values.dimshuffle([0 if k == axis else "x" for k in range(len(cuts))])
            for axis, values in enumerate(ranges)
        ]
        if not self.sparse:
            whole = Extent([False] * len(cuts))(*[size_at(values, 0) for values in ranges])
            dtype = upcast(*(grid.dtype for grid in grids))
            grids = [fill(whole, cast(grid, dtype)) for grid in grids]
        return grids if isinstance(key, tuple) else grids[0]


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
