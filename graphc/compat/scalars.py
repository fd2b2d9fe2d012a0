"""Theano's way to define a scalar op: a class with ``impl`` and ``grad``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc import scalar
from graphc.scalar import ScalarType
from graphc.scalar.dtypes import all_dtypes, complex_dtypes, to_float, upcast
from graphc.scalar.op import Dtypes

Scalar = get_scalar_type = ScalarType
globals().update(
    {name: ScalarType(name) for name in all_dtypes if name not in ("bool", "bfloat16")}
)


def upcast_out(*types: Any) -> list[Any]:
    return [ScalarType(upcast(*(kind.dtype for kind in types)))]


def upgrade_to_float(*types: Any) -> list[Any]:
    return [ScalarType(to_float(*(kind.dtype for kind in types)))]


def upgrade_to_float_no_complex(*types: Any) -> list[Any]:
    if any(kind.dtype in complex_dtypes for kind in types):
        raise TypeError("complex numbers are not supported here")
    return upgrade_to_float(*types)


def same_out(kind: Any) -> list[Any]:
    return [kind]


class UserScalarOp(scalar.ScalarOp):
    """Runs ``impl`` on each element, on the host. Any ``c_code`` is ignored."""

    def __init__(
        self, output_types_preference: Callable[..., Any] = upcast_out, name: str | None = None
    ) -> None:
        self.output_types_preference = output_types_preference
        self.name = name or type(self).__name__

    def impl(self, *numbers: Any) -> Any:
        raise NotImplementedError(f"{self} needs an impl method")

    def output_types(self, types: Sequence[Any]) -> Sequence[Any]:
        return self.output_types_preference(*types)

    def output_dtypes(self, *dtypes: str) -> Dtypes:
        return tuple(
            kind.dtype for kind in self.output_types([ScalarType(dtype) for dtype in dtypes])
        )

    def evaluate(self, operands: Sequence[Any], dtypes: Dtypes) -> list[Any]:
        results = np.vectorize(self.impl, otypes=list(dtypes))(*operands)
        return [results] if len(dtypes) == 1 else list(results)


class UnaryScalarOp(UserScalarOp):
    nin = 1


class BinaryScalarOp(UserScalarOp):
    nin = 2


def _standing_for(primitive: Any) -> type:
    """Make a class whose instances are all the one built-in function."""
    return type(primitive.name, (), {"__new__": lambda *_, **__: primitive})


GammaLn, Psi, Erf, Erfc = map(_standing_for, (scalar.gammaln, scalar.psi, scalar.erf, scalar.erfc))
