"""Stacks of matrices: the base of the ops on them, and what their gradients are written in."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.op import Cells, Shapes
from graphc.scalar.dtypes import to_float
from graphc.scalar.holomorphic import conjugated, is_complex
from graphc.tensor.creation.ranges import eye, tril, triu
from graphc.tensor.elemwise import cast
from graphc.tensor.host import HostOp
from graphc.tensor.indexing import diagonals
from graphc.tensor.products.contraction import dot
from graphc.tensor.products.network import chain_product
from graphc.tensor.shaping.axes import swapaxes
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

Tensors = Sequence[TensorVariable]


class MatrixOp(HostOp):
    """An op whose first input is a stack of matrices."""

    def result_dtype(self, *inputs: TensorVariable) -> str:
        if inputs[0].ndim < 2:
            raise TypeError(f"{self} takes a matrix or a stack of them, got {inputs[0].type}")
        return to_float(*(x.dtype for x in inputs))

    def stacked(self, x: TensorVariable, *ranks: int, dtype: str | None = None) -> list[TensorType]:
        """Return, for each rank, the type with so many axes after the batch axes of ``x``."""
        dtype = dtype or self.result_dtype(x)
        return [TensorType(dtype, shape=(*x.type.shape[:-2], *[None] * rank)) for rank in ranks]

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        dtype = scalar.upcast(self.result_dtype(*node.inputs), "float32")  # LAPACK has no float16
        super().perform(node, [np.asarray(x, dtype) for x in inputs], outputs)

    def batched(self, batch: Batch) -> Tensors | None:
        return self(*batch.aligned(), return_list=True)


class MatrixMap(MatrixOp):
    """Its output is shaped like its first input."""

    def output_types(self, *inputs: TensorVariable) -> list[TensorType]:
        return [inputs[0].type.clone(self.result_dtype(*inputs))]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0]]


def as_matrices(x: TensorLike) -> TensorVariable:
    matrices = as_tensor_variable(x)
    if matrices.ndim < 2:
        raise TypeError(f"expected a matrix or a stack of them, got {matrices.type}")
    return matrices


def matrix_transpose(x: TensorLike) -> TensorVariable:
    """Exchange the last two axes."""
    return swapaxes(as_matrices(x), -1, -2)


def adjoint(x: TensorVariable) -> TensorVariable:
    return conjugated(x.mT)


def with_real_diagonal(x: TensorVariable) -> TensorVariable:
    return scalar.switch(on_diagonal(x), x.real, x) if is_complex(x) else x


def diagonal(x: TensorLike, offset: int = 0) -> TensorVariable:
    """A diagonal of each matrix."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: TensorLike, offset: int = 0, dtype: str | None = None) -> TensorVariable:
    """The sum of a diagonal of each matrix."""
    return diagonal(x, offset).sum(-1, dtype)


def multi_dot(arrays: Sequence[TensorLike]) -> TensorVariable:
    """The product of several matrices, in the cheapest order for the shapes of each call."""
    factors = [as_tensor_variable(x) for x in arrays]
    is_chain = len(factors) > 2 and all(x.ndim == 2 for x in factors[1:-1])
    if is_chain and {factors[0].ndim, factors[-1].ndim} <= {1, 2}:
        return chain_product(factors)
    return functools.reduce(dot, factors)


def on_diagonal(x: TensorVariable) -> TensorVariable:
    """Return the mask of a matrix's main diagonal."""
    return eye(size_at(x, -2), size_at(x, -1), dtype="bool")


def identity_for(x: TensorVariable) -> TensorVariable:
    return cast(on_diagonal(x), x.dtype)


def as_diagonal(values: TensorVariable) -> TensorVariable:
    """Return the matrices that have a stack of vectors on their diagonals."""
    return scalar.switch(eye(size_at(values, -1), dtype="bool"), values[..., None, :], 0)


def mirrored(x: TensorVariable, lower: bool, hermitian: bool = True) -> TensorVariable:
    """Return the symmetric matrices that one triangle defines."""
    kept, strict = (tril(x), tril(x, -1)) if lower else (triu(x), triu(x, 1))
    return with_real_diagonal(kept) + adjoint(strict) if hermitian else kept + strict.mT


def folded(g: TensorVariable, lower: bool) -> TensorVariable:
    """Turn the gradient for a Hermitian matrix into that for the triangle which defines it."""
    kept, strict = (tril(g), triu(g, 1)) if lower else (triu(g), tril(g, -1))
    return with_real_diagonal(kept) + adjoint(strict)
