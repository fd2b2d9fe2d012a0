"""Reductions over the rows that share a label, as over each node's edges in a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op, Variable, disconnected
from graphc.graph.op import Cells, Shapes
from graphc.graph.size import Size
from graphc.scalar.dtypes import discrete_dtypes, integer_dtypes
from graphc.scalar.fused import identity_of
from graphc.tensor.creation.filled import zeros, zeros_like
from graphc.tensor.elemwise import cast
from graphc.tensor.flow.checks import Assert
from graphc.tensor.indexing.gather import Scatter
from graphc.tensor.shaping.axes import moveaxis
from graphc.tensor.shaping.shapes import as_size, reshape, size_at, sizes_of
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

_LENGTHS_DIFFER = "there must be one segment id for each row of the data"


class SegmentMax(Op):
    """From data, a vector of ids that are in range, and their number: each segment's maximum."""

    __props__ = ()

    def make_node(self, data: TensorVariable, ids: TensorVariable, count: TensorLike) -> Apply:
        kind = data.type.clone(shape=(None, *data.type.shape[1:]))
        return Apply(self, [data, ids, as_size(count)], [kind.make_variable()])

    @staticmethod
    def check(rows: Size, ids: Size, count: Size) -> None:
        if rows != ids:
            raise ValueError(f"{_LENGTHS_DIFFER}; got {ids} for {rows}")
        if count < 0:
            raise ValueError(f"there cannot be {count} segments")

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        data, ids, count = inputs
        self.check(len(data), len(ids), int(count))
        lowest = identity_of(scalar.maximum, data.dtype.name)
        outputs[0][0] = np.full((int(count), *data.shape[1:]), lowest, data.dtype)
        np.maximum.at(outputs[0][0], ids, data)

    def L_op(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        output_grads: Sequence[TensorVariable],
    ) -> list[Variable]:
        (data, ids, _), (largest,), (g,) = inputs, outputs, output_grads
        if data.dtype in discrete_dtypes:
            return [zeros_like(data, g.dtype), disconnected(), disconnected()]
        is_tied = scalar.eq(data, largest[ids])
        ties = Scatter()(zeros_like(largest, "int64"), is_tied, ids)
        share = cast(g / cast(scalar.maximum(ties, 1), np.result_type(g.dtype, "f4").name), g.dtype)
        return [scalar.switch(is_tied, share[ids], 0), disconnected(), disconnected()]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        data, ids, count = batch.inputs
        if not batch.shares(2):
            return None
        if not batch.mapped[1]:
            return [moveaxis(self(moveaxis(data, 0, 1), ids, count), 1, 0)]
        data = batch.spread()[0]
        _, rows, *others = sizes_of(data)
        apart = (cast(ids, "int64") + count * batch.positions(2)).ravel()
        flat = self(reshape(data, [batch.size * rows, *others]), apart, batch.size * count)
        return [reshape(flat, [batch.size, count, *others])]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [False]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(node.inputs[2], *shapes[0][1:])]


def _checked(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike
) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
    rows, ids, count = (
        as_tensor_variable(data),
        as_tensor_variable(segment_ids),
        as_size(num_segments),
    )
    if ids.ndim != 1 or ids.dtype not in integer_dtypes:
        raise TypeError(f"the segment ids must be a vector of integers, got {ids.type}")
    if not rows.ndim:
        raise TypeError(f"{_LENGTHS_DIFFER}, which is a scalar")
    is_in_range = ((ids >= 0) & (ids < count)).all()
    ids = Assert("a segment id must be from 0 to num_segments - 1", "IndexError")(ids, is_in_range)
    fits = scalar.eq(size_at(rows, 0), size_at(ids, 0))
    return rows, Assert(_LENGTHS_DIFFER, "ValueError")(ids, fits), count


def segment_sum(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike
) -> TensorVariable:
    """Row ``k`` is the sum of the rows of ``data`` whose id is ``k``. The ids may be in any order.

    An empty segment gives 0. The dtype is that of ``sum``.
    """
    rows, ids, count = _checked(data, segment_ids, num_segments)
    return Scatter()(zeros([count, *sizes_of(rows)[1:]], rows.sum().dtype), rows, ids)


def segment_max(
    data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike
) -> TensorVariable:
    """Row ``k`` is the maximum of the rows of ``data`` whose id is ``k``. Ties share the gradient.

    An empty segment gives the dtype's lowest value, such as ``-inf``.
    """
    rows, ids, count = _checked(data, segment_ids, num_segments)
    if np.dtype(rows.dtype).kind == "c":
        raise TypeError(f"complex numbers have no maximum, got {rows.type}")
    return SegmentMax()(rows, ids, count)
