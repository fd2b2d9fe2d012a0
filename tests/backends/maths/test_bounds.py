"""The kernels' maths library against mpmath, with all magnitudes mixed in each vector."""

import re
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import graphc
import graphc.tensor as T
from graphc.backends.opencl import renderer
from graphc.backends.opencl.expressions import CExpressions


def inverse_erfc(x):
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / x), special.erfcinv(max(float(x), 1e-320)))


def scaled_erfc(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e6 else (1 - 0.5 / x**2) / (x * mp.sqrt(mp.pi))


ALL, POSITIVE, UNIT = (-np.inf, np.inf), (0, np.inf), (-1, 1)
# For each function: mpmath's form, the usual range, and the domain.
FUNCTIONS = {
    "exp": (mp.exp, (-110, 90), ALL),
    "exp2": (lambda x: 2**x, (-160, 130), ALL),
    "expm1": (mp.expm1, (-3, 3), ALL),
    "log": (mp.log, (0.3, 3), POSITIVE),
    "log2": (lambda x: mp.log(x, 2), (0.3, 3), POSITIVE),
    "log10": (mp.log10, (0.3, 3), POSITIVE),
    "log1p": (mp.log1p, (-1, 2), (-1, np.inf)),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), (-30, 30), ALL),
    "softplus": (lambda x: x if x > 1e4 else mp.log1p(mp.exp(x)), (-30, 30), ALL),
    "sin": (mp.sin, (-7000, 7000), ALL),
    "cos": (mp.cos, (-7000, 7000), ALL),
    "tan": (mp.tan, (-10, 10), ALL),
    "arcsin": (mp.asin, UNIT, UNIT),
    "arccos": (mp.acos, UNIT, UNIT),
    "arctan": (mp.atan, (-3, 3), ALL),
    "sinh": (mp.sinh, (-4, 4), ALL),
    "cosh": (mp.cosh, (-92, 92), ALL),
    "tanh": (mp.tanh, (-3, 3), ALL),
    "arcsinh": (mp.asinh, (-3, 3), ALL),
    "arccosh": (mp.acosh, (1, 3), (1, np.inf)),
    "arctanh": (mp.atanh, UNIT, UNIT),
    "erf": (mp.erf, (-6, 6), ALL),
    "erfc": (lambda x: mp.erfc(min(x, 40)), (-3, 27), ALL),
    "erfcx": (scaled_erfc, (-3, 27), (-9, np.inf)),
    "erfinv": (mp.erfinv, UNIT, UNIT),
    "erfcinv": (inverse_erfc, (0, 2), (0, 2)),
    "gamma": (mp.gamma, (-30, 36), (-1e3, 1e3)),
    "gammaln": (lambda x: mp.loggamma(x).real, (0, 12), POSITIVE),
    "psi": (mp.digamma, (0, 12), POSITIVE),
    "tri_gamma": (lambda x: mp.psi(1, x), (0, 12), POSITIVE),
    "sech_squared": (lambda x: mp.sech(x) ** 2, (-20, 20), ALL),
    "logit": (lambda x: mp.log(x / (1 - x)), (0, 1), (0, 1)),
    "log1mexp": (
        lambda x: mp.log(-mp.expm1(x)) if x > -1 else mp.log1p(-mp.exp(x)),
        (-5, 0),
        (-np.inf, 0),
    ),
    "log_ndtr": (
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        (-12, 12),
        (-1e9, 1e3),
    ),
}
# Beyond these arguments the result no longer changes, and mpmath only gets slow.
SATURATED = dict.fromkeys(
    ["exp", "exp2", "expm1", "sinh", "cosh", "tanh", "sigmoid", "erf", "erfc"], (-1e5, 1e5)
)
SATURATED |= dict.fromkeys(["sech_squared", "log1mexp"], (-1e5, 1e5))
SATURATED["softplus"] = (-1e5, np.inf)
PAGE = (Path(__file__).parents[3] / "docs" / "guarantees.md").read_text()
BOUNDS = {
    name: float(bound)
    for bound, names in re.findall(r"(?m)^\| ([\d.]+) \| (.*)", PAGE)
    for name in re.findall(r"`(\w+)`", names)
}
"""In ulp, as the manual publishes them."""
SPECIALS = [
    np.nan,
    np.inf,
    -np.inf,
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    -2.0,
    -2.5,
    -1e-30,
    0.3,
    1e30,
    -77.7,
]


def kernel_results(names, samples, dtype):
    inputs = [T.vector(dtype=dtype) for _ in names]
    outputs = [getattr(T, name)(x) for name, x in zip(names, inputs)]
    return graphc.function(inputs, outputs)(*samples)


def points(name, dtype, rng, count=300):
    info, (low, high) = np.finfo(dtype), FUNCTIONS[name][2]
    logarithms = rng.uniform(np.log(float(info.smallest_subnormal)), np.log(float(info.max)), count)
    anywhere = np.exp(logarithms) * rng.choice([-1, 1] if low < 0 else [1], count)
    near_zeros = np.pi / 2 * rng.integers(1, 3000, count // 4)
    near_one = 1 + np.logspace(-16, -1, 30) * rng.choice([-1, 1], 30)
    usual = rng.uniform(*FUNCTIONS[name][1], 2 * count + 3)
    values = np.concatenate([anywhere, usual, near_zeros, near_one]).astype(dtype)
    return rng.permutation(values[(low < values) & (values < high)])


def worst_ulp(name, xs, results):
    info, worst = np.finfo(xs.dtype), 0.0
    for x, result in zip(xs.tolist(), results.tolist()):
        exact = FUNCTIONS[name][0](mp.mpf(np.clip(x, *SATURATED.get(name, (-np.inf, np.inf)))))
        if abs(exact) > float(info.max):
            assert result == np.sign(float(exact)) * np.inf
            continue
        ulp = float(np.spacing(xs.dtype.type(min(abs(exact), float(info.max) / 2))))
        worst = max(worst, float(abs(result - exact) / ulp) if np.isfinite(result) else np.inf)
    return worst


def errors_in_ulp(dtype, rng, is_counted=lambda x, y: x == x):
    samples = [points(name, dtype, rng) for name in FUNCTIONS]
    errors = {}
    with mp.workdps(30), np.errstate(all="ignore"):
        for name, xs, ys in zip(FUNCTIONS, samples, kernel_results(FUNCTIONS, samples, dtype)):
            kept = is_counted(xs, getattr(graphc.scalar, name).function(xs.astype("float64")))
            errors[name] = worst_ulp(name, xs[kept], ys[kept])
    print({name: round(ulp, 1) for name, ulp in errors.items()})
    return errors


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_error_bounds(dtype, kernel_mode, rng):
    errors = errors_in_ulp(dtype, rng)
    assert {name: ulp for name, ulp in errors.items() if ulp > BOUNDS[name]} == {}


@pytest.fixture
def rebuilt(device, monkeypatch):
    """The device, with no kernel that was built before, and none that outlives the test."""
    monkeypatch.setattr(device.modules, "built", {})
    monkeypatch.setattr(renderer, "_subroutine", renderer._subroutine.__wrapped__)
    with graphc.change_flags(mode="OPENCL"):
        yield device


def test_on_a_device_that_flushes_subnormals(rebuilt, monkeypatch, rng):
    monkeypatch.setattr(rebuilt, "build_options", [*rebuilt.build_options, "-cl-denorms-are-zero"])
    assert kernel_results(["exp"], [np.full(8, -100, "float32")], "float32")[0].max() == 0
    least = np.finfo("float32").tiny * 2**24
    errors = errors_in_ulp("float32", rng, lambda x, y: (abs(x) > least) & (abs(y) > least))
    assert {name: ulp for name, ulp in errors.items() if ulp > BOUNDS[name]} == {}


def test_on_a_device_that_divides_inexactly(rebuilt, monkeypatch, rng):
    """OpenCL allows 2.5 ulp in a float32 quotient, and 3 in a root."""
    printed = CExpressions._operation

    def inexact(self, x):
        text = printed(self, x)
        is_loose = x.name in ("div", "sqrt") and x.type.dtype.name == "float32"
        return f"(({text}) * 0x1.fffffcp-1f)" if is_loose else text

    monkeypatch.setattr(CExpressions, "_operation", inexact)
    errors = errors_in_ulp("float32", rng)
    assert errors["tanh"] > 2
    assert {name: ulp for name, ulp in errors.items() if ulp > BOUNDS[name] + 6} == {}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_angles_and_remainders(dtype, kernel_mode, rng):
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    f = graphc.function([x, y], [T.arctan2(x, y), x % y, x // y])
    a, b = (np.concatenate([points("arctan", dtype, rng)[:900], SPECIALS * 14]) for _ in range(2))
    a, b = a.astype(dtype), np.concatenate([b[:900], np.repeat(SPECIALS, 14)]).astype(dtype)
    angles, remainders, quotients = f(a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(remainders, a % b)
        np.testing.assert_array_equal(quotients, a // b)
    np.testing.assert_allclose(angles, np.arctan2(a, b), 1e-6, 1e-40)
    with mp.workdps(30):
        for rise, run, angle in zip(a[:900].tolist(), b.tolist(), angles.tolist()):
            exact = mp.atan2(rise, run)
            assert abs(angle - exact) <= BOUNDS["arctan2"] * float(
                np.spacing(a.dtype.type(abs(exact)))
            )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_poles_infinities_and_negative_arguments(dtype, kernel_mode, rng):
    names = [*FUNCTIONS, "sqrt"]
    values = rng.permutation(
        np.concatenate([SPECIALS, rng.uniform(-1, 2, 90), rng.uniform(-9, 9, 60)])
    ).astype(dtype)
    tolerance = 200 * np.finfo(dtype).eps
    for name, result in zip(names, kernel_results(names, [values] * len(names), dtype)):
        with np.errstate(all="ignore"):
            expected = getattr(graphc.scalar, name).function(values.astype("float64")).astype(dtype)
        np.testing.assert_allclose(
            result, expected, tolerance, tolerance * (name in ("gammaln", "psi")), err_msg=name
        )


def test_the_inverse_error_function_in_its_far_tail(kernel_mode):
    tails = np.logspace(-300, 0, 61)
    np.testing.assert_allclose(
        kernel_results(["erfcinv"], [tails], "float64")[0], special.erfcinv(tails), 1e-14
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers(dtype, kernel_mode, rng):
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    power, info = graphc.function([x, y], x**y), np.finfo(dtype)
    bases = np.concatenate([points("log", dtype, rng), rng.uniform(0.7, 1.42, 2000).astype(dtype)])
    bases = bases[bases != 1]
    logarithms = rng.uniform(
        np.log(float(info.smallest_subnormal)), np.log(float(info.max)) - 0.1, len(bases)
    )
    exponents = (logarithms / np.log(bases.astype("float64"))).astype(dtype)
    with mp.workdps(40):
        for base, exponent, result in zip(
            bases.tolist(), exponents.tolist(), power(bases, exponents)
        ):
            exact = mp.mpf(base) ** exponent
            assert abs(float(result) - exact) <= BOUNDS["pow"] * mp.mpf(
                float(np.spacing(info.dtype.type(exact)))
            )
    pairs = [grid.ravel().astype(dtype) for grid in np.meshgrid(SPECIALS, [*SPECIALS, 3, -3])]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(power(*pairs), np.power(*pairs), 8 * info.eps)
