"""Bessel functions of any real order. Their NumPy forms come from ``scipy.special``."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphc.scalar.basic import abs_, minimum, sgn
from graphc.scalar.elementary import log, log1p
from graphc.scalar.op import Primitive
from graphc.scalar.operators import SCALAR_OPS, Operators as Value
from graphc.scalar.special import in_doubles, slope_in_parameter

_SCIPYS_LIMIT = 2.0**30


def _ive(v: np.ndarray, x: np.ndarray) -> np.ndarray:
    """SciPy gives nan for a huge argument, where one term of Hankel's expansion is enough."""
    from scipy.special import ive

    sign = np.where(x > 0, 1, np.where(v % 1 == 0, 1 - 2 * (v % 2), np.nan))
    far = sign * np.exp((0.25 - v * v) / (2 * abs(x))) / np.sqrt(2 * np.pi) / np.sqrt(abs(x))
    return np.where((abs(x) >= _SCIPYS_LIMIT) & (abs(v) < 1e5), far, ive(v, x))


def _kve(v: np.ndarray, x: np.ndarray) -> np.ndarray:
    from scipy.special import kve

    far = np.exp((v * v - 0.25) / (2 * x)) * np.sqrt(np.pi / 2 / x)
    return np.where((x >= _SCIPYS_LIMIT) & (abs(v) < 1e5), far, kve(v, x))


def _bessel(name: str, slope: Callable[[Value, Value, Value, Value], Value]) -> Primitive:
    """``slope`` gets the argument, and the function at the orders ``v - 1``, ``v`` and ``v + 1``."""

    def in_order(v: Value, x: Value) -> Value:
        rate = minimum(abs_(log(abs_(x))), 1000) + log1p(abs_(v)) + 4
        return slope_in_parameter(lambda order: SCALAR_OPS[name](order, x), v, rate)

    def in_argument(v: Value, x: Value) -> Value:
        return slope(x, *[SCALAR_OPS[name](order, x) for order in (v - 1, v, v + 1)])

    return in_doubles(name, {"ive": _ive, "kve": _kve}.get(name, name), in_order, in_argument)


jv = _bessel("jv", lambda x, below, own, above: (below - above) / 2)
iv = _bessel("iv", lambda x, below, own, above: (below + above) / 2)
kv = _bessel("kv", lambda x, below, own, above: -(below + above) / 2)
ive = _bessel("ive", lambda x, below, own, above: (below + above) / 2 - sgn(x) * own)
kve = _bessel("kve", lambda x, below, own, above: own - (below + above) / 2)

j0: Primitive = in_doubles("j0", "j0", lambda x: -j1(x))
j1: Primitive = in_doubles("j1", "j1", lambda x: (j0(x) - jv(2, x)) / 2)
i0: Primitive = in_doubles("i0", "i0", lambda x: i1(x))
i1: Primitive = in_doubles("i1", "i1", lambda x: (i0(x) + iv(2, x)) / 2)
