"""Scalar variables: what the body of a fused node is written in."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph import Constant, Type, Variable
from graphc.graph.equality import Comparison
from graphc.scalar.dtypes import dtype_name, literal
from graphc.scalar.operators import SCALAR_OPS, Operators

if TYPE_CHECKING:
    from graphc.scalar.op import ScalarNode


class ScalarType(Type):
    """One number of the given dtype."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype_name(dtype)

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        converted = np.asarray(value).astype(self.dtype)
        exact = np.array_equal(converted, value, equal_nan=True)
        if converted.ndim or not (exact or allow_downcast):
            raise TypeError(f"{value!r} is not a {self.dtype} scalar")
        return converted[()]

    def value_key(self, value: Any) -> Hashable:
        return value.tobytes()

    def make_variable(self, name: str | None = None) -> ScalarVariable:
        return ScalarVariable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> ScalarConstant:
        return ScalarConstant(self, self.filter(value), name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScalarType) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return self.dtype


class ScalarVariable(Operators, Variable[ScalarType]):
    """A symbolic number."""

    type: ScalarType
    owner: ScalarNode | None  # type: ignore[assignment]


class ScalarConstant(ScalarVariable, Constant[ScalarType]):
    """A number known when the graph is built."""


class ScalarComparison(Comparison[ScalarType], ScalarVariable):
    """What ``==`` and ``!=`` give for a symbolic number."""

    @staticmethod
    def compare(a: object, b: object, is_equality: bool) -> Variable:
        return SCALAR_OPS["eq" if is_equality else "neq"](a, b)


ScalarVariable._comparison_class = ScalarComparison


def as_scalar(value: Any) -> Any:
    """Return a scalar variable as it is, and a number as a constant."""
    if isinstance(value, ScalarVariable):
        return value
    data = literal(value)
    if data.ndim:
        raise TypeError(f"expected a scalar, got an array of shape {data.shape}")
    return ScalarConstant(ScalarType(data.dtype), data[()])
