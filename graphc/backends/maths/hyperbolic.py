"""The hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from graphc.backends.ir.kernel.build import at_most, select
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.exponentials import exp, expm1, log1p, reduce_exp, scale_exp, small_expm1
from graphc.backends.maths.floats import Constants, absolute, bits, from_bits, like, sqrt, with_sign
from graphc.backends.maths.subroutines import subroutine

_SATURATED = 20.0
"""From here on, ``exp(x) + exp(-x)`` rounds to ``exp(x)``."""
_HUGE = 1e18
"""From here on, ``x * x + 1`` rounds to ``x * x``, which is still finite here."""


def _half_exp(size: Expression) -> Expression:
    rest, rounded = reduce_exp(at_most(size, Constants(size).EXP_HIGHEST + 1))
    return scale_exp(rest, rounded - 1)


@subroutine
def sinh(x: Expression) -> Expression:
    size = absolute(x)
    grown = expm1(size)
    near = 0.5 * (grown + grown / (grown + 1))
    return with_sign(select(size < _SATURATED, near, _half_exp(size)), x)


@subroutine
def cosh(x: Expression) -> Expression:
    half = _half_exp(absolute(x))
    return half + 0.25 / half


@subroutine
def tanh(x: Expression) -> Expression:
    """Compute it from ``expm1(2x)``. One reduction step suffices, as its error decays as 2**-n."""
    c, size = Constants(x), at_most(absolute(x), _SATURATED)
    rounded = size * (2 * c.LOG2_E) + (c.ROUNDER + c.BIAS)
    rest = small_expm1((size + size) - (rounded - (c.ROUNDER + c.BIAS)) * math.log(2))
    scale = from_bits(bits(rounded) << c.MANTISSA)
    grown = scale * rest + (scale - 1)
    return with_sign(grown / (grown + 2), x)


def _log1p_or_of_twice(near: Expression, size: Expression) -> Expression:
    is_huge = size > _HUGE
    return log1p(select(is_huge, size, near)) + select(is_huge, like(size, math.log(2)), 0)


@subroutine
def arcsinh(x: Expression) -> Expression:
    size, square = absolute(x), x * x
    return with_sign(_log1p_or_of_twice(size + square / (1 + sqrt(1 + square)), size), x)


@subroutine
def arccosh(x: Expression) -> Expression:
    above = x - 1
    return select(x < 1, math.nan, _log1p_or_of_twice(above + sqrt(above * (x + 1)), x))


@subroutine
def arctanh(x: Expression) -> Expression:
    size = absolute(x)
    return with_sign(0.5 * log1p((size + size) / (1 - size)), x)


@subroutine
def sech_squared(x: Expression) -> Expression:
    small = exp(-2 * absolute(x))
    return 4 * small / ((1 + small) * (1 + small))
