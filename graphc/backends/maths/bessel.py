"""Bessel functions of any real order, in float64."""

from __future__ import annotations

from math import inf, nan, pi

from graphc.backends.ir.kernel.build import at_least, equal, select, unequal
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.exponentials import exp, log, power
from graphc.backends.maths.floats import absolute, hypot, like, sqrt
from graphc.backends.maths.gamma_function import near_gammaln
from graphc.backends.maths.hyperbolic import arcsinh, sinh
from graphc.backends.maths.incomplete import NEGLIGIBLE, log_poisson
from graphc.backends.maths.rounding import floor, nearest
from graphc.backends.maths.subroutines import outlined, slow_path, while_loop
from graphc.backends.maths.trigonometric import cos, sin

_DEBYE = 3e4
"""From this ``hypot(v, x)`` on, three terms of Debye's expansion are exact."""
_HANKEL = 25.0
_HIGHEST_ORDER = 1e8
"""``jv`` takes a step for each order, and gives nan beyond this one."""


def _parity(n: Expression) -> Expression:
    """Return ``(-1)**n`` for an integer ``n``, and nan otherwise."""
    sign = select(equal(nearest(0.5 * n), 0.5 * n), like(n, 1), -1)
    return select(equal(nearest(n), n), sign, nan)


def _debye(v: Expression, x: Expression, shift: Expression, sign: int) -> Expression:
    """Debye's expansion of ``exp(shift) * ive`` (``kve`` if ``sign`` is -1), but for a constant."""
    c = hypot(v, x)
    p = (v / c) * (v / c)
    series = 1 + (sign * (3 - 5 * p) / 24 + (81 + p * (385 * p - 462)) / (1152 * c)) / c
    return exp(sign * v * (v / (c + x) - arcsinh(v / x)) + shift) * series / sqrt(c)


@while_loop(lambda total, k, *_: k >= 0)
def _trapezoids(*state: Expression) -> list[Expression]:
    """Sum ``exp(shift - x (cosh(t) - 1)) cosh(v t)``, at ``t = k h`` and on, past the peak."""
    total, k, h, peak, v, x, shift = state
    t = k * h
    half = sinh(0.5 * t)
    term = exp(v * t - 2 * x * half * half + shift) * (1 + exp(-2 * v * t))
    term = select(k < 0, 0, select(equal(k, 0), 0.25, like(h, 0.5)) * h * term)
    goes_on = (k >= 0) & ((t < peak) | (term > NEGLIGIBLE * total))
    return [total + term, select(goes_on, k + 1, -1), h, peak, v, x, shift]


@outlined
def _scaled_kv(v: Expression, x: Expression, shift: Expression) -> Expression:
    """Return ``kve * exp(shift)``, by the trapezoid rule, which converges geometrically here."""
    v = absolute(v)
    c = hypot(v, x)
    h, peak = 1 / (6 + 2 * sqrt(c)), log(v + c) - log(x)
    start = floor(at_least(peak - 9 / sqrt(c) - 40 / c, 0) / h)
    is_summed = (x > 0) & (c < _DEBYE)
    near = _trapezoids(like(v, 0), select(is_summed, start, -1), h, peak, v, x, shift)
    usual = select(is_summed, near, (pi / 2) ** 0.5 * _debye(v, x, shift, -1))
    limit = select(equal(x, 0), inf, select(equal(x, inf), 0, usual))
    return select((x >= 0) & (v < inf), limit, nan)


def kve(v: Expression, x: Expression) -> Expression:
    return _scaled_kv(v, x, like(x, 0))


def kv(v: Expression, x: Expression) -> Expression:
    return _scaled_kv(v, x, -x)


@while_loop(lambda total, term, *_: term > NEGLIGIBLE * total)
def _power_series(
    total: Expression, term: Expression, k: Expression, v: Expression, square: Expression
) -> list[Expression]:
    following = select(term > NEGLIGIBLE * total, term * square / ((k + 1) * (k + 1 + v)), 0)
    return [total + following, following, k + 1, v, square]


@slow_path(lambda v, *_: (v < 0) & unequal(nearest(v), v))
def _reflected_i(
    v: Expression, x: Expression, shift: Expression, mirrored: Expression
) -> Expression:
    sine = sin(pi * (v - nearest(v))) * _parity(nearest(v))
    return mirrored - 2 / pi * sine * _scaled_kv(v, x, shift - 2 * x)


@outlined
def _scaled_iv(order: Expression, argument: Expression, shift: Expression) -> Expression:
    """Return ``ive * exp(shift)``, by the power series from its first significant term."""
    v, x, one = absolute(order), absolute(argument), like(order, 1)
    c = hypot(v, x)
    peak = 0.5 * (c - v)
    k = floor(at_least(peak - 9 * sqrt(peak), 0))
    total = _power_series(one, select(c < _DEBYE, one, 0), k, v, 0.25 * x * x)
    logarithm = (log_poisson(k, 0.5 * x) + shift) + log_poisson(k + v, 0.5 * x)
    usual = select(
        c < _DEBYE, exp(logarithm + log(total)), _debye(v, x, shift, 1) / (2 * pi) ** 0.5
    )
    usual = select(equal(x, inf), shift, usual)
    result = _reflected_i(usual, order, x, shift, usual)
    return select(v < inf, select(argument < 0, _parity(v) * result, result), nan)


def ive(v: Expression, x: Expression) -> Expression:
    return _scaled_iv(v, x, like(x, 0))


def iv(v: Expression, x: Expression) -> Expression:
    return _scaled_iv(v, x, absolute(x))


@while_loop(lambda current, previous, count, *_: count > 0)
def _recurrence(*state: Expression) -> list[Expression]:
    """Take ``count`` steps of the three-term recurrence; each changes the order ``v`` by ``step``."""
    current, previous, count, v, step, x = state
    following = select(count > 0, 2 * v / x * current - previous, current)
    return [following, current, select(absolute(following) < inf, count - 1, 0), v + step, step, x]


@outlined
def _hankel(v: Expression, x: Expression) -> Expression:
    """Sum Hankel's asymptotic series of ``jv``, for ``abs(v) <= 1``."""
    term, sums = like(x, 1), [like(x, 1), like(x, 0)]
    for k in range(1, 20):
        term = term * (4 * v * v - (2 * k - 1) ** 2) * ((-1) ** (k + 1) / (8 * k) / x)
        sums[k % 2] += term
    (p, q), phase = sums, (0.5 * v + 0.25) * pi
    waves = (p * cos(phase) + q * sin(phase)) * cos(x) + (p * sin(phase) - q * cos(phase)) * sin(x)
    return sqrt(2 / pi / x) * waves


@while_loop(lambda result, k, *_: k > 0)
def _miller(*state: Expression) -> list[Expression]:
    """Miller's algorithm: recur downwards in ratios, and normalize by Neumann's series."""
    result, k, ratio, product, series, whole, part, x = state
    gap = 2 * (part + k) - x * ratio
    ratio = x / select(equal(gap, 0), 1e-100, gap)
    j = 0.5 * k
    series = (
        select(equal(nearest(j), j), (part + k) + series * (part + j) / (j + 1), series) * ratio
    )
    product = select(k > whole, product, product * ratio)
    result = select(k > 0, product / (1 + series), result)
    return [result, k - 1, ratio, product, series, whole, part, x]


@outlined
def _jv_positive(v: Expression, x: Expression) -> Expression:
    """Return ``jv`` for ``v >= 0`` and ``x >= 0``."""
    whole, one, zero = floor(v), like(v, 1), like(v, 0)
    part, is_far, reach = v - whole, (x >= _HANKEL) & (v <= x), at_least(v, x)
    vanishes = (v * (log(2 * v / x) - 1) > 750) | equal(x, inf)
    is_computed = (v < _HIGHEST_ORDER) & ~vanishes
    starts = _hankel(part, x), _hankel(part - 1, x)
    far = _recurrence(*starts, select(is_far & is_computed, whole, 0), part, one, x)
    top = select(~is_far & is_computed, floor(reach + 10 * exp(log(reach + 1) / 3) + 12), 0)
    scale = power(0.5 * x, part) * exp(-near_gammaln(part))
    near = scale * _miller(like(v, nan), top, zero, one, zero, whole, part, x)
    return select(is_computed, select(is_far, far, near), select(vanishes, zero, nan))


@slow_path(lambda v, x: (v < 0) & unequal(nearest(v), v))
def _jv_negative(v: Expression, x: Expression) -> Expression:
    part, count = v - floor(v), select(v > -_HIGHEST_ORDER, -floor(v), 0)
    below = _recurrence(
        _jv_positive(part, x), _jv_positive(part + 1, x), count, part, like(v, -1), x
    )
    return select(count > 0, select(equal(x, 0), inf * _parity(floor(-v)), below), nan)


@outlined
def jv(v: Expression, x: Expression) -> Expression:
    size = absolute(x)
    mirrored = _jv_positive(absolute(v), size)
    result = _jv_negative(select(v < 0, _parity(v) * mirrored, mirrored), v, size)
    return select(size < inf, select(x < 0, _parity(v) * result, result), nan)
