"""Each kind of GPU kernel against NumPy, at shapes that take its different ways."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc.tensor as T
from graphc.tensor.random.samplers import GammaDraws
from tests.backends.families import FAMILIES, compare
from tests.backends.lower.test_decompositions import all_four


@pytest.mark.parametrize("name", FAMILIES)
def test_families(name, gpu, rng):
    compare(FAMILIES[name], None, rng)


@pytest.mark.parametrize("shape", [(3, 20_011), (20_011, 3), (260, 516), (5, 301, 7)], ids=str)
def test_reductions_along_each_axis(shape, run, rng):
    x, axes = rng.integers(-50, 50, shape).astype("float32"), [*range(len(shape)), None]

    def formula(x):
        return [y for axis in axes for y in (x.sum(axis), x.max(axis), x.argmin(axis))]

    for got, expected in zip(run(formula, x), formula(x), strict=True):
        assert_array_equal(got, expected)


@pytest.mark.parametrize("shape", [(5, 3, 7, 301), (9, 2, 70, 20), (6, 3, 500, 3)], ids=str)
def test_reductions_over_axes_that_do_not_merge(shape, run, rng):
    x = rng.integers(-50, 50, shape).astype("float32")

    def formula(x):
        return [x[..., 1:].sum((0, 2, 3)), x[:, 1:, 1:, 1:].sum(), x[:, :, 1:, 1:].min((0, 3))]

    for got, expected in zip(run(formula, x), formula(x), strict=True):
        assert_array_equal(got, expected)


def test_float32_sums_are_as_accurate_as_float64_makes_them(run):
    x = np.tile(np.float32([2**25, 1, 1, 1, -(2**25), 1]), (4, 3001))
    rows, columns, whole, running = run(
        lambda x, y: [x.sum(1), y.sum(0), x.sum(), x.cumsum(1)], x, x.T.copy()
    )
    assert (*rows, *columns, whole / 4) == (4 * 3001,) * 9
    assert_array_equal(running, x.cumsum(1, "float64").astype("float32"))


@pytest.mark.parametrize("shape", [(40_003,), (1025, 3), (2, 1056), (2, 700, 3)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_running_sums(shape, dtype, run, rng):
    x, axis = rng.integers(-9, 9, shape).astype(dtype), int(np.argmax(shape))
    forwards, backwards = run(lambda x: [x.cumsum(axis), T.flip(x, axis).cumsum(axis)], x)
    assert_array_equal(forwards, x.cumsum(axis))
    assert_array_equal(backwards, np.flip(x, axis).cumsum(axis))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((5003,), 0, "float32"),
        ((3, 129, 2), 1, "float32"),
        ((33, 1), 1, "int64"),
        ((70, 4), 0, "bool"),
        ((2, 200), 1, "float16"),
    ],
    ids=str,
)
def test_sorts_are_stable_and_put_nan_last(shape, axis, dtype, run, rng):
    x = rng.integers(-20, 20, shape).astype(dtype)
    if x.dtype.kind == "f":
        x[x == 3], x[x == 4], x[x == 5] = np.nan, -np.inf, np.inf
    values, order = run(lambda x: [T.sort(x, axis), T.argsort(x, axis)], x)
    assert_array_equal(values, np.sort(x, axis))
    assert_array_equal(order, np.argsort(x, axis, "stable"))


@pytest.mark.parametrize("k", [5, -5, 40])
def test_selections_and_searches(k, run, rng):
    x = np.where(rng.random((3, 700)) < 0.003, np.nan, rng.normal(size=(3, 700)).round(1))
    x, knots = x.astype("float32"), np.sort(x[0, :99]).astype("float32")
    places, found = run(lambda x, t: [T.argtopk(x, k), T.searchsorted(t, x, "right")], x, knots)
    order = np.argsort(x, -1, "stable")
    assert_array_equal(places, order[:, -k:] if k > 0 else order[:, :-k])
    assert_array_equal(found, knots.searchsorted(x, "right"))


@pytest.mark.parametrize(
    ("table", "picks", "dtype"),
    [
        ((50, 5), 20, "float32"),
        ((900, 7), 333, "float32"),
        ((3,), 5000, "float32"),
        ((1, 2, 3), 1024, "int16"),
        ((9, 2), 100, "float16"),
        ((200,), 70, "bool"),
    ],
    ids=str,
)
def test_scatters_add_all_picks_or_keep_the_last(table, picks, dtype, run, rng):
    x, y = (rng.integers(0, 3, shape).astype(dtype) for shape in (table, (picks, *table[1:])))
    i = rng.integers(-table[0], table[0], picks)
    added, put = run(lambda x, y, i: [T.inc_subtensor(x[i], y), T.set_subtensor(x[i], y)], x, y, i)
    np.add.at(expected := x.copy(), i, y)
    assert_array_equal(added, expected)
    x[i] = y
    assert_array_equal(put, x)


def test_scatters_by_several_indices_into_a_strided_table(run, rng):
    x, y = rng.random((4, 5, 6, 7), "float32"), rng.random((9, 1, 1, 4), "float32")
    i, j = rng.integers(-7, 7, (9, 1)), rng.integers(0, 6, (1, 8)).astype("uint8")
    (got,) = run(lambda x, y, i, j: [T.inc_subtensor(x.T[i, j], y)], x, y, i, j)
    np.add.at(x.T, (i, j), y)
    assert_allclose(got, x.T, 1e-6)


@pytest.mark.parametrize("shape", [(33, 70), (3, 64, 17)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_transposes(shape, dtype, run, rng):
    x = rng.integers(0, 50, shape).astype(dtype)
    (got,) = run(lambda x, y: [x.T + y], x, y := x.T.copy())
    assert_array_equal(got, 2 * y)


@pytest.mark.parametrize(
    "shape", [(1, 130, 37, 67), (1, 9, 3001, 20), (3, 20, 300, 33), (1, 1, 700, 300)], ids=str
)
def test_products_in_each_layout(shape, run, rng):
    count, rows, depth, columns = shape
    a, b, z = (
        rng.integers(-4, 4, (count, *sides)).astype("float32")
        for sides in ((rows, depth), (depth, columns), (rows, columns))
    )

    def formula(a, b, a_turned, b_turned, z):
        a_turned, b_turned = a_turned.swapaxes(1, 2), b_turned.swapaxes(1, 2)
        return [a @ b, a_turned @ b_turned, 2 * z[0] - 3 * (a[0] @ b_turned[0])]

    arrays = a, b, a.mT.copy(), b.mT.copy(), z
    for got, expected in zip(run(formula, *arrays), formula(*arrays), strict=True):
        assert_array_equal(got, expected)


@pytest.mark.parametrize("shape", [(300, 3, 3), (1, 7, 7)], ids=str)
def test_decompositions(shape, run, rng):
    a = rng.normal(size=shape).astype("float32") / 2
    (got,) = run(lambda x: [all_four(x)], a)
    np.testing.assert_allclose(got, all_four(T.constant(a)).eval(), 1e-4, 1e-4)


@pytest.mark.parametrize("count", [5, 500])
def test_gamma_draws(count, run):
    state, shapes = np.array([7, 1], "uint64"), np.linspace(1, 9, count, dtype="float32")
    got, _ = run(lambda x: [GammaDraws()(state, x.astype("float64")), x * x], shapes)
    expected = np.random.Generator(np.random.Philox(key=state)).standard_gamma(shapes)
    np.testing.assert_allclose(got, expected, 1e-9)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_products_of_half_precision_sum_in_float32(dtype, run, rng):
    a, b = (rng.normal(size=shape).astype(dtype) for shape in ((70, 900), (900, 85)))
    exact = a.astype("float64") @ b.astype("float64")
    whole, row = run(lambda a, b: [a @ b, a[0].astype("float32") @ b], a, b)
    assert (whole.dtype, row.dtype) == (dtype, "float32")
    np.testing.assert_allclose(whole.astype("float64"), exact, 2**-8, 1e-4)
    np.testing.assert_allclose(row, exact[0], 1e-5, 1e-4)
