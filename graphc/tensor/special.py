"""Special functions, under SciPy's names. Each runs in kernels, and has every gradient."""

from __future__ import annotations

import math

from graphc import scalar
from graphc.scalar.op import like
from graphc.scalar.special import gamma_ratio, gamma_sign
from graphc.tensor.arithmetic import as_float, betaln
from graphc.tensor.creation.ranges import arange
from graphc.tensor.elemwise import Elemwise, cast
from graphc.tensor.reductions.reduction import normalize_axes
from graphc.tensor.reductions.softmax import LogSoftmax, Softmax, logsumexp
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

_SCALAR_NAMES = """
    betainc betaincc erf erfc erfcinv erfcx erfinv gamma gammainc gammaincc gammaln i0 i1 iv ive j0
    j1 jv kv kve log1mexp log_ndtr logit polygamma psi softplus
""".split()  # noqa: SIM905
globals().update({name: Elemwise(scalar.SCALAR_OPS[name]) for name in _SCALAR_NAMES})
digamma, expit, kn = Elemwise(scalar.psi), Elemwise(scalar.sigmoid), Elemwise(scalar.kv)

__all__ = [
    "beta", "betaln", "digamma", "entr", "expit", "factorial", "i0e", "i1e", "k0", "k1", "kn",
    "log_expit", "log_softmax", "logsumexp", "multigammaln", "ndtr", "ndtri", "poch", "softmax",
    "xlog1py", "xlogy",
]  # fmt: skip
__all__ += _SCALAR_NAMES


def xlogy(x: TensorLike, y: TensorLike) -> TensorVariable:
    """``x * log(y)``, but 0 where ``x`` is 0 and ``y`` is not nan."""
    a, b = as_float(x, y)
    return a * scalar.log(scalar.switch(scalar.eq(a, 0) & ((b <= 0) | scalar.isinf(b)), 1, b))


def xlog1py(x: TensorLike, y: TensorLike) -> TensorVariable:
    """``x * log1p(y)``, but 0 where ``x`` is 0 and ``y`` is not nan."""
    a, b = as_float(x, y)
    return a * scalar.log1p(scalar.switch(scalar.eq(a, 0) & ((b <= -1) | scalar.isinf(b)), 0, b))


def entr(x: TensorLike) -> TensorVariable:
    """``-x * log(x)``, which is 0 at 0 and -inf below."""
    (p,) = as_float(x)
    return scalar.switch(p < 0, like(p, -math.inf), -xlogy(p, p))


def log_expit(x: TensorLike) -> TensorVariable:
    """The logarithm of the sigmoid."""
    return -scalar.softplus(-as_float(x)[0])


def ndtr(x: TensorLike) -> TensorVariable:
    """The standard normal distribution function."""
    (z,) = as_float(x)
    return scalar.erfc(z * like(z, -math.sqrt(0.5))) / 2


def ndtri(p: TensorLike) -> TensorVariable:
    """The inverse of ``ndtr``."""
    (chance,) = as_float(p)
    return scalar.erfcinv(2 * chance) * like(chance, -math.sqrt(2))


def beta(a: TensorLike, b: TensorLike) -> TensorVariable:
    """The beta function."""
    p, q = as_float(a, b)
    return gamma_sign(p) * gamma_sign(q) * gamma_sign(p + q) * scalar.exp(betaln(p, q))


def factorial(n: TensorLike) -> TensorVariable:
    """``gamma(n + 1)``, and 0 below 0."""
    (x,) = as_float(n)
    return scalar.switch(x < 0, 0, scalar.gamma(x + 1))


def poch(z: TensorLike, m: TensorLike) -> TensorVariable:
    """The rising factorial, ``gamma(z + m) / gamma(z)``."""
    x, n = as_float(z, m)
    sign, logarithm = gamma_ratio(x, n, x + n)
    return sign * scalar.exp(logarithm)


def multigammaln(a: TensorLike, d: TensorLike) -> TensorVariable:
    """The logarithm of the gamma function of ``d`` dimensions."""
    (x,) = as_float(a)
    steps = cast(arange(d), x.dtype) / 2
    return (scalar.gammaln(x[..., None] - steps) + steps * like(x, math.log(math.pi))).sum(-1)


def i0e(x: TensorLike) -> TensorVariable:
    """``i0(x) * exp(-abs(x))``."""
    return scalar.ive(0, as_tensor_variable(x))


def i1e(x: TensorLike) -> TensorVariable:
    """``i1(x) * exp(-abs(x))``."""
    return scalar.ive(1, as_tensor_variable(x))


def k0(x: TensorLike) -> TensorVariable:
    """The modified Bessel function of the second kind, of order 0."""
    return scalar.kv(0, as_tensor_variable(x))


def k1(x: TensorLike) -> TensorVariable:
    """The modified Bessel function of the second kind, of order 1."""
    return scalar.kv(1, as_tensor_variable(x))


def softmax(x: TensorLike, axis: int | tuple[int, ...] | None = None) -> TensorVariable:
    """Normalise ``exp(x)`` along the axes, by default all. Unlike ``nnet``'s, it keeps the rank."""
    return Softmax(normalize_axes(axis, as_tensor_variable(x).ndim))(x)


def log_softmax(x: TensorLike, axis: int | tuple[int, ...] | None = None) -> TensorVariable:
    """``log(softmax(x, axis))``, without underflow."""
    return LogSoftmax(normalize_axes(axis, as_tensor_variable(x).ndim))(x)
