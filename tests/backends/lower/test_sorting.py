"""Sorts, selections and searches in kernels."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphc
import graphc.tensor as T
from graphc.backends.ir.program.steps import HostCall, all_steps
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor.indexing.sorting import ArgSort, ArgTopK, Sort


def awkward(rng, shape, dtype):
    """Many ties, and the ends of the dtype's range."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if np.dtype(dtype).kind == "f":
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).max]
        usual = rng.normal(size=shape).round(1)
    else:
        special, usual = [np.iinfo(dtype).min, np.iinfo(dtype).max], rng.integers(0, 50, shape)
    chosen = rng.choice(np.array(special, dtype), shape)
    return np.where(rng.random(shape) < 0.1, chosen, usual.astype(dtype))


def calls_python(f):
    steps = [step for program in f.programs() for step in all_steps(program.steps)]
    return "Python" in graphc.explain(f) or any(isinstance(x, HostCall) for x in steps)


def check_sorts_and_selections(dtype, shapes, rng):
    x, k = T.matrix(dtype=dtype), T.lscalar()
    f = graphc.function([x, k], [T.sort(x, 0), T.argsort(x), T.argtopk(x, k), T.argtopk(x, -k)])
    for shape in shapes:
        values = awkward(rng, shape, dtype)
        for given in (values, np.sort(values), np.sort(values)[:, ::-1], np.ones_like(values)):
            order = np.argsort(given, -1, "stable")
            for count in (1, 7, 70):
                expected = np.sort(given, 0), order, order[:, -count:], order[:, :count]
                for got, want in zip(f(given, count), expected):
                    assert_array_equal(got, want, strict=True)


def test_sorts_and_selections_are_stable_and_put_nan_last(kernel_mode, rng):
    check_sorts_and_selections("float32", [(3, 1), (5, 67), (2, 1500)], rng)


@pytest.mark.parametrize("dtype", ["float64", "float16", "uint64", "uint32", "int8", "bool"])
def test_each_kind_of_dtype_has_its_order(dtype, rng):
    with graphc.change_flags(mode="NATIVE"):
        check_sorts_and_selections(dtype, [(20, 30), (20, 450)], rng)


def check_long_rows(dtype, shapes, rng, counts=()):
    x = T.matrix(dtype=dtype)
    f = graphc.function([x], [T.sort(x), T.argsort(x), *[T.argtopk(x, k) for k in counts]])
    for rows, length in shapes:
        values = awkward(rng, (rows, 2 * length), dtype)[:, ::-2]
        scattered = rng.permutation(rows * length).reshape(rows, length) % 60_000 - 9_999
        for given in (values, scattered.astype(dtype), np.sort(values)[:, ::-1]):
            order = np.argsort(given, -1, "stable")
            ends = [order[:, -k:] if k > 0 else order[:, :-k] for k in counts]
            for got, want in zip(f(given), [np.take_along_axis(given, order, -1), order, *ends]):
                assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_rows_are_alike_on_any_number_of_threads(dtype, threads, rng):
    with graphc.change_flags(mode="NATIVE", threads=threads):
        check_long_rows(dtype, [(1, 40_001), (3, 8_192), (70, 333)], rng, [3, -3])


@pytest.mark.parametrize("dtype", [*discrete_dtypes, "float16"])
def test_long_rows_of_each_dtype_are_cut_into_pieces(dtype, rng):
    with graphc.change_flags(mode="NATIVE", threads=9):
        check_long_rows(dtype, [(1, 30_011)], rng)


def test_long_rows_in_each_kind_of_kernel(kernel_mode, rng):
    with graphc.change_flags(threads=9):
        check_long_rows("float64", [(1, 50_003)], rng, [3])


def test_a_row_that_is_in_order_but_for_one_place():
    x, rising = T.fvector(), np.arange(4_099, dtype="float32")
    with graphc.change_flags(threads=7):
        f = graphc.function([x], T.argsort(x), mode="NATIVE")
    for row in (rising, -rising):
        assert_array_equal(f(row), row.argsort())
        for place in (0, 15, 1_023, 1_024, 4_095, 4_097):
            for source in (place + 1, min(place + 2, 4_098)):
                changed = row.copy()
                changed[place] = row[source] + (source == place + 2) / 2
                assert_array_equal(f(changed), changed.argsort(kind="stable"))


def test_a_sort_keeps_the_bits_of_zeros_and_nans(rng):
    x, values = T.fvector(), awkward(rng, 30_000, "float32")
    with graphc.change_flags(threads=9):
        f = graphc.function([x], T.sort(x), mode="NATIVE")
    assert_array_equal(np.sort(f(values).view("int32")), np.sort(values.view("int32")))
    assert not calls_python(f)


def test_the_reference_sorts_float16_with_many_infinities(rng):
    values = rng.normal(size=30_000).round(1).astype("float16")
    values[::7] = -np.inf
    assert_array_equal(Sort(0).compute(values), np.sort(values.astype("float32")))
    distinct = T.unique(T.as_tensor_variable(values)).eval()
    assert_array_equal(distinct, np.unique(values.astype("float32")).astype("float16"), strict=True)


def test_selections_of_nothing_or_of_more_than_there_is():
    x, k = T.dvector(), T.lscalar()
    f = graphc.function([x, k], [T.topk(x, k), T.topk(x, k).shape], mode="NATIVE")
    for values, count, expected in [([3, 1], 0, []), ([], 2, []), ([3, 1], 5, [1, 3])]:
        assert [y.tolist() for y in f(values, count)] == [expected, [len(expected)]]


@pytest.mark.parametrize("cut", [np.s_[:3], np.s_[1:4], np.s_[-3:], np.s_[-4:-1], 0, -2], ids=str)
def test_an_end_of_a_sort_is_selected(cut, rng):
    x, values = T.dmatrix(), awkward(rng, (3, 9), "float64")
    f = graphc.function([x], [T.argsort(x)[:, cut], T.sort(x)[:, cut]], mode="NUMPY")
    kinds = {type(node.op) for node in f.maker.fgraph.apply_nodes}
    assert ArgTopK in kinds and kinds.isdisjoint({ArgSort, Sort})
    assert_array_equal(f(values)[0], np.argsort(values, -1, "stable")[:, cut])
    assert_array_equal(f(values)[1], np.sort(values)[:, cut])


@pytest.mark.parametrize("dtypes", [("float64", "float32"), ("int8", "uint64")], ids=str)
def test_searches(dtypes, kernel_mode, rng):
    x, v, sorter = T.vector(dtype=dtypes[0]), T.matrix(dtype=dtypes[1]), T.ivector()
    outputs = [T.searchsorted(x[sorter], v), T.searchsorted(x, v, "right", sorter)]
    f = graphc.function([x, v, sorter], outputs)
    for length in (0, 1, 2, 100):
        knots, points = awkward(rng, length, dtypes[0]), awkward(rng, (9, 11), dtypes[1])
        order = knots.argsort().astype("int32")
        for got, side in zip(f(knots, points, order), ("left", "right")):
            assert_array_equal(got, knots.searchsorted(points, side, order), strict=True)
    with pytest.raises(ValueError, match="sorter"):
        f(knots, points, order - length)
    with pytest.raises(ValueError, match="sorter"):
        f(knots, points, order[1:])


def test_a_loop_of_them_and_its_gradient_need_no_python(rng):
    def step(row, state):
        moved = T.sort(state + row)
        picks = T.searchsorted(T.nnet.softmax(moved).flatten().cumsum()[:-1], T.sigmoid(row))
        return moved[picks] / 2 + T.topk(moved, 3).mean() / 9 + T.interp(row, moved, T.sin(moved))

    x, values = T.dmatrix(), rng.normal(size=(6, 50))
    last = graphc.scan(step, x, x[0])[0][-1]
    outputs = [last, graphc.grad(last.sum(), x)]
    f = graphc.function([x], outputs, mode="NATIVE")
    for got, expected in zip(f(values), graphc.function([x], outputs, mode="FAST_COMPILE")(values)):
        np.testing.assert_allclose(got, expected, 1e-9, 1e-12)
    assert not calls_python(f)
