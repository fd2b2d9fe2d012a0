"""Sliding windows over the last axes, and padding: what pooling is made of."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op, disconnected
from graphc.graph.op import Cells, Shapes, parametrized
from graphc.graph.size import AnySize, Size
from graphc.tensor.creation.filled import alloc
from graphc.tensor.indexing.keys import set_subtensor
from graphc.tensor.shaping.shapes import as_size, constant_size, sizes_of
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable, constant
from graphc.tensor.weak import standing_for

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


def window_layout(
    shape: Sequence[AnySize],
    strides: Sequence[AnySize],
    sizes: Sequence[AnySize],
    steps: Sequence[AnySize],
) -> tuple[tuple[AnySize, ...], tuple[AnySize, ...]]:
    """Return the shape and strides of an array's windows: leading axes, places, then offsets."""
    if min(*sizes, *steps) < 1:
        raise ValueError(f"window sizes {tuple(sizes)} and steps {tuple(steps)} must be positive")
    lead = len(shape) - len(sizes)
    counts = [max((n - size) // step + 1, 0) for n, size, step in zip(shape[lead:], sizes, steps)]
    jumps = [stride * step for stride, step in zip(strides[lead:], steps)]
    return tuple(itertools.chain(shape[:lead], counts, sizes)), tuple(
        itertools.chain(strides[:lead], jumps, strides[lead:])
    )


def disjoint_parts(sizes: Sequence[Size], steps: Sequence[Size]) -> Iterator[tuple[Any, ...]]:
    """Yield keys that split the windows' offsets into parts within which no windows overlap."""
    cuts = [[slice(k, k + step) for k in range(0, size, step)] for size, step in zip(sizes, steps)]
    return ((..., *key) for key in itertools.product(*cuts))


def _window_view(x: np.ndarray, geometry: Sequence[Any]) -> np.ndarray:
    numbers, rank = [int(number) for number in geometry], len(geometry) // 2
    layout = window_layout(x.shape, x.strides, numbers[:rank], numbers[rank:])
    return np.lib.stride_tricks.as_strided(x, *layout)


@parametrized
class Windows(Op):
    """A view of the windows along the last ``rank`` axes, from ``(x, *sizes, *steps)``."""

    rank: int
    view_map = {0: [0]}
    virtual = True

    def make_node(self, x: Any, *geometry: Any) -> Apply:
        x = as_tensor_variable(x)
        pattern = x.broadcastable[: x.ndim - self.rank] + (False,) * (2 * self.rank)
        return Apply(self, [x, *map(as_size, geometry)], [TensorType(x.dtype, pattern)()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = _window_view(inputs[0], inputs[1:])

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        x, *geometry = inputs
        total = OverlapAdd(self.rank)(output_grads[0], *geometry, *sizes_of(x)[-self.rank :])
        return [total, *(disconnected() for _ in geometry)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [self(*batch.inputs)] if batch.shares(1) else None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (node.nin - 1)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        sizes, steps = node.inputs[1 : 1 + self.rank], node.inputs[1 + self.rank :]
        triples = zip(shapes[0][-self.rank :], sizes, steps)
        counts = [scalar.maximum((n - size) // step + 1, 0) for n, size, step in triples]
        return [(*shapes[0][: -self.rank], *counts, *sizes)]

    def fails_on_values(self, node: Apply) -> bool:
        return False


@parametrized
class OverlapAdd(Op):
    """Adds windows back where ``Windows`` took them, from ``(w, *sizes, *steps, *extents)``."""

    rank: int

    def make_node(self, windows: Any, *geometry: Any) -> Apply:
        pattern = windows.broadcastable[: -2 * self.rank] + (False,) * self.rank
        output = TensorType(windows.dtype, pattern)()
        return Apply(self, [windows, *map(as_size, geometry)], [output])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        windows, numbers, rank = inputs[0], [int(n) for n in inputs[1:]], self.rank
        total = np.zeros((*windows.shape[: -2 * rank], *numbers[2 * rank :]), windows.dtype)
        places = _window_view(total, numbers[: 2 * rank])
        for key in disjoint_parts(numbers[:rank], numbers[rank : 2 * rank]):
            places[key] += windows[key]
        outputs[0][0] = total

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        windows = Windows(self.rank)(output_grads[0], *inputs[1 : 1 + 2 * self.rank])
        return [windows, *(disconnected() for _ in inputs[1:])]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [self(*batch.inputs)] if batch.shares(1) else None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (node.nin - 1)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(*shapes[0][: -2 * self.rank], *node.inputs[-self.rank :])]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def pad(x: Any, margins: Sequence[tuple[Any, Any]], value: Any = 0) -> Any:
    """Surround the last axes with ``value``: for each, so many places before and after."""
    margins = [(as_size(before), as_size(after)) for before, after in margins]
    if all(constant_size(width) == 0 for pair in margins for width in pair):
        return x
    lead, sizes = sizes_of(x)[: -len(margins)], sizes_of(x)[-len(margins) :]
    wider = [before + size + after for size, (before, after) in zip(sizes, margins)]
    inside = [slice(before, before + size) for size, (before, _) in zip(sizes, margins)]
    return standing_for(
        x, set_subtensor(alloc(constant(value, dtype=x.dtype), *lead, *wider)[(..., *inside)], x)
    )
