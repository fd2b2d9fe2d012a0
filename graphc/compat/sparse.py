"""Theano's op classes and older names for sparse matrices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse

from graphc import sparse, tensor
from graphc.compat.stand_ins import class_of, op_class
from graphc.graph import Variable
from graphc.scalar import dtypes
from graphc.sparse import SparseType, SparseVariable, ops
from graphc.sparse.storage import CSMProperties
from graphc.sparse.type import SparseConstant, SparseLike, SparseSharedVariable
from graphc.tensor import TensorVariable
from graphc.tensor.variable import TensorLike, shared

enable_sparse, sparse_formats = True, ["csc", "csr"]
all_dtypes = set(dtypes.all_dtypes) - {"bool", *dtypes.half_dtypes}
complex_dtypes, float_dtypes, continuous_dtypes, discrete_dtypes, integer_dtypes, int_dtypes, uint_dtypes = (
    [dtype for dtype in getattr(dtypes, f"{kind}_dtypes") if dtype in all_dtypes]
    for kind in ("complex", "float", "continuous", "discrete", "integer", "int", "uint")
)  # fmt: skip
csc_dmatrix, csc_fmatrix = SparseType("csc", "float64"), SparseType("csc", "float32")
csr_dmatrix, csr_fmatrix = SparseType("csr", "float64"), SparseType("csr", "float32")
constant, sparse_constructor, Transpose = sparse.as_sparse_variable, shared, ops.Transpose
_mtypes = [scipy.sparse.csc_matrix, scipy.sparse.csr_matrix]
_is_sparse = scipy.sparse.issparse


def _is_dense(x: object) -> bool:
    return isinstance(x, np.ndarray)


def _is_sparse_variable(x: Variable) -> bool:
    return isinstance(x.type, SparseType)


def _is_dense_variable(x: Variable) -> bool:
    return isinstance(x.type, tensor.TensorType)


@op_class(ops.Convert, where=lambda op: op.format is None)
def DenseFromSparse(x: SparseLike, *, structured: bool = True) -> TensorVariable:
    return ops.Convert(None, structured=structured)(x)


@op_class()
def SparseFromDense(x: TensorLike, *, format: str) -> SparseVariable:
    return ops.Convert(format)(x)


@op_class()
def Cast(x: SparseLike, *, out_type: str) -> SparseVariable:
    return sparse.cast(x, out_type)


bcast, wcast, icast, lcast = map(Cast, ("int8", "int16", "int32", "int64"))
fcast, dcast, ccast, zcast = map(Cast, ("float32", "float64", "complex64", "complex128"))


@op_class()
def SpSum(x: SparseLike, *, axis: int | None = None, sparse_grad: bool = True) -> TensorVariable:
    return sparse.sp_sum(x, axis, sparse_grad)


def vstack(
    blocks: Sequence[SparseLike], format: str | None = None, dtype: str | None = None
) -> SparseVariable:
    return sparse.vstack(blocks, format or "csc", dtype)


@op_class(ops.SparseJoin, where=lambda op: op.axis == 0)
def VStack(*mat: SparseLike, format: str | None = None, dtype: str | None = None) -> SparseVariable:
    return vstack(mat, format, dtype)


@op_class(ops.SparseJoin, where=lambda op: op.axis == 1)
def HStack(*mat: SparseLike, format: str | None = None, dtype: str | None = None) -> SparseVariable:
    return sparse.hstack(mat, format, dtype)


@op_class(ops.TrueDot)
def TrueDot(x: SparseLike, y: SparseLike, *, grad_preserves_dense: bool = True) -> SparseVariable:
    return sparse.true_dot(x, y)


@op_class()
def Remove0(x: SparseLike, *, inplace: bool = False) -> SparseVariable:
    return sparse.remove0(x)


@op_class()
def EnsureSortedIndices(x: SparseLike, *, inplace: bool = False) -> SparseVariable:
    return sparse.ensure_sorted_indices(x)


def usmm(alpha: TensorLike, x: SparseLike, y: SparseLike, z: TensorLike) -> TensorVariable:
    return tensor.mul(alpha, sparse.dot(x, y)) + z


def get_item_2d(x: SparseLike, index: object) -> SparseVariable | TensorVariable:
    return sparse.as_sparse_variable(x)[index]


def get_item_2lists(x: SparseLike, ind1: TensorLike, ind2: TensorLike) -> TensorVariable:
    return sparse.as_sparse_variable(x)[ind1, ind2]


add_s_s = add_s_d = add_s_s_data = sparse.add
mul_s_s, mul_s_d, mul_s_v = sparse.mul, sparse.mul, sparse.col_scale
get_item_scalar = get_item_list = get_item_2d
_FUNCTIONS: dict[str, Callable[..., object]] = {
    "AddSD AddSS AddSSData": sparse.add,
    "ColScaleCSC MulSV": sparse.col_scale,
    "ConstructSparseFromList": sparse.construct_sparse_from_list,
    "Diag": sparse.diag,
    "Dot": sparse.dot,
    "GetItem2Lists": get_item_2lists,
    "GetItem2d GetItemList GetItemScalar": get_item_2d,
    "MulSD MulSS": sparse.mul,
    "Neg": sparse.neg,
    "RowScaleCSC": sparse.row_scale,
    "SamplingDot": sparse.sampling_dot,
    "SquareDiagonal": sparse.square_diagonal,
    "StructuredAddSV": sparse.structured_add_s_v,
    "StructuredDot": sparse.structured_dot,
    "Usmm": usmm,
}
globals().update(
    {name: class_of(name, build) for names, build in _FUNCTIONS.items() for name in names.split()}
)
