"""The error and gamma families. Their NumPy forms come from ``scipy.special``."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphc.scalar.basic import abs_, cast, eq, floor, minimum, sqr, switch
from graphc.scalar.dtypes import to_float
from graphc.scalar.elementary import exp, exp2, expm1, log, log1p, log2, smooth, sqrt
from graphc.scalar.op import Primitive, like
from graphc.scalar.operators import Operators as Value

_special = functools.partial(smooth, cost=40, complex=False)
_ERF_SLOPE = 2 / math.sqrt(math.pi)
_STENCIL = (4 / 5, -1 / 5, 4 / 105, -1 / 280)


def in_doubles(
    name: str,
    function: Callable[..., np.ndarray] | str,
    *slopes: Callable[..., Value] | None,
    dtype: Callable[..., str] = to_float,
) -> Primitive:
    """Define a function that is computed in float64, as is its slope for each operand."""

    def partial(slope: Callable[..., Value]) -> Callable[..., Value]:
        return lambda *xs: (
            xs[-1] * cast(slope(*[cast(x, "float64") for x in xs[:-2]]), xs[-2].dtype)
        )

    return Primitive(
        name,
        function,
        [slope and partial(slope) for slope in slopes],
        dtype=dtype,
        operands=lambda dtypes, result: ("float64",) * len(dtypes),
        complex=False,
        cost=400,
    )


def slope_in_parameter(function: Callable[[Value], Value], a: Value, rate: Value) -> Value:
    """Differentiate where no closed form exists, by central differences of the eighth order.

    ``rate`` bounds how fast the function changes, relative to itself. The step is a power of two,
    so it adds exactly, and passes through an integer, so it has no gradient.
    """
    step = exp2(cast(cast(floor(-log2(rate)), "int32") - 4, "float64"))
    terms = [
        c * (function(a + k * step) - function(a - k * step)) for k, c in enumerate(_STENCIL, 1)
    ]
    return sum(terms[1:], terms[0]) / step


def _in_far_tail(x: Value) -> Value:
    """From here on, ``_erfcx_remainder`` is exact, and the plain formulas begin to cancel."""
    return x > (8 if x.dtype == "float64" else 3)


def _erfcx_remainder(x: Value) -> Value:
    """The ``k`` in ``erfcx(x) = 1 / (sqrt(pi) * (x + k))``, by Laplace's continued fraction."""
    rest = 6.5 / x
    for n in range(12, 0, -1):
        rest = n / 2 / (x + rest)
    return rest


def _erfcx_slope(x: Value, y: Value) -> Value:
    return switch(_in_far_tail(x), -2 * _erfcx_remainder(x) * y, 2 * x * y - like(y, _ERF_SLOPE))


def _log_ndtr_slope(x: Value, y: Value) -> Value:
    u = x * like(x, -math.sqrt(0.5))
    far = like(x, math.sqrt(2)) * _erfcx_remainder(u) - x
    return switch(_in_far_tail(u), far, exp(-sqr(x) / 2 - y) * like(x, 1 / math.sqrt(math.tau)))


erf = _special("erf", "erf", lambda x, y: like(y, _ERF_SLOPE) * exp(-sqr(x)))
erfc = _special("erfc", "erfc", lambda x, y: like(y, -_ERF_SLOPE) * exp(-sqr(x)))
erfcx = _special("erfcx", "erfcx", _erfcx_slope)
erfinv = _special("erfinv", "erfinv", lambda x, y: like(y, 1 / _ERF_SLOPE) * exp(sqr(y)))
erfcinv = _special("erfcinv", "erfcinv", lambda x, y: like(y, -1 / _ERF_SLOPE) * exp(sqr(y)))
log_ndtr = _special("log_ndtr", "log_ndtr", _log_ndtr_slope)


def _log1mexp(x: np.ndarray) -> np.ndarray:
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


log1mexp = _special("log1mexp", _log1mexp, lambda x, y: -exp(x) / abs_(expm1(x)))
logit = _special("logit", "logit", lambda x, y: 1 / x / (1 - x))


def _tri_gamma(x: np.ndarray) -> np.ndarray:
    import scipy.special

    # SciPy's own series takes time in proportion to -x, so reflect.
    wide = np.asarray(x, "float64")
    positive = scipy.special.zeta(2, np.where(wide <= 0, 1 - wide, wide))
    return np.where(
        wide <= 0, (np.pi / np.sin(np.pi * (wide - np.rint(wide)))) ** 2 - positive, positive
    )


def _polygamma(n: np.ndarray, x: np.ndarray) -> np.ndarray:
    from scipy.special import gamma, psi, zeta

    part, sign = np.where(x < 0, x - np.floor(x), x), (-1.0) ** (n + 1)
    whole = zeta(n + 1, part)
    if (x < 0).any():  # the terms left of 0 are a difference of two sums
        left = zeta(n + 1, abs(np.floor(x) + 1 - x)) - zeta(n + 1, 1 + abs(x))
        whole = whole + np.where(x < 0, sign * left, 0)
    return np.where(n == 0, psi(x), sign * gamma(n + 1) * whole)


gamma = _special("gamma", "gamma", lambda x, y: y * psi(x))
gammaln = _special("gammaln", "gammaln", lambda x, y: psi(x))
psi: Primitive = _special("psi", "psi", lambda x, y: tri_gamma(x))
tri_gamma: Primitive = _special("tri_gamma", _tri_gamma, lambda x, y: polygamma(2, x))
polygamma: Primitive = in_doubles(
    "polygamma", _polygamma, None, lambda n, x: polygamma(n + 1, x), dtype=lambda n, x: to_float(x)
)


def _slope_of_tail(
    lower: Callable[[Value], Value], upper: Callable[[Value], Value], a: Value, mean: Value
) -> Value:
    """The slope of a lower tail in a shape parameter, through whichever tail is the smaller."""
    is_low = lower(a) < 0.5
    rate = minimum(abs_(log(mean / a)), 1000) + 1 / sqrt(a) + 1 / a
    return slope_in_parameter(lambda k: switch(is_low, lower(k), -upper(k)), a, rate)


def gamma_slope_in_shape(k: Value, x: Value) -> Value:
    return _slope_of_tail(lambda a: gammainc(a, x), lambda a: gammaincc(a, x), k, x)


def _log_power(logarithm: Value, exponent: Value) -> Value:
    """Zero to the power of zero is one."""
    return exponent * switch(eq(exponent, 0) & eq(logarithm, -math.inf), 0, logarithm)


def gamma_density(k: Value, x: Value) -> Value:
    return switch(eq(x, math.inf), 0, exp(_log_power(log(x), k - 1) - x - gammaln(k)))


def _beta_in_first(a: Value, b: Value, x: Value) -> Value:
    return _slope_of_tail(lambda k: betainc(k, b, x), lambda k: betaincc(k, b, x), a, (a + b) * x)


def _beta_in_second(a: Value, b: Value, x: Value) -> Value:
    mean = (a + b) * (1 - x)
    return _slope_of_tail(lambda k: betainc(a, k, x), lambda k: betaincc(a, k, x), b, mean)


def _beta_density(a: Value, b: Value, x: Value) -> Value:
    return exp(_log_power(log(x), a - 1) + _log_power(log1p(-x), b - 1) - log_beta(a, b))


def _with_complement(name: str, *slopes: Callable[..., Value]) -> tuple[Primitive, Primitive]:
    def negated(slope: Callable[..., Value]) -> Callable[..., Value]:
        return lambda *xs: -slope(*xs)

    return in_doubles(name, name, *slopes), in_doubles(
        f"{name}c", f"{name}c", *map(negated, slopes)
    )


gammainc: Primitive
gammaincc: Primitive
betainc: Primitive
betaincc: Primitive
gammainc, gammaincc = _with_complement("gammainc", gamma_slope_in_shape, gamma_density)
betainc, betaincc = _with_complement("betainc", _beta_in_first, _beta_in_second, _beta_density)

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


def _stirling_series(x: Value) -> Value:
    """What ``gammaln`` exceeds Stirling's formula by, from 10 on."""
    w, total = 1 / x, like(x, _STIRLING[-1])
    for coefficient in _STIRLING[-2::-1]:
        total = like(x, coefficient) + sqr(w) * total
    return w * total


def _stirling_difference(x: Value, n: Value) -> Value:
    """``gammaln(x + n) - gammaln(x)`` from 10 on, with the large parts cancelled by hand."""
    total = x + n
    leading = (x - 0.5) * log1p(n / x) + n * (log(total) - 1)
    return leading + (_stirling_series(total) - _stirling_series(x))


def _gammaln_difference(a: Value, b: Value, is_large: Value, otherwise: Value) -> Value:
    """``gammaln(a) - gammaln(b)`` unless ``is_large``, in a form that no rule rewrites again."""
    return switch(is_large, otherwise, gammaln(a)) - switch(is_large, 0, gammaln(b))


def log_gamma_ratio(x: Value, n: Value, total: Value) -> Value:
    """``gammaln(total) - gammaln(x)``, where ``total`` is ``x + n`` but for rounding."""
    rises = n > 0
    size = _stirling_difference(switch(rises, x, total), switch(rises, n, -n))
    return _gammaln_difference(total, x, (x >= 10) & (total >= 10), switch(rises, size, -size))


def log_beta(a: Value, b: Value) -> Value:
    """``gammaln(a) + gammaln(b) - gammaln(a + b)``, which does not cancel for a large operand."""
    large, small = switch(a > b, a, b), switch(a > b, b, a)
    total, far = large + small, _stirling_difference(large, small)
    return gammaln(small) - _gammaln_difference(total, large, (large >= 10) & (total >= 10), far)


def is_pole(x: Value) -> Value:
    """Where the gamma function has a pole."""
    return (x <= 0) & eq(x, floor(x))


def gamma_sign(x: Value) -> Value:
    """The sign of ``gamma(x)``; at a pole, that just to the right of it."""
    return switch((x < 0) & eq(floor(x) % 2, 1), like(x, -1), like(x, 1))


def gamma_ratio(x: Value, n: Value, total: Value) -> tuple[Value, Value]:
    """The sign and the logarithm of ``gamma(total) / gamma(x)``. Two poles cancel, by reflection."""
    cancels = is_pole(x) & is_pole(total)
    low, high = switch(cancels, 1 - total, x), switch(cancels, 1 - x, total)
    return gamma_sign(x) * gamma_sign(total), log_gamma_ratio(low, n, high)
