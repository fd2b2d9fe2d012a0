"""Reading and writing through integer arrays. All advanced indexing comes down to these two."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Constant, Op, Variable, disconnected
from graphc.graph.op import Cells, Shapes, UpdateOp, parametrized
from graphc.graph.size import AnySize, Size
from graphc.graph.trace import describe
from graphc.scalar.dtypes import integer_dtypes
from graphc.scalar.indexing import check_indices
from graphc.tensor.creation.filled import FlatIndex, zeros_like
from graphc.tensor.elemwise import (
    Elemwise,
    broadcast_shapes,
    broadcast_static_shapes,
    broadcast_symbolic_shapes,
)
from graphc.tensor.indexing.slicing import check_update, fit_update, gradient_for_update
from graphc.tensor.shaping.axes import shape_padright
from graphc.tensor.shaping.shapes import as_size, size_at, sizes_of
from graphc.tensor.shaping.views import DimShuffle, pad_left
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

ROUNDED_DTYPES = ("float16", "bfloat16", "float32", "complex64")
"""In these, a small term that is added straight to a large total is lost."""
_SMALL_TABLE = 1 << 15


def _as_indices(x: Any, indices: Sequence[Any]) -> list[Any]:
    arrays = [as_tensor_variable(index) for index in indices]
    if not 1 <= len(arrays) <= x.ndim:
        raise IndexError(f"cannot index {x.ndim} dimensions with {len(arrays)} arrays")
    for array in arrays:
        if array.dtype not in integer_dtypes:
            raise TypeError(f"an index array must hold integers, got {describe(array)}")
    return [pad_left(array, max(a.ndim for a in arrays)) for array in arrays]


def picked_shape(
    indices: Sequence[Any],
    index_shapes: Sequence[tuple[AnySize, ...]],
    x_shape: tuple[AnySize, ...],
) -> tuple[AnySize, ...]:
    """Return the shape of what index variables with these shapes pick out of ``x``."""
    try:
        leading = broadcast_shapes([index.broadcastable for index in indices], index_shapes)
    except ValueError as error:
        raise IndexError(f"the index arrays do not broadcast together: {error}") from None
    return leading + x_shape[len(indices) :]


class StretchIndex(Op):
    """An index array in the shape given by scalar sizes. As in NumPy, any axis of size 1 stretches."""

    __props__ = ()
    view_map = {0: [0]}
    virtual = True

    def make_node(self, index: TensorVariable, *sizes: TensorVariable) -> Apply:
        output = index.type.clone(broadcastable=index.broadcastable).make_variable()
        return Apply(self, [index, *map(as_size, sizes)], [output])

    @staticmethod
    def check(shape: Sequence[Size], sizes: Sequence[Size]) -> None:
        if any(own != size and own != 1 for own, size in zip(shape, sizes)):
            shapes = f"{tuple(shape)} and {tuple(sizes)}"
            raise IndexError(f"the index arrays do not broadcast together: shapes {shapes} differ")

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        index, sizes = inputs[0], [int(size) for size in inputs[1:]]
        self.check(index.shape, sizes)
        outputs[0][0] = np.broadcast_to(index, sizes)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        index, *sizes = batch.inputs
        return [self(index, batch.size, *sizes)] if batch.shares(1) else None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (node.nin - 1)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [tuple(node.inputs[1:])]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def _is_range(index: Variable) -> bool:
    while index.owner and isinstance(index.owner.op, (DimShuffle, Elemwise)):
        arrays = [x for x in index.owner.inputs if not all(x.broadcastable)]
        if len(arrays) != 1:
            return False
        (index,) = arrays
    return index.owner is not None and isinstance(index.owner.op, FlatIndex)


def stretched_together(indices: Sequence[TensorVariable]) -> list[TensorVariable]:
    """Stretch the index arrays that may turn out to have an axis of size 1 where another has not.

    A range is left as it is, so that it stays part of the kernel that reads it.
    """
    rank = max(index.ndim for index in indices)
    arrays = {index: pad_left(index, rank) for index in indices if index.ndim}
    shapes: dict[TensorVariable, list[TensorVariable]] = {}
    for axis in range(rank):
        sizes = {x: size_at(x, axis) for x in arrays.values() if not x.broadcastable[axis]}
        firm = [x for x, size in sizes.items() if isinstance(size, Constant) or _is_range(x)]
        if len(sizes) > 1:
            common = sizes[firm[0]] if firm else functools.reduce(_larger_size, sizes.values())
            for x in sizes.keys() - firm:
                shapes.setdefault(x, list(sizes_of(x)))[axis] = common
    return [
        StretchIndex()(x, *shapes[x]) if (x := arrays.get(index, index)) in shapes else index
        for index in indices
    ]


def _larger_size(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    return scalar.switch(scalar.eq(a, 1), b, a)


class Gather(Op):
    """``x[i, j, ...]`` for integer arrays that index the leading axes and broadcast together."""

    __props__ = ()

    def make_node(self, x: Any, *indices: Any) -> Apply:
        x = as_tensor_variable(x)
        arrays = _as_indices(x, indices)
        shape = broadcast_static_shapes(arrays) + x.type.shape[len(arrays) :]
        return Apply(self, [x, *arrays], [x.type.clone(shape=shape).make_variable()])

    def picked_inputs(self, node: Apply) -> list[TensorVariable]:
        return node.inputs[:1]

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        x, *indices = inputs
        picked_shape(node.inputs[1:], [index.shape for index in indices], x.shape)
        check_indices(x.shape, indices)
        outputs[0][0] = np.array(x[tuple(indices)], copy=None if indices[0].ndim else True)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (x, *indices), (g,) = inputs, output_grads
        return [Scatter()(zeros_like(x, g.dtype), g, *indices), *(disconnected() for _ in indices)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        indices = batch.aligned()[1:]
        own = [batch.positions(indices[0].ndim)] if batch.mapped[0] else []
        return [self(batch.inputs[0], *own, *indices)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (len(node.inputs) - 1)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        leading = broadcast_symbolic_shapes(node.inputs[1:], shapes[1:])
        return [(*leading, *shapes[0][len(node.inputs) - 1 :])]


def _add_in_doubles(x: np.ndarray, y: np.ndarray, indices: tuple[np.ndarray, ...]) -> None:
    """Widen only the part of a large table that is touched."""
    wide, count = np.result_type(x.dtype, "float64"), len(indices)
    sizes, picks = x.shape[:count], np.broadcast(*indices)
    touched: Any
    if x.size < _SMALL_TABLE or math.prod(sizes) <= picks.size:
        touched, slots = ..., indices
    else:
        check_indices(sizes, indices)
        flat = np.ravel_multi_index([index.astype("intp") for index in indices], sizes, "wrap")
        places, inverse = np.unique(flat, return_inverse=True)
        touched, slots = np.unravel_index(places, sizes), (inverse.reshape(picks.shape),)
    totals = x[touched].astype(wide)
    np.add.at(totals, slots, y.astype(wide))
    x[touched] = totals


class LastPicks(Op):
    """Whether no later pick is of the same place, from index arrays and their axes' sizes."""

    __props__ = ()

    def make_node(self, *inputs: TensorVariable) -> Apply:
        indices, sizes = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        kind = TensorType("bool", shape=broadcast_static_shapes(indices))
        return Apply(self, [*indices, *map(as_size, sizes)], [kind.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        count = node.nin // 2
        indices, sizes = inputs[:count], tuple(map(int, inputs[count:]))
        shape = picked_shape(node.inputs[:count], [index.shape for index in indices], sizes)
        check_indices(sizes, indices)
        # Only the places that are picked are ever touched.
        last, turns = np.empty(sizes, "intp"), np.arange(math.prod(shape)).reshape(shape)
        Scatter(True).write(last, turns, *indices)
        outputs[0][0] = np.asarray(last[tuple(indices)] == turns)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        if not batch.shares(count := batch.node.nin // 2):
            return None
        indices, sizes = batch.aligned()[:count], batch.inputs[count:]
        own = batch.positions(indices[0].ndim)
        return [self(own, *indices, batch.size, *sizes)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]] * node.nin

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        count = node.nin // 2
        return [broadcast_symbolic_shapes(node.inputs[:count], shapes[:count])]


@parametrized
class Scatter(UpdateOp):
    """``x`` with ``y`` added at the places that ``Gather`` would read, or put there.

    Additions at a repeated index accumulate, as accurately as in a sum; of several values put
    there, the last in C order stays, and it alone gets a gradient.
    """

    set_instead_of_inc: bool = False
    inplace: bool = False

    def make_node(self, x: Any, y: Any, *indices: Any) -> Apply:
        x = as_tensor_variable(x)
        arrays = _as_indices(x, indices)
        y = fit_update(y, x.dtype, arrays[0].ndim + x.ndim - len(arrays))
        return Apply(self, [x, y, *arrays], [x.type.make_variable()])

    def write(self, x: np.ndarray, y: np.ndarray, *indices: np.ndarray) -> None:
        """Update ``x`` itself, at indices that have been checked."""
        if self.set_instead_of_inc:
            # NumPy visits several axes of picks in the order of their memory.
            x[tuple(np.asarray(index, order="C") for index in indices)] = y
        elif x.dtype.name in ROUNDED_DTYPES and any(index.size > 1 for index in indices):
            _add_in_doubles(x, y, indices)
        else:
            np.add.at(x, indices, y)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        x, y, *indices = inputs
        part = picked_shape(node.inputs[2:], [index.shape for index in indices], x.shape)
        check_update(y.shape, part)
        check_indices(x.shape, indices)
        outputs[0][0] = x if self.inplace else x.copy()
        self.write(outputs[0][0], y, *indices)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (_, y, *indices), (g,) = inputs, output_grads
        kept = Scatter(True)(g, 0, *indices) if self.set_instead_of_inc else g
        picked = Gather()(g, *indices)
        if self.set_instead_of_inc and not all(all(index.broadcastable) for index in indices):
            stays = LastPicks()(*indices, *sizes_of(g)[: len(indices)])
            picked = scalar.switch(shape_padright(stays, picked.ndim - stays.ndim), picked, 0)
        return [kept, gradient_for_update(picked, y), *(disconnected() for _ in indices)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        x, (_, y, *indices) = batch.spread()[0], batch.aligned()
        return [Scatter(self.set_instead_of_inc)(x, y, batch.positions(indices[0].ndim), *indices)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True]] + [[False]] * (len(node.inputs) - 2)

    def __str__(self) -> str:
        return "Scatter{set}" if self.set_instead_of_inc else "Scatter{add}"
