"""Whole literals in a C-like expression, which are as wide as C's but do not widen a float."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphc.graph import Constant, Variable
from graphc.scalar.dtypes import continuous_dtypes, literal, upcast
from graphc.tensor.elemwise import cast
from graphc.tensor.known import uniform_value
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, constant


class Literals:
    """Literals combine with each other in 64 bits, and with an integer variable in 32 or more.

    What is wide only because of them has a ``nominal`` dtype, which it would have if each literal
    took the smallest. Next to a float, it counts as that.
    """

    def __init__(self) -> None:
        self.nominal: dict[TensorVariable, str] = {}

    def whole(self, number: int) -> TensorVariable:
        smallest = literal(number).dtype.name
        x = constant(number, dtype="uint64" if smallest == "uint64" else "int64")
        self.nominal[x] = smallest
        return x

    def cast(self, x: TensorVariable, dtype: str) -> TensorVariable:
        result = cast(x, dtype)
        self.nominal.pop(result, None)
        return result

    def apply(
        self, function: Callable[..., TensorVariable], *operands: TensorVariable
    ) -> TensorVariable:
        if not any(x in self.nominal for x in operands):
            return function(*operands)
        nominal = [self.nominal.get(x, x.dtype) for x in operands]
        if any(x.dtype in continuous_dtypes and x not in self.nominal for x in operands):
            dtype = upcast(*nominal)
            return function(*[_converted(x, dtype) if x in self.nominal else x for x in operands])
        is_constant = all(isinstance(x, Constant) for x in operands)
        result = function(
            *[x if is_constant or x not in self.nominal else _as_int(x) for x in operands]
        )
        if is_constant and (value := uniform_value(result, depth=12)) is not None:
            result = constant(value)
        narrow = function(*[TensorType(dtype, ())() for dtype in nominal]).dtype
        outgrows_half = narrow == "int8" and is_constant and not _fits(result, "int8")
        self.nominal[result] = "int16" if outgrows_half else narrow
        return result


def _fits(x: Variable, dtype: str) -> bool:
    limits = np.iinfo(dtype)
    return (
        isinstance(x, Constant) and x.data.dtype == "int64" and limits.min <= x.data <= limits.max
    )


def _converted(x: Variable, dtype: str) -> TensorVariable:
    return constant(x.data, dtype=dtype) if isinstance(x, Constant) else cast(x, dtype)


def _as_int(x: TensorVariable) -> TensorVariable:
    return _converted(x, "int32") if _fits(x, "int32") else x
