"""Calling functions: their options, their promises, and what they say about mistakes."""

import copy
import gc
import multiprocessing
import operator
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import In


def test_names_defaults_dicts_and_givens():
    x, y, z = T.dscalars("x", "y", "z")
    f = graphc.function(
        [x, In(y, name="step", value=2.0, update=y + 1)], {"sum": x + y + z}, givens={z: 10 * x}
    )
    assert [f(1)["sum"], f(x=1)["sum"], f(1, step=0)["sum"], f["step"]] == [13, 14, 11, 1]


def test_copy_swaps_state_and_default_updates_can_be_left_out():
    a, b = graphc.shared(1), graphc.shared(10)
    a.default_update = a + 1
    f = graphc.function([], a * 2)
    assert [f(), f.copy(swap={a: b})(), f.copy(delete_updates=True)()] == [2, 20, 4]
    graphc.function([], a, no_default_updates=True)()
    assert (a.get_value(), b.get_value()) == (2, 11)


def test_a_borrowed_value_is_never_overwritten():
    start = np.ones(5)
    s, x = graphc.shared(start, borrow=True), T.dvector()
    graphc.function([x], updates={s: s + x[::-1]})(start)
    assert (start.tolist(), s.get_value().tolist()) == ([1] * 5, [2] * 5)


def test_a_bad_index_leaves_two_tables_unchanged(backend_mode):
    tables, i, j = [graphc.shared(np.zeros((4, 3))) for _ in range(2)], T.lvector(), T.lvector()
    f = graphc.function(
        [i, j], updates=[(t, T.inc_subtensor(t[k], 1)) for t, k in zip(tables, (i, j))]
    )
    for bad in (([0, 1], [0, 4]), ([0, -5], [1, 1])):
        with pytest.raises(IndexError):
            f(*bad)
    f([1, 1], [2])
    assert [t.get_value()[:, 0].tolist() for t in tables] == [[0, 2, 0, 0], [0, 0, 1, 0]]


def test_a_moving_slice_needs_no_new_plan():
    data, i = graphc.shared(np.arange(100.0)), T.lscalar()
    f = graphc.function([i], (data[i * 5 : (i + 1) * 5] * 2).sum())
    assert [f(k) for k in range(20)] == [20 + 50 * k for k in range(20)]
    assert all(len(programs.variants) == 1 for programs in f.linked.programs)


def test_what_users_pass():
    class Producer:
        def __dlpack__(self, **options):
            return np.arange(3.0).__dlpack__(**options)

        def __dlpack_device__(self):
            return np.arange(3.0).__dlpack_device__()

    packed = np.zeros(3, "u1,f8")
    packed["f1"] = [0, 1, 2]
    x = T.dvector()
    f = graphc.function([x], np.ones(3) * np.exp(x))
    for value in ([0, 1, 2], range(3), Producer(), np.ma.arange(3), packed["f1"]):
        np.testing.assert_allclose(f(value), np.exp([0, 1, 2]))


def test_python_functions_as_ops_and_test_values():
    double = graphc.as_op(T.dvector, T.dvector)(lambda v: v * 2)
    with graphc.change_flags(compute_test_value="raise"):
        x = T.dvector()
        x.tag.test_value = [1.0]
        assert (double(x) + 1).tag.test_value == 3
        with pytest.raises(ValueError, match="test value"):
            T.dvector() + 1


def test_threads_lose_no_updates():
    a, b = graphc.shared(0), graphc.shared(0)
    steps = [
        graphc.function([], updates=pairs)
        for pairs in ([(a, a + 1), (b, b + 1)], [(b, b + 1), (a, a + 1)])
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda step: [step() for _ in range(2000)], steps * 2))
    finally:
        sys.setswitchinterval(interval)
    assert (a.get_value(), b.get_value()) == (8000, 8000)


def test_a_spawned_child_runs_a_pickled_function():
    x = T.dvector()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(operator.call, (graphc.function([x], x.sum()), [1, 2])) == 3


def test_an_interrupt_leaves_the_function_usable():
    x, values = T.dvector(), np.ones(10**6)
    f = graphc.function([x], T.exp(x - 1).sum())
    f(values)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.linspace(1e-4, 3e-3, 20):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay, 2)  # a finalizer would swallow one
            while True:
                f(values)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(f, values).result(60) == 10**6


def test_memory_is_flat_over_many_calls_and_shapes():
    x, data = T.dvector(), np.ones(12_000)
    with graphc.change_flags(plan_megabytes=2):
        f = graphc.function([x], T.tanh(x).sum(), mode="OPENCL")
    counts = []
    for sizes in (range(100, 1000), [*range(1000, 11_000), *[500] * 100_000]):
        for size in sizes:
            f(data[:size])
        gc.collect()
        counts.append(sys.getallocatedblocks())
    assert counts[1] - counts[0] < 5000


def test_copies_and_pickles_keep_shared_intermediates():
    x = T.dscalar("x")
    y = T.exp(x)
    for x2, y2, z2 in (copy.deepcopy((x, y, y * y)), pickle.loads(pickle.dumps((x, y, y * y)))):
        assert graphc.grad(z2, y2).eval({x2: 0}) == 2


x, v, s = T.fmatrix("x"), T.fvector("v"), graphc.shared(np.float32(0), "s")
ONES, function = np.ones((2, 3), "float32"), graphc.function
MISTAKES = {
    "T.switch": lambda: bool(x > 0),
    "T.set_subtensor": lambda: operator.setitem(x, 0, 1),
    r"is symbolic.*\.eval": lambda: float(x),
    r"'x'.*test_function.py.*astype\('float32'\)": lambda: function([x], x)(np.ones((2, 2))),
    "expected 2 dimensions": lambda: function([x], x)(ONES[0]),
    "ragged": lambda: function([x], x)([[1], [1, 2]]),
    "masked": lambda: function([v], v)(np.ma.masked_equal(ONES[0], 1)),
    "symbolic variable": lambda: function([x], x)(x),
    "only if its variable is broadcastable": lambda: function([x], x + x[:1])(ONES),
    r"(?s)do not line up.*built at .*test_function.py.*shape \(2, 3\)": lambda: function(
        [x], x.dot(x)
    )(ONES),
    "must be a scalar.*sum": lambda: graphc.grad(x, x),
    "does not depend on 'v'": lambda: graphc.grad(x.sum(), v),
    "update of 's'.*astype": lambda: function([], updates={s: s + np.float64(0.1)}),
    "only a shared variable": lambda: function([x], updates={x: x}),
    "did you mean 'FAST_RUN'": lambda: function([x], x, mode="FASTRUN"),
    "did you mean 'fusion'": lambda: graphc.Mode().excluding("fuson"),
    "did you mean 'floatX'": lambda: setattr(graphc.config, "floatx", "float32"),
    "'v'.*not an input": lambda: function([x], x + v),
    "nothing needs input 1, 'v'": lambda: function([x, v], x),
    "must be a list": lambda: function(x, x),
    "is an input already": lambda: function([s], s),
    "missing, for 'x'": lambda: function([x], x)(),
    "got 2 arguments": lambda: function([x], x)(ONES, ONES),
    "keep its dtype and rank": lambda: graphc.scan(lambda h: h + v, None, np.float32(0), n_steps=2),
    "have 2 channels": lambda: T.nnet.conv2d(np.ones((1, 2, 4, 4)), np.ones((1, 3, 2, 2))).eval(),
    "larger than the padded image": lambda: T.nnet.conv2d(
        np.ones((1, 2, 2, 2)), np.ones((1, 2, 3, 3))
    ).eval(),
    "column 7": lambda: T.from_expression("in0 + * 2", x),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_explained(message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        MISTAKES[message]()


def test_two_fills_in_one_node_keep_their_own_values():
    m, r = T.dmatrix(), T.drow()
    joined = T.concatenate([T.fill(m, r), T.fill(m, T.fill(r, r.sum()) + r[:, ::-1])], axis=1)
    assert joined.eval({m: np.zeros((1, 2)), r: [[1, 2]]}).tolist() == [[1, 2, 5, 4]]


def test_threads_run_different_kernels_at_once():
    def work(size):
        x, data = T.dvector(), np.arange(float(size))
        f = graphc.function([x], [x * 2 + size, (x * x).sum()], mode="OPENCL")
        for _ in range(200):
            line, total = f(data)
            assert (line[-1], total) == (3 * size - 2, (size - 1) * size * (2 * size - 1) // 6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [301, 2003, 200_003, 250_001]))


def test_threads_share_a_function_at_different_sizes():
    x = T.dvector()
    f = graphc.function([x], [x * 2 + x[::-1], T.exp(x - x.max()).sum()])

    def work(job):
        size, shift = job
        data = np.arange(float(size)) + shift
        for _ in range(1000):
            line, total = f(data)
            assert (line == data * 2 + data[::-1]).all()
            assert total == pytest.approx(np.exp(data - data.max()).sum())

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, [(3, 0), (3, 7), (900, 0), (900, 7)]))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("view", [lambda s: s, lambda s: s[::-1], lambda s: s.reshape((-1,))])
@pytest.mark.parametrize("updates_too", [False, True])
def test_a_borrowed_result_may_be_passed_to_an_update(view, updates_too, backend_mode):
    s, x = graphc.shared(np.arange(5000.0)), T.dvector()
    value = s + 1 if updates_too else s
    lend = graphc.function([], graphc.Out(view(value), borrow=True), updates={s: value})
    step = graphc.function([x], updates={s: s + x[::-1]})
    for _ in range(2):
        lent = lend()
        expected = s.get_value() + lent[::-1]
        step(lent)
        np.testing.assert_array_equal(s.get_value(), expected)
