"""C's implicit conversions, by which an operation's operands get one dtype."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphc.graph import Constant
from graphc.scalar.dtypes import continuous_dtypes, literal, to_float, uint_dtypes, upcast
from graphc.tensor.elemwise import cast
from graphc.tensor.known import uniform_value
from graphc.tensor.parsing.literals import value_of
from graphc.tensor.variable import TensorVariable, constant

Rule = Callable[[Sequence[str]], str | None]
"""From the operands' dtypes to the one in which C computes, or to ``None`` to leave them."""

_RANKS = ("int32", "uint32", "int64", "uint64", "float64")


def unconverted(dtypes: Sequence[str]) -> None:
    return None


def promoted(dtypes: Sequence[str]) -> str:
    """The usual arithmetic conversions: the highest in rank, and at least an ``int``."""
    return max([dtype for dtype in ("int32", *dtypes) if dtype in _RANKS], key=_RANKS.index)


def common(dtypes: Sequence[str]) -> str:
    """The same, for an operation that cannot outgrow its operands, and so may keep their dtype."""
    return dtypes[0] if len(set(dtypes)) == 1 else promoted(dtypes)


def shifted(dtypes: Sequence[str]) -> str:
    """The left operand decides. A ``long`` count widens an ``int``, for which C defines no overflow."""
    left = promoted(dtypes[:1])
    if "float64" in dtypes:
        return "float64"
    return left if left in uint_dtypes or promoted(dtypes) in ("int32", "uint32") else "int64"


def floating(dtypes: Sequence[str]) -> str:
    return "float64"


class Operation(NamedTuple):
    function: Callable[..., TensorVariable]
    rule: Rule


class Conversions:
    """Applies operations as C does, but lets no float widen for what C alone made wide.

    Such a value has a ``nominal`` dtype, which it would have if each literal took the smallest
    and nothing were promoted. Next to a float, it counts as that.
    """

    def __init__(self) -> None:
        self.nominal: dict[TensorVariable, str] = {}

    def literal(self, token: str) -> TensorVariable:
        x = constant(number := value_of(token))
        if isinstance(number, np.integer):
            self.nominal[x] = literal(int(number)).dtype.name
        return x

    def cast(self, x: TensorVariable, dtype: str) -> TensorVariable:
        result = cast(x, dtype)
        self.nominal.pop(result, None)
        return result

    def apply(self, operation: Operation, *operands: TensorVariable) -> TensorVariable:
        function, rule = operation
        nominal = upcast(*[self.nominal.get(x, x.dtype) for x in operands])
        if (dtype := rule([x.dtype for x in operands])) is None:
            return function(*operands)
        if any(x.dtype in continuous_dtypes and x not in self.nominal for x in operands):
            return function(*[_converted(x, nominal) for x in operands])
        is_constant = all(isinstance(x, Constant) and not x.ndim for x in operands)
        # Literals combine in 64 bits, where C leaves the overflow of an `int` undefined.
        is_widened = is_constant and dtype == "int32"
        result = function(*[_converted(x, "int64" if is_widened else dtype) for x in operands])
        if (
            is_constant
            and not result.ndim
            and (value := uniform_value(result, depth=12)) is not None
        ):
            result = constant(value)
            result = _converted(result, dtype) if is_widened and _fits(result, dtype) else result
        elif is_widened:
            result = function(*[_converted(x, dtype) for x in operands])
        if result.dtype in continuous_dtypes:
            self.nominal[result] = to_float(nominal)
        elif result.dtype != "bool":
            outgrows_half = nominal == "int8" and is_constant and not _fits(result, "int8")
            narrow = "int16" if outgrows_half else "int8" if nominal == "bool" else nominal
            self.nominal[result] = narrow
        return result


def _fits(x: TensorVariable, dtype: str) -> bool:
    limits = np.iinfo(dtype)
    return (
        isinstance(x, Constant) and x.data.dtype.kind == "i" and limits.min <= x.data <= limits.max
    )


def _converted(x: TensorVariable, dtype: str) -> TensorVariable:
    return constant(x.data, dtype=dtype) if isinstance(x, Constant) else cast(x, dtype)
