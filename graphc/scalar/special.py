"""The error, gamma and Bessel families. Their NumPy forms come from ``scipy.special``."""

from __future__ import annotations

import functools
import math
from typing import Any

from graphc.scalar.basic import sqr
from graphc.scalar.elementary import exp, smooth
from graphc.scalar.op import Primitive, like

_special = functools.partial(smooth, cost=40, complex=False)
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _tri_gamma(x: Any) -> Any:
    import scipy.special

    return scipy.special.polygamma(1, x)


erf = _special("erf", "erf", lambda x, y: like(y, _ERF_SLOPE) * exp(-sqr(x)))
erfc = _special("erfc", "erfc", lambda x, y: like(y, -_ERF_SLOPE) * exp(-sqr(x)))
erfcx = _special("erfcx", "erfcx", lambda x, y: 2 * x * y - like(y, _ERF_SLOPE))
erfinv = _special("erfinv", "erfinv", lambda x, y: like(y, 1 / _ERF_SLOPE) * exp(sqr(y)))
erfcinv = _special("erfcinv", "erfcinv", lambda x, y: like(y, -1 / _ERF_SLOPE) * exp(sqr(y)))

gamma = _special("gamma", "gamma", lambda x, y: y * psi(x))
gammaln = _special("gammaln", "gammaln", lambda x, y: psi(x))
psi: Primitive = _special("psi", "psi", lambda x, y: tri_gamma(x))
tri_gamma: Primitive = _special("tri_gamma", _tri_gamma, None)
