"""The error function and its family."""

from __future__ import annotations

import math

from graphc.backends.ir.kernel.build import at_least, at_most, equal, select
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.exponentials import exp, exp_of_sum, log, log1p, pow2, reduce_exp
from graphc.backends.maths.floats import Constants, absolute, high_half, polynomial, sqrt, with_sign
from graphc.backends.maths.subroutines import outlined, subroutine

_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_WINITZKI = 0.147
_UNDERFLOWS = 30.0


def _exp_square(x: Expression, sign: float) -> Expression:
    """Return ``exp(sign * x * x)``. The square is split, so that its rounding is not magnified."""
    c, high = Constants(x), high_half(x)
    lead, trail = sign * high * high, sign * (x - high) * (x + high)
    is_far = absolute(lead) > 1 - c.EXP_LOWEST
    near = exp_of_sum(select(is_far, 0, lead), select(is_far, 0, trail))
    return select(is_far, math.inf if sign > 0 else 0, near)


@subroutine
def _erfcx_positive(x: Expression) -> Expression:
    """Return ``erfcx(x)`` for ``x >= 0``: ``(1 + 2x) erfcx(x)`` is fitted in ``(x - 3) / (x + 3)``."""
    limited = at_most(x, 1e18)
    return 0.5 * polynomial("ERFCX", (limited - 3) / (limited + 3)) / (0.5 + x)


@subroutine
def erfcx(x: Expression) -> Expression:
    right = _erfcx_positive(absolute(x))
    return select(x < 0, 2 * _exp_square(at_least(x, -_UNDERFLOWS), 1) - right, right)


@subroutine
def erfc(x: Expression) -> Expression:
    size = at_most(absolute(x), _UNDERFLOWS)
    right = _exp_square(size, -1) * _erfcx_positive(size)
    return select(x < 0, 2 - right, right)


@subroutine
def erf(x: Expression) -> Expression:
    """Evaluate a polynomial below 1, and ``1 - exp(q(x))`` with a polynomial ``q`` above it."""
    c, size = Constants(x), absolute(x)
    rest, rounded = reduce_exp(polynomial("LOG_ERFC", at_most(size, c.ERF_LIMIT) - c.ERF_CENTRE))
    scale = pow2(rounded)
    far = with_sign(absolute((1 - scale) - scale * rest), x)
    return select(size < 1, x + x * polynomial("ERF", x * x), far)


@outlined
def _newton_step(x: Expression, p: Expression, log_q: Expression) -> Expression:
    scaled = _erfcx_positive(x)
    central, far = (p - erf(x)) * exp(x * x), ((-log_q - x * x) + log(scaled)) * scaled
    return x + _HALF_ROOT_PI * select(p < 0.5, central, far)


def _inverse_erf(p: Expression, q: Expression) -> Expression:
    """Solve ``erf(x) = p = 1 - q`` for ``x >= 0`` by Newton's method, from Winitzki's guess."""
    log_q = log(q)
    w = log_q + log(1 + p)
    a = 2 / (math.pi * _WINITZKI) + 0.5 * w
    x = select(p < 0.5, p * (_HALF_ROOT_PI + 0.27 * p * p), sqrt(sqrt(a * a - w / _WINITZKI) - a))
    for _ in range(p.type.bits // 32 + 2):
        x = _newton_step(x, p, log_q)
    return select(equal(q, 0), math.inf, select(q > 0, x, math.nan))


@subroutine
def erfinv(x: Expression) -> Expression:
    size = absolute(x)
    return with_sign(_inverse_erf(size, 1 - size), x)


@subroutine
def erfcinv(x: Expression) -> Expression:
    p = 1 - x
    return with_sign(_inverse_erf(absolute(p), select(x > 1, 2 - x, x)), p)


@subroutine
def log_ndtr(x: Expression) -> Expression:
    """Return the logarithm of the normal CDF, whose tail is ``scaled * exp(-x * x / 2)``."""
    scaled, size = 0.5 * _erfcx_positive(absolute(x) * math.sqrt(0.5)), at_most(absolute(x), 40)
    return select(x < 0, log(scaled) - 0.5 * x * x, log1p(-scaled * _exp_square(size, -0.5)))
