"""The functions of several arguments, in kernels, against mpmath and at SciPy's edge cases."""

import itertools

import mpmath as mp
import numpy as np
import pytest

import graphc
import graphc.tensor as T

COUNT = 40


def spread(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high), COUNT))


def gamma_points(rng):
    a, near = spread(rng, 1e-8, 1e3), spread(rng, 1, 1e5)
    close = abs(near + 4 * np.sqrt(near) * rng.normal(size=COUNT))
    return np.r_[a, near], np.r_[spread(rng, 1e-8, 600), close]


def beta_points(rng):
    a, b = (np.r_[spread(rng, 1e-2, 1e3), spread(rng, 1, 1e3)] for _ in range(2))
    return a, b, np.r_[spread(rng, 1e-6, 1), rng.beta(a[COUNT:] / 4, b[COUNT:] / 4)]


def bessel_points(rng):
    orders = np.r_[spread(rng, 1e-3, 200), rng.uniform(-30, 30, COUNT), rng.integers(-5, 6, COUNT)]
    return orders, np.r_[spread(rng, 1e-3, 600), spread(rng, 1e-3, 600), spread(rng, 1e-9, 600)]


def scaled_bessel_points(rng):
    return np.hstack([bessel_points(rng), [spread(rng, 1e-2, 100), spread(rng, 1e3, 1e12)]])


def polygamma_points(rng):
    orders = rng.integers(0, 12, 2 * COUNT).astype(float)
    return orders, np.r_[spread(rng, 1e-6, 1e12), rng.uniform(-40, 0, COUNT)]


def hypot_points(rng):
    return spread(rng, 1e-300, 1e300), spread(rng, 1e-300, 1e300)


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, True) if x < a else 1 - mp.gammainc(a, x, regularized=True)


def upper_beta(a, b, x):
    return mp.betainc(b, a, 0, 1 - x, regularized=True)


FUNCTIONS = {
    "gammainc": (lower_gamma, gamma_points),
    "gammaincc": (lambda a, x: mp.gammainc(a, x, regularized=True), gamma_points),
    "betainc": (lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), beta_points),
    "betaincc": (upper_beta, beta_points),
    "polygamma": (lambda n, x: mp.psi(int(n), x), polygamma_points),
    "jv": (mp.besselj, bessel_points),
    "iv": (mp.besseli, bessel_points),
    "kv": (mp.besselk, bessel_points),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), scaled_bessel_points),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), scaled_bessel_points),
    "hypot": (mp.hypot, hypot_points),
}


def in_a_kernel(name, mode):
    op = getattr(graphc.scalar, name)
    inputs = T.dvectors(op.nin)
    return graphc.function(inputs, op(*inputs), mode=mode)


@pytest.mark.parametrize(
    ("name", "mode"),
    [*[(name, "NATIVE") for name in FUNCTIONS], ("kve", "OPENCL"), ("betainc", "OPENCL")],
)
def test_values_and_edge_cases(name, mode, rng):
    exact, draw = FUNCTIONS[name]
    f, points = in_a_kernel(name, mode), draw(rng)
    with mp.workdps(60):  # with fewer, its besselk can be wrong
        expected = [float(exact(*map(mp.mpf, point))) for point in zip(*points)]
    # Beside a root of an oscillating function, the error is that of its amplitude.
    floor = np.where(points[1] > abs(points[0]), 1e-14, 0) if name == "jv" else 0
    with np.errstate(invalid="ignore"):
        got = f(*points)
        assert np.all(
            (got == expected) | (abs(got - expected) <= 1e-11 * np.abs(expected) + floor + 1e-300)
        )
    assert f.launches()

    edges = [0, 0.5, 1, 2, np.nan, *[-1, -2.5] * (name[:2] != "po"), *[np.inf] * ("inc" in name)]
    grid = np.array(list(itertools.product(edges, repeat=len(points)))).T
    grid = grid[:, grid[0] != 0.5] if name == "polygamma" else grid
    if name in ("kv", "ive", "kve"):  # SciPy gives a number for no order, and nan for a pole
        grid = grid[:, (grid[1] != 0) | (grid[0] > -2)]
    with np.errstate(all="ignore"):
        reference = getattr(graphc.scalar, name).function(*grid)
    np.testing.assert_allclose(f(*grid), reference, 1e-12)


def test_large_shapes():
    a = np.array([1e6, 9e7, 2e8, 1e10]).repeat(5)
    x = a + np.sqrt(a) * np.tile([-4, -1, 0, 0.5, 4], 4)
    for name, point in ("gammaincc", (a, x)), ("betainc", (a, a, x / (2 * a))):
        expected = getattr(graphc.scalar, name).function(*point)
        np.testing.assert_allclose(in_a_kernel(name, "NATIVE")(*point), expected, 1e-8)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_neighbours_and_signs(dtype, kernel_mode):
    edges = [0, -0.0, 1, -1, 1e-45, np.inf, -np.inf, np.nan]
    a, b = np.array(list(itertools.product(edges, edges)), dtype).T
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    neighbours, signs = graphc.function([x, y], [T.nextafter(x, y), T.signbit(x)])(a, b)
    np.testing.assert_array_equal(neighbours, np.nextafter(a, b))
    np.testing.assert_array_equal(signs, np.signbit(a))
