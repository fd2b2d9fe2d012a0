"""Logarithms and quotients of special functions hold where the functions overflow or underflow."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import graphc
import graphc.tensor as T
from graphc.tensor import special


def lower(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


ORDERS = [(3.5, 2), (0.5, 900), (1.5, 100), (5.5, 1e-30), (19.5, 0.3), (29.5, 1e-9), (200.5, 1)]
UPPER = [(3, 2), (3, 1000), (0.5, 40), (0.5, 90), (1000, 3000), (1e4, 11300)]
LOGARITHMS = {
    "i0": (special.i0, lambda x: mp.besseli(0, x), [1, -900, 80, 100, 700, 720, 1e9]),
    "i1": (special.i1, lambda x: mp.besseli(1, x), [1e-35, 30, 100, 720]),
    "iv": (special.iv, mp.besseli, [*ORDERS, (-2.5, 900), (1000, 3000)]),
    "ive": (special.ive, lambda v, x: mp.besseli(v, x) / mp.exp(x), [(3, 2), (200, 1), (500, 100)]),
    "kv": (special.kv, mp.besselk, [*ORDERS, (-200.5, 1)]),
    "kve": (special.kve, lambda v, x: mp.besselk(v, x) * mp.exp(x), [(3.5, 2), (200.5, 1)]),
    "gammainc": (special.gammainc, lower, [(3, 2), (5, 1e-30), (300, 1), (1e4, 6000), (1e4, 8700)]),
    "gammaincc": (special.gammaincc, upper, UPPER),
    "complement": (lambda a, x: 1 - special.gammainc(a, x), upper, [*UPPER, (3, 1e-5)]),
    "betainc": (special.betainc, beta, [(3, 2, 0.4), (300, 2, 0.01), (1000, 1000, 0.36)]),
    "betaincc": (
        special.betaincc,
        lambda a, b, x: beta(b, a, 1 - x),
        [(3, 2, 0.4), (2, 900, 0.75)],
    ),
    "von Mises": (
        lambda k, c: T.exp(k * c) / special.i0(k),
        lambda k, c: mp.exp(k * c) / mp.besseli(0, k),
        [(2, 0.5), (900, 0.5), (900, -0.5)],
    ),
    "gammas": (
        lambda a, b: T.gamma(a) / T.gamma(b),
        lambda a, b: mp.gamma(a) / mp.gamma(b),
        [(3, 2), (900, 3), (3, 900), (1e6, 1e6 + 2)],
    ),
}
FORMS = {
    name: (lambda *xs, f=ours: T.log(f(*xs)), lambda *xs, f=exact: mp.log(f(*xs)), points)
    for name, (ours, exact, points) in LOGARITHMS.items()
} | {
    "quotient": (*LOGARITHMS["gammas"][:2], [(3, 2), (50, 45), (200.5, 200), (-200.5, -199.5)]),
    "beta": (lambda a, b: T.gamma(a) * T.gamma(b) / T.gamma(a + b), mp.beta, [(3, 2), (30, 40)]),
    "difference": (
        lambda a, n: T.gammaln(a + n) - T.gammaln(a),
        lambda a, n: mp.loggamma(a + n) - mp.loggamma(a),
        [(3, 2), (1e15, 0.5), (1e6, -2), (12, 1e9), (1e3, -989)],
    ),
    "poch": (special.poch, mp.rf, [(3, 2.5), (-2.5, 2), (1e8, 2), (1e16, 1)]),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])
@pytest.mark.parametrize("name", FORMS)
def test_values_and_gradients(name, dtype, tolerance):
    formula, exact, points = FORMS[name]
    rows = np.array(points, dtype).reshape(len(points), -1)
    inputs = [T.vector(dtype=dtype) for _ in rows.T]
    y = formula(*inputs)
    got = graphc.function(inputs, [y, *graphc.grad(y.sum(), inputs)], mode="NUMPY")(*rows.T)
    with mp.workdps(60):
        expected = []
        for row in rows.tolist():
            point = np.array([mp.mpf(x) for x in row])
            steps = np.diag(point * mp.mpf(10) ** -22)
            slopes = [(exact(*point + h) - exact(*point - h)) / (2 * h.sum()) for h in steps]
            expected.append([float(mp.re(x)) for x in (exact(*point), *slopes)])
    np.testing.assert_allclose(np.transpose(got), expected, tolerance)


def test_in_kernels(kernel_mode):
    x = T.dvector()
    outputs = [T.log(special.i0(x)), T.gamma(x + 0.5) / T.gamma(x), T.log(special.gammaincc(1, x))]
    at = np.resize([0.5, 30, 720, 5000], 41)
    expected = [np.log(scipy.special.i0e(at)) + at, scipy.special.poch(at, 0.5), -at]
    np.testing.assert_allclose(graphc.function([x], outputs)(at), expected, 1e-10)


def test_poles_that_cancel():
    a, b = T.dvectors(2)
    at = [-3, -2, 0, -5, -5, -2.5], [2, 5, 0, 2, -1, 1]
    outputs = [special.poch(a, b), T.gamma(a + b) / T.gamma(a), special.betaln(a, b)]
    expected = [scipy.special.poch(*at), scipy.special.poch(*at), scipy.special.betaln(*at)]
    np.testing.assert_allclose(graphc.function([a, b], outputs)(*at), expected)


def test_a_guard_whose_condition_is_constant():
    a = T.dvector()
    y = T.log(special.gammaincc(a, 0.0)) + T.log(special.kv(a, 0.0)) + T.log(abs(T.exp(1j * a)))
    assert graphc.function([a], y, mode="NUMPY")([2.0]) == np.inf
