"""Scalar functions, one definition each. Every one is an attribute here under its name."""

from typing import Any

from graphc.scalar import basic, complex_parts, elementary, philox, special
from graphc.scalar.basic import Cast, cast
from graphc.scalar.composite import Composite
from graphc.scalar.dtypes import upcast
from graphc.scalar.op import Primitive, ScalarOp
from graphc.scalar.operators import SCALAR_OPS
from graphc.scalar.type import ScalarConstant, ScalarType, ScalarVariable, as_scalar


def __getattr__(name: str) -> Any:
    try:
        return SCALAR_OPS[name]
    except KeyError:
        raise AttributeError(f"module 'graphc.scalar' has no attribute {name!r}") from None


def __dir__() -> list[str]:
    return sorted([*globals(), *SCALAR_OPS])
