"""The gamma function, its logarithm and the derivatives of that."""

from __future__ import annotations

import math
from math import inf, nan, pi

from graphc.backends.ir.kernel.build import at_least, at_most, equal, select
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.exponentials import exp, log, positive_power, power
from graphc.backends.maths.floats import Constants, absolute, like, polynomial
from graphc.backends.maths.rounding import floor, nearest
from graphc.backends.maths.subroutines import outlined, rarely, repeated_while, subroutine
from graphc.backends.maths.trigonometric import sin, tan

_ASYMPTOTIC = 3.0
"""The series in ``1 / x`` are fitted from here on."""
_EXACT_FACTORIALS = 24.0
"""Below this, gamma goes by its recurrence, which gives whole numbers exactly."""


def _is_negative(x: Expression, *_: Expression) -> Expression:
    return x < 0


def _turn(x: Expression) -> Expression:
    """pi times the distance from x to the nearest whole number."""
    return pi * (x - nearest(x))


def _shifted(x: Expression) -> Expression:
    """The t within 1 of 0 at which ``2 + t`` is x, or below 1 is ``x + 1``."""
    return select(x < 1, x - 1, x - 2)


def near_gammaln(x: Expression) -> Expression:
    """The logarithm of gamma at ``2 + _shifted(x)``, as a polynomial with both its roots."""
    t = _shifted(x)
    return select(x < 1, x, x - 1) * t * polynomial("GAMMALN", t)


def stirling_series(x: Expression) -> Expression:
    w = 1 / x
    return w * polynomial("STIRLING", w * w)


@subroutine
def _right_gammaln(x: Expression) -> Expression:
    logarithm = log(x)
    far = (x - 0.5) * (logarithm - 1) + (math.log(2 * pi) / 2 - 0.5 + stirling_series(x))
    return select(x < _ASYMPTOTIC, near_gammaln(x) - select(x < 1, logarithm, 0), far)


@rarely(_is_negative)
def _left_gammaln(x: Expression) -> Expression:
    sine, logarithm = absolute(sin(_turn(x))), log(-x)
    reflected = math.log(pi) - log(sine) - logarithm - _right_gammaln(-x)
    finite = select(x > -1e-17, -logarithm, select(equal(sine, 0), inf, reflected))
    return select(equal(x, -inf), x, finite)


@subroutine
def gammaln(x: Expression) -> Expression:
    return _left_gammaln(_right_gammaln(x), x)


@repeated_while(lambda product, x: x >= _ASYMPTOTIC)
def _falling_factorial(product: Expression, x: Expression) -> list[Expression]:
    return [select(x >= _ASYMPTOTIC, product * (x - 1), product), x - 1]


def _gamma_factors(x: Expression) -> tuple[Expression, Expression]:
    """For x of 0 or more: two numbers that stay finite far past their product, gamma."""
    small = at_most(x, _EXACT_FACTORIALS)
    rest = select(small < _ASYMPTOTIC, small, small - floor(small) + 2)
    near = exp(near_gammaln(rest)) / select(x < 1, x, 1)
    large = at_most(x, Constants(x).GAMMA_LIMIT)
    root = positive_power(large, 0.5 * large - 0.25)
    far = root * exp(-large) * (math.sqrt(2 * pi) * exp(stirling_series(large)))
    is_small = x < _EXACT_FACTORIALS
    return select(is_small, _falling_factorial(like(x, 1), small), root), select(
        is_small, near, far
    )


@rarely(_is_negative)
def _left_gamma(x: Expression, first: Expression, second: Expression) -> Expression:
    sine, half = sin(_turn(x)), 0.5 * nearest(x)
    reflected = select(equal(nearest(half), half), like(x, -pi), pi) / sine / (x * second) / first
    return select(x > -1e-17, 1 / x, select(equal(sine, 0), nan, reflected))


@subroutine
def gamma(x: Expression) -> Expression:
    first, second = _gamma_factors(absolute(x))
    return _left_gamma(select(equal(x, 0), 1 / x, first * second), x, first, second)


@subroutine
def _right_psi(x: Expression) -> Expression:
    c, w, t = Constants(x), 1 / x, _shifted(x)
    z, from_root = w * w, (t - c.PSI_ROOT_HIGH) - c.PSI_ROOT_LOW
    near = from_root * polynomial("PSI", t) - select(x < 1, w, 0)
    return select(x < _ASYMPTOTIC, near, log(x) - (0.5 * w + z * polynomial("PSI_FAR", z)))


@rarely(_is_negative)
def _left_psi(x: Expression) -> Expression:
    turn = _turn(x)
    return select(equal(turn, 0), nan, _right_psi(1 - x) - pi / tan(turn))


@subroutine
def psi(x: Expression) -> Expression:
    return _left_psi(_right_psi(x), x)


@rarely(_is_negative)
def _left_tri_gamma(x: Expression, mirrored: Expression) -> Expression:
    pole = pi / sin(_turn(x))
    return pole * pole - mirrored


@subroutine
def tri_gamma(x: Expression) -> Expression:
    right = select(x < 0, 1 - x, x)
    a, b, c, w = 1 / right, 1 / (right + 1), 1 / (right + 2), 1 / (right + 3)
    z = w * w
    result = a * a + (b * b + (c * c + (w + z * (0.5 + w * polynomial("TRI_GAMMA", z)))))
    return _left_tri_gamma(result, x, result)


_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


@repeated_while(lambda total, count, s, x: count > 0)
def _leading_powers(
    total: Expression, count: Expression, s: Expression, x: Expression
) -> list[Expression]:
    return [total + select(count > 0, power(x + (count - 1), -s), 0), count - 1, s, x]


@outlined
def _zeta(s: Expression, x: Expression) -> Expression:
    """Hurwitz's sum of ``(x + k)**-s``: its first terms, and Euler and Maclaurin's for the rest."""
    count = floor(at_least(16 + 1.3 * at_most(s, 200) - at_least(x, 0), 0))
    far = x + count
    rest, term = 1 / (s - 1) + 0.5 / far, s / (2 * far * far)
    for j, number in enumerate(_BERNOULLI, 1):
        rest += number * term
        term = term * (s + (2 * j - 1)) * (s + 2 * j) / ((2 * j + 1) * (2 * j + 2) * far * far)
    return _leading_powers(rest * power(far, 1 - s), count, s, x)


@rarely(lambda x, *_: x < 0)
def _left_zeta(x: Expression, s: Expression, sign: Expression) -> Expression:
    """The terms left of 0 are a difference of two sums."""
    return _zeta(s, x - floor(x)) + sign * (_zeta(s, floor(x) + 1 - x) - _zeta(s, 1 - x))


@outlined
def polygamma(n: Expression, x: Expression) -> Expression:
    sign = power(like(n, -1), n + 1)
    whole = _left_zeta(_zeta(n + 1, x), x, n + 1, sign)
    return select(equal(n, 0), psi(x), select(n > 0, sign * gamma(n + 1) * whole, nan))
