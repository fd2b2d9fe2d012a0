"""The node that fusion makes of elementwise ops, reductions and gathers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc.graph import Apply, Op
from graphc.graph.op import Cells
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup
from graphc.tensor.elemwise import broadcast_shapes, store_results
from graphc.tensor.type import TensorType

Axes = tuple[int | None, ...]
"""For each axis of a tensor, the axis of the domain that it runs along, or ``None`` if it has size 1.

The axes of a table that its indices pick from are numbered from ``-count`` to -1.
"""


def to_domain(x: Any, axes: Axes, ndim: int) -> Any:
    """View an array with a table's indexed axes first, and then one for each of the domain's."""
    named = sorted((axis, own) for own, axis in enumerate(axes) if axis is not None)
    indexed = sum(axis < 0 for axis, _ in named)
    x = x[(*[0 if axis is None else slice(None) for axis in axes], ...)]
    present = [own for own, axis in enumerate(axes) if axis is not None]
    x = x.transpose([present.index(own) for _, own in named])
    return x[(*[slice(None) if axis in axes else None for axis in range(-indexed, ndim)], ...)]


def from_domain(x: Any, axes: Axes) -> Any:
    """Undo ``to_domain``."""
    present = sorted(axis for axis in axes if axis is not None)
    x = x[(*[slice(None) if axis in present else 0 for axis in range(x.ndim)], ...)]
    x = x.transpose([present.index(axis) for axis in axes if axis is not None])
    return x[(*[None if axis is None else slice(None) for axis in axes], ...)]


class Region(Op):
    """Evaluates ``body`` over a domain of ``ndim`` axes, to which each operand's axes are mapped."""

    __props__ = ("body", "ndim", "input_axes", "output_axes", "overwrites")

    def __init__(
        self,
        body: Composite,
        ndim: int,
        input_axes: Sequence[Axes],
        output_axes: Sequence[Axes],
        inplace_pattern: Mapping[int, int] | None = None,
    ) -> None:
        self.body, self.ndim = body, ndim
        self.input_axes, self.output_axes = tuple(input_axes), tuple(output_axes)
        self.inplace_pattern = dict(inplace_pattern or {})
        self.overwrites = tuple(sorted(self.inplace_pattern.items()))
        self.destroy_map = {output: [position] for output, position in self.overwrites}

    def make_node(self, *inputs: Any) -> Apply:
        kinds = [
            TensorType(y.dtype, [axis is None for axis in axes])
            for y, axes in zip(self.body.outputs, self.output_axes)
        ]
        return Apply(self, inputs, [kind.make_variable() for kind in kinds])

    def domain(self, aligned: Sequence[Any]) -> tuple[int, ...]:
        """Return the domain's shape, from operands that ``to_domain`` has aligned."""
        patterns = [[axis not in axes for axis in range(self.ndim)] for axes in self.input_axes]
        return broadcast_shapes(patterns, [x.shape[x.ndim - self.ndim :] for x in aligned])

    def output_shapes(self, domain: Sequence[int]) -> list[tuple[int, ...]]:
        return [tuple(1 if a is None else domain[a] for a in axes) for axes in self.output_axes]

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        aligned = [to_domain(x, axes, self.ndim) for x, axes in zip(inputs, self.input_axes)]
        shapes = self.output_shapes(self.domain(aligned))
        results = self.body.evaluate(aligned, tuple(y.dtype for y in node.outputs))
        results = [
            from_domain(np.array(y, ndmin=self.ndim, copy=None), axes)
            for y, axes in zip(results, self.output_axes)
        ]
        store_results(results, shapes, inputs, self.inplace_pattern, outputs)

    def inplace_candidates(self, node: Apply) -> list[tuple[int, int]]:
        return [
            (output, position)
            for output, (y, axes) in enumerate(zip(node.outputs, self.output_axes))
            if len(set(axes) - {None}) == self.ndim
            for position, x in enumerate(node.inputs)
            if self.input_axes[position] == axes and y.type.is_compatible(x.type)
        ]

    def with_inplace(self, pairs: dict[int, int]) -> Region:
        return Region(self.body, self.ndim, self.input_axes, self.output_axes, pairs)

    def fails_on_values(self, node: Apply) -> bool:
        return any(isinstance(step.op, Lookup) for step in self.body.nodes)

    def __str__(self) -> str:
        return f"Region{{{self.body}}}"
