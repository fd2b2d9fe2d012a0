"""Norms, interpolation, factors and running sums at the ends of their ranges."""

import mpmath
import numpy as np
import pytest
import scipy.linalg

import graphc
import graphc.tensor as T

MODES = ["FAST_COMPILE", "NATIVE", "OPENCL"]
WITHOUT_DOUBLES = graphc.Mode().excluding("widen_norm")


@pytest.mark.parametrize("mode", [*MODES, WITHOUT_DOUBLES])
@pytest.mark.parametrize("order", [2, 3, -2])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_norm_and_its_gradient_hold_over_the_whole_range(dtype, order, mode):
    x, info = T.matrix(dtype=dtype), np.finfo(dtype)
    lengths = T.linalg.norm(x, order, axis=1)
    f = graphc.function([x], [lengths, graphc.grad(lengths.sum(), x)], mode)
    scales, row = 2.0 ** np.arange(info.minexp, info.maxexp - 3), np.array([3, -4, 1.25])
    value, slope = f(np.outer(scales, row).astype(dtype))
    length = np.linalg.norm(row, order)
    direction = np.sign(row) * (abs(row) / length) ** (order - 1)
    assert value.dtype == slope.dtype == dtype
    np.testing.assert_allclose(value / scales, length, 8 * info.eps)
    np.testing.assert_allclose(slope, np.tile(direction, (len(scales), 1)), 0, 16 * info.eps)


@pytest.mark.parametrize("mode", [*MODES, WITHOUT_DOUBLES])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_the_length_of_a_whole_vector(dtype, mode):
    x, info = T.vector(dtype=dtype), np.finfo(dtype)
    f = graphc.function([x], [T.linalg.norm(x), x.norm(2), T.std(T.join(0, x, -x))], mode)
    for top in info.smallest_subnormal * 1024, info.tiny**0.5, 1, info.max**0.5, info.max / 8:
        data = np.array([top * 3, top * -4, 0, info.smallest_subnormal], dtype)
        length = float(mpmath.norm([mpmath.mpf(float(v.real)) for v in data]))
        np.testing.assert_allclose(f(data), [length, length, length / 2], 2 * info.eps)
    for data, length in ([0, 0], 0), ([], 0), ([1, -np.inf], np.inf), ([np.nan, 1], np.nan):
        np.testing.assert_array_equal(f(np.array(data, dtype))[:2], length)


@pytest.mark.parametrize(
    "length",
    [
        T.linalg.norm,
        T.std,
        T.nanstd,
        lambda m: m.norm(3),
        lambda m: m.norm(0.5),
        lambda m: m.norm(-2),
    ],
)
def test_a_length_of_zero_has_a_gradient_of_zero(length):
    m = T.dmatrix()
    slopes = [graphc.grad(cost, m) for cost in (length(m), length(m) ** 2)]
    np.testing.assert_array_equal(graphc.function([m], slopes)(np.zeros((2, 3))), 0)


def test_a_squared_norm_curves_at_the_origin():
    w = T.dvector()
    curvature = T.hessian(T.linalg.norm(w) ** 2, w).eval({w: np.zeros(3)})
    np.testing.assert_array_equal(curvature, 2 * np.eye(3))


@pytest.mark.parametrize("mode", MODES)
def test_interp_keeps_an_infinity_or_a_nan_to_its_own_intervals(mode):
    x, xp, fp, inf = T.dvector(), T.dvector(), T.dvector(), np.inf
    f, rng = graphc.function([x, xp, fp], T.interp(x, xp, fp), mode), np.random.default_rng(0)
    at = np.array([*np.arange(-1, 5.5, 0.5), np.nan])
    for knots in [0, 1, 2, 3, 4], [0, 1, 1, 3, 3], [-inf, 1, 2, 3, inf]:
        for values in rng.choice([0.5, -2, 0.5, inf, -inf, np.nan], (60, 5)):
            np.testing.assert_array_equal(f(at, knots, values), np.interp(at, knots, values))


def test_interp_is_exact_at_its_knots_and_passes_no_nan_back():
    fp, knots = T.dvector(), np.array([0.1, 0.7, 1.3, 2.9])
    values = np.array([np.nan, 1e17, 0.3, 0.1])
    y = T.interp(knots[1:], knots, fp)
    np.testing.assert_array_equal(y.eval({fp: values}), values[1:])
    slope = graphc.grad(T.interp(knots[:3], knots, fp).sum(), fp)
    np.testing.assert_array_equal(slope.eval({fp: values[::-1]}), [1, 1, 1, 0])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_quantiles_rise_and_stay_between_their_neighbours(dtype):
    x, info = T.vector(dtype=dtype), np.finfo(dtype)
    f = graphc.function([x], T.quantile(x, np.linspace(0, 1, 201)))
    for value in 0.1, 123.456, info.max, info.smallest_subnormal, -np.inf:
        np.testing.assert_array_equal(f(np.full(58, value, dtype)), np.array(value, dtype))
    for ends in [0.7, 0.7 + 3 * info.eps], [-info.max, info.max]:
        found = f(ends := np.array(ends, dtype))
        assert (found[1:] >= found[:-1]).all()
        np.testing.assert_array_equal(found[[0, -1]], ends)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "NATIVE", "gpu"])
@pytest.mark.parametrize("lower", [True, False])
def test_the_other_triangle_is_never_read(lower, mode):
    mode = graphc.compile.get_default_mode().including(mode) if mode == "gpu" else mode
    a, b, L = T.dtensor3(), T.dmatrix(), T.linalg
    results = [
        L.cholesky(a, lower),
        L.cholesky(a, lower, on_error="nan"),
        L.solve_triangular(a, b, lower=lower),
        L.solve_triangular(a, b[:, 0], "T", lower),
        L.cho_solve((a, lower), b),
        L.solve(a, b, assume_a="pos", lower=lower),
        L.solve(a, b, assume_a="sym", lower=lower),
        L.eigh(a, "L" if lower else "U")[0],
        L.eigvalsh(a, a + np.float64(1), lower),
    ]
    slope = graphc.grad(T.add(*[y.sum() for y in results]), a)
    f, rng = graphc.function([a, b], [*results, slope], mode), np.random.default_rng(0)
    for count, n in (1, 3), (40, 3), (1, 70):
        root, sides = rng.normal(size=(count, n, n)), rng.normal(size=(n, n))
        whole, is_read = root @ root.mT + n * np.eye(n), np.tri(n) if lower else np.tri(n).T
        expected = f(whole, sides)
        np.testing.assert_allclose(expected[0][0], scipy.linalg.cholesky(whole[0], lower))
        for rubbish in np.nan, np.inf:
            for got, want in zip(f(np.where(is_read, whole, rubbish), sides), expected):
                np.testing.assert_allclose(got, want, 1e-12, equal_nan=False)
        whole[0, -1, 0] = whole[0, 0, -1] = np.nan
        with pytest.raises(ValueError):
            f(whole, sides)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32"])
def test_running_sums_and_products_widen_as_sums_do(dtype):
    x, data = T.vector(dtype=dtype), np.full(300, 100, dtype)
    found = graphc.function([x], [x.cumsum(), T.extra_ops.cumprod(x[:9])])(data)
    for got, want in zip(found, (data.cumsum(), data[:9].cumprod())):
        np.testing.assert_array_equal(got, want, strict=True)
