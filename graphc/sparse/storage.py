"""The arrays that a sparse matrix is stored in, and matrices made from such arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from graphc import tensor
from graphc.graph import Apply, Op, Variable, disconnected
from graphc.graph.markers import is_disconnected
from graphc.graph.op import Cells, parametrized
from graphc.graph.trace import describe
from graphc.graph.variable import applies
from graphc.scalar.dtypes import dtype_name, integer_dtypes
from graphc.sparse.ops import Convert, SparseAdd, SparseOp, Transpose
from graphc.sparse.stored import AtStored
from graphc.sparse.type import (
    Compressed,
    SparseLike,
    SparseType,
    SparseVariable,
    as_sparse_variable,
)
from graphc.tensor import TensorType, TensorVariable
from graphc.tensor.host import plain
from graphc.tensor.variable import TensorLike


def as_vector(x: TensorLike) -> TensorVariable:
    if (vector := tensor.as_tensor_variable(x)).ndim != 1:
        raise TypeError(f"expected a vector, got {describe(vector)}")
    return tensor.unbroadcast(vector, 0)


def as_integers(x: TensorLike) -> TensorVariable:
    if (vector := as_vector(x)).dtype not in integer_dtypes:
        raise TypeError(f"expected a vector of integers, got {describe(vector)}")
    return vector


class CSMProperties(Op):
    """Copies of a matrix's ``data``, ``indices``, ``indptr`` and ``shape``."""

    __props__ = ()

    def make_node(self, x: SparseLike) -> Apply:
        matrix = as_sparse_variable(x)
        dtypes = matrix.dtype, "int32", "int32", "int32"
        return Apply(self, [matrix], [plain(dtype, 1).make_variable() for dtype in dtypes])

    def perform(self, node: Apply, inputs: Sequence[Compressed], outputs: Cells) -> None:
        (x,) = inputs
        if max(x.nnz, *x.shape) > np.iinfo("int32").max:
            raise OverflowError(f"the indices of {x!r} do not fit in int32")
        for cell, part in zip(outputs, (x.data[: x.nnz], x.indices[: x.nnz], x.indptr, x.shape)):
            cell[0] = np.array(part)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, False, False, False]]

    def L_op(
        self,
        inputs: Sequence[SparseVariable],
        outputs: Sequence[TensorVariable],
        output_grads: Sequence[TensorVariable],
    ) -> list[Variable]:
        g = output_grads[0]
        return [g if is_disconnected(g) else CSM(inputs[0].format)(g, *outputs[1:])]


csm_properties = CSMProperties()


@parametrized
class CSM(SparseOp):
    """The matrix that is stored as ``data``, ``indices``, ``indptr`` and ``shape``."""

    format: str

    def make_node(self, data: TensorLike, *layout: TensorLike) -> Apply:
        indices, indptr, shape = map(as_integers, layout)
        values = as_vector(data)
        output = SparseType(self.format, values.dtype).make_variable()
        return Apply(self, [values, indices, indptr, shape], [output])

    def compute(self, *arrays: np.ndarray) -> Compressed:
        kind = getattr(scipy.sparse, f"{self.format}_matrix")
        matrix = kind(arrays[:3], tuple(arrays[3]), copy=True)
        matrix.check_format()  # SciPy's routines trust the indices, and would write anywhere
        if matrix.nnz != len(arrays[0]):
            raise ValueError(f"indptr ends at {matrix.nnz}, but data holds {len(arrays[0])}")
        return matrix

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [False], [False]]

    def L_op(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[SparseVariable],
        output_grads: Sequence[SparseVariable],
    ) -> list[Variable]:
        (g,), (matrix,) = output_grads, outputs
        if (values := _as_stored_in(matrix, g)) is None:
            values = SparseGather()(g, *coordinates(self.format, *inputs[1:3]))
        return [values, *(disconnected() for _ in range(3))]


def _untransposed(x: Variable) -> Variable:
    while applies(x.owner, Transpose):
        x = x.owner.inputs[0]
    return x


def _as_stored_in(matrix: Variable, g: Variable) -> TensorVariable | None:
    """Find a gradient's values in the order of a matrix's own, if only products have given it."""
    pending, terms = [g], list[TensorVariable]()
    while pending:
        node = _untransposed(pending.pop()).owner
        if applies(node, AtStored) and _untransposed(node.inputs[0]) is matrix:
            terms.append(node.inputs[1])
        elif applies(node, SparseAdd) and node.inputs[0].type == node.inputs[1].type:
            pending += node.inputs
        else:
            return None
    return sum(terms[1:], terms[0]) if g.type == matrix.type else None


CSR, CSC = CSM("csr"), CSM("csc")


def coordinates(
    format: str, indices: TensorVariable, indptr: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    """The row and the column of each stored element."""
    lines = tensor.repeat(tensor.arange(indptr.shape[0] - 1), tensor.diff(indptr))
    return (lines, indices) if format == "csr" else (indices, lines)


class SparseGather(SparseOp):
    """The dense vector ``x[rows, columns]``."""

    def output_type(self, dtype: str, *inputs: SparseVariable) -> TensorType:
        return plain(inputs[0].dtype, 1)

    def compute(self, x: Compressed, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows, columns = np.broadcast_arrays(rows, columns)
        return np.asarray(x[rows, columns]).ravel() if rows.size else np.zeros(0, x.dtype)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        x = as_sparse_variable(inputs[0])
        spread = SparseScatter(x.format)(output_grads[0], *inputs[1:], x.shape)
        return [spread, disconnected(), disconnected()]


@parametrized
class SparseScatter(SparseOp):
    """A matrix of ``shape`` with the sum of the ``values`` at each of their ``rows`` and ``columns``."""

    format: str

    def output_type(self, dtype: str, *inputs: TensorVariable) -> SparseType:
        return SparseType(self.format, inputs[0].dtype)

    def compute(
        self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: np.ndarray
    ) -> scipy.sparse.coo_matrix:
        row, column = (
            np.broadcast_to(np.where(index < 0, index + size, index), values.shape)
            for index, size in zip((rows, columns), shape)
        )
        return scipy.sparse.coo_matrix((values, (row, column)), (shape[0], shape[1]), copy=True)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [False], [False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return [SparseGather()(output_grads[0], *inputs[1:3]), *(disconnected() for _ in range(3))]


@parametrized
class SparseTidy(SparseOp):
    """The same matrix, after the SciPy ``methods`` that tidy its storage."""

    methods: tuple[str, ...]

    def __post_init__(self) -> None:
        if not set(self.methods) <= {"eliminate_zeros", "sort_indices", "sum_duplicates"}:
            raise ValueError(f"these are no ways to tidy a matrix: {self.methods}")

    def compute(self, x: Compressed) -> Compressed:
        tidy = x.copy()
        for method in self.methods:
            getattr(tidy, method)()
        return tidy

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        return list(output_grads)


remove0, ensure_sorted_indices = SparseTidy(("eliminate_zeros",)), SparseTidy(("sort_indices",))
clean = SparseTidy(("eliminate_zeros", "sort_indices"))
sum_duplicates = SparseTidy(("sum_duplicates",))


def csm_data(csm: SparseLike) -> TensorVariable:
    """The stored elements."""
    return csm_properties(csm)[0]


def csm_indices(csm: SparseLike) -> TensorVariable:
    """Each stored element's column in a CSR matrix, or row in a CSC matrix."""
    return csm_properties(csm)[1]


def csm_indptr(csm: SparseLike) -> TensorVariable:
    """Where each row of a CSR matrix, or column of a CSC matrix, begins among the stored elements."""
    return csm_properties(csm)[2]


def csm_shape(csm: SparseLike) -> TensorVariable:
    """The shape, as an int32 vector."""
    return csm_properties(csm)[3]


def stored_count(x: SparseVariable) -> TensorVariable:
    return csm_data(x).size


def cast(variable: SparseLike, dtype: DTypeLike) -> SparseVariable:
    """The matrix in another dtype."""
    x = as_sparse_variable(variable)
    return Convert(x.format, dtype_name(dtype))(x)


def sp_zeros_like(x: SparseLike) -> SparseVariable:
    """A matrix of the same type and shape that stores nothing."""
    model, nowhere = as_sparse_variable(x), np.zeros(0, "int64")
    return SparseScatter(model.format)(np.zeros(0, model.dtype), nowhere, nowhere, model.shape)
