"""Holding a gradient to the shape of its variable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc.graph import Apply, Op, Variable, disconnected
from graphc.graph.op import Cells, Shapes
from graphc.graph.size import Size
from graphc.tensor.shaping.shapes import as_size
from graphc.tensor.variable import TensorVariable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


class CheckGradientShape(Op):
    """Returns a gradient if it has the given scalar sizes, and raises ``ValueError`` otherwise.

    The gradient of ``dot(x, y)`` for ``x`` is ``y``, and never computes the product that would
    find their lengths to differ. A plan makes this check once for each shape, and not in each call.
    """

    __props__ = ()
    view_map = {0: [0]}

    def make_node(self, gradient: TensorVariable, *sizes: TensorVariable) -> Apply:
        return Apply(self, [gradient, *map(as_size, sizes)], [gradient.type.make_variable()])

    @staticmethod
    def check(shape: Sequence[Size], sizes: Sequence[Size]) -> None:
        if any(own != size for own, size in zip(shape, sizes)):
            raise ValueError(
                f"a variable of shape {tuple(sizes)} would get a gradient of shape {tuple(shape)}; "
                "the shapes in its cost do not fit together"
            )

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        self.check(inputs[0].shape, [int(size) for size in inputs[1:]])
        outputs[0][0] = inputs[0]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return [output_grads[0], *(disconnected() for _ in inputs[1:])]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        gradient, *sizes = batch.inputs
        return [self(gradient, batch.size, *sizes)] if batch.shares(1) else None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (node.nin - 1)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [tuple(node.inputs[1:])]

    def fails_on_values(self, node: Apply) -> bool:
        return False
