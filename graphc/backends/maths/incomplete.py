"""The incomplete gamma and beta functions, in float64."""

from __future__ import annotations

from math import inf, nan, pi

from graphc.backends.ir.kernel.build import equal, select
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.error_function import erfc
from graphc.backends.maths.exponentials import exp, expm1, log
from graphc.backends.maths.floats import absolute, like, polynomial, sqrt, with_sign
from graphc.backends.maths.gamma_function import gammaln, near_gammaln, stirling_series
from graphc.backends.maths.subroutines import outlined, while_loop

NEGLIGIBLE = 1e-17
_UNIFORM = 1e8
"""From this shape on, two terms of Temme's uniform expansion replace the long sums."""
_MOST_STEPS = 1e6


def _deviance(a: Expression, x: Expression) -> Expression:
    """Return ``x - a - a log(x / a)``, without the cancellation near ``x = a``."""
    f = (x - a) / a
    s = f / (2 + f)
    near = a * s * (f - s * s * polynomial("LOG", s * s))
    logarithm = select(absolute(log(x / a)) < 700, log(x / a), log(x) - log(a))
    return select((f > -0.29) & (f < 0.41), near, (x - a) - a * logarithm)


@outlined
def log_poisson(k: Expression, x: Expression) -> Expression:
    """Return the logarithm of ``x**k exp(-x) / gamma(k + 1)``."""
    far = -_deviance(k, x) - 0.5 * log(2 * pi * k) - stirling_series(k)
    factorial = select(k < 1, near_gammaln(k), gammaln(k + 1))
    return select(k < 3, select(equal(k, 0), 0, k * log(x)) - x - factorial, far)


def _is_significant(total: Expression, term: Expression, *_: Expression) -> Expression:
    return absolute(term) > NEGLIGIBLE * absolute(total)


@while_loop(_is_significant)
def _lower_series(
    total: Expression, term: Expression, a: Expression, x: Expression
) -> list[Expression]:
    following = select(_is_significant(total, term), term * x / (a + 1), 0)
    return [total + following, following, a + 1, x]


@while_loop(lambda total, power, n, a, x: n < 28)
def _alternating_series(
    total: Expression, power: Expression, n: Expression, a: Expression, x: Expression
) -> list[Expression]:
    return [total + power / (a + n), -power * x / (n + 1), n + 1, a, x]


def _steed(
    total: Expression, term: Expression, ratio: Expression, top: Expression, bottom: Expression
) -> list[Expression]:
    """One step of Steed's algorithm: add the level ``top / (bottom + ...)`` to a continued fraction."""
    following = 1 / (bottom + top * ratio)
    change = select(_is_significant(total, term), -top * ratio * following * term, 0)
    return [total + change, change, following]


@while_loop(_is_significant)
def _upper_fraction(
    total: Expression,
    term: Expression,
    ratio: Expression,
    n: Expression,
    a: Expression,
    x: Expression,
) -> list[Expression]:
    return [*_steed(total, term, ratio, n * (a - n), (x - a) + (2 * n + 1)), n + 1, a, x]


@outlined
def _gamma_tail(a: Expression, x: Expression, upper: Expression) -> Expression:
    """Return the regularized lower incomplete gamma function, or the upper if ``upper`` is 1."""
    one, is_plain = like(a, 1), (a > 0) & (a < _UNIFORM) & (x > 0) & (x < inf)
    is_left, logarithm, is_upper = x < a + 1, log_poisson(a, x), upper > 0
    low = exp(logarithm) * _lower_series(one, select(is_plain & is_left, one, 0), a, x)
    first = 1 / ((x - a) + 1)
    fraction = _upper_fraction(first, select(is_plain & ~is_left, first, 0), first, one, a, x)
    high = exp(logarithm) * (a * fraction)
    # For a small shape the upper tail is small on the left too, and needs a series of its own.
    power = a * log(x) - near_gammaln(a)
    thin = -expm1(power) - exp(power) * a * _alternating_series(like(a, 0), -x, one, a, x)
    left = select(is_upper, select(a < 1, thin, 1 - low), low)
    plain = select(is_left, left, select(is_upper, high, 1 - high))

    deviance, sign = _deviance(a, x), 2 * upper - 1
    z = with_sign(sqrt(deviance), x - a)
    eta = select(deviance < 800, z * sqrt(2 / a), 0)
    correction = exp(-deviance) / sqrt(2 * pi * a) * (eta * (1 / 12 - eta * (2 / 135)) - 1 / 3)
    uniform = 0.5 * erfc(sign * z) + sign * correction

    is_full, is_empty = equal(a, 0) | equal(x, inf), equal(x, 0) | equal(a, inf)
    usual = select(is_full, 1 - upper, select(is_empty, upper, select(is_plain, plain, uniform)))
    return select((a >= 0) & (x >= 0) & ~(is_full & is_empty), usual, nan)


def gammainc(a: Expression, x: Expression) -> Expression:
    return _gamma_tail(a, x, like(a, 0))


def gammaincc(a: Expression, x: Expression) -> Expression:
    return _gamma_tail(a, x, like(a, 1))


@while_loop(_is_significant)
def _beta_fraction(*state: Expression) -> list[Expression]:
    """Sum the continued fraction of DiDonato and Morris (1992), in which nothing cancels."""
    total, term, ratio, n, a, b, x, y = state
    odd = a + (2 * n - 1)
    shared = n * (b - n) * x / odd
    top = (a + (n - 1)) / odd * (a + b + (n - 1)) * x * shared
    bottom = n + shared + (a + n) / (odd + 2) * ((a * y - b * x) + 1 + n * (1 + y))
    total = select((n > _MOST_STEPS) & _is_significant(total, term), nan, total)
    return [*_steed(total, term, ratio, top, bottom), n + 1, a, b, x, y]


@outlined
def _beta_tail(a: Expression, b: Expression, x: Expression, upper: Expression) -> Expression:
    """Return the regularized incomplete beta function, or its complement if ``upper`` is 1."""
    n, y = a + b, 1 - x
    is_right = x * (n + 2) > a + 1
    p, q = select(is_right, b, a), select(is_right, a, b)
    u, v = select(is_right, y, x), select(is_right, x, y)
    is_valid = (a > 0) & (b > 0) & (n < inf) & (x >= 0) & (x <= 1)
    first = (p + 1) / (p * ((p * v - q * u) + 1))
    fraction = _beta_fraction(first, select(is_valid, first, 0), first, like(a, 1), p, q, u, v)
    front = exp(log_poisson(a, n * x) + log_poisson(b, n * y) - log_poisson(n, n))
    near = select(equal(u, 0), 0, front * (a * (b / n) * fraction))
    usual = select(is_right ^ (upper > 0), 1 - near, near)

    # With a shape of 0 or infinity, all the mass is at one end.
    at_start, at_end = equal(a, 0) | equal(b, inf), equal(b, 0) | equal(a, inf)
    is_full = equal(x, 1) | (at_start & (x > 0))
    is_limit = (at_start ^ at_end) & (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)
    return select(is_valid, usual, select(is_limit, select(is_full, 1 - upper, upper), nan))


def betainc(a: Expression, b: Expression, x: Expression) -> Expression:
    return _beta_tail(a, b, x, like(a, 0))


def betaincc(a: Expression, b: Expression, x: Expression) -> Expression:
    return _beta_tail(a, b, x, like(a, 1))
