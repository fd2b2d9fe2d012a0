"""The BLAS forms that the optimizer gives to products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes, UpdateOp, parametrized
from graphc.graph.size import Size
from graphc.tensor.elemwise import cast
from graphc.tensor.products.dots import Dot, check_inner_sizes
from graphc.tensor.variable import TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

__all__ = ["Dot22", "Dot22Scalar", "Gemm", "Gemv", "Ger"]


class Dot22(Dot):
    """The product of two floating-point matrices."""


class Dot22Scalar(Op):
    """``dot(x, y) * alpha``, for matrices."""

    __props__ = ()

    def make_node(self, x: Any, y: Any, alpha: Any) -> Apply:
        product = Dot().make_node(x, y)
        kind = product.out.type
        return Apply(self, [*product.inputs, cast(alpha, kind.dtype)], [kind.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        x, y, alpha = inputs
        check_inner_sizes(x.shape, y.shape)
        outputs[0][0] = (x @ y) * alpha

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        x, y, alpha = batch.aligned()
        return [(x @ y) * alpha[:, None, None]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(shapes[0][0], shapes[1][1])]

    def fails_on_values(self, node: Apply) -> bool:
        return False


@parametrized
class Accumulation(UpdateOp):
    """``beta * z + alpha * product(x, y)``, from ``(z, alpha, x, y, beta)``."""

    inplace: bool = False

    def make_node(self, z: Any, alpha: Any, x: Any, y: Any, beta: Any = 1) -> Apply:
        z = as_tensor_variable(z)
        operands = [cast(value, z.dtype) for value in (z, alpha, x, y, beta)]
        ranks = tuple(operand.ndim for operand in operands)
        if ranks != self.ranks():
            raise TypeError(f"{self} takes operands of ranks {self.ranks()}, got {ranks}")
        return Apply(self, operands, [z.type.make_variable()])

    def ranks(self) -> tuple[int, ...]:
        raise NotImplementedError

    def factors(self, x: Any, y: Any) -> tuple[Any, Any]:
        """Return the operands of the product as two matrices."""
        return x, y

    def check(self, z: tuple[Size, ...], x: tuple[Size, ...], y: tuple[Size, ...]) -> None:
        """Raise ``ValueError`` unless matrices of shapes ``x`` and ``y`` multiply to ``z``."""
        check_inner_sizes(x, y)
        if (x[0], y[1])[: len(z)] != z:
            raise ValueError(f"shapes {z} and {(x[0], y[1])[: len(z)]} differ")

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        z, alpha, x, y, beta = inputs
        x, y = self.factors(x, y)
        self.check(z.shape, x.shape, y.shape)
        product = alpha * (x @ y).reshape(z.shape)
        scaled = z if beta == 1 else beta * z
        outputs[0][0] = np.add(scaled, product, out=z if self.inplace else None)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        z, alpha, x, y, beta = batch.aligned()
        if y.ndim == 2:
            x, y = (x[:, :, None], y[:, None]) if x.ndim == 2 else (x, y[:, :, None])
        product = x @ y
        alpha, beta = (scale.dimshuffle(0, *"x" * (z.ndim - 1)) for scale in (alpha, beta))
        return [beta * z + alpha * (product if z.ndim == 3 else product[..., 0])]

    def fails_on_values(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return type(self).__name__


class Gemm(Accumulation):
    """A matrix plus the product of two matrices."""

    def ranks(self) -> tuple[int, ...]:
        return 2, 0, 2, 2, 0


class Gemv(Accumulation):
    """A vector plus the product of a matrix and a vector."""

    def ranks(self) -> tuple[int, ...]:
        return 1, 0, 2, 1, 0

    def factors(self, x: Any, y: Any) -> tuple[Any, Any]:
        return x, y[:, None]


class Ger(Accumulation):
    """A matrix plus the outer product of two vectors."""

    def ranks(self) -> tuple[int, ...]:
        return 2, 0, 1, 1, 0

    def factors(self, x: Any, y: Any) -> tuple[Any, Any]:
        return x[:, None], y[None, :]
