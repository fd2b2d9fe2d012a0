"""PyTensor's types and constants, as graphc's."""

from __future__ import annotations

import hashlib
import weakref
from dataclasses import dataclass

import numpy as np
from pytensor.graph import basic as theirs
from pytensor.graph.type import Type as TheirType
from pytensor.scalar import ScalarType
from pytensor.tensor.type import DenseTensorType

from graphc.graph import Constant, Type, Variable
from graphc.pool import HostBlock
from graphc.tensor import TensorConstant, TensorType

_FEW_COLUMNS, _MANY_ROWS = 64, 256
_tables: weakref.WeakValueDictionary[object, np.ndarray] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class ForeignType(Type):
    """Values that graphc only passes on: random generators, sparse matrices, slices, ``None``."""

    original: TheirType

    def filter(
        self, value: object, strict: bool = False, allow_downcast: bool | None = None
    ) -> object:
        return value

    def __repr__(self) -> str:
        return str(self.original)


def is_array(kind: TheirType) -> bool:
    """Importing the type of tensors with named axes would warn, so it is known by its name."""
    return isinstance(kind, (DenseTensorType, ScalarType)) or type(kind).__name__ == "XTensorType"


def graphc_type(kind: TheirType) -> Type:
    """PyTensor's scalars become tensors of no axes."""
    if not is_array(kind):
        return ForeignType(kind)
    return TensorType(kind.dtype, shape=() if isinstance(kind, ScalarType) else kind.shape)


def _along_long_axis(data: np.ndarray) -> np.ndarray:
    """Return a matrix that is dense along its long axis, in memory that its transpose shares."""
    if len(data) > data.shape[1]:
        return _along_long_axis(data.T).T
    flat = np.frombuffer(HostBlock(data.nbytes).flat.data, data.dtype)
    flat[:], flat.flags.writeable = data.ravel(), False
    key = data.dtype, hashlib.sha256(flat.data).digest()
    return _tables.setdefault(key, flat).reshape(data.shape)


def graphc_constant(x: theirs.Constant) -> Variable:
    """Vectors should run along the observations of a table, and not along its few columns."""
    kind = graphc_type(x.type)
    if isinstance(kind, TensorType) and kind.ndim == 2:
        few, many = sorted(x.data.shape)
        if 1 < few < _FEW_COLUMNS and many >= _MANY_ROWS:
            return TensorConstant(kind, _along_long_axis(x.data))
    return kind.make_constant(x.data)


def is_none(x: Variable) -> bool:
    return isinstance(x, Constant) and x.data is None
