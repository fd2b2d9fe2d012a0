"""The type of sparse matrices, and its variables."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from graphc.graph import Constant, SharedVariable, Type, Variable
from graphc.graph.equality import Comparable, Comparison
from graphc.scalar.dtypes import dtype_name
from graphc.tensor import TensorType, TensorVariable, as_tensor_variable, shape
from graphc.tensor.conversion import refuse_masked, to_array
from graphc.tensor.dispatch.protocols import FunctionProtocol, boxed

Compressed = scipy.sparse.csr_matrix | scipy.sparse.csc_matrix


@dataclass(frozen=True)
class SparseType(Type):
    format: str
    dtype: str
    ndim = 2
    broadcastable = (False, False)

    def __post_init__(self) -> None:
        if self.format not in ("csr", "csc"):
            raise ValueError(f"the format is 'csr' or 'csc', got {self.format!r}")
        object.__setattr__(self, "dtype", dtype_name(self.dtype))

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        kind = getattr(scipy.sparse, f"{self.format}_matrix")
        if isinstance(value, kind) and value.dtype == self.dtype:
            return value
        if strict:
            raise TypeError(f"a strict {self} takes only a {self.format}_matrix of {self.dtype}")
        refuse_masked(value)
        converted = kind(value)
        to_array(converted.data, np.dtype(self.dtype), allow_downcast)
        return converted.astype(self.dtype)

    def make_variable(self, name: str | None = None) -> Any:
        return SparseVariable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        return SparseConstant(self, self.filter(value).copy(), name)


def _op(name: str, reflected: bool = False, module: str = "ops") -> Any:
    def method(*operands: Any, **options: Any) -> Any:
        function = getattr(importlib.import_module(f"graphc.sparse.{module}"), name)
        return function(*(operands[::-1] if reflected else operands), **options)

    return method


class SymbolicSparseMatrix:
    """Stands for a sparse variable in a NumPy array, where any arithmetic on it raises."""


class SparseVariable(Comparable, Variable[SparseType], FunctionProtocol):
    """A symbolic sparse matrix."""

    __array_ufunc__ = None
    ndim = 2
    __add__, __radd__ = _op("add"), _op("add", reflected=True)
    __sub__, __rsub__ = _op("sub"), _op("sub", reflected=True)
    __mul__, __rmul__ = _op("mul"), _op("mul", reflected=True)
    __matmul__ = dot = _op("dot")
    __rmatmul__ = _op("dot", reflected=True)
    __neg__, toarray, sum = _op("neg"), _op("dense_from_sparse"), _op("sp_sum")
    T = property(_op("transpose"))
    shape = property(shape)
    dtype = property(lambda self: self.type.dtype)
    format = property(lambda self: self.type.format)
    __lt__, __le__, __gt__, __ge__ = (
        _op(name, module="elementwise") for name in ("lt", "le", "gt", "ge")
    )
    conj = _op("conjugate")
    __getitem__ = _op("getitem", module="indexing")
    __iter__ = None
    astype, zeros_like = _op("cast", module="storage"), _op("sp_zeros_like", module="storage")
    size = property(_op("stored_count", module="storage"))

    def _comparison_with(self, other: object) -> type[Comparison] | None:
        if is_sparse(other):
            return SparseComparison
        return MixedComparison if isinstance(other, (Comparable, np.ndarray, Number)) else None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """Return an array of one object, on which SciPy's operators defer to this variable's.

        That is not the variable itself, or ``array.dot(x)`` would scale it by each element.
        """
        return boxed(SymbolicSparseMatrix())


SparseLike: TypeAlias = SparseVariable | scipy.sparse.spmatrix | scipy.sparse.sparray


class SparseConstant(SparseVariable, Constant[SparseType]):
    """A sparse matrix known when the graph is built."""


class SparseSharedVariable(SparseVariable, SharedVariable[SparseType]):
    """A sparse matrix that persists between calls."""


def _compare(a: object, b: object, is_equality: bool) -> Variable:
    return _op("eq" if is_equality else "neq", module="elementwise")(a, b)


class SparseComparison(Comparison[SparseType], SparseVariable):
    """What ``==`` and ``!=`` give for two sparse matrices."""

    compare = staticmethod(_compare)


class MixedComparison(Comparison[TensorType], TensorVariable):
    """What ``==`` and ``!=`` give for a sparse matrix and a dense one."""

    compare = staticmethod(_compare)


SparseVariable._comparison_class = SparseComparison


def _type_of(value: Any) -> SparseType:
    return SparseType("csc" if value.format == "csc" else "csr", value.dtype)


def is_sparse(x: Any) -> bool:
    return isinstance(x, SparseVariable) or scipy.sparse.issparse(x)


def as_sparse_variable(x: Any, name: str | None = None) -> Any:
    """Return a sparse variable as it is, and a SciPy matrix as a constant."""
    if not is_sparse(x):
        raise TypeError(f"expected a sparse matrix or variable, got {x!r}")
    return x if isinstance(x, Variable) else _type_of(x).make_constant(x, name)


as_sparse = as_sparse_variable


def as_sparse_or_tensor_variable(x: Any, name: str | None = None) -> Any:
    """``as_sparse_variable`` for what is sparse, else ``as_tensor_variable``."""
    return as_sparse_variable(x, name) if is_sparse(x) else as_tensor_variable(x, name)


def shared(value: Any, name: str | None, borrow: bool) -> Any:
    return SparseSharedVariable(name, _type_of(value), value if borrow else value.copy())


def matrix(format: str, name: str | None = None, dtype: Any = None) -> Any:
    """A new sparse variable; ``format`` is ``"csr"`` or ``"csc"``."""
    return SparseType(format, dtype)(name)


def csr_matrix(name: str | None = None, dtype: Any = None) -> Any:
    """A new sparse variable, stored by rows."""
    return matrix("csr", name, dtype)


def csc_matrix(name: str | None = None, dtype: Any = None) -> Any:
    """A new sparse variable, stored by columns."""
    return matrix("csc", name, dtype)
