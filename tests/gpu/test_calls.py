"""What a call asks of the device: waits and bytes, with loops, choices and faults."""

import copy
import dataclasses

import numpy as np
import pyopencl.array
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse


@pytest.fixture
def counted(gpu):
    """Call a function that has been called before. Return its results, waits and bytes moved."""

    def call(f, *arguments):
        before = copy.copy(gpu.counts)
        results = f(*arguments)
        return results, gpu.counts.waits - before.waits, gpu.counts.bytes_moved - before.bytes_moved

    return call


def both(inputs, outputs):
    return graphc.function(inputs, outputs), graphc.function(inputs, outputs, "FAST_COMPILE")


def test_a_recurrent_step_waits_once_and_moves_only_its_batch_and_loss(counted, rng):
    tokens, labels = T.lmatrix(), T.lvector()
    shapes = (30, 8), (8, 8), (8, 5)
    table, u, v = weights = [graphc.shared(rng.random(shape, "float32") / 9) for shape in shapes]
    states, _ = graphc.scan(
        lambda x, h: T.tanh(x + h @ u), table[tokens], T.zeros((tokens.shape[1], 8), "float32")
    )
    loss = -T.log(T.nnet.softmax(states[-1] @ v))[T.arange(labels.shape[0]), labels].mean()
    updates = [(w, w - np.float32(0.1) * graphc.grad(loss, w)) for w in weights]
    step = graphc.function([tokens, labels], loss, updates=updates)
    batch = rng.integers(0, 30, (12, 40)), rng.integers(0, 5, 40)
    first = step(*batch)
    second, waits, moved = counted(step, *batch)
    assert second < first
    assert (waits, moved) == (1, sum(x.nbytes for x in (*batch, first)))


@pytest.mark.parametrize("picks", [3, 100])
@pytest.mark.parametrize("bad", [7, -8, 2**32])
def test_a_bad_index_changes_no_shared_value(picks, bad, gpu):
    table, square = (graphc.shared(np.ones(shape, "float32")) for shape in ((7, 3), (20, 20)))
    i, j = T.lvectors(2)
    updates = {square: square @ square.T, table: T.inc_subtensor(table[j], 1)}
    f = graphc.function([i, j], table[i].sum(), updates=updates)
    good = np.zeros(picks, "int64")
    for arguments in ([good, np.append(good[1:], bad)], [np.append(good[1:], bad), good]):
        with pytest.raises(IndexError):
            f(*arguments)
        assert (table.get_value() == 1).all() and (square.get_value() == 1).all()
    assert f(good, good) == 3 * picks
    assert (table.get_value()[0, 0], square.get_value()[0, 0]) == (1 + picks, 20)


@pytest.mark.parametrize("size", [2, 40])
def test_choices_in_a_loop_are_made_on_the_device(size, counted, rng):
    def step(x):
        smaller = ifelse(x.max() > 2, x / 3, x - x.mean(0))
        return ifelse(x.mean() > 0.75, smaller, T.tanh(x @ x.T) + 2 * x)

    x = T.fmatrix()
    f, plain = both([x], graphc.scan(step, outputs_info=x, n_steps=9)[0])
    f(value := rng.random((size, size), "float32"))
    got, waits, _ = counted(f, value)
    assert_allclose(got, plain(value), 1e-3, 1e-4)
    assert waits == 1


def test_the_side_that_is_not_taken_cannot_fault(gpu):
    x, i = T.fvector(), T.lvector()
    f = graphc.function([x, i], ifelse(x.sum() > 0, x[i].sum(), x.min()))
    value, outside = -np.arange(1, 99, dtype="float32"), np.arange(100)
    assert f(value, outside) == -98
    with pytest.raises(IndexError):
        f(-value, outside)
    assert f(-value, outside * 0) == 100


@pytest.mark.parametrize(("size", "steps", "most_waits"), [(2, 70, 1), (99, 5, 2), (99, 70, 5)])
def test_a_loop_stops_on_the_device(size, steps, most_waits, counted):
    x = T.fvector()
    stack, _ = graphc.scan(
        lambda x: (x + 1, graphc.until((x + 1).max() >= steps)), outputs_info=x, n_steps=10**5
    )
    last, every = graphc.function([x], stack[-1]), graphc.function([x], stack)
    last(start := np.zeros(size, "float32")), every(start)
    got, waits, moved = counted(last, start)
    assert_array_equal(got, start + steps)
    assert waits <= most_waits and moved == 2 * start.nbytes
    got, waits, _ = counted(every, start)
    assert_array_equal(got, start + np.arange(1, steps + 1)[:, None])
    assert waits <= 2 * most_waits + 1


def test_loops_that_stop_may_nest(gpu):
    def halved(x):
        inner, _ = graphc.scan(
            lambda y: (y / 2, graphc.until(y.max() < 2)), outputs_info=x, n_steps=10**6
        )
        return inner[-1]

    def step(x):
        return 2 * x + halved(x), graphc.until(x.sum() > 9999)

    x = T.fvector()
    f, plain = both([x], graphc.scan(step, outputs_info=x, n_steps=10**6)[0][-1])
    value = np.linspace(1, 2, 50, dtype="float32")
    assert_allclose(f(value), plain(value), 1e-5)


def test_an_index_that_the_device_computes_stays_there(counted, rng):
    def step(h, visits, table):
        best = h.argmax()
        return T.tanh(h / 2 + table[best, 1:]), T.inc_subtensor(visits[best], 1)

    h, table = T.fvector(), T.fmatrix()
    stacks, _ = graphc.scan(step, None, [h, T.zeros_like(h)], table, n_steps=20)
    f, plain = both([h, table], [x[-1] for x in stacks])
    f(*(values := (rng.random(30, "float32"), rng.standard_normal((30, 31), "float32"))))
    got, waits, _ = counted(f, *values)
    assert_allclose(got, plain(*values), 1e-4, 1e-6)
    assert waits == 1


def test_such_an_index_changes_no_shared_value_if_it_is_bad(gpu):
    x, counts, total = T.fvector(), *[graphc.shared(np.zeros(3, "float32")) for _ in range(2)]
    updates = {total: total + x[:3], counts: T.inc_subtensor(counts[x.argmax()], 1)}
    f = graphc.function([x], updates=updates)
    f(np.float32([0, 1, 0, 0]))
    with pytest.raises(IndexError):
        f(np.float32([1, 1, 1, 2]))
    assert counts.get_value().tolist() == total.get_value().tolist() == [0, 1, 0]


@pytest.mark.parametrize("shape", [(3, 3), (300, 12, 12), (40, 40)], ids=str)
def test_factors_stay_on_a_device_that_has_float64(shape, gpu, counted, rng):
    x, ridge = T.tensor("float32", (False,) * len(shape)), T.fscalar()
    square = x @ T.swapaxes(x, -1, -2) + ridge * T.eye(shape[-1], dtype="float32")
    lower = T.linalg.cholesky(square)
    f, plain = both([x, ridge], 2 * T.linalg.solve_triangular(lower, lower, lower=True) + lower)
    f(value := rng.standard_normal(shape, "float32"), 1)
    got, waits, moved = counted(f, value, 1)
    assert_allclose(got, plain(value, 1), 1e-3, 1e-4)
    assert (waits, moved // value.nbytes) == ((1, 2) if gpu.limits.fp64 else (2, 5))
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        f(value, -999)


def test_views_of_a_device_array_at_each_alignment(gpu, rng):
    x, value = T.fmatrix(), rng.random((260, 264), "float32")
    f, held = graphc.function([x], [2 * x, x.max(0), x.max(1)]), graphc.to_device(value)
    for key in (np.s_[:, :260], np.s_[:, 1:261], np.s_[:, 4:], np.s_[:, :259]):
        part = value[key]
        for got, expected in zip(f(held[key]), [2 * part, part.max(0), part.max(1)]):
            assert_array_equal(got, expected)


def test_a_strided_array_of_doubles_needs_no_float64(gpu):
    x, value = T.dmatrix(), np.arange(12.0).reshape(3, 4) / 7
    got = graphc.function([x], T.exp(x))(graphc.to_device(value)[::2, 1::2])
    assert_allclose(got, np.exp(value[::2, 1::2]), 1e-14)


def test_a_subclass_of_the_device_array_is_one(gpu):
    class Tagged(pyopencl.array.Array):
        pass

    (held := Tagged(gpu.queue, 3, "float32")).set(np.float32([1, 2, 3]))
    x = T.fvector()
    assert graphc.function([x], 2 * x)(held).tolist() == [2, 4, 6]
    assert graphc.to_host(held).tolist() == [1, 2, 3]


def test_a_kernel_may_allow_smaller_groups_than_its_device(gpu, monkeypatch, rng):
    monkeypatch.setattr(gpu, "limits", dataclasses.replace(gpu.limits, group_limit=256))
    monkeypatch.setattr(gpu, "group_limit_of", lambda kernel: 24)
    x, value = T.fmatrix(), rng.integers(0, 9, (70, 70)).astype("float32")
    f = graphc.function([x], (x @ x + x.T).sum(1))
    assert_array_equal(f(value), (value @ value + value.T).sum(1))
    assert max(launch.group_size for launch in f.launches()) == 16


def test_native_code_waits_for_a_download_that_only_a_later_kernel_reads(gpu, rng):
    """Without float64, the device makes the mask, and the host all else."""
    x = T.dmatrix()
    places = T.arange(x.shape[0])
    scores = T.switch(places[:, None] >= places, x @ x.T, -1e9)
    f, plain = both([x], T.nnet.softmax(scores) @ x)
    value = rng.normal(size=(1301, 3))
    assert_allclose(f(value), plain(value), 1e-9, 1e-12)


def test_norms_ties_and_repeats_need_no_trip_to_the_host(counted, rng):
    x, picks = T.fmatrix(), T.lvector()
    w = graphc.shared(np.float32(1e25) * rng.integers(-2, 3, (70, 50)).astype("float32"))
    cost = T.linalg.norm(w) + w.std(1).sum() + w.max(1).sum() + (x[picks].set(w) * 0.5).sum()
    f, plain = both([x, picks], graphc.grad(cost, w))
    f(*(given := (np.zeros((9, 50), "float32"), rng.integers(-9, 9, 70))))
    slope, waits, moved = counted(f, *given)
    assert_allclose(slope, plain(*given), 1e-5, 1e-6)
    assert waits == 1
    assert moved < 1.5 * slope.nbytes


def test_a_shared_value_that_is_only_written_stays_on_the_device(counted):
    x, y = (graphc.shared(np.zeros(1000, "float32")) for _ in range(2))
    (f := graphc.function([], updates={y: x + 1}))()
    assert counted(f)[1:] == (1, 0) and y.get_value().all()


@pytest.mark.parametrize("gpu", ["large"], indirect=True)
def test_large_transfers_go_through_pinned_memory_that_is_made_once(gpu, monkeypatch, counted, rng):
    monkeypatch.setattr(gpu, "limits", dataclasses.replace(gpu.limits, pins_memory=True))
    gpu.pinned_pool.clear()
    x = T.fmatrix()
    with graphc.change_flags(threads=4):
        f = graphc.function([x], [x.T + 1, 2 * x, x.max()])
    values = [rng.standard_normal((1025, 1024), "float32") for _ in range(2)]
    first, held = f(values[0]), gpu.pinned_pool.held
    second, waits, _ = counted(f, values[1])
    for value, results in zip(values, (first, second)):
        for result, expected in zip(results, (value.T + 1, 2 * value, value.max())):
            np.testing.assert_array_equal(result, expected)
    assert waits == 1
    assert gpu.pinned_pool.held == held >= 3 * values[0].nbytes


def test_a_merged_branch_may_read_an_index(gpu):
    def step(i, marks):
        marks = ifelse(T.eq(i % 3, 2), marks[i].set(True), marks)
        return marks, graphc.until(marks[i])

    start = T.vector(dtype="bool")
    f = graphc.function([start], graphc.scan(step, T.arange(start.shape[0]), start)[0][-1])
    assert np.flatnonzero(f(np.zeros(9, bool))).tolist() == [2]
