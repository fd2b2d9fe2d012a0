"""C function pointers in this process give what the function gives."""

import ctypes
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, ndimage

import graphc
import graphc.tensor as T
from graphc.errors import NeedsPythonError
from graphc.ifelse import ifelse


def run(entry, arrays, dtypes, sizes=(), state=None, workspace=None):
    results = [np.empty(*pair) for pair in zip(entry.shapes(*sizes), dtypes)]
    arrays = [np.asarray(x, order="C") for x in arrays]
    blocks = [None if x is None else x.ctypes.data for x in (workspace, state)]
    return entry.ctypes(*blocks, *sizes, *(x.ctypes.data for x in arrays + results)), results


def assert_same(f, entry, arrays, sizes=(), **blocks):
    expected = f(*arrays)
    status, results = run(entry, arrays, [y.dtype for y in expected], sizes, **blocks)
    assert status == 0, entry.message(status)
    for result, wanted in zip(results, expected):
        assert result.shape == wanted.shape
        assert_allclose(result, wanted, 1e-11, 1e-12)


def loop(x):
    def step(row, h):
        return ifelse(row.sum() > 0, T.tanh(h + row), h / 2)

    last = graphc.scan(step, x, T.zeros_like(x[0]))[0][-1]
    return [last, graphc.grad(last.sum(), x)]


FORMULAS = {
    "views": lambda x: [x, x.T, x[::-1, 1], x, T.as_tensor_variable(np.arange(3.0))],
    "sizes": lambda x: [x.shape, x.mean(0), T.arange(x.shape[0]) / x.size, x[: x.shape[0] // 2]],
    "products": lambda x: [T.nnet.softmax(x @ np.eye(5, 40)).T @ T.sin(x), x.argmax(1) > 2],
    "loop": loop,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_free_axis_takes_each_of_its_sizes(name, rng):
    x = T.dmatrix("x")
    f = graphc.function([x], FORMULAS[name](x))
    lengths = [1, 2, 7, 64, 301]
    entry = graphc.entry_point(
        f, [np.ones((7, 5))], free_axes={"x": {0: "n"}}, sizes={"n": lengths}
    )
    workspace = entry.workspace()
    for n in lengths + lengths[::-1]:
        assert_same(f, entry, [rng.normal(size=(n, 5))], [n], workspace=workspace)
    with pytest.raises(ValueError, match="not compiled for these sizes"):
        entry.shapes(302)


def test_a_free_size_may_be_zero():
    x = T.dmatrix()
    f = graphc.function([x], [x.sum(1), 2 * x.T])
    entry = graphc.entry_point(f, [np.ones((3, 2))], free_axes={x: {1: "n"}}, sizes={"n": range(3)})
    for n in range(3):
        assert_same(f, entry, [np.ones((3, n))], [n])


def test_by_default_any_size_up_to_the_limit_is_served(rng):
    x, y = T.dvectors("x", "y")
    f = graphc.function([x, y], [x * y, (x - y).sum()])
    entry = graphc.entry_point(f, [np.ones(9)] * 2, free_axes={x: {0: "n"}, 1: {-1: "n"}})
    for n in 1, 3, 63, 1000, 65536:
        assert_same(f, entry, list(rng.normal(size=(2, n))), [n])
    for n in 0, -1, 65537:
        assert entry.ctypes(None, None, n, *[None] * 4) == 1


@pytest.mark.parametrize("mode", ["NUMPY", "FAST_RUN"])
def test_updates_are_simultaneous_and_a_fault_changes_no_state(mode):
    a, b, table = (graphc.shared(np.arange(4.0) + k, name) for k, name in enumerate("abt"))
    i = T.lvector("i")
    updates = {a: b, b: a[::-1] + 1, table: T.inc_subtensor(table[i], 1)}
    f = graphc.function([i], [a[i]], mode, updates=updates)
    entry = graphc.entry_point(f, [[0, 0]])
    state = entry.state()
    for picks in [1, 1], [3, -1]:
        assert_same(f, entry, [np.array(picks)], state=state)
    assert_array_equal(state, entry.state())

    status, _ = run(entry, [np.array([0, 4])], [float], state=state)
    assert "IndexError" in entry.message(status) and "test_entry_points.py" in entry.message(status)
    assert_array_equal(state, entry.state())

    before = table.get_value()
    run(entry, [np.array([2, 2])], [float], state=state)
    entry.store(state)
    assert_array_equal(table.get_value() - before, [0, 0, 2, 0])
    for wrong in None, np.zeros_like(state):
        assert "state" in entry.message(run(entry, [np.array([0, 0])], [float], state=wrong)[0])


def test_a_mutable_argument_is_left_alone():
    x, value = T.dvector(), np.ones(100)
    f = graphc.function([graphc.In(x, mutable=True)], [T.inc_subtensor(x[3], 1)])
    _, (result,) = run(graphc.entry_point(f, [value]), [value], [float])
    assert (result.sum(), value.sum()) == (101, 100)


def test_an_index_may_change_but_not_a_number_that_sizes_follow_from():
    x, i, n = T.dmatrix("x"), T.lscalar("i"), T.iscalar("n")
    f = graphc.function([x, i, n], [T.tile(x[i], 2 * n)])
    value = np.arange(6.0).reshape(3, 2)
    entry = graphc.entry_point(f, [value, 0, 3])
    assert_same(f, entry, [value, np.int64(2), np.int32(3)])
    status, _ = run(entry, [value, np.int64(2), np.int32(4)], [float])
    assert "sizes follow from n, which must be 3" in entry.message(status)


def test_what_needs_python_is_refused_with_its_line():
    x = T.dvector("x")
    doubled = graphc.as_op([T.dvector], [T.dvector])(lambda x: 2 * x)
    for output in doubled(x), x[x > 0], T.arange(x.sum()):
        with pytest.raises(NeedsPythonError, match=r"test_entry_points.py:\d+: for output in"):
            graphc.entry_point(graphc.function([x], output), [np.ones(3)])
    state = graphc.shared(np.ones(2), "state")
    with pytest.raises(NeedsPythonError, match=r"'state'.*changes its shape"):
        graphc.entry_point(graphc.function([x], updates={state: x}), [np.ones(3)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free_axes": {"y": {0: "n"}}}, "no inputs are named 'y'"),
        ({"free_axes": {"x": {2: "n"}}}, "axis 2 is out of bounds"),
        ({"sizes": {"n": [1]}}, "no free axis is named 'n'"),
        ({"free_axes": {"x": {0: "n"}}, "sizes": {"n": []}}, "at least one size"),
        ({"free_axes": {"x": {0: "n"}}, "sizes": {"n": range(10**12)}}, "combinations"),
        ({"free_axes": {"x": {0: "n"}}}, r"at the sizes \{'n': 1\}"),
    ],
)
def test_bad_requests(options, message):
    x = T.dvector("x")
    with pytest.raises((TypeError, ValueError), match=message):
        graphc.entry_point(graphc.function([x], x.reshape((-1, 2))), [np.ones(4)], **options)


def test_threads_call_at_once_and_the_pointer_keeps_its_code(rng):
    x, values = T.dmatrix(), rng.normal(size=(8, 60, 60))
    f = graphc.function([x], T.tanh(x @ x) @ x)
    entry, barrier = graphc.entry_point(f, [values[0]]), threading.Barrier(len(values))
    pointer, workspaces = entry.ctypes, [entry.workspace() for _ in values]
    del entry, f
    gc.collect()

    def work(value, workspace):
        result = np.empty_like(value)
        barrier.wait()
        for _ in range(200):
            assert not pointer(workspace.ctypes.data, None, value.ctypes.data, result.ctypes.data)
            assert_allclose(result[-1], np.tanh(value[-1] @ value) @ value, 1e-9, 1e-9)

    with ThreadPoolExecutor(len(values)) as pool:
        list(pool.map(work, values, workspaces))


@pytest.mark.skipif(sys.platform == "win32", reason="it starts a POSIX thread")
def test_a_call_does_not_wait_for_the_gil():
    """A thread of the system's, which has no Python state, runs it while this one holds the GIL."""
    libc, total = ctypes.PyDLL(None), graphc.shared(1.0)
    entry = graphc.entry_point(graphc.function([], total, updates={total: total + 2}), [])
    state, thread = entry.state(), ctypes.c_void_p()
    closure = entry.loaded.closure(state.ctypes.data, [(2, 0)], 1)
    start, data = (ctypes.c_void_p(x) for x in (entry.loaded.callback("of_scalar"), closure))
    assert not libc.pthread_create(ctypes.byref(thread), None, start, data)
    assert not libc.pthread_join(thread, None)
    entry.store(state)
    assert total.get_value() == 3


def test_scipy_calls_it():
    x, y, v, scale = T.dscalar(), T.dscalar(), T.dvector(), graphc.shared(2.0)

    def callable_for(inputs, output, examples, *signature):
        f = graphc.function(inputs, output)
        return graphc.entry_point(f, examples).low_level_callable(*signature)

    bell = callable_for([x], scale * T.exp(-x * x), [0.0])
    plane = callable_for([x, y], x * y * y, [0.0, 0.0])
    window = callable_for([v], v.std(), [np.ones(9)], "int (double *, intptr_t, double *, void *)")
    gc.collect()
    assert_allclose(integrate.quad(bell, -np.inf, np.inf)[0], 2 * np.sqrt(np.pi))
    assert_allclose(integrate.nquad(plane, [(0, 1), (0, 3)])[0], 4.5)
    assert_allclose(integrate.quad(plane, 0, 1, args=(3,))[0], 4.5)
    image = np.arange(30.0).reshape(5, 6) ** 2
    assert_allclose(*(ndimage.generic_filter(image, each, 3) for each in (window, np.std)))
    with pytest.raises(TypeError, match="one float64 number"):
        callable_for([v], v, [np.ones(3)])


def test_rows_of_any_length_are_sorted(rng):
    x = T.dvector("x")
    f = graphc.function([x], [T.sort(x), T.argsort(x)])
    entry = graphc.entry_point(f, [np.zeros(8)], free_axes={"x": {0: "n"}})
    for n in (1, 33, 5003):
        assert_same(f, entry, [rng.normal(size=n).round(1)], [n])
