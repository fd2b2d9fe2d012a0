"""Counting, searching and index arithmetic, under NumPy's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.op import Shapes, parametrized
from graphc.scalar.dtypes import dtype_name, integer_dtypes
from graphc.tensor.creation.filled import alloc, zeros
from graphc.tensor.creation.ranges import positions
from graphc.tensor.elemwise import cast
from graphc.tensor.flow.checks import Assert
from graphc.tensor.host import HostOp, plain
from graphc.tensor.indexing.diagonals import fill_diagonal, fill_diagonal_offset
from graphc.tensor.indexing.keys import inc_subtensor, set_subtensor, take
from graphc.tensor.indexing.sorting import flatnonzero
from graphc.tensor.reductions.cumulative import cumprod, cumsum
from graphc.tensor.shaping.assembly import repeat
from graphc.tensor.shaping.axes import along, squeeze
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import as_size, get_vector_length, size_at, sizes_of
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

__all__ = [
    "Unique", "bartlett", "bincount", "compress", "cumprod", "cumsum", "diff", "fill_diagonal",
    "fill_diagonal_offset", "ravel_multi_index", "repeat", "searchsorted", "squeeze", "to_one_hot",
    "unravel_index",
]  # fmt: skip


def diff(
    x: Any,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Any:
    """The ``n``-th differences of neighbours along an axis, after extending it at either end."""
    x, axis = along(x, axis)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be negative, got {n}")
    sizes = [1 if k == axis else size for k, size in enumerate(sizes_of(x))]
    parts = [as_tensor_variable(v) for v in (prepend, x, append) if v is not None]
    x = join(axis, *[part if part.ndim else alloc(part, *sizes) for part in parts])
    before = (slice(None),) * axis
    subtract = scalar.neq if x.dtype == "bool" else scalar.sub
    for _ in range(n):
        x = subtract(x[(*before, slice(1, None))], x[(*before, slice(-1))])
    return x


def bincount(
    x: Any, weights: Any = None, minlength: Any = None, assert_nonneg: bool = False
) -> Any:
    """How often each number occurs in a vector, or the sum of the weights of its occurrences."""
    x = as_tensor_variable(x)
    if x.ndim != 1:
        raise TypeError(f"bincount takes a vector, got {x.type}")
    x = Assert("bincount takes no negative numbers", "ValueError")(x, (x >= 0).all())
    length = join(0, cast(x, "int64") + 1, as_size(minlength or 0)[None]).max()
    amounts = as_tensor_variable(1 if weights is None else weights)
    dtype = x.dtype if weights is None else amounts.dtype
    is_small = dtype in ("bool", "int8", "uint8", "int16", "uint16")  # whose counts would wrap
    return inc_subtensor(zeros([length], "int64" if is_small else dtype)[x], amounts)


def compress(condition: Any, x: Any, axis: int | None = None) -> Any:
    """The slices along an axis for which a vector of conditions is true."""
    return take(x, flatnonzero(condition), axis)


def to_one_hot(y: Any, nb_class: Any, dtype: Any = None) -> Any:
    """A matrix with a row for each label, holding 1 in that label's column."""
    y = as_tensor_variable(y)
    blank = zeros([size_at(y, 0), nb_class], dtype_name(dtype))
    return set_subtensor(blank[positions(size_at(y, 0)), y], 1)


def bartlett(M: Any) -> Any:
    """The triangular window of ``M`` points."""
    count = as_size(M)
    ramp = cast(2 * positions(scalar.maximum(count, 0)) + 1 - count, "float64")
    return 1 - abs(ramp) / scalar.maximum(count - 1, 1)


@parametrized
class SearchSorted(HostOp):
    side: str = "left"

    def output_types(self, x: Any, v: Any, *sorter: Any) -> list[Any]:
        if x.ndim != 1 or self.side not in ("left", "right"):
            raise ValueError("searchsorted takes a vector, and the side 'left' or 'right'")
        for order in sorter:
            if order.ndim != 1:
                raise ValueError(f"the sorter must be a vector, got {order.type}")
            if order.dtype not in integer_dtypes:
                raise TypeError(f"the sorter must hold integers, got {order.type}")
        return [v.type.clone(dtype="int64")]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[1]]

    def compute(self, x: Any, v: Any, *sorter: Any) -> Any:
        return x.searchsorted(v, self.side, *sorter)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [self(*batch.inputs)] if batch.shares(0, 1) and batch.shares(2) else None


def searchsorted(x: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """Where each of ``v`` would go in the sorted vector ``x``."""
    return SearchSorted(side)(x, v, *([] if sorter is None else [sorter]))


@parametrized
class Unique(HostOp):
    """The sorted distinct elements, and optionally their first places, inverse and counts."""

    return_index: bool = False
    return_inverse: bool = False
    return_counts: bool = False
    axis: int | None = None
    equal_nan: bool = True

    def output_types(self, x: Any) -> list[Any]:
        pattern = [False]
        if self.axis is not None:
            pattern = [
                flag and k != along(x, self.axis)[1] for k, flag in enumerate(x.broadcastable)
            ]
        extras = self.return_index + self.return_inverse + self.return_counts
        return [x.type.clone(broadcastable=pattern), *[plain("int64", 1)] * extras]

    def compute(self, x: Any) -> Any:
        flags: Any = (self.return_index, self.return_inverse, self.return_counts)
        values = x.ravel() if self.axis is None else x
        # With AVX-512, NumPy's sort of float16 misplaces elements if many are -inf.
        values = values.astype("float32") if x.dtype == "float16" else values
        found = np.unique(values, *flags, axis=self.axis, equal_nan=self.equal_nan)  # type: ignore[call-overload]
        distinct, *extras = found if any(flags) else [found]
        distinct = distinct.astype(x.dtype, copy=False)
        return (distinct, *extras) if extras else distinct

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(None,) * y.ndim for y in node.outputs]


@parametrized
class UnravelIndex(HostOp):
    ndim: int
    order: Any = "C"

    def output_types(self, indices: Any, dims: Any) -> list[Any]:
        return [plain("int64", indices.ndim)] * self.ndim

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0]] * self.ndim

    def compute(self, indices: Any, dims: Any) -> Any:
        found = np.unravel_index(indices, dims, self.order)
        return found[0] if self.ndim == 1 else found

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return self(*batch.inputs, return_list=True) if batch.shares(1) else None


def unravel_index(indices: Any, dims: Any, order: str = "C", ndim: int | None = None) -> Any:
    """Turn flat positions into a tuple of coordinates."""
    count = get_vector_length(dims) if ndim is None else ndim
    return tuple(UnravelIndex(count, order)(indices, dims, return_list=True))


@parametrized
class RavelMultiIndex(HostOp):
    mode: Any = "raise"
    order: Any = "C"

    def output_types(self, dims: Any, *coordinates: Any) -> list[Any]:
        return [plain("int64", max(x.ndim for x in coordinates))]

    def compute(self, dims: Any, *coordinates: Any) -> Any:
        return np.ravel_multi_index(coordinates, dims, self.mode, self.order)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        if not batch.shares(0, 1):
            return None
        rank = batch.node.out.ndim
        padded = [
            x.dimshuffle(0, *"x" * (rank + 1 - x.ndim), *range(1, x.ndim))
            for x in batch.aligned()[1:]
        ]
        return [self(batch.inputs[0], *padded)]


def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Any:
    """Turn a tuple of coordinates into flat positions."""
    return RavelMultiIndex(mode, order)(dims, *multi_index)
