"""Loops and choices that run with no Python between their steps, whatever their bodies hold."""

import signal
import sys

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.tensor.random import RandomStreams


def positions(xs):
    return T.arange(xs.shape[0])


def factorizations(xs, m):
    def step(x, a):
        spread = a @ a.T + T.identity_like(a)
        root = T.linalg.cholesky(spread)
        white = T.linalg.solve_triangular(root, x, lower=True)
        cost = white @ T.linalg.solve(spread + m / 9, x) + T.linalg.slogdet(spread)[1]
        return T.tanh(T.linalg.inv(spread) @ m), cost + T.linalg.det(root[:3, :3])

    return graphc.scan(step, xs, [m, None])[0][1]


def lookups(xs, m):
    def step(t, table):
        picks = (t + T.arange(3) * 2) % m.shape[0]
        table = T.inc_subtensor(table[picks], T.sin(xs[-1 - t] + m[:, t % m.shape[0]]))
        return T.set_subtensor(table[t % 2], table[-1] * table[picks].sum() / 9)

    return graphc.scan(step, positions(xs), m)[0][-1]


def windows(xs, m):
    def step(t, h):
        return T.tanh(h @ m + (xs[t : t + 3] ** 2).sum(0))

    return graphc.scan(step, positions(xs)[:-2], xs[0])[0]


def joins(xs, m):
    def step(x, h):
        return T.concatenate([h[1:] * x[1:], T.stack([T.sin(h[0] + m[0, 1])])])

    return graphc.scan(step, xs, m[0])[0]


def choices(xs, m):
    def step(x, h):
        return ifelse(x[0] > h[0], T.tanh(m @ h), h * x)

    return graphc.scan(step, xs, xs[0])[0]


def nested(xs, m):
    def step(x, h):
        return graphc.scan(lambda g: T.tanh(g @ m + x), None, h, n_steps=3)[0][-1]

    return graphc.scan(step, xs, xs[0])[0]


def taps(xs, m):
    history = {"initial": xs[:3], "taps": [-3, -1]}
    return graphc.scan(lambda x, old, new: T.tanh(old @ m - new * x), xs, history)[0][-2:]


def roots_until_they_settle(xs, m):
    def root(x):
        def improve(y):
            return (better := (y + x / y) / 2), graphc.until(abs(better - y).max() < 1e-12)

        return graphc.scan(improve, None, T.ones_like(x), n_steps=1000)[0][-1]

    return graphc.gradient.disconnected_grad(graphc.map(root, xs**2 + 1)[0]) * xs @ m


BODIES = [factorizations, lookups, windows, joins, choices, nested, taps, roots_until_they_settle]


def compiled(build, mode=None):
    xs, m = T.dmatrices("xs", "m")
    y = build(xs, m)
    return graphc.function([xs, m], [y, *graphc.grad((y**2).sum(), [xs, m])], mode)


def python_calls(f, *arguments):
    f(*arguments)
    events = []
    sys.setprofile(lambda frame, event, function: events.append((event, function)))
    try:
        f(*arguments)
    finally:
        sys.setprofile(None)
    return [getattr(function, "__name__", "") for event, function in events if "call" in event]


@pytest.mark.parametrize("build", BODIES)
def test_a_loop_and_its_gradient_are_one_native_call(build, rng):
    f, reference = compiled(build), compiled(build, "FAST_COMPILE")
    for steps, width in ((9, 3), (40, 3), (5, 19)):
        values = rng.normal(size=(steps, width)), rng.normal(size=(width, width)) / width
        for got, expected in zip(f(*values), reference(*values)):
            np.testing.assert_allclose(got, expected, 1e-8, 1e-11, strict=True)
        assert python_calls(f, *values).count("run") == 1


@pytest.mark.parametrize("build", [factorizations, lookups, roots_until_they_settle])
def test_it_loops_inside_a_launch_on_opencl(build, device, rng):
    f, reference = compiled(build, "OPENCL"), compiled(build, "FAST_COMPILE")
    launches = []
    for steps in (5, 50):
        values = rng.normal(size=(steps, 3)), rng.normal(size=(3, 3)) / 3
        before = device.counts.launches
        for got, expected in zip(f(*values), reference(*values)):
            np.testing.assert_allclose(got, expected, 1e-8, 1e-11, strict=True)
        launches.append(device.counts.launches - before)
    assert launches[0] == launches[1]


def test_draws_in_a_loop_are_those_of_the_reference():
    def chain(mode):
        streams = RandomStreams(3)

        def step(x):
            proposal = x + streams.normal([2])
            return ifelse(T.log(streams.uniform([])) < (x**2 - proposal**2).sum(), proposal, x)

        draws, updates = graphc.scan(step, None, T.zeros(2), n_steps=200)
        return graphc.function([], draws, updates=updates, mode=mode)

    f, reference = chain(None), chain("FAST_COMPILE")
    np.testing.assert_allclose([f(), f()], [reference(), reference()], 1e-9)
    assert python_calls(f).count("run") == 1


def test_a_window_that_the_end_cuts_short_is_still_right(kernel_mode):
    x, total = T.dvector(), graphc.shared(0.0)
    sums = graphc.map(lambda t: x[t : t + 3].sum(), positions(x))[0]
    f = graphc.function([x], sums, updates={total: total + sums.sum()})
    assert f([1, 2, 3, 4]).tolist() == [6, 9, 7, 4] and total.get_value() == 26
    assert "the length of a slice" in graphc.explain(f)


@pytest.mark.parametrize("limit", [10**12, 70])
def test_the_stack_of_a_loop_that_stops_follows_its_steps(limit, kernel_mode):
    x, end = T.dvector(), T.dscalar()
    counts = graphc.scan(lambda h: (h + 1, graphc.until(h[0] >= end)), None, x, n_steps=limit)[0]
    f = graphc.function([x, end], [counts, counts[-3:] * 1])
    for last in (0, 15, 16, 5000):
        expected = np.arange(1.0, min(last + 1, limit) + 1)[:, None] + [0, 1]
        for got, wanted in zip(f([0, 1], last), (expected, expected[-3:])):
            np.testing.assert_array_equal(got, wanted, strict=True)
    assert len(python_calls(f, [0, 1], 5000)) < 500


@pytest.mark.parametrize("width", [2, 500])
def test_a_bad_index_names_its_line_and_changes_nothing(width, kernel_mode):
    picks, table = T.lvector(), graphc.shared(np.ones((5, width)))

    def step(k):
        return {table: T.inc_subtensor(table[0], table[k])}  # the faulty line

    f = graphc.function([picks], updates=graphc.scan(step, picks)[1])
    with pytest.raises(IndexError) as caught:
        f([1] * 900 + [5] + [1] * 99)
    assert "the faulty line" in caught.value.__notes__[0] and (table.get_value() == 1).all()
    f([1, -1])
    assert table.get_value()[:2, 0].tolist() == [3, 1]


def test_each_failure_in_a_step_raises_its_own_error(kernel_mode):
    xs = T.dtensor3()

    def step(x):
        return T.Assert("too large")(T.linalg.cholesky(x), x.max() < 9) + T.linalg.inv(x - 1)

    f, good = graphc.function([xs], graphc.map(step, xs)[0]), 3 * np.eye(2)
    for bad, error, words in (
        (-good, np.linalg.LinAlgError, "positive definite"),
        (2 * np.eye(2), np.linalg.LinAlgError, "singular"),
        (9 * good, AssertionError, "too large"),
    ):
        with pytest.raises(error, match=words):
            f([good, bad, good])
    assert f([good]).shape == (1, 2, 2)


@pytest.mark.parametrize("outer", [1, 3])
def test_a_loop_that_would_run_for_days_answers_ctrl_c(outer, kernel_mode):
    state, n = graphc.shared(0.5), T.lscalar()

    def spin(x):
        return graphc.scan(lambda h: T.sin(h) + 1, None, x, n_steps=n)[0][-1]

    last = spin(state) if outer == 1 else graphc.scan(spin, None, state, n_steps=outer)[0][-1]
    f = graphc.function([n], updates={state: last})
    f(2)
    before, previous = state.get_value(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        # It repeats, as Python drops an interrupt that arrives in a finalizer.
        signal.setitimer(signal.ITIMER_REAL, 1, 2)
        with pytest.raises(KeyboardInterrupt):
            f(10**14)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert state.get_value() == before


def test_a_loop_in_several_stretches_loses_no_step(kernel_mode):
    n = T.lscalar()
    counts = graphc.scan(lambda k: (k + 1, graphc.until(k >= n)), None, np.int64(0), n_steps=10**15)
    assert graphc.function([n], counts[0][-1])(10**8) == 10**8 + 1


def test_explain_names_the_op_that_needs_python():
    xs = T.dmatrix()
    f = graphc.function([xs], graphc.map(lambda x: T.unique(x).sum() * x, xs)[0])
    f(np.ones((2, 3)))
    assert "as an op in it needs Python: Unique" in graphc.explain(f)


@pytest.mark.parametrize("width", [3, 40])
def test_states_stay_in_a_devices_own_memory(width, device, rng):
    """Small steps loop inside one launch, and large ones are queued."""

    def recurrent(xs, m):
        return graphc.scan(lambda x, h: T.tanh(h @ m + x) - h.mean(), xs, xs[0])[0][-1]

    with graphc.change_flags({"opencl.schedule": "gpu"}):
        f, counts = compiled(recurrent, graphc.compile.get_mode("OPENCL").including("gpu")), []
        for steps in (20, 60):
            values = rng.normal(size=(steps, width)), rng.normal(size=(width, width)) / width
            before = np.frombuffer(device.counts, "int64").copy()
            for got, expected in zip(f(*values), compiled(recurrent, "FAST_COMPILE")(*values)):
                np.testing.assert_allclose(got, expected, 1e-8, 1e-11, strict=True)
            counts.append(np.frombuffer(device.counts, "int64") - before)
    more = type(device.counts)(*counts[1] - counts[0])
    assert (more.uploads, more.downloads, more.launches > 0) == (0, 0, width > 3)


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("size", [3, 100])
def test_a_next_value_may_lie_in_another_states_memory(size, stops):
    def step(u, v):
        changed = T.set_subtensor(u[0], v[1] + 1)
        states = [T.inc_subtensor(changed[1:], 10), changed]
        return (states, graphc.until(v[0] > 99)) if stops else states

    starts = T.dvectors(2)
    lasts = [x[-1] for x in graphc.scan(step, None, list(starts), n_steps=3)[0]]
    u, v = graphc.function(list(starts), lasts)(np.zeros(size), np.zeros(size))
    assert (u[:3].tolist(), v[:3].tolist()) == ([11, 30, 30], [11, 20, 20])
