"""Arithmetic, comparisons, bit operations, rounding, selection and casts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.config import config
from graphc.graph import Apply, Constant, Op, Variable, disconnected
from graphc.scalar.dtypes import (
    complex_dtypes,
    discrete_dtypes,
    dtype_name,
    half_dtypes,
    real_part,
    to_float,
    upcast,
)
from graphc.scalar.op import Dtypes, Primitive, ScalarOp, like, unary
from graphc.scalar.operators import SCALAR_OPS, Operators as Value


def _not_bool(*dtypes: str) -> str:
    if upcast(*dtypes) == "bool":
        raise TypeError("use ~ and ^ on booleans, or cast them first")
    return upcast(*dtypes)


def _at_least_int8(*dtypes: str) -> str:
    return "int8" if upcast(*dtypes) == "bool" else upcast(*dtypes)


def _discrete(*dtypes: str) -> str:
    if upcast(*dtypes) not in discrete_dtypes:
        raise TypeError("bit operations take booleans, or integers that fit one integer type")
    return upcast(*dtypes)


def _quotient(*dtypes: str) -> str:
    return config.floatX if all(dtype in discrete_dtypes for dtype in dtypes) else upcast(*dtypes)


def _exactly(dtypes: Dtypes, result: str) -> Dtypes:
    """Compute in a dtype that holds the operands, even if the result's does not."""
    return (upcast(*dtypes, result),) * len(dtypes)


def unconverted(dtypes: Dtypes, result: str) -> Dtypes:
    return dtypes


def _comparable(dtypes: Dtypes, result: str) -> Dtypes:
    """No dtype holds both int64 and uint64, so such a pair is compared as it is."""
    common = upcast(*dtypes)
    if common == "float64" and all(dtype in discrete_dtypes for dtype in dtypes):
        return tuple("uint64" if dtype == "uint64" else "int64" for dtype in dtypes)
    return common, common


def flat(*operands: Any) -> Any:
    """The partial of a function that is constant between its jumps."""
    return second(operands[-1], like(operands[-1], 0))


def _whole(*operands: Any) -> Any:
    return operands[-1]


def _negated(*operands: Any) -> Any:
    return -operands[-1]


def _integer_safe_power(base: Any, exponent: Any) -> Any:
    """NumPy refuses negative integer exponents; the truncated true result serves instead."""
    if base.dtype.kind == "f" and exponent.size == 1 and exponent == 0.5:
        # NumPy does this itself from 2.3 on. It matters at -inf and -0.0.
        return np.sqrt(np.broadcast_arrays(base, exponent)[0])
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    negative = exponent < 0
    power = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, power)


def _power_slope_in_base(x: Any, p: Any, y: Any, g: Any) -> Any:
    is_never_zero, p = isinstance(p, Constant) and np.all(p.data), cast(p, y.dtype)
    if is_never_zero:
        return g * p * x ** (p - 1)
    # With an exponent of 0 the slope is 0 at any base, and yet grows with the exponent as 1 / x.
    return g * switch(eq(p, 0), p / switch(abs_(x) > 0, x, 1), p * x ** (p - 1))


def _power_slope_in_exponent(x: Any, p: Any, y: Any, g: Any) -> Any:
    return g * y * SCALAR_OPS["log"](switch(eq(x, 0), 1, cast(x, y.dtype)))


def _direction(x: Value, size: Value) -> Value:
    """The slope of ``abs``: ``x / abs(x)``, and 0 at 0."""
    return x / switch(eq(size, 0), 1, size) if x.dtype in complex_dtypes else sgn(x)


add: Primitive = Primitive("add", np.add, [_whole, _whole], associative=True)
sub = Primitive("sub", np.subtract, [_whole, _negated], dtype=_not_bool)
mul = Primitive(
    "mul", np.multiply, [lambda a, b, y, g: g * b, lambda a, b, y, g: g * a], associative=True
)
true_div = Primitive(
    "true_div",
    np.true_divide,
    [lambda a, b, y, g: g / b, lambda a, b, y, g: -(g * y) / b],
    dtype=_quotient,
    operands=_exactly,
    cost=4,
)
int_div: Primitive = Primitive(
    "int_div", np.floor_divide, [flat, flat], dtype=_at_least_int8, complex=False, cost=20
)
mod: Primitive = Primitive(
    "mod",
    np.remainder,
    (_whole, lambda a, b, y, g: -g * (a // b)),
    dtype=_at_least_int8,
    complex=False,
    cost=20,
)
pow = Primitive(
    "pow",
    _integer_safe_power,
    [_power_slope_in_base, _power_slope_in_exponent],
    dtype=_at_least_int8,
    cost=40,
)
neg = Primitive("neg", np.negative, [_negated], dtype=_not_bool)
identity = Primitive("identity", np.array, [_whole])
abs_ = unary("abs_", np.abs, _direction, dtype=real_part, operands=unconverted)
sgn: Primitive = Primitive("sgn", np.sign, [flat], dtype=_not_bool, complex=False)
sqr = unary("sqr", np.square, lambda x, y: 2 * x)
inv = unary("inv", np.reciprocal, lambda x, y: -(y * y), dtype=to_float, cost=4)

# A tie gives the whole gradient to the first operand, so that the two sum to one.
_extremum = [lambda a, b, y, g: switch(eq(y, a), g, 0), lambda a, b, y, g: switch(eq(y, a), 0, g)]
maximum = Primitive("maximum", np.maximum, _extremum, complex=False)
minimum = Primitive("minimum", np.minimum, _extremum, complex=False)


def _predicate(name: str, function: np.ufunc, complex: bool = False) -> Primitive:
    return Primitive(
        name,
        function,
        [flat] * function.nin,
        dtype=lambda *_: "bool",
        operands=_comparable if function.nin == 2 else unconverted,
        complex=complex,
    )


lt = _predicate("lt", np.less)
le = _predicate("le", np.less_equal)
gt = _predicate("gt", np.greater)
ge = _predicate("ge", np.greater_equal)
eq: Primitive = _predicate("eq", np.equal, complex=True)
neq = _predicate("neq", np.not_equal, complex=True)
isnan = _predicate("isnan", np.isnan, complex=True)
isinf = _predicate("isinf", np.isinf, complex=True)
signbit = Primitive(
    "signbit",
    np.signbit,
    [flat],
    dtype=lambda dtype: "bool",
    operands=lambda dtypes, result: (to_float(*dtypes),),
    complex=False,
)

and_ = Primitive("and_", np.bitwise_and, [flat, flat], dtype=_discrete)
or_ = Primitive("or_", np.bitwise_or, [flat, flat], dtype=_discrete)
xor = Primitive("xor", np.bitwise_xor, [flat, flat], dtype=_discrete)
invert = Primitive("invert", np.invert, [flat], dtype=_discrete)


def _shifted(*dtypes: str) -> str:
    return _at_least_int8(_discrete(*dtypes))


left_shift = Primitive("left_shift", np.left_shift, [flat, flat], dtype=_shifted)
right_shift = Primitive("right_shift", np.right_shift, [flat, flat], dtype=_shifted)


def _rounding(name: str, function: Callable[..., Any]) -> Primitive:
    def keeping_integers(x: Any) -> Any:
        return function(x) if x.dtype.kind == "f" else x.copy()

    return Primitive(name, keeping_integers, [flat], complex=False)


def _round_half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


floor = Primitive("floor", np.floor, [flat], dtype=to_float, complex=False)
ceil = Primitive("ceil", np.ceil, [flat], dtype=to_float, complex=False)
trunc = Primitive("trunc", np.trunc, [flat], dtype=to_float, complex=False)
round_half_to_even = _rounding("round_half_to_even", np.rint)
round_half_away_from_zero = _rounding("round_half_away_from_zero", _round_half_away)


def _next_dtype(*dtypes: str) -> str:
    if to_float(*dtypes) in half_dtypes:
        raise TypeError("half precision is computed in float32, where its neighbours are others")
    return to_float(*dtypes)


nextafter = Primitive("nextafter", np.nextafter, [_whole, flat], dtype=_next_dtype, complex=False)

switch: Primitive = Primitive(
    "switch",
    np.where,
    (flat, lambda c, a, b, y, g: switch(c, g, 0), lambda c, a, b, y, g: switch(c, 0, g)),
    dtype=lambda condition, *branches: upcast(*branches),
    operands=lambda dtypes, result: ("bool", result, result),
)
second = Primitive(
    "second",
    lambda model, value: np.array(np.broadcast_arrays(model, value)[1]),
    [lambda *_: disconnected(), _whole],
    dtype=lambda model, value: value,
    operands=unconverted,
    cost=0,
)
"""The second operand, broadcast against the first."""


class Cast(ScalarOp):
    """Conversion to ``dtype``."""

    __props__ = ("dtype",)
    nin = 1

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype_name(dtype)
        self.name = f"Cast{{{self.dtype}}}"

    def output_dtypes(self, *dtypes: str) -> Dtypes:
        if dtypes[0] in complex_dtypes and self.dtype not in [*complex_dtypes, "bool"]:
            raise TypeError(f"cannot cast {dtypes[0]} to {self.dtype}: use real, imag or abs")
        return (self.dtype,)

    def evaluate(self, operands: Sequence[Any], dtypes: Dtypes) -> list[Any]:
        return [np.array(operands[0], self.dtype)]

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        return list(output_grads)

    def fails_on_values(self, node: Apply[Op, Variable]) -> bool:
        return False


def cast(x: Any, dtype: Any) -> Any:
    """Convert a scalar or tensor variable to ``dtype``."""
    return x if x.dtype == dtype_name(dtype) else Cast(dtype)(x)
