"""Concatenation."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes
from graphc.graph.size import Size
from graphc.tensor.flow.branching import for_symbolic_axis, is_symbolic
from graphc.tensor.reductions.reduction import without_axes
from graphc.tensor.shaping.shapes import get_vector_length, normalize_axis, size_at
from graphc.tensor.shaping.views import patternbroadcast
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


class Join(Op):
    """Tensors of one dtype and rank, end to end along ``axis``."""

    __props__ = ("axis",)
    keeps_small = True

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, *inputs: Any) -> Apply:
        parts = [as_tensor_variable(x) for x in inputs]
        if len({part.ndim for part in parts}) != 1:
            raise TypeError(f"cannot join tensors of ranks {[part.ndim for part in parts]}")
        parts = in_common_dtype(parts)
        pattern = [any(flags) for flags in zip(*(part.broadcastable for part in parts))]
        pattern[self.axis] &= len(parts) == 1
        output = TensorType(parts[0].dtype, pattern).make_variable()
        return Apply(self, parts, [output])

    def resolve(self, shapes: Sequence[tuple[Size, ...]]) -> tuple[Size, ...]:
        """Return the output's shape, or raise ``ValueError``."""
        first, *others = (without_axes(shape, [self.axis]) for shape in shapes)
        if any(other != first for other in others):
            raise ValueError(f"shapes {list(shapes)} must agree on every axis but {self.axis}")
        length = sum(shape[self.axis] for shape in shapes)
        return (*shapes[0][: self.axis], length, *shapes[0][self.axis + 1 :])

    def picked_inputs(self, node: Apply) -> list[TensorVariable]:
        return node.inputs

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        self.resolve([x.shape for x in inputs])
        outputs[0][0] = np.concatenate(inputs, self.axis)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        edges = [0, *itertools.accumulate(size_at(x, self.axis) for x in inputs)]
        before = (slice(None),) * self.axis
        return [
            patternbroadcast(output_grads[0][(*before, slice(start, stop))], x.broadcastable)
            for x, (start, stop) in zip(inputs, itertools.pairwise(edges))
        ]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [Join(self.axis + 1)(*batch.spread())]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        length = sum((shape[self.axis] for shape in shapes[1:]), shapes[0][self.axis])
        return [(*shapes[0][: self.axis], length, *shapes[0][self.axis + 1 :])]

    def vector_length(self, node: Apply) -> int:
        return sum(map(get_vector_length, node.inputs))

    def fails_on_values(self, node: Apply) -> bool:
        return False


def join(axis: Any, *tensors: Any) -> Any:
    """Concatenate tensors along an existing axis."""
    if not tensors:
        raise ValueError("there is nothing to join")
    first = as_tensor_variable(tensors[0])
    if first.ndim == 0:
        raise TypeError("scalars have no axis to join along; use stack")
    if is_symbolic(axis):
        return for_symbolic_axis(axis, first.ndim, lambda position: join(position, *tensors))
    axis = normalize_axis(axis, first.ndim)
    return first if len(tensors) == 1 else Join(axis)(*tensors)
