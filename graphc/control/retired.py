"""An op that the optimizer no longer makes, but that a saved optimized graph may hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph import Apply, Op
from graphc.graph.op import Cells, parametrized
from graphc.scalar import Composite
from graphc.tensor import TensorType
from graphc.tensor.elemwise import broadcast_shapes


@parametrized
class Recurrence(Op):
    """Steps ``body`` along the first axis of a domain, to which all operands broadcast.

    Operand 0 only gives the domain its number of steps. The next ``n_states`` are first states,
    which the body's first outputs replace. Each of the body's other outputs is stored for every
    step, or where ``last_only`` says so, for the last.
    """

    body: Composite
    n_states: int
    last_only: tuple[bool, ...]

    def make_node(self, *inputs: Any) -> Apply:
        pattern = [all(flags) for flags in zip(*(x.broadcastable for x in inputs))]
        kinds = [TensorType(y.dtype, pattern) for y in self.body.outputs[self.n_states :]]
        return Apply(self, inputs, [kind.make_variable() for kind in kinds])

    def shapes(self, node: Apply, shapes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Return the domain's shape, and then each output's."""
        domain = broadcast_shapes([x.broadcastable for x in node.inputs], shapes)
        last = (min(domain[0], 1), *domain[1:])
        return [domain, *[last if flag else domain for flag in self.last_only]]

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        domain, *shapes = self.shapes(node, [x.shape for x in inputs])
        stacks = [np.empty(shape, y.dtype) for shape, y in zip(shapes, node.outputs)]
        states = [x[0, ...] for x in inputs[1 : 1 + self.n_states]]
        dtypes = tuple(y.dtype for y in self.body.outputs)
        for t in range(domain[0]):
            others = [x[min(t, len(x) - 1), ...] for x in inputs[1 + self.n_states :]]
            results = self.body.evaluate([np.False_, *states, *others], dtypes)
            states = results[: self.n_states]
            for stack, value in zip(stacks, results[self.n_states :]):
                stack[min(t, len(stack) - 1)] = value
        for cell, stack in zip(outputs, stacks):
            cell[0] = stack

    def fails_on_values(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return f"Recurrence{{{self.body}}}"
