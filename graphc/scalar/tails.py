"""The logarithms of special functions, in the tails where the functions overflow or underflow.

Each formula holds only out there, and is meant for float64.
"""

from __future__ import annotations

import math

from graphc.scalar.basic import abs_, sqr, switch
from graphc.scalar.elementary import hypot, log, log1p
from graphc.scalar.op import like
from graphc.scalar.operators import Operators as Value
from graphc.scalar.special import gammaln, log_beta

_DEBYE = (
    ((3, -5), 24),
    ((81, -462, 385), 1152),
    ((30375, -369603, 765765, -425425), 414720),
    ((4465125, -94121676, 349922430, -446185740, 185910725), 39813120),
)
"""Debye's polynomials ``u[k](t) / t**k``: coefficients in ``t**2``, and their denominator."""
_DEBYE_FROM = 30
_LEVELS = 8
"""The depth of the continued fractions, each level of which gains a factor of 15 or more."""


def _debye_series(v: Value, radius: Value, sign: int) -> Value:
    square, total = sqr(v / radius), like(v, 0)
    for coefficients, denominator in reversed(_DEBYE):
        term = like(v, coefficients[-1] / denominator)
        for coefficient in coefficients[-2::-1]:
            term = like(v, coefficient / denominator) + square * term
        total = (term + total) * sign / radius
    return log1p(total)


def _power_series(v: Value, x: Value) -> Value:
    """The logarithm of ``iv(v, x)`` over its first term, to the second order."""
    first = sqr(x / 2) / switch(abs_(v + 1) < 0.5, 1, v + 1)
    return first - sqr(first) / (2 * switch(abs_(v + 2) < 0.5, 1, v + 2))


def log_iv(v: Value, x: Value) -> Value:
    """``log(iv(v, x))`` for ``v >= 0`` and ``x > 0``."""
    radius = hypot(v, x)
    leading = radius + v * (log(x) - log(v + radius)) - log(like(x, math.tau) * radius) / 2
    near = v * (log(x) - like(x, math.log(2))) - gammaln(v + 1) + _power_series(v, x)
    return switch(radius > _DEBYE_FROM, leading + _debye_series(v, radius, 1), near)


def log_kv(v: Value, x: Value) -> Value:
    """``log(kv(v, x))`` for ``v >= 0`` and ``x > 0``."""
    radius, log_two = hypot(v, x), like(x, math.log(2))
    leading = v * (log(v + radius) - log(x)) - radius - log(radius * like(x, 2 / math.pi)) / 2
    near = gammaln(v) - log_two - v * (log(x) - log_two) + _power_series(-v, x)
    return switch(radius > _DEBYE_FROM, leading + _debye_series(v, radius, -1), near)


def log_gammainc(a: Value, x: Value) -> Value:
    """``log(gammainc(a, x))`` for ``x`` far below ``a``."""
    rest = a + 2 * _LEVELS
    for n in range(_LEVELS - 1, -1, -1):
        rest = (a + 2 * n) - (a + n) * x / ((a + (2 * n + 1)) + (n + 1) * x / rest)
    return a * log(x) - x - gammaln(a) - log(rest)


def log_gammaincc(a: Value, x: Value) -> Value:
    """``log(gammaincc(a, x))`` for ``x`` far above ``a``."""
    rest = (x - a) + (2 * _LEVELS + 1)
    for n in range(_LEVELS, 0, -1):
        rest = (x - a) + (2 * n - 1) - n * (n - a) / rest
    return a * log(x) - x - gammaln(a) - log(rest)


def log_betainc(a: Value, b: Value, x: Value) -> Value:
    """``log(betainc(a, b, x))`` for ``x`` far below the mean, ``a / (a + b)``."""
    rest = a + 2 * _LEVELS
    for n in range(_LEVELS - 1, -1, -1):
        odd = (a + (2 * n + 1)) + (n + 1) * (b - (n + 1)) * x / rest
        rest = (a + 2 * n) - (a + n) * (a + b + n) * x / odd
    return a * log(x) + b * log1p(-x) - log_beta(a, b) - log(rest)
