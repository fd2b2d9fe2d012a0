"""Operations on sparse matrices, with their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import scipy.sparse

from graphc import tensor
from graphc.graph import Apply, Op, Variable, disconnected
from graphc.graph.op import Cells, parametrized
from graphc.graph.traversal import toposort
from graphc.scalar.dtypes import complex_dtypes, upcast
from graphc.scalar.holomorphic import holomorphic
from graphc.sparse.stored import stored_arrays
from graphc.sparse.type import (
    Compressed,
    SparseLike,
    SparseType,
    SparseVariable,
    as_sparse_or_tensor_variable,
    as_sparse_variable,
    is_sparse,
)
from graphc.tensor.batch import Batch
from graphc.tensor.host import plain
from graphc.tensor.products.compressed import compressed_dot, has_compressed_form
from graphc.tensor.shaping.shapes import normalize_axis, product_of, sizes_of
from graphc.tensor.variable import TensorLike, TensorVariable

Matrix = np.ndarray | Compressed
Operand: TypeAlias = "SparseLike | TensorLike"
_SAMPLED_AT_ONCE = 1 << 12


class SparseOp(Op):
    """One SciPy call. Its result is converted to the type that ``output_type`` gives."""

    __props__: tuple[str, ...] | None = ()

    def output_type(self, dtype: str, *inputs: Any) -> Any:
        return SparseType(next(filter(is_sparse, inputs)).format, dtype)

    def compute(self, *values: Any) -> Any:
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        operands = [as_sparse_or_tensor_variable(x) for x in inputs]
        kind = self.output_type(upcast(*(x.dtype for x in operands)), *operands)
        return Apply(self, operands, [kind.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        # SciPy has no bfloat16.
        values = [x.astype("float32") if x.dtype.name == "bfloat16" else x for x in inputs]
        result = self.compute(*values)
        outputs[0][0] = (
            result.toarray() if is_sparse(result) and not is_sparse(node.out) else result
        )


def like(g: Any, x: Any) -> Any:
    """Convert a gradient to its variable's type."""
    if not is_sparse(x):
        return _whole(g) if is_sparse(g) else g
    return g if g.type == x.type else Convert(x.format, x.dtype)(g)


@parametrized
class Convert(SparseOp):
    """A dense or sparse matrix in a sparse ``format``, or dense where that is ``None``."""

    format: str | None
    dtype: str | None = None
    structured: bool = True
    """Whether the gradient of a dense result keeps to the input's pattern."""

    def make_node(self, x: Operand) -> Apply:
        operand = as_sparse_or_tensor_variable(x)
        if operand.ndim > 2:
            raise TypeError(f"expected a matrix, got {operand.type}")
        return super().make_node(operand if operand.ndim == 2 else tensor.atleast_2d(operand))

    def output_type(self, dtype: str, *inputs: Any) -> Any:
        return SparseType(self.format, self.dtype or dtype) if self.format else plain(dtype, 2)

    def compute(self, x: Any) -> Any:
        is_real = self.dtype not in (None, "bool", *complex_dtypes)
        return (x.real if is_real else x).copy()

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        (x,), (g,) = inputs, output_grads
        return [like(mul(_places_of(x), g) if self.structured and not self.format else g, x)]


class Pattern(SparseOp):
    """Ones wherever a matrix stores an element."""

    def compute(self, x: Any) -> Any:
        ones = x.copy()
        ones.sum_duplicates()
        ones.data[:] = 1
        return ones

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]


class Transpose(SparseOp):
    def output_type(self, dtype: str, x: Any) -> Any:
        return SparseType("csc" if x.format == "csr" else "csr", dtype)

    def compute(self, x: Any) -> Any:
        return x.T.copy()

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        return [output_grads[0].T]


class SparseConj(SparseOp):
    def compute(self, x: Compressed) -> Compressed:
        return x.conj(copy=True)

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return [self(*output_grads)]


class SparseAdd(SparseOp):
    def compute(self, x: Any, y: Any) -> Any:
        return x + y

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        return [like(output_grads[0], x) for x in inputs]


class SparseMul(SparseOp):
    """A sparse matrix times, element by element, a scalar or another matrix."""

    def compute(self, x: Any, y: Any) -> Any:
        if y.ndim and x.shape != y.shape:
            raise ValueError(f"shapes {x.shape} and {y.shape} differ")
        return x.multiply(y) if y.ndim else x * y[()]

    @holomorphic
    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        (x, y), (g,) = inputs, output_grads
        return [like(mul(g, y), x), like(mul(g, x), y) if y.ndim else sp_sum(mul(g, x))]


@parametrized
class SparseDot(SparseOp):
    """A product with a dense result. If ``structured``, a sparse factor's gradient keeps its pattern."""

    structured: bool = False

    def output_type(self, dtype: str, x: Any, y: Any) -> Any:
        return tensor.TensorType(dtype, x.type.broadcastable[:-1] + y.type.broadcastable[1:])

    def compute(self, x: Any, y: Any) -> Any:
        return x @ y

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        if all(map(is_sparse, batch.inputs)):
            return None
        x, y = batch.inputs
        # The axis that is summed over goes last, and the others become one.
        dense = x if is_sparse(y) else y if y.ndim == 2 else y.dimshuffle(0, 2, 1)
        *leading, depth = sizes_of(dense)
        rows = self(tensor.reshape(dense, [product_of(leading), depth]), y if is_sparse(y) else x.T)
        result = tensor.reshape(rows, [*leading, rows.shape[1]])
        return [result if is_sparse(y) or y.ndim == 2 else result.dimshuffle(0, 2, 1)]

    @holomorphic
    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        (x, y), (g,) = inputs, output_grads
        factors = (
            (g[:, None], y[None]) if y.ndim == 1 else (g, y.T),
            (x[:, None], g[None]) if x.ndim == 1 else (x.T, g),
        )
        return [
            like(SampledDot()(v, *pair) if self.structured and is_sparse(v) else dot(*pair), v)
            for v, pair in zip(inputs, factors)
        ]


class TrueDot(SparseOp):
    """A product with a sparse result."""

    def compute(self, x: Matrix, y: Matrix) -> object:
        return x @ y

    @holomorphic
    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        x, y, g = map(as_sparse_or_tensor_variable, (*inputs, *output_grads))
        return [like(self(g, y.T), x), like(self(x.T, g), y)]


class StructuredTrueDot(TrueDot):
    """A product of two sparse matrices, whose gradients keep their patterns."""

    def compute(self, x: Matrix, y: Matrix) -> Compressed:
        product = cast(Compressed, x @ y)
        product.sort_indices()
        return product

    @holomorphic
    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        x, y, g = map(as_sparse_variable, (*inputs, *output_grads))
        return [like(SampledDot()(x, g, y.T), x), like(SampledDot()(y, x.T, g), y)]


class SampledDot(SparseOp):
    """The product of its last two inputs, at the places where the first stores an element."""

    def output_type(
        self, dtype: str, places: SparseVariable, x: Variable, y: Variable
    ) -> SparseType:
        return SparseType(places.type.format, dtype)

    def compute(self, places: Compressed, x: Matrix, y: Matrix) -> Matrix:
        if places.shape != (x.shape[0], y.shape[1]):
            raise ValueError(f"{x.shape} by {y.shape} does not make the shape {places.shape}")
        result = places.astype(np.result_type(x.dtype, y.dtype))
        result.sum_duplicates()
        rows, columns = (stored := result.tocoo()).row, stored.col
        left, right = (v if isinstance(v, np.ndarray) else v.tocsr() for v in (x, y.T))
        for start in range(0, result.nnz, _SAMPLED_AT_ONCE):
            part = slice(start, start + _SAMPLED_AT_ONCE)
            a, b = left[rows[part]], right[columns[part]]
            terms = a.multiply(b) if is_sparse(a) else b.multiply(a) if is_sparse(b) else a * b
            result.data[part] = np.asarray(terms.sum(1)).ravel()
        return result

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [True], [True]]

    @holomorphic
    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        places, x, y = map(as_sparse_or_tensor_variable, inputs)
        g = mul(Pattern()(places), output_grads[0])
        times = true_dot if is_sparse(x) and is_sparse(y) else dot
        return [disconnected(), like(times(g, y.T), x), like(times(x.T, g), y)]


@parametrized
class SparseJoin(SparseOp):
    axis: int
    format: str
    dtype: str | None = None

    def output_type(self, dtype: str, *inputs: Any) -> Any:
        return SparseType(self.format, self.dtype or dtype)

    def compute(self, *blocks: Any) -> Any:
        join: Any = scipy.sparse.hstack if self.axis else scipy.sparse.vstack
        return join(blocks, self.format).copy()

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        sizes = [x.shape[self.axis] for x in inputs]
        parts = tensor.split(_whole(output_grads[0]), sizes, len(sizes), self.axis)
        return list(map(like, parts if len(sizes) > 1 else [parts], inputs))


def _places_of(x: Variable) -> Variable:
    """Return ones wherever a matrix would store an element if none had come out as zero.

    SciPy drops such zeros from sums and products, and they have a gradient all the same.
    """
    dropping = Convert, SparseAdd, SparseJoin, SparseMul, Transpose, TrueDot
    ones: dict[Variable, Variable] = {}

    def ones_for(v: Variable) -> Variable:
        return ones[v] if v in ones else Pattern()(v) if is_sparse(v) else tensor.ones_like(v)

    def is_opaque(v: Variable) -> bool:
        return not (is_sparse(v) and v.owner and isinstance(v.owner.op, dropping))

    pending, sources = [x], set[Variable]()
    while pending:
        if (v := pending.pop()) not in sources:
            sources.add(v)
            pending += v.owner.inputs if v.owner and not is_opaque(v) else ()
    for node in toposort([x], set(filter(is_opaque, sources))):
        ones[node.out] = Pattern()(node.op(*map(ones_for, node.inputs)))
    return ones_for(x)


dense_from_sparse, csr_from_dense, csc_from_dense = Convert(None), Convert("csr"), Convert("csc")
_whole = Convert(None, structured=False)
"""Makes a gradient dense. Forward mode differentiates that where the gradient stores nothing."""
transpose = Transpose()


def add(x: Any, y: Any) -> Any:
    """The sum is sparse if both operands are."""
    if is_sparse(x) and is_sparse(y):
        return SparseAdd()(x, y)
    return tensor.add(*[dense_from_sparse(v) if is_sparse(v) else v for v in (x, y)])


def mul(x: Any, y: Any) -> Any:
    """The elementwise product; one factor may be dense, or a scalar."""
    return SparseMul()(x, y) if is_sparse(x) else SparseMul()(as_sparse_variable(y), x)


def conjugate(x: SparseLike) -> SparseVariable:
    """The complex conjugate, whose gradient is not kept to the pattern of ``x``."""
    return SparseConj()(x)


def neg(x: Any) -> Any:
    """``-x``."""
    return mul(x, -1)


def sub(x: Any, y: Any) -> Any:
    """``x - y``; the result is sparse if both are."""
    return add(x, -as_sparse_or_tensor_variable(y))


def dot(x: Any, y: Any) -> Any:
    """A matrix product with a dense result, whose gradients are dense too."""
    return SparseDot()(x, y) if is_sparse(x) or is_sparse(y) else tensor.dot(x, y)


def dot_of_stored(x: Variable, y: Variable) -> TensorVariable | None:
    """Return the product of a sparse and a dense factor as an op on tensors, if there is one."""
    matrix, dense = map(as_sparse_or_tensor_variable, (x, y) if is_sparse(x) else (y, x))
    if (
        not is_sparse(matrix)
        or is_sparse(dense)
        or not has_compressed_form(matrix.dtype, dense.dtype)
    ):
        return None
    return compressed_dot(*stored_arrays(matrix), matrix.format, dense, is_sparse(x))


def structured_dot(x: Any, y: Any) -> Any:
    """A matrix product whose gradient for a sparse factor keeps that factor's pattern."""
    x, y = as_sparse_or_tensor_variable(x), as_sparse_or_tensor_variable(y)
    if is_sparse(x) and is_sparse(y):
        return StructuredTrueDot()(x, y)
    product = dot_of_stored(x, y)
    return SparseDot(structured=True)(x, y) if product is None else product


def true_dot(x: Operand, y: Operand, grad_preserves_dense: bool = True) -> SparseVariable:
    """A matrix product with a sparse result. Each factor's gradient has that factor's type."""
    if not is_sparse(x) and not is_sparse(y):
        raise TypeError("true_dot needs a sparse factor")
    return TrueDot()(x, y)


def sampling_dot(x: TensorLike, y: TensorLike, p: SparseLike) -> SparseVariable:
    """``p * dot(x, y.T)``, computed only where ``p`` stores an element."""
    return mul(p, SampledDot()(p, x, tensor.transpose(y)))


def sp_sum(x: Any, axis: int | None = None, sparse_grad: bool = False) -> Any:
    """The sum along an axis, or of everything, as a dense tensor."""
    x = as_sparse_variable(x)
    x = x.T if axis is not None and normalize_axis(axis, 2) == 0 else x
    totals = SparseDot(sparse_grad)(x, tensor.ones([x.shape[1]], x.dtype))
    return totals.sum() if axis is None else totals


def hstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Any:
    """Sparse matrices side by side."""
    return SparseJoin(1, format or "csc", dtype)(*map(as_sparse_variable, blocks))


def vstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> Any:
    """Sparse matrices, one above another."""
    return SparseJoin(0, format or "csr", dtype)(*map(as_sparse_variable, blocks))
