"""The error, gamma and Bessel families. Their NumPy forms come from ``scipy.special``."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from graphc.scalar.basic import cast, sqr
from graphc.scalar.dtypes import to_float
from graphc.scalar.elementary import exp, log, smooth
from graphc.scalar.op import Primitive, like

_special = functools.partial(smooth, cost=40, complex=False)
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _tri_gamma(x: Any) -> Any:
    import scipy.special

    # SciPy's own series takes time in proportion to -x, so reflect.
    wide = np.asarray(x, "float64")
    positive = scipy.special.zeta(2, np.where(wide <= 0, 1 - wide, wide))
    return np.where(
        wide <= 0, (np.pi / np.sin(np.pi * (wide - np.rint(wide)))) ** 2 - positive, positive
    )


erf = _special("erf", "erf", lambda x, y: like(y, _ERF_SLOPE) * exp(-sqr(x)))
erfc = _special("erfc", "erfc", lambda x, y: like(y, -_ERF_SLOPE) * exp(-sqr(x)))
erfcx = _special("erfcx", "erfcx", lambda x, y: 2 * x * y - like(y, _ERF_SLOPE))
erfinv = _special("erfinv", "erfinv", lambda x, y: like(y, 1 / _ERF_SLOPE) * exp(sqr(y)))
erfcinv = _special("erfcinv", "erfcinv", lambda x, y: like(y, -1 / _ERF_SLOPE) * exp(sqr(y)))

gamma = _special("gamma", "gamma", lambda x, y: y * psi(x))
gammaln = _special("gammaln", "gammaln", lambda x, y: psi(x))
psi: Primitive = _special("psi", "psi", lambda x, y: tri_gamma(x))
tri_gamma: Primitive = _special("tri_gamma", _tri_gamma, None)


def _binary(name: str, function: Any, slope: Any) -> Primitive:
    """Define a function that is differentiable in its second operand only."""
    partials = [None, lambda a, x, y, g: g * slope(cast(a, y.dtype), cast(x, y.dtype))]
    return Primitive(name, function, partials, dtype=to_float, complex=False, cost=200)


def _gamma_density(k: Any, x: Any) -> Any:
    return exp((k - 1) * log(x) - x - gammaln(k))


gammainc = _binary("gammainc", "gammainc", _gamma_density)
gammaincc = _binary("gammaincc", "gammaincc", lambda k, x: -_gamma_density(k, x))

jv: Primitive = _binary("jv", "jv", lambda v, x: (jv(v - 1, x) - jv(v + 1, x)) / 2)
iv: Primitive = _binary("iv", "iv", lambda v, x: (iv(v - 1, x) + iv(v + 1, x)) / 2)
j0 = _special("j0", "j0", lambda x, y: -j1(x))
j1: Primitive = _special("j1", "j1", lambda x, y: (j0(x) - jv(2, x)) / 2)
i0 = _special("i0", "i0", lambda x, y: i1(x))
i1: Primitive = _special("i1", "i1", lambda x, y: (i0(x) + iv(2, x)) / 2)
