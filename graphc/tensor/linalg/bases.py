"""What the gradients of eigenvectors and of singular vectors share: gaps, ties and phases."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Variable, disconnected
from graphc.graph.markers import is_disconnected
from graphc.graph.op import Shapes
from graphc.scalar.holomorphic import holomorphic, is_complex
from graphc.tensor.elemwise import Elemwise
from graphc.tensor.flow.checks import Assert
from graphc.tensor.host import HostOp
from graphc.tensor.indexing.gather import Scatter
from graphc.tensor.indexing.slicing import IncSubtensor
from graphc.tensor.known import uniform_value
from graphc.tensor.linalg.stacks import Tensors, diagonal, on_diagonal
from graphc.tensor.reductions.reduction import sum_broadcast_axes
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.shaping.views import DimShuffle, Rebroadcast
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


class Quotient(HostOp):
    """``x / y``, from ``(x, y, is_zero)``: 0 where ``x`` is known to be, even if ``y`` is too.

    Unlike a ``switch``, it keeps the slope ``1 / y`` there. Forward mode reads that slope at a
    gradient of zeros, and must not take a tied vector to stand still.
    """

    def output_types(self, x: TensorVariable, *others: TensorVariable) -> list[TensorType]:
        return [x.type]

    def compute(self, x: np.ndarray, y: np.ndarray, is_zero: np.ndarray) -> np.ndarray:
        return x / np.where(is_zero, 1, y)

    @holomorphic
    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> list[Variable]:
        for_x = output_grads[0] / inputs[1]
        return [for_x, sum_broadcast_axes(-for_x * outputs[0], inputs[1]), disconnected()]

    def batched(self, batch: Batch) -> Tensors | None:
        return [self(batch.spread()[0], *batch.aligned()[1:])]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True], [False]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0]]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def over_gaps(x: TensorVariable, values: TensorVariable, is_zero: TensorVariable) -> TensorVariable:
    """Divide element ``(i, j)`` by ``values[j] - values[i]``, and zero the diagonal."""
    same = on_diagonal(x)
    gaps = scalar.switch(same, 1, values[..., None, :] - values[..., :, None])
    return scalar.switch(same, 0, Quotient()(x, gaps, is_zero))


def _comes_from_indexing(g: Variable) -> bool:
    """Say whether a gradient is zeros, but for what was added to parts of them."""
    pending, passing = [g], (scalar.add, scalar.conj)
    while pending:
        node = (term := pending.pop()).owner
        if is_disconnected(term) or uniform_value(term) == 0:
            continue
        if node and isinstance(node.op, (DimShuffle, IncSubtensor, Rebroadcast, Scatter)):
            pending.append(node.inputs[0])
        elif node and isinstance(node.op, Elemwise) and node.op.scalar_op in passing:
            pending += node.inputs
        else:
            return False
    return True


def unused_columns(for_vectors: TensorVariable, for_values: TensorVariable) -> TensorVariable:
    """Say of each vector whether the cost leaves it out, so that it may be tied with another.

    A gradient of zeros does not prove that. In ``v * log(w) @ v.T`` it is zero at ``w = 1``, and
    yet how the tied vectors turn is part of the answer. So the graph has to show that only some of
    the vectors, or of the values, were picked.
    """
    is_zero = scalar.eq(for_vectors, 0).all(-2)
    if is_disconnected(for_values) or _comes_from_indexing(for_vectors):
        return is_zero
    is_spare = scalar.eq(for_values, 0) & _comes_from_indexing(for_values)
    return is_zero[..., : size_at(for_values, -1)] & is_spare


def free_of_phases(turns: TensorVariable, *gradients: TensorVariable) -> TensorVariable:
    """Return ``turns``, and raise when the function runs unless its diagonal is real.

    A complex vector has an arbitrary phase, and the imaginary parts are the cost's slopes in those.
    """
    if not is_complex(turns):
        return turns
    scale = scalar.add(*[abs(g).sum((-2, -1))[..., None] for g in gradients])
    depends = abs(diagonal(turns).imag) > np.finfo(turns.dtype).eps ** 0.5 * scale
    message = "the gradient is undefined, as the cost depends on the phase of a complex vector"
    return Assert(message, "ValueError")(turns, ~depends.any())
