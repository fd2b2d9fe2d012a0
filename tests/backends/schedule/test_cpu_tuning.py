"""The CPU's schedules for particular kinds of loop: that each is chosen, and gives NumPy's values."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.ir.program.steps import Launch, Repeat, all_steps
from tests.backends.native.test_many_cores import plan


def compiled(formula, *arrays):
    """Return the result, and the text of the kernels."""
    inputs = [T.tensor(x.dtype.name, [False] * x.ndim) for x in arrays]
    f = graphc.function(inputs, formula(*inputs))
    return f(*arrays), f.kernel_ir()


def integers(rng, shape, dtype="float32"):
    """Small ones, whose sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


DISTANCES = {
    "manhattan": lambda a, b: abs(a[:, None] - b[None]).sum(2),
    "squared": lambda a, b: ((a[:, None] - b[None]) ** 2).sum(2),
    "chebyshev": lambda a, b: abs(a[:, None] - b[None]).max(2),
}


@pytest.mark.parametrize("name", DISTANCES)
def test_rows_that_share_an_operand_are_reduced_together(name, kernel_mode, rng):
    a, b = integers(rng, (67, 131)), integers(rng, (1101, 131))
    a[3, 5], b[-1, -1] = np.nan, np.inf
    got, text = compiled(DISTANCES[name], a, b)
    np.testing.assert_array_equal(got, DISTANCES[name](a, b))
    assert "UnrollAndJam" in text


def test_terms_in_float64_keep_the_accuracy_of_a_sum(rng):
    x, ones = np.tile(np.float32([2**25, 1, 1, 1, -(2**25), 1]), (300, 50)), np.ones(300, "float32")
    got, text = compiled(lambda x, w: (x * w).sum(1), x, ones)
    assert (got == 200).all() and "muladd" in text


def test_a_difference_of_rounded_values_stays_in_float32(rng):
    x = rng.random(100_000, "float32")
    got, _ = compiled(lambda x, y: ((x * x - y) ** 2).sum(), x, x * x)
    assert got == 0


def test_a_users_float64_terms_are_rounded_before_they_are_added(rng):
    _, text = compiled(lambda x, y: (x * y).sum(1), rng.random((300, 300)), rng.random((300, 300)))
    assert "muladd" not in text


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "bfloat16", "bool"])
def test_a_transposed_operand_is_turned_over_in_blocks(dtype, kernel_mode, rng):
    f = graphc.function(xs := [T.tensor(dtype, [False] * 3) for _ in "ab"], xs[0] + xs[1].mT)
    for shape in (1, 131, 200), (3, 64, 127), (2, 17, 1025), (1, 1000, 33):
        a, b = integers(rng, shape, dtype), integers(rng, (shape[0], *shape[:0:-1]), dtype)
        np.testing.assert_array_equal(f(a, b), a + b.mT)
    assert "TransposeViaPrivate" in f.kernel_ir()


def test_axes_are_reversed_in_blocks_too(kernel_mode, rng):
    a, b = integers(rng, (70, 5, 90)), integers(rng, (90, 5, 70))
    got, text = compiled(lambda a, b: a * b.T, a, b)
    np.testing.assert_array_equal(got, a * b.T)
    assert "TransposeViaPrivate" in text


@pytest.mark.parametrize(("rows", "fetching"), [(3, "SplitCyclic"), (7, "FetchNextBand"), (12, "")])
def test_a_few_rows_read_a_large_matrix_in_bands(rows, fetching, kernel_mode, rng):
    x, w = integers(rng, (rows, 301)), integers(rng, (301, 5501), "float16")
    got, text = compiled(T.dot, x, w)
    np.testing.assert_array_equal(got, x @ w.astype("float32"))
    assert fetching in text and "panel" not in text


def test_a_tall_matrix_and_ten_columns_take_tiles(rng):
    a, b = integers(rng, (3000, 784)), integers(rng, (784, 10))
    got, text = compiled(T.dot, a, b)
    np.testing.assert_array_equal(got, a @ b)
    assert "panel" in text


@pytest.mark.parametrize("orders", ["CC", "FC", "CF"])
@pytest.mark.parametrize("shape", [(70, 130, 90), (13, 1030, 33), (20, 77, 40), (900, 700, 400)])
@graphc.change_flags({"native.flush_bfloat16": True})
def test_a_product_of_bfloat16_sums_in_float32(shape, orders, rng):
    sizes = zip([shape[:2], shape[1:]], orders)
    a, b = (np.asarray(integers(rng, size), "bfloat16", order) for size, order in sizes)
    for left, right in (a, b), (a[:, 1:-1], b[1:-1]):
        exact = left.astype("float32") @ right.astype("float32")
        np.testing.assert_array_equal(compiled(T.dot, left, right)[0], exact.astype("bfloat16"))


def test_every_float16_is_loaded_and_stored_unchanged(kernel_mode):
    every = np.arange(1 << 16, dtype="uint16").view("float16")
    wide, _ = compiled(lambda x: x.astype("float32"), every)
    np.testing.assert_array_equal(wide, every.astype("float32"))
    np.testing.assert_array_equal(compiled(lambda x: x.astype("float16"), wide)[0], every)


@pytest.mark.parametrize("order", "CF")
def test_many_blocks_of_rows_share_the_packed_panels(order, kernel_mode, rng):
    a, b = integers(rng, (2, 3201, 70)), np.asarray(integers(rng, (2, 70, 1100)), order=order)
    got, text = compiled(T.matmul, a, b)
    np.testing.assert_array_equal(got, a @ b)
    assert "all_panels[" in text


@pytest.mark.parametrize("side", [17, 45, 70, 130])
@pytest.mark.parametrize("filters", [3, 7])
def test_a_few_filters_read_their_windows_where_they_lie(side, filters, kernel_mode, rng):
    x, w = integers(rng, (2, 5, 40, side + 2)), integers(rng, (filters, 5, 3, 3))
    got, text = compiled(lambda x, w: T.nnet.conv2d(x, w, filter_flip=False) + 1, x, w)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    np.testing.assert_array_equal(got, np.einsum("bcyxij,fcij->bfyx", windows, w) + 1)
    assert "corner" in text or side == 17


def launches_in_a_step(formula, *arrays):
    steps, _ = plan(formula, arrays, 2)
    loop = next(x for x in all_steps(steps) if isinstance(x, Repeat))
    return [x for x in all_steps(loop.body) if isinstance(x, Launch) and not x.blocks]


def iterated(step, start, count=5):
    if isinstance(start, np.ndarray):
        return iterated(step, step(start), count - 1) if count else start
    return graphc.scan(step, None, start, n_steps=count)[0][-1]


@pytest.mark.parametrize("shape", [(50,), (401,), (24, 100)])
@pytest.mark.parametrize("order", "CF")
def test_a_loop_packs_its_weights_once(shape, order, rng):
    def formula(w, h):
        return iterated(lambda h: (h @ w) % 7, h)

    w, h = np.asarray(integers(rng, shape[-1:] * 2), order=order), integers(rng, shape)
    np.testing.assert_array_equal(compiled(formula, w, h)[0], formula(w, h))
    read = {x.memory.kind.name for step in launches_in_a_step(formula, w, h) for x in step.reads}
    assert "ARGUMENT" not in read


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_a_loop_reads_large_narrow_weights_as_they_are(dtype, rng):
    def formula(w, h):
        return iterated(lambda h: (h @ w.astype("float32")) % 7, h)

    w, h = integers(rng, (900, 900), dtype), integers(rng, 900)
    np.testing.assert_array_equal(compiled(formula, w, h)[0], formula(w, h))
    largest = max(x.nbytes for step in launches_in_a_step(formula, w, h) for x in step.reads)
    assert largest == w.nbytes


def smoothed(u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


@pytest.mark.parametrize("is_on_zeros", [False, True])
def test_a_stencil_in_a_loop_takes_two_launches_a_step(is_on_zeros, rng):
    def formula(u):
        return iterated(lambda u: T.set_subtensor(base(u)[1:-1, 1:-1], smoothed(u)), u)

    base, expected = T.zeros_like if is_on_zeros else lambda u: u, integers(rng, (90, 70))
    got, _ = compiled(formula, start := expected.copy())
    for _ in range(5):
        inside = smoothed(expected)
        expected *= not is_on_zeros
        expected[1:-1, 1:-1] = inside
    np.testing.assert_array_equal(got, expected)
    assert len(launches_in_a_step(formula, start)) == 2


def test_parts_are_computed_where_they_are_joined(rng):
    def formula(a, b):
        return T.concatenate([a * a + b, a - 2 * b], axis=1)

    a, b = integers(rng, (90, 70)), integers(rng, (90, 70))
    np.testing.assert_array_equal(compiled(formula, a, b)[0], np.hstack([a * a + b, a - 2 * b]))
    c = integers(rng, (92, 70))
    got, text = compiled(lambda a, b, c: T.inc_subtensor(T.exp(c * 0)[1:-1], a * b), a, b, c)
    np.testing.assert_array_equal(got, 1 + np.pad(a * b, [(1, 1), (0, 0)]))
    assert text.count("kernel ") == 2


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_running_sums_on_any_number_of_cores(dtype, threads, rng):
    with graphc.change_flags(threads=threads):
        for shape, axis in ((200_003,), 0), ((3, 70_001), 1), ((70_001, 3), 0), ((41, 3000), 1):
            x = integers(rng, shape, dtype)
            got, _ = compiled(lambda x, axis=axis: x.cumsum(axis), x)
            np.testing.assert_array_equal(got, x.cumsum(axis))


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_scatters_on_any_number_of_cores(dtype, threads, rng):
    def formula(table, amounts, rows, columns):
        return T.inc_subtensor(table[rows, columns], amounts)

    with graphc.change_flags(threads=threads):
        for picks, row in ((300_001,), ()), ((40_001,), (9,)), ((701, 300), ()):
            table, amounts = integers(rng, (11, 5, *row), dtype), integers(rng, picks + row, dtype)
            rows, columns = rng.integers(-11, 11, picks), rng.integers(0, 5, (1, *picks[1:]))
            columns = np.broadcast_to(columns, picks)
            np.add.at(expected := table.copy(), (rows, columns), amounts)
            np.testing.assert_array_equal(
                compiled(formula, table, amounts, rows, columns)[0], expected
            )
        rows[350, 7] = 11
        with pytest.raises(IndexError):
            compiled(formula, table, amounts, rows, columns)


def test_a_running_sum_of_weights_never_falls(rng):
    weights = rng.random(300_001) * (rng.random(300_001) < 0.3)
    with graphc.change_flags(threads=7):
        got, text = compiled(T.cumsum, weights)
    np.testing.assert_allclose(got, weights.cumsum(), 1e-12)
    assert (np.diff(got) >= 0).all() and text.count("kernel ") > 1


@pytest.mark.parametrize("shape", [(1, 64), (1, 1)])
def test_a_running_sum_of_one_term(shape, rng):
    x = rng.random(shape)
    np.testing.assert_array_equal(compiled(lambda x: x.cumsum(0), x)[0], x)


def test_a_part_is_not_permuted_in_place(rng):
    start = integers(rng, (20, 20, 33))
    state = graphc.shared(start)
    part = state[:, :, 1:]
    graphc.function([], updates={state: T.set_subtensor(part, (2 * part + 1).swapaxes(0, 1))})()
    start[:, :, 1:] = (2 * start[:, :, 1:] + 1).swapaxes(0, 1)
    np.testing.assert_array_equal(state.get_value(), start)


def test_a_branch_in_a_loop_packs_nothing(rng):
    def formula(w, h):
        return iterated(lambda h: graphc.ifelse(h.sum() > 0, (h @ w) % 7, h + 1), h)

    w, h = integers(rng, (100, 100)), integers(rng, 100)
    assert max(y.size for x in launches_in_a_step(formula, w, h) for y in x.writes) < w.size


def test_narrow_weights_are_not_padded_to_whole_panels(rng):
    def formula(w, h):
        return iterated(lambda h: T.tile(h @ w, (1, 1, 9))[..., :17], h)

    w, h = np.zeros((4000, 17, 2), "float32"), np.zeros((4000, 3, 17), "float32")
    assert max(y.nbytes for x in launches_in_a_step(formula, w, h) for y in x.reads) <= 2 * h.nbytes


def test_a_product_of_bfloat16_keeps_subnormals():
    a, b = np.full((70, 64), 2.0**-130, "bfloat16"), np.full((64, 90), 2.0**100, "bfloat16")
    assert (compiled(T.dot, a, b)[0] == 2.0**-24).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scatter_in_parts_keeps_the_signs_of_zeros(dtype):
    table, at = np.array([-0.0, 0.0, -0.0, -0.0], dtype), np.repeat([2, 3], 200_000)
    amounts = np.repeat([0, 1, -1], [200_000, 100_000, 100_000]).astype(dtype)
    with graphc.change_flags(threads=7):
        got, _ = compiled(lambda x, y, at: T.inc_subtensor(x[at], y), table, amounts, at)
    assert not got.any() and np.signbit(got).tolist() == [True, False, False, False]
