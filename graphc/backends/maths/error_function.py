"""The error function and its family."""

from __future__ import annotations

import math

from graphc.backends.ir.kernel.build import at_least, at_most, equal, select
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.exponentials import exp, log, log1p, reduced, two_to
from graphc.backends.maths.floats import Constants, absolute, high_half, polynomial, sqrt, with_sign
from graphc.backends.maths.subroutines import outlined, subroutine

_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_WINITZKI = 0.147
_UNDERFLOWS = 30.0


def _exp_square(x: Expression, sign: float) -> Expression:
    """``exp(sign * x * x)``, with the square split so that its rounding is not magnified."""
    high = high_half(x)
    return exp(sign * high * high) * exp(sign * (x - high) * (x + high))


@subroutine
def _right_erfcx(x: Expression) -> Expression:
    """For x of 0 or more. ``(1 + 2 x) erfcx(x)`` is smooth in t, over the whole half-line."""
    limited = at_most(x, 1e18)
    return 0.5 * polynomial("ERFCX", (limited - 3) / (limited + 3)) / (0.5 + x)


@subroutine
def erfcx(x: Expression) -> Expression:
    right = _right_erfcx(absolute(x))
    return select(x < 0, 2 * _exp_square(at_least(x, -_UNDERFLOWS), 1) - right, right)


@subroutine
def erfc(x: Expression) -> Expression:
    size = at_most(absolute(x), _UNDERFLOWS)
    right = _exp_square(size, -1) * _right_erfcx(size)
    return select(x < 0, 2 - right, right)


@subroutine
def erf(x: Expression) -> Expression:
    """Beyond 1 it is ``1 - exp(q(x))``, with q a polynomial and no division."""
    c, size = Constants(x), absolute(x)
    rest, rounded = reduced(polynomial("LOG_ERFC", at_most(size, c.ERF_LIMIT) - c.ERF_CENTRE))
    scale = two_to(rounded)
    far = with_sign(absolute((1 - scale) - scale * rest), x)
    return select(size < 1, x + x * polynomial("ERF", x * x), far)


@outlined
def _newton_step(x: Expression, p: Expression, log_q: Expression) -> Expression:
    scaled = _right_erfcx(x)
    central, far = (p - erf(x)) * exp(x * x), ((-log_q - x * x) + log(scaled)) * scaled
    return x + _HALF_ROOT_PI * select(p < 0.5, central, far)


def _root(p: Expression, q: Expression) -> Expression:
    """The x of 0 or more with erf(x) = p and erfc(x) = q, starting from Winitzki's formula."""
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
    return with_sign(_root(size, 1 - size), x)


@subroutine
def erfcinv(x: Expression) -> Expression:
    p = 1 - x
    return with_sign(_root(absolute(p), select(x > 1, 2 - x, x)), p)


@subroutine
def log_ndtr(x: Expression) -> Expression:
    """The tail beyond ``x`` is ``exp(-x * x / 2)`` times ``scaled``."""
    scaled, size = 0.5 * _right_erfcx(absolute(x) * math.sqrt(0.5)), at_most(absolute(x), 40)
    return select(x < 0, log(scaled) - 0.5 * x * x, log1p(-scaled * _exp_square(size, -0.5)))
