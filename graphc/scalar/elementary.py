"""Exponentials, logarithms, and trigonometric and hyperbolic functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.scalar.basic import cast, eq, sqr, switch
from graphc.scalar.dtypes import complex_dtypes, to_float
from graphc.scalar.op import Primitive, like, unary
from graphc.scalar.operators import Operators as Value


def smooth(
    name: str,
    function: Callable[..., Any] | str,
    derivative: Callable[[Any, Any], Any] | None,
    cost: int = 16,
    complex: bool = True,
) -> Primitive:
    """Define a function of one variable that gives integers a floating-point result."""
    slope = (lambda x, y: derivative(cast(x, y.dtype), y)) if derivative else None
    return unary(name, function, slope, dtype=to_float, cost=cost, complex=complex)


def _logarithm(name: str, function: np.ufunc, divisor: Callable[[Any], Any]) -> Primitive:
    """The gradient is one quotient, which the stabilising rules can cancel against."""
    partial = [lambda x, y, g: g / divisor(cast(x, y.dtype))]
    return Primitive(name, function, partial, dtype=to_float, cost=16)


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


sqrt = Primitive("sqrt", np.sqrt, [lambda x, y, g: g / (2 * y)], dtype=to_float, cost=6)
exp = smooth("exp", np.exp, lambda x, y: y)
exp2 = smooth("exp2", np.exp2, lambda x, y: y * like(y, math.log(2)))
expm1 = smooth("expm1", np.expm1, lambda x, y: exp(x))
log = _logarithm("log", np.log, lambda x: x)
log2 = _logarithm("log2", np.log2, lambda x: x * like(x, math.log(2)))
log10 = _logarithm("log10", np.log10, lambda x: x * like(x, math.log(10)))
log1p = _logarithm("log1p", np.log1p, lambda x: 1 + x)

sin = smooth("sin", np.sin, lambda x, y: cos(x))
cos: Primitive = smooth("cos", np.cos, lambda x, y: -sin(x))
tan = smooth("tan", np.tan, lambda x, y: 1 + sqr(y), cost=24)
arcsin = smooth("arcsin", np.arcsin, lambda x, y: 1 / sqrt((1 - x) * (1 + x)))
arccos = smooth("arccos", np.arccos, lambda x, y: -1 / sqrt((1 - x) * (1 + x)))
arctan = smooth("arctan", np.arctan, lambda x, y: sqr(1 / _secant(x)))


def _over_radius(x: Value, radius: Value) -> Value:
    """At the origin, the slope is 0, as that of ``abs`` is."""
    return x / switch(eq(radius, 0), 1, radius)


hypot: Primitive = Primitive(
    "hypot",
    np.hypot,
    [lambda a, b, y, g: g * _over_radius(a, y), lambda a, b, y, g: g * _over_radius(b, y)],
    dtype=to_float,
    complex=False,
    cost=12,
)
arctan2 = Primitive(
    "arctan2",
    np.arctan2,
    [
        lambda a, b, y, g: g * (b / hypot(a, b) / hypot(a, b)),
        lambda a, b, y, g: -g * (a / hypot(a, b) / hypot(a, b)),
    ],
    dtype=to_float,
    complex=False,
    cost=30,
)


def _secant(x: Value) -> Value:
    """``sqrt(1 + x * x)``, which for a real number does not overflow."""
    return sqrt(1 + sqr(x)) if x.dtype in complex_dtypes else hypot(x, 1)


def _sech_squared(x: np.ndarray) -> np.ndarray:
    small = np.exp(-2 * np.abs(x))
    return 4 * small / (1 + small) ** 2


def _tanh_slope(x: Value, y: Value) -> Value:
    return 1 - sqr(y) if x.dtype in complex_dtypes else sech_squared(x)


sinh = smooth("sinh", np.sinh, lambda x, y: cosh(x))
cosh: Primitive = smooth("cosh", np.cosh, lambda x, y: sinh(x))
tanh: Primitive = smooth("tanh", np.tanh, _tanh_slope)
sech_squared = smooth("sech_squared", _sech_squared, lambda x, y: -2 * y * tanh(x), complex=False)
"""The slope of ``tanh``, where ``1 - tanh(x)**2`` would cancel."""
arcsinh = smooth("arcsinh", np.arcsinh, lambda x, y: 1 / _secant(x))
arccosh = smooth("arccosh", np.arccosh, lambda x, y: 1 / sqrt(x - 1) / sqrt(x + 1))
arctanh = smooth("arctanh", np.arctanh, lambda x, y: 1 / ((1 - x) * (1 + x)))

sigmoid: Primitive = Primitive(
    "sigmoid",
    _sigmoid,
    [lambda x, y, g: g * y * sigmoid(-cast(x, y.dtype))],
    dtype=to_float,
    complex=False,
    cost=20,
)
softplus = smooth(
    "softplus", lambda x: np.logaddexp(x, 0), lambda x, y: sigmoid(x), cost=36, complex=False
)
