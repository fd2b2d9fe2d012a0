"""The gamma function, its logarithm and the derivatives of that."""

from __future__ import annotations

import math
from math import inf, nan, pi

from graphc.backends.ir.kernel.build import at_least, at_most, equal, select
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.exponentials import exp, log, positive_power, power
from graphc.backends.maths.floats import Constants, absolute, like, polynomial
from graphc.backends.maths.rounding import floor, nearest
from graphc.backends.maths.subroutines import outlined, slow_path, subroutine, while_loop
from graphc.backends.maths.trigonometric import sin, tan

_ASYMPTOTIC = 3.0
"""The series in ``1 / x`` are fitted from here on."""
_EXACT_FACTORIALS = 24.0
"""Below this, gamma uses its recurrence, which gives factorials exactly."""


def _is_negative(x: Expression, *_: Expression) -> Expression:
    return x < 0


def _pi_fraction(x: Expression) -> Expression:
    """Return pi times the signed distance from ``x`` to the nearest integer."""
    return pi * (x - nearest(x))


def _shifted(x: Expression) -> Expression:
    """Return the ``t`` in [-1, 1] for which ``2 + t`` is ``x``, or ``x + 1`` if ``x < 1``."""
    return select(x < 1, x - 1, x - 2)


def near_gammaln(x: Expression) -> Expression:
    """Return ``gammaln(2 + _shifted(x))`` for ``x < 3``. Both of its roots are factored out."""
    t = _shifted(x)
    return select(x < 1, x, x - 1) * t * polynomial("GAMMALN", t)


def stirling_series(x: Expression) -> Expression:
    w = 1 / x
    return w * polynomial("STIRLING", w * w)


@subroutine
def _gammaln_positive(x: Expression) -> Expression:
    logarithm = log(x)
    far = (x - 0.5) * (logarithm - 1) + (math.log(2 * pi) / 2 - 0.5 + stirling_series(x))
    return select(x < _ASYMPTOTIC, near_gammaln(x) - select(x < 1, logarithm, 0), far)


@slow_path(_is_negative)
def _gammaln_negative(x: Expression) -> Expression:
    sine, logarithm = absolute(sin(_pi_fraction(x))), log(-x)
    reflected = math.log(pi) - log(sine) - logarithm - _gammaln_positive(-x)
    finite = select(x > -1e-17, -logarithm, select(equal(sine, 0), inf, reflected))
    return select(equal(x, -inf), x, finite)


@subroutine
def gammaln(x: Expression) -> Expression:
    return _gammaln_negative(_gammaln_positive(x), x)


@while_loop(lambda product, x: x >= _ASYMPTOTIC)
def _falling_factorial(product: Expression, x: Expression) -> list[Expression]:
    return [select(x >= _ASYMPTOTIC, product * (x - 1), product), x - 1]


def _gamma_factors(x: Expression) -> tuple[Expression, Expression]:
    """Return ``gamma(x)`` for ``x >= 0`` as two factors, which overflow far later than it does."""
    small = at_most(x, _EXACT_FACTORIALS)
    rest = select(small < _ASYMPTOTIC, small, small - floor(small) + 2)
    near = exp(near_gammaln(rest)) / select(x < 1, x, 1)
    large = at_most(x, Constants(x).GAMMA_LIMIT)
    root = positive_power(large, 0.5 * large - 0.25)
    far = root * exp(-large) * (math.sqrt(2 * pi) * exp(stirling_series(large)))
    is_small = x < _EXACT_FACTORIALS
    first = select(is_small, _falling_factorial(like(x, 1), small), root)
    return first, select(is_small, near, far)


@slow_path(_is_negative)
def _gamma_negative(x: Expression, first: Expression, second: Expression) -> Expression:
    sine, half = sin(_pi_fraction(x)), 0.5 * nearest(x)
    reflected = select(equal(nearest(half), half), like(x, -pi), pi) / sine / (x * second) / first
    return select(x > -1e-17, 1 / x, select(equal(sine, 0), nan, reflected))


@subroutine
def gamma(x: Expression) -> Expression:
    first, second = _gamma_factors(absolute(x))
    return _gamma_negative(select(equal(x, 0), 1 / x, first * second), x, first, second)


@subroutine
def _psi_positive(x: Expression) -> Expression:
    c, w, t = Constants(x), 1 / x, _shifted(x)
    z, from_root = w * w, (t - c.PSI_ROOT_HIGH) - c.PSI_ROOT_LOW
    near = from_root * polynomial("PSI", t) - select(x < 1, w, 0)
    return select(x < _ASYMPTOTIC, near, log(x) - (0.5 * w + z * polynomial("PSI_FAR", z)))


@slow_path(_is_negative)
def _psi_negative(x: Expression) -> Expression:
    angle = _pi_fraction(x)
    return select(equal(angle, 0), nan, _psi_positive(1 - x) - pi / tan(angle))


@subroutine
def psi(x: Expression) -> Expression:
    return _psi_negative(_psi_positive(x), x)


@slow_path(_is_negative)
def _tri_gamma_negative(x: Expression, mirrored: Expression) -> Expression:
    pole = pi / sin(_pi_fraction(x))
    return pole * pole - mirrored


@subroutine
def tri_gamma(x: Expression) -> Expression:
    right = select(x < 0, 1 - x, x)
    a, b, c, w = 1 / right, 1 / (right + 1), 1 / (right + 2), 1 / (right + 3)
    z = w * w
    result = a * a + (b * b + (c * c + (w + z * (0.5 + w * polynomial("TRI_GAMMA", z)))))
    return _tri_gamma_negative(result, x, result)


_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


@while_loop(lambda total, count, s, x: count > 0)
def _leading_powers(
    total: Expression, count: Expression, s: Expression, x: Expression
) -> list[Expression]:
    return [total + select(count > 0, power(x + (count - 1), -s), 0), count - 1, s, x]


@outlined
def _zeta(s: Expression, x: Expression) -> Expression:
    """Return the Hurwitz zeta function: the first terms are summed, the rest by Euler-Maclaurin."""
    count = floor(at_least(16 + 1.3 * at_most(s, 200) - at_least(x, 0), 0))
    far = x + count
    rest, term = 1 / (s - 1) + 0.5 / far, s / (2 * far * far)
    for j, number in enumerate(_BERNOULLI, 1):
        rest += number * term
        term = term * (s + (2 * j - 1)) * (s + 2 * j) / ((2 * j + 1) * (2 * j + 2) * far * far)
    return _leading_powers(rest * power(far, 1 - s), count, s, x)


@slow_path(lambda x, *_: x < 0)
def _zeta_negative(x: Expression, s: Expression, sign: Expression) -> Expression:
    """Extend ``_zeta`` to ``x < 0``, where the terms below 0 are a difference of two zetas."""
    return _zeta(s, x - floor(x)) + sign * (_zeta(s, floor(x) + 1 - x) - _zeta(s, 1 - x))


@outlined
def polygamma(n: Expression, x: Expression) -> Expression:
    sign = power(like(n, -1), n + 1)
    whole = _zeta_negative(_zeta(n + 1, x), x, n + 1, sign)
    return select(equal(n, 0), psi(x), select(n > 0, sign * gamma(n + 1) * whole, nan))
