"""Products of vectors, matrices and stacks of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes
from graphc.graph.size import Size
from graphc.scalar.holomorphic import holomorphic
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


def check_inner_sizes(left: tuple[Size, ...], right: tuple[Size, ...]) -> None:
    """Raise ``ValueError`` unless vectors, matrices or stacks of these shapes can be multiplied."""
    if left[-1] != right[max(len(right) - 2, 0)] or left[:-2] != right[:-2]:
        raise ValueError(f"shapes {left} and {right} do not line up for a product")


def _product_of_each(batch: Batch, left: str, right: str) -> TensorVariable:
    """Sum over the axis ``j`` of operands whose axes have these letters."""
    from graphc.tensor.products.contraction import einsum

    result = "b" + "".join(dict.fromkeys((left + right).replace("j", "")))
    first, second = ("b" * own + axes for own, axes in zip(batch.mapped, (left, right)))
    is_outer = all(
        x.broadcastable[axes.index("j")] for x, axes in zip(batch.node.inputs, (left, right))
    )
    if is_outer or (all(batch.mapped) and "j" in (left, right)):
        # No element is read twice, so a fused sum beats a stack of thin products.
        terms = einsum(f"{first},{second}->{result}j", *batch.inputs)
        return terms.sum(-1, terms.dtype)
    return einsum(f"{first},{second}->{result}", *batch.inputs)


class Dot(Op):
    """The product of two vectors or matrices."""

    __props__ = ()

    def make_node(self, x: Any, y: Any) -> Apply:
        x, y = in_common_dtype([as_tensor_variable(x), as_tensor_variable(y)], sums=True)
        if x.ndim not in (1, 2) or y.ndim not in (1, 2):
            raise TypeError(f"Dot takes vectors and matrices, got {x.type} and {y.type}")
        kind = TensorType(x.dtype, shape=x.type.shape[:-1] + y.type.shape[1:])
        return Apply(self, [x, y], [kind.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        check_inner_sizes(inputs[0].shape, inputs[1].shape)
        outputs[0][0] = np.asarray(np.matmul(*inputs), inputs[0].dtype)

    @holomorphic
    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (x, y), (g,) = inputs, output_grads
        if x.ndim == y.ndim == 1:
            return [g * y, g * x]
        if x.ndim == 1:
            return [self(y, g), self(x.dimshuffle(0, "x"), g.dimshuffle("x", 0))]
        if y.ndim == 1:
            return [self(g.dimshuffle(0, "x"), y.dimshuffle("x", 0)), self(g, x)]
        return [self(g, y.T), self(x.T, g)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        x, y = batch.node.inputs
        return [_product_of_each(batch, "ij"[2 - x.ndim :], "jk"[: y.ndim])]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(*shapes[0][:-1], *shapes[1][1:])]

    def fails_on_values(self, node: Apply) -> bool:
        return False


class BatchedDot(Op):
    """The matrix products of two equally long stacks of matrices."""

    __props__ = ()

    def make_node(self, x: Any, y: Any) -> Apply:
        x, y = in_common_dtype([as_tensor_variable(x), as_tensor_variable(y)], sums=True)
        if x.ndim != 3 or y.ndim != 3:
            raise TypeError(f"BatchedDot takes two 3-tensors, got {x.type} and {y.type}")
        pattern = (x.broadcastable[0] or y.broadcastable[0], x.broadcastable[1], y.broadcastable[2])
        kind = TensorType(x.dtype, pattern)
        return Apply(self, [x, y], [kind.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        check_inner_sizes(inputs[0].shape, inputs[1].shape)
        outputs[0][0] = np.asarray(np.matmul(*inputs), inputs[0].dtype)

    @holomorphic
    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (x, y), (g,) = inputs, output_grads
        return [self(g, y.dimshuffle(0, 2, 1)), self(x.dimshuffle(0, 2, 1), g)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [_product_of_each(batch, "nij", "njk")]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(*shapes[0][:2], shapes[1][2])]

    def fails_on_values(self, node: Apply) -> bool:
        return False
