"""Identities of elementwise arithmetic."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.opt.patterns import wildcard
from graphc.opt.rule import exact_rule, rule
from graphc.scalar.dtypes import complex_dtypes, computed_in, discrete_dtypes, float_dtypes
from graphc.scalar.op import like
from graphc.tensor import Elemwise, cast, constant
from graphc.tensor.known import constant_value

X, Y = wildcard("x"), wildcard("y")
_LARGEST_POWER = 16


@exact_rule(X * 1, X - 0, X**1)
def remove_neutral_operand(x: Any) -> Any:
    """``x * 1``, ``x - 0`` and ``x ** 1`` are ``x``."""
    return None if x.dtype in complex_dtypes else x


@rule(scalar.add, examples=[lambda count: count + 0])
def remove_added_zero(node: Apply) -> Any:
    """``x + 0`` is ``x`` for integers; for floats it would change the sign of -0.0."""
    if node.out.dtype not in discrete_dtypes:
        return None
    return next(
        (x for x, zero in (node.inputs, node.inputs[::-1]) if constant_value(zero) == 0), None
    )


@rule(scalar.neg, examples=[lambda x: scalar.neg(-x)])
def remove_double_negation(node: Apply[Elemwise]) -> Any:
    """``-(-x)`` is ``x``."""
    inner = node.inputs[0].owner
    return inner.inputs[0] if inner is not None and inner.op == node.op else None


@exact_rule(X + -Y)
def add_negation(x: Any, y: Any) -> Any:
    """``x + (-y)`` is ``x - y``."""
    return x - y if x.dtype in float_dtypes else None


@rule(scalar.true_div, stage="specialize", examples=[lambda x: x / 4])
def divide_by_power_of_two(node: Apply) -> Any:
    """Dividing by a power of two is exactly multiplying by its inverse."""
    x, divisor = node.inputs[0], constant_value(node.inputs[1])
    if divisor is None or x.dtype != node.out.dtype or x.dtype not in float_dtypes:
        return None
    fraction, exponent = math.frexp(divisor)
    return x * like(x, 1 / float(divisor)) if abs(fraction) == 0.5 and abs(exponent) < 14 else None


@exact_rule(X * X, stage="specialize")
def square(x: Any) -> Any:
    """``x * x`` is ``sqr(x)``."""
    return None if x.dtype == "bool" else scalar.sqr(x)


@rule(
    scalar.pow,
    stage="specialize",
    examples=[
        lambda x: x**0,
        lambda x: x**10,
        lambda x: x**-3,
        lambda x: x**0.5,
        lambda x: x**-1.5,
    ],
)
def expand_power(node: Apply) -> Any:
    """A small whole or half power becomes products and a square root."""
    power, dtype = constant_value(node.inputs[1]), node.out.dtype
    if power is None or dtype in complex_dtypes or not abs(float(power)) <= _LARGEST_POWER:
        return None
    x, power = cast(node.inputs[0], computed_in(dtype)), float(power)
    if 2 * power % 1 or (power < 0 and dtype in discrete_dtypes):
        return None
    if power == 0.5:
        return scalar.sqrt(x)
    factors = []
    if power % 1:
        # pow, unlike sqrt, treats -inf and -0.0 as their magnitudes.
        x = scalar.switch(scalar.eq(x, -np.float32("inf")) | scalar.eq(x, 0), abs(x), x)
        factors.append(scalar.sqrt(x) if power > 0 else scalar.inv(scalar.sqrt(x)))
    whole = int(abs(power))
    if power < 0 and whole:
        x = scalar.inv(x)
    while whole:
        factors += [x] * (whole & 1)
        whole, x = whole >> 1, scalar.sqr(x)
    return functools.reduce(scalar.mul, factors) if factors else constant(1)


@exact_rule(
    X + 0, X * Y / Y, scalar.log(scalar.exp(X)), scalar.exp(scalar.log(X)), tags=("unsafe",)
)
def cancel_inverses(x: Any, y: Any = None) -> Any:
    """``x * y / y``, ``log(exp(x))``, ``exp(log(x))`` and ``x + 0`` are ``x``, whatever the values."""
    return x


@exact_rule(X * 0, X - X, tags=("unsafe",))
def cancel_to_zero(x: Any) -> Any:
    """``x * 0`` and ``x - x`` are 0, even for nan and inf."""
    return constant(0)


@rule(scalar.true_div, stage="specialize", tags=("fast_math",), examples=[lambda x, row: x / row])
def multiply_by_inverse(node: Apply) -> Any:
    """A divisor that is broadcast is inverted once, at the price of a second rounding."""
    x, divisor = node.inputs
    if divisor.broadcastable == node.out.broadcastable or node.out.dtype not in float_dtypes:
        return None
    return x * scalar.inv(cast(divisor, node.out.dtype))
