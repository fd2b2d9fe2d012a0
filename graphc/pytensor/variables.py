"""PyTensor's types and constants, as graphc's."""

from __future__ import annotations

from dataclasses import dataclass

from pytensor.graph import basic as theirs
from pytensor.graph.type import Type as TheirType
from pytensor.scalar import ScalarType
from pytensor.tensor.type import DenseTensorType

from graphc.graph import Constant, Type, Variable
from graphc.tensor import TensorType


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
    return isinstance(kind, (DenseTensorType, ScalarType))


def graphc_type(kind: TheirType) -> Type:
    """PyTensor's scalars become tensors of no axes."""
    if not is_array(kind):
        return ForeignType(kind)
    return TensorType(kind.dtype, shape=() if isinstance(kind, ScalarType) else kind.shape)


def graphc_constant(x: theirs.Constant) -> Variable:
    return graphc_type(x.type).make_constant(x.data)


def is_none(x: Variable) -> bool:
    return isinstance(x, Constant) and x.data is None
