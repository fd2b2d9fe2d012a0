"""Functions of the stored elements of a matrix, and comparisons."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable

import numpy as np
import scipy.sparse

from graphc import tensor
from graphc.graph import Apply
from graphc.graph.op import parametrized
from graphc.sparse.ops import Matrix, Pattern, SparseOp
from graphc.sparse.storage import CSM, as_vector, coordinates, csm_properties, sum_duplicates
from graphc.sparse.type import (
    SparseLike,
    SparseType,
    SparseVariable,
    as_sparse_variable,
    is_sparse,
)
from graphc.tensor import TensorType, TensorVariable, nnet
from graphc.tensor.host import plain
from graphc.tensor.variable import TensorLike

Formula = Callable[..., TensorVariable]


def _of_stored(function: Formula, name: str) -> Callable[..., SparseVariable]:
    def apply(x: SparseLike, *operands: TensorLike) -> SparseVariable:
        matrix = as_sparse_variable(x)
        data, *layout = csm_properties(sum_duplicates(matrix))
        return CSM(matrix.format)(function(data, *operands), *layout)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"``{name.removeprefix('structured_')}`` of each stored element; zeros stay."
    return apply


def _same(name: str) -> Callable[..., SparseVariable]:
    return _of_stored(getattr(tensor, name.removeprefix("structured_")), name)


sin, tan, arcsin, arctan = map(_same, ("sin", "tan", "arcsin", "arctan"))
sinh, tanh, arcsinh, arctanh = map(_same, ("sinh", "tanh", "arcsinh", "arctanh"))
sgn, ceil, floor, trunc, conj = map(_same, ("sgn", "ceil", "floor", "trunc", "conj"))
log1p, expm1, sqr, sqrt = map(_same, ("log1p", "expm1", "sqr", "sqrt"))
deg2rad, rad2deg = _same("deg2rad"), _same("rad2deg")
rint = _of_stored(tensor.round_half_to_even, "rint")
structured_sigmoid = _of_stored(nnet.sigmoid, "structured_sigmoid")
structured_exp, structured_log = _same("structured_exp"), _same("structured_log")
structured_add, structured_pow = _same("structured_add"), _same("structured_pow")
structured_minimum, structured_maximum = _same("structured_minimum"), _same("structured_maximum")


def sp_ones_like(x: SparseLike) -> SparseVariable:
    """Ones wherever a matrix stores an element."""
    return Pattern()(as_sparse_variable(x))


def _with_vector(function: Formula, axis: int, x: SparseLike, v: TensorLike) -> SparseVariable:
    matrix, vector = as_sparse_variable(x), as_vector(v)
    check = tensor.Assert(f"the vector must be as long as the matrix's axis {axis}", "ValueError")
    vector = check(vector, tensor.eq(vector.shape[0], matrix.shape[axis]))
    data, indices, indptr, shape = csm_properties(sum_duplicates(matrix))
    picked = vector[coordinates(matrix.format, indices, indptr)[axis]]
    return CSM(matrix.format)(function(data, picked), indices, indptr, shape)


def row_scale(x: SparseLike, s: TensorLike) -> SparseVariable:
    """Multiply each row by its element of a vector."""
    return _with_vector(tensor.mul, 0, x, s)


def col_scale(x: SparseLike, s: TensorLike) -> SparseVariable:
    """Multiply each column by its element of a vector."""
    return _with_vector(tensor.mul, 1, x, s)


def structured_add_s_v(x: SparseLike, y: TensorLike) -> SparseVariable:
    """Add a vector to each row, where the row stores an element."""
    return _with_vector(tensor.add, 1, x, y)


_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


@parametrized
class SparseCompare(SparseOp):
    """Ones, as uint8, where a relation holds. The result is sparse if both matrices are."""

    relation: str

    def output_type(
        self, dtype: str, x: SparseVariable, y: SparseVariable | TensorVariable
    ) -> SparseType | TensorType:
        if (x.type.ndim, y.type.ndim) != (2, 2) or not (is_sparse(x) or is_sparse(y)):
            raise TypeError(f"expected a sparse matrix and a matrix, got {x.type} and {y.type}")
        is_dense = not (is_sparse(x) and is_sparse(y))
        return plain("uint8", 2) if is_dense else SparseType(x.type.format, "uint8")

    def compute(self, x: Matrix, y: Matrix) -> Matrix:
        if x.shape != y.shape:
            raise ValueError(f"shapes {x.shape} and {y.shape} differ")
        if isinstance(x, np.ndarray) or isinstance(y, np.ndarray):
            x, y = (v if isinstance(v, np.ndarray) else v.toarray() for v in (x, y))
        with warnings.catch_warnings(
            action="ignore", category=scipy.sparse.SparseEfficiencyWarning
        ):
            return _RELATIONS[self.relation](x, y)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [False]]


eq, neq, lt, le, gt, ge = map(SparseCompare, _RELATIONS)
