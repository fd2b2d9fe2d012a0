"""Exponentials, logarithms and powers. ``rounded`` is an integer plus ``ROUNDER``: see ``pow2``."""

from __future__ import annotations

import math
from math import inf, nan

from graphc.backends.ir.kernel.build import at_least, at_most, equal, select, unequal
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.floats import (
    Constants,
    absolute,
    bits,
    clear_bits,
    from_bits,
    high_half,
    like,
    polynomial,
    with_sign,
)
from graphc.backends.maths.rounding import nearest
from graphc.backends.maths.subroutines import slow_path, subroutine

_SUBNORMAL_SHIFT = 54


def pow2(rounded: Expression) -> Expression:
    """Return ``2**n``, given ``n + ROUNDER``, a sum that has the integer ``n`` in its low bits."""
    c = Constants(rounded)
    return from_bits((bits(rounded) + c.BIAS) << c.MANTISSA)


def small_expm1(r: Expression) -> Expression:
    """Return ``expm1(r)`` for ``abs(r) <= log(2) / 2``."""
    return r + r * r * polynomial("EXP", r)


def reduce_exp(x: Expression) -> tuple[Expression, Expression]:
    """Range reduction: return ``rest`` and ``n + ROUNDER``, where ``exp(x) = 2**n * (1 + rest)``."""
    c = Constants(x)
    rounded = x * c.LOG2_E + c.ROUNDER
    n = rounded - c.ROUNDER
    return small_expm1((x - n * c.LN2_HIGH) - n * c.LN2_LOW), rounded


def scale_exp(rest: Expression, rounded: Expression) -> Expression:
    """Return ``2**n * (1 + rest)``. It scales in two steps, to reach subnormals and infinity."""
    c = Constants(rest)
    both = bits(rounded) + 2 * c.BIAS
    first = (both >> 1) << c.MANTISSA
    return (from_bits(first) + from_bits(first) * rest) * from_bits((both << c.MANTISSA) - first)


def exp_of_sum(lead: Expression, trail: Expression) -> Expression:
    """Return ``exp(lead + trail)`` without rounding the sum, which is not far beyond ``exp``'s range."""
    c = Constants(lead)
    rounded = (lead + trail) * c.LOG2_E + c.ROUNDER
    n = rounded - c.ROUNDER
    return scale_exp(small_expm1((lead - n * c.LN2_HIGH) + (trail - n * c.LN2_LOW)), rounded)


@subroutine
def exp(x: Expression) -> Expression:
    """Return ``exp(x)``. An underflow is selected as 0: computing it takes ten times as long."""
    c = Constants(x)
    vanishes = x < c.EXP_LOWEST
    clamped = at_most(select(vanishes, 0, x), c.EXP_HIGHEST)
    return select(vanishes, 0, scale_exp(*reduce_exp(clamped)))


@subroutine
def exp2(x: Expression) -> Expression:
    c = Constants(x)
    x = at_most(at_least(x, c.EXP_LOWEST * c.LOG2_E), c.EXP_HIGHEST * c.LOG2_E)
    rounded = x + c.ROUNDER
    return scale_exp(small_expm1((x - (rounded - c.ROUNDER)) * math.log(2)), rounded)


@subroutine
def expm1(x: Expression) -> Expression:
    rest, rounded = reduce_exp(at_most(at_least(x, -40), Constants(x).EXP_HIGHEST))
    quarter = pow2(rounded - 2)
    return select(absolute(x) < 1e-20, x, 4 * (quarter * rest + (quarter - 0.25)))


@subroutine
def sigmoid(x: Expression) -> Expression:
    small = exp(-absolute(x))
    return select(x < 0, small, 1) / (1 + small)


def _log_parts(x: Expression) -> tuple[Expression, Expression]:
    """Range reduction: return ``n`` and ``f``, where ``x = 2**n * (1 + f)`` and ``abs(f) < 0.42``."""
    c = Constants(x)
    is_subnormal, lowest = x < c.SMALLEST_NORMAL, bits(like(x, c.ROOT_HALF))
    word = bits(select(is_subnormal, x * 2.0**_SUBNORMAL_SHIFT, x)) + (bits(like(x, 1)) - lowest)
    bias = c.ROUNDER + c.BIAS
    biased = from_bits((word >> c.MANTISSA) | bits(like(x, c.ROUNDER)))
    n = biased - select(is_subnormal, like(x, bias + _SUBNORMAL_SHIFT), bias)
    return n, from_bits((word & c.FRACTION) + lowest) - 1


def _with_log_limits(x: Expression, logarithm: Expression) -> Expression:
    limit = select(equal(x, 0), -inf, select(x < 0, nan, x))
    return select((x > 0) & (x < inf), logarithm, limit)


@subroutine
def log(x: Expression) -> Expression:
    """Sum the series ``log(1 + f) = 2 artanh(s)``, where ``s = f / (2 + f)`` and ``2 s = f - s f``."""
    c, (n, f) = Constants(x), _log_parts(x)
    s = f / (2 + f)
    z = s * s
    correction = s * (f - z * polynomial("LOG", z)) - n * c.LN2_LOW
    return _with_log_limits(x, n * c.LN2_HIGH + (f - correction))


@subroutine
def log1p(x: Expression) -> Expression:
    total = 1 + x
    lost = select((total > 0) & (total < 1e7), (x - (total - 1)) / total, 0)
    return select(equal(total, 1), x, log(total) + lost)


@subroutine
def softplus(x: Expression) -> Expression:
    return select(x > 0, x, 0) + log1p(exp(-absolute(x)))


def _extended_log(x: Expression) -> tuple[Expression, Expression]:
    """Return ``log(x)`` for a finite ``x > 0`` as ``high + low``; ``high`` has half a significand."""
    c, (n, f) = Constants(x), _log_parts(x)
    inverse = 1 / (2 + f)
    s, f_high = f * inverse, high_half(f)
    z, top = s * s, clear_bits(s, c.LOW_TWO_THIRDS)
    cube = top * top * top
    rest = (((f - 2 * top) - top * f_high) - top * (f - f_high)) * inverse
    third = high_half(2 / 3 * cube)
    small = (2 * cube - 3 * third) * (1 / 3) + s * z * z * polynomial("LOG_TAIL", z) + n * c.LN2_LOW
    small += rest * (2 + 2 / 3 * (z + s * top + top * top))
    high = high_half(n * c.LN2_HIGH + 2 * top + third + small)
    return high, (((n * c.LN2_HIGH - high) + 2 * top) + third) + small


def _log_times(x: Expression, factor_high: float, factor_low: float) -> Expression:
    """Return ``log(x)`` times a factor, rounded once so that a power of the base gives an integer."""
    high, low = _extended_log(x)
    trail = high * factor_low + low * (factor_high + factor_low)
    return _with_log_limits(x, high * factor_high + trail)


@subroutine
def log2(x: Expression) -> Expression:
    return _log_times(x, Constants(x).LOG2_E_HIGH, Constants(x).LOG2_E_LOW)


@subroutine
def log10(x: Expression) -> Expression:
    return _log_times(x, Constants(x).LOG10_E_HIGH, Constants(x).LOG10_E_LOW)


@subroutine
def positive_power(x: Expression, y: Expression) -> Expression:
    """Return ``x**y`` for a finite ``x > 0`` and a finite ``y``."""
    c, (high, low), y_high = Constants(x), _extended_log(x), high_half(y)
    lead, trail, limit = y_high * high, (y - y_high) * high + y * low, -1.1 * c.EXP_LOWEST
    is_far = absolute(lead) > limit
    lead, trail = select(is_far, with_sign(like(x, limit), lead), lead), select(is_far, 0, trail)
    return exp_of_sum(lead, trail)


@slow_path(lambda x, y, _: ~((x > 0) & (x < inf) & (absolute(y) < inf)))
def _special_power(x: Expression, y: Expression, abs_power: Expression) -> Expression:
    size = absolute(x)
    is_limit = equal(size, 0) | equal(size, inf) | equal(absolute(y), inf)
    limit = select(equal(size, 1), size, select((size > 1) ^ (y > 0), like(x, 0), inf))
    result, is_whole = select(is_limit, limit, abs_power), equal(nearest(y), y)
    result = select(is_whole & unequal(nearest(0.5 * y), 0.5 * y), with_sign(result, x), result)
    is_undefined = unequal(x, x) | unequal(y, y) | ((x < 0) & ~is_whole & ~is_limit)
    return select(equal(y, 0) | equal(x, 1), 1, select(is_undefined, nan, result))


@subroutine
def power(x: Expression, y: Expression) -> Expression:
    abs_power = positive_power(absolute(x), y)
    return _special_power(abs_power, x, y, abs_power)


@subroutine
def log1mexp(x: Expression) -> Expression:
    return select(x > -math.log(2), log(-expm1(x)), log1p(-exp(x)))


@subroutine
def logit(x: Expression) -> Expression:
    return select(x < 0.25, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x)))
