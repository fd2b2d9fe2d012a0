"""The kernels' maths library against mpmath, with all magnitudes mixed in each vector."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import graphc
import graphc.tensor as T

# For each function: mpmath's form, the usual range, and the bound in ulp.
FUNCTIONS = {
    "exp": (mp.exp, (-110, 90), 2),
    "expm1": (mp.expm1, (-3, 3), 3),
    "log": (mp.log, (0.3, 3), 2),
    "log1p": (mp.log1p, (-1, 2), 3),
    "tanh": (mp.tanh, (-3, 3), 4),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), (-30, 30), 4),
    "softplus": (lambda x: x if x > 1e4 else mp.log1p(mp.exp(x)), (-30, 30), 4),
    "sin": (mp.sin, (-7000, 7000), 3),
    "cos": (mp.cos, (-7000, 7000), 3),
    "tan": (mp.tan, (-10, 10), 4),
    "erf": (mp.erf, (-6, 6), 3),
    "erfc": (lambda x: mp.erfc(min(x, 40)), (-3, 27), 8),
    "gammaln": (lambda x: mp.loggamma(x).real, (0, 12), 8),
    "psi": (mp.digamma, (0, 12), 8),
    "tri_gamma": (lambda x: mp.psi(1, x), (0, 12), 8),
}
# Beyond these arguments the result no longer changes, and mpmath only gets slow.
SATURATED = dict.fromkeys(["exp", "expm1", "tanh", "sigmoid", "erf", "erfc"], (-1e5, 1e5))
SATURATED["softplus"] = (-1e5, np.inf)
POSITIVE_ONLY = ("log", "gammaln", "psi", "tri_gamma")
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
    return graphc.function(inputs, outputs, mode="OPENCL")(*samples)


def points(name, dtype, rng, count=500):
    info = np.finfo(dtype)
    anywhere = np.exp(
        rng.uniform(np.log(float(info.smallest_subnormal)), np.log(float(info.max)), count)
    )
    anywhere *= 1 if name in POSITIVE_ONLY else rng.choice([-1, 1], count)
    near_zeros = np.pi / 2 * rng.integers(1, 3000, count // 4)
    values = np.concatenate([anywhere, rng.uniform(*FUNCTIONS[name][1], 2 * count + 3), near_zeros])
    return rng.permutation(values[values > -1] if name == "log1p" else values).astype(dtype)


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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_error_bounds(dtype, rng):
    samples = [points(name, dtype, rng) for name in FUNCTIONS]
    with mp.workdps(40):
        errors = dict(
            zip(
                FUNCTIONS,
                map(worst_ulp, FUNCTIONS, samples, kernel_results(FUNCTIONS, samples, dtype)),
            )
        )
    print({name: round(ulp, 1) for name, ulp in errors.items()})
    assert {name: ulp for name, ulp in errors.items() if ulp > FUNCTIONS[name][2]} == {}


OTHERS = "erfcx erfinv erfcinv gamma sqrt exp2 log2 log10 sinh cosh arcsin arccos arctan arcsinh arccosh arctanh"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("names", [list(FUNCTIONS), OTHERS.split()], ids=["own", "others"])
def test_poles_infinities_and_negative_arguments(names, dtype, rng):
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


def test_the_inverse_error_function_in_its_far_tail():
    tails = np.logspace(-300, 0, 61)
    np.testing.assert_allclose(
        kernel_results(["erfcinv"], [tails], "float64")[0], special.erfcinv(tails), 1e-14
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers(dtype, rng):
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    power, info = graphc.function([x, y], x**y, mode="OPENCL"), np.finfo(dtype)
    bases = np.concatenate([points("log", dtype, rng), rng.uniform(0.7, 1.42, 2000).astype(dtype)])
    logarithms = rng.uniform(
        np.log(float(info.smallest_subnormal)), np.log(float(info.max)) - 0.1, len(bases)
    )
    exponents = (logarithms / np.log(bases.astype("float64"))).astype(dtype)
    with mp.workdps(40):
        for base, exponent, result in zip(
            bases.tolist(), exponents.tolist(), power(bases, exponents)
        ):
            exact = mp.mpf(base) ** exponent
            assert abs(float(result) - exact) <= 4 * mp.mpf(
                float(np.spacing(info.dtype.type(exact)))
            )
    pairs = [grid.ravel().astype(dtype) for grid in np.meshgrid(SPECIALS, [*SPECIALS, 3, -3])]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(power(*pairs), np.power(*pairs), 8 * info.eps)
