"""Every scalar function's first and second derivatives against mpmath, over its whole range."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.graph.interpreter import evaluate
from graphc.scalar import SCALAR_OPS
from graphc.scalar.basic import flat

SIZES = [
    1e-300,
    1e-30,
    1e-9,
    1e-3,
    0.3,
    0.9,
    1.7,
    4.4,
    9.1,
    20.3,
    36.6,
    80.5,
    650.5,
    1e6,
    1e25,
    1e200,
]
POSITIVE, REAL = SIZES, [0.0, *SIZES, *[-x for x in SIZES]]
INSIDE = [1e-30, 1e-9, 0.2, 0.5, 0.8, 1 - 2**-20, 1 - 2**-50]
UNIT, MODERATE = [0.0, *INSIDE, *[-x for x in INSIDE]], [x for x in REAL if abs(x) < 700]
GAMMA = [*SIZES[1:], -0.3, -2.4, -20.3]
SHAPES, ORDERS, PLACES = [0.01, 1.0, 3.5, 60.0], [0.0, 1.0, -2.25, 14.5], [1e-3, 0.8, 7.0, 90.0]
PAIRS = [[-1e100, -3.0, 1e-100, 0.7], [-2.0, 1e-90, 5.0, 1e120]]


def inverse_erfc(x):
    with mp.extradps(40):
        return mp.erfinv(1 - x)


def scaled_erfc(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e5 else mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)


def log_normal_cdf(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


# For each function, mpmath's form and the values of each argument.
TABLE = {
    "add": (lambda a, b: a + b, *PAIRS),
    "sub": (lambda a, b: a - b, *PAIRS),
    "mul": (lambda a, b: a * b, *PAIRS),
    "true_div": (lambda a, b: a / b, *PAIRS),
    "mod": (lambda a, b: a % b, [-7.5, 0.3, 9.0], [-2.2, 4.0]),
    "pow": (mp.power, [1e-30, 0.4, 1.0, 3.0, 1e30], [-2.5, 0.0, 1.0, 2.0, 3.5]),
    "maximum": (max, *PAIRS),
    "minimum": (min, *PAIRS),
    "hypot": (mp.hypot, [-3e200, 0.7, 2e-200], [-4e200, 5.0, 1e-200]),
    "arctan2": (mp.atan2, [-3e200, 0.7, 2e-100], [-4e200, 5.0, 1e-100]),
    "nextafter": (lambda a, b: a, *PAIRS),
    **dict.fromkeys(["identity", "real", "conj"], (lambda x: x, REAL)),
    "neg": (lambda x: -x, REAL),
    "abs_": (abs, REAL[1:]),
    "sqr": (lambda x: x * x, REAL),
    "inv": (lambda x: 1 / x, REAL[1:]),
    "sqrt": (mp.sqrt, POSITIVE),
    "exp": (mp.exp, MODERATE),
    "exp2": (lambda x: 2**x, MODERATE),
    "expm1": (mp.expm1, MODERATE),
    "log": (mp.log, POSITIVE),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "log10": (mp.log10, POSITIVE),
    "log1p": (mp.log1p, [*UNIT, *POSITIVE]),
    "log1mexp": (lambda x: mp.log1p(-mp.exp(x)), [-x for x in SIZES[2:-2]]),
    "logit": (lambda x: mp.log(x / (1 - x)), INSIDE),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), [*MODERATE, -1e6, 1e6]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [*MODERATE, -1e6, 1e6]),
    "sin": (mp.sin, REAL),
    "cos": (mp.cos, REAL),
    "tan": (mp.tan, REAL),
    "arcsin": (mp.asin, UNIT),
    "arccos": (mp.acos, UNIT),
    "arctan": (mp.atan, REAL),
    "sinh": (mp.sinh, MODERATE),
    "cosh": (mp.cosh, MODERATE),
    "tanh": (mp.tanh, REAL),
    "sech_squared": (lambda x: mp.sech(x) ** 2, [*MODERATE, -1e6, 1e6]),
    "arcsinh": (mp.asinh, REAL),
    "arccosh": (mp.acosh, [1 + 2**-50, 1 + 2**-20, *SIZES[6:]]),
    "arctanh": (mp.atanh, UNIT),
    "erf": (mp.erf, [*[x for x in REAL if abs(x) < 30], -1e25, 1e25]),
    "erfc": (mp.erfc, [*MODERATE, -1e25, 1e25]),
    "erfcx": (scaled_erfc, [0.0, *SIZES[:-1], 2.9, 7.9, -0.9, -4.4, -20.3]),
    "erfinv": (mp.erfinv, UNIT),
    "erfcinv": (inverse_erfc, [*INSIDE, 1.0, 1.9]),
    "log_ndtr": (log_normal_cdf, [*MODERATE, -4.2, -11.3, -1e6, -1e25]),
    "gamma": (mp.gamma, [x for x in GAMMA if x < 170]),
    "gammaln": (lambda x: mp.loggamma(x).real, GAMMA),
    "psi": (mp.digamma, GAMMA),
    "tri_gamma": (lambda x: mp.psi(1, x), GAMMA),
    "polygamma": (lambda n, x: mp.psi(int(n), x), [0, 3], GAMMA[1:]),
    "gammainc": (lower_gamma, SHAPES, PLACES),
    "gammaincc": (lambda a, x: -lower_gamma(a, x), SHAPES, PLACES),
    "betainc": (lower_beta, [1.0, 20.5], [0.01, 7.3], [1e-3, 0.6]),
    "betaincc": (lambda *xs: -lower_beta(*xs), [0.01, 7.3], [1.1, 20.5], [0.3, 0.999]),
    "j0": (mp.j0, [*MODERATE, 1e4]),
    "j1": (mp.j1, [*MODERATE, 1e4]),
    "i0": (lambda x: mp.besseli(0, x), MODERATE),
    "i1": (lambda x: mp.besseli(1, x), MODERATE),
    "jv": (mp.besselj, ORDERS, PLACES),
    "iv": (mp.besseli, ORDERS, PLACES),
    "kv": (mp.besselk, [0.25, -2.25, 14.5], PLACES),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), ORDERS, PLACES),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), [0.25, -2.25, 14.5], PLACES),
}
BY_DIFFERENCES = {"gammainc", "gammaincc", "betainc", "betaincc", "jv", "iv", "kv", "ive", "kve"}
SELECTING, COMPLEX = {"switch", "second"}, {"angle", "complex", "imag"}


def test_the_table_is_complete():
    smooth = {name for name, op in SCALAR_OPS.items() if set(op.partials) != {flat}}
    assert smooth - SELECTING - COMPLEX == set(TABLE)


def changes(function, point, steps):
    """Return the central differences of the first and second order, by the arguments they move."""

    @functools.cache
    def at(*moves):
        shifts = {k: h * sum(sign for own, sign in moves if own == k) for k, h in steps.items()}
        return function(*[mp.mpf(x) + shifts.get(k, 0) for k, x in enumerate(point)])

    found = {(k,): at((k, 1), (k, 1)) - at((k, -1), (k, -1)) for k in steps}
    found = {key: change / 2 for key, change in found.items()}
    for j, k in itertools.combinations_with_replacement(steps, 2):
        signs = itertools.product((1, -1), repeat=2)
        found[j, k] = sum(a * b * at(*sorted([(j, a), (k, b)])) for a, b in signs)
    return found, at()


def exact_derivatives(function, point, moving):
    """The digits grow until the differences have some left, or are too small for a double."""
    steps = {k: mp.mpf(min(abs(point[k]) or 1, 1)) * 2**-80 for k in moving}
    for digits in (80, 200, 1000):
        with mp.workdps(digits):
            found, value = changes(function, point, steps)
            if min(map(abs, found.values())) >= abs(value) * mp.mpf(10) ** (17 - digits):
                break
    return {key: float(found[key] / mp.fprod(2 * steps[k] for k in key)) for key in found}


@pytest.mark.parametrize("name", TABLE)
def test_first_and_second_derivatives(name):
    function, *axes = TABLE[name]
    moving = [k for k, partial in enumerate(SCALAR_OPS[name].partials) if partial]
    points = np.array(list(itertools.product(*axes)), "float64")
    exact = [exact_derivatives(function, point.tolist(), moving) for point in points]
    for dtype, tolerance in [("float64", 1e-11), ("float32", 1e-4)][: 2 - name.startswith("beta")]:
        info, inputs = np.finfo(dtype), [T.vector(dtype=dtype) for _ in axes]
        found = {(): SCALAR_OPS[name](*inputs)}
        for key in exact[0]:
            found[key] = graphc.grad(found[key[:-1]].sum(), inputs[key[-1]], None, "ignore")
        with np.errstate(over="ignore"):
            rounded = points.astype(dtype)
        held = np.isclose(rounded, points, 1e-7, 0) & np.isclose(
            1 - abs(rounded), 1 - abs(points), 1e-6, 0
        )
        kept = held.all(1) & ((abs(points) < 100).all(1) | (dtype == "float64") | ("arc" in name))
        results = dict(zip(found, evaluate(inputs, list(found.values()), list(rounded.T))))
        for key in exact[0]:
            want, slope = (np.array([row[k] for row in exact]) for k in (key, key[-1:]))
            # Beside a root of the second derivative, its error is that of the first.
            scale = abs(want) + (
                abs(slope) / np.maximum(abs(points[:, key[0]]), 1) if key[1:] else 0
            )
            allowed = tolerance * scale + float(info.tiny) * 1e6
            if name in BY_DIFFERENCES:
                allowed += 1e-8 * (scale + abs(results[()]) * (name[1] == "v"))
            with np.errstate(invalid="ignore"):
                wrong = kept & (abs(want) < info.max) & ~(abs(results[key] - want) <= allowed)
            assert not wrong.any(), (dtype, key, points[wrong], results[key][wrong], want[wrong])
