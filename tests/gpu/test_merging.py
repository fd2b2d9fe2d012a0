"""Programs whose steps share launches on a GPU give the reference's results, in few launches."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from benchmarks.budgets import budget_of
from graphc.tensor import slinalg


def attention(q, k, v):
    places = T.arange(q.shape[1])
    scores = T.switch(places[:, None] >= places, q @ k.dimshuffle(0, 2, 1) / 4, np.float32(-1e9))
    weights = T.exp(scores - scores.max(-1, keepdims=True))
    return [(weights / weights.sum(-1, keepdims=True)) @ v]


def attention_gradient(q, k, v):
    return graphc.grad((attention(q, k, v)[0] ** 2).sum(), [q, k, v])


def filters(moves, seen):
    """A Kalman filter's log-likelihood and last mean, for each series."""

    def step(y, mean, spread, total):
        mean, spread = moves @ mean, moves @ spread @ moves.T + 0.1 * T.identity_like(spread)
        factor = slinalg.cholesky(spread + T.identity_like(spread))
        gain = slinalg.solve_lower_triangular(factor, spread)
        white = slinalg.solve_lower_triangular(factor, y - mean)
        return [mean + gain.T @ white, spread - gain.T @ gain, total + (white**2).sum()]

    def one(series):
        start = [T.zeros_like(series[0]), T.identity_like(moves), T.zeros((), series.dtype)]
        start[1] += series[0, 0] ** 2 * start[1]
        means, _, totals = graphc.scan(step, [series], start)[0]
        return means, totals[-1]

    return list(graphc.vmap(one)(seen))


def chains(weights, starts):
    """Leapfrog steps within a loop, with a counter that all chains share."""

    def leap(x, speed):
        speed = speed - 0.1 * T.tanh(weights @ x)
        return [x + 0.1 * speed, speed]

    def draw(t, x):
        ends = graphc.scan(leap, outputs_info=[x, T.sin(x + t)], n_steps=5)[0][0]
        return T.switch((ends[-1] ** 2).sum() < 1.5 * (x**2).sum(), ends[-1], x)

    times = T.arange(12, dtype=starts.dtype)
    return [graphc.vmap(lambda x: graphc.scan(draw, [times], [x])[0])(starts)]


def coupled(weights, starts):
    """The rows are not independent, as each step subtracts their mean."""
    rows = graphc.scan(lambda x: T.tanh(x @ weights) - x.mean(0), None, [starts], n_steps=9)[0]
    return [rows[-1]]


def membrane(speed, start):
    def step(u, before):
        inner = u[1:-1, 1:-1]
        bend = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner
        after = 2 * inner - before[1:-1, 1:-1] + 0.1 * speed[1:-1, 1:-1] * bend
        return [T.set_subtensor(T.zeros_like(u)[1:-1, 1:-1], after), u]

    last = graphc.scan(step, None, [start, start], n_steps=20)[0][0][-1]
    return [last, graphc.grad((last**2).sum(), speed)]


def gated(weights, xs):
    width = weights.shape[0]

    def step(x, h, c):
        gates = x + h @ weights
        enter, keep, show = (
            T.nnet.sigmoid(gates[:, k * width : (k + 1) * width]) for k in range(3)
        )
        c = keep * c + enter * T.tanh(gates[:, 3 * width :])
        return [show * T.tanh(c), c]

    start = T.zeros((xs.shape[1], width), xs.dtype)
    last = graphc.scan(step, [xs], [start, start])[0][0][-1]
    return [last, graphc.grad((last**2).sum(), weights)]


def shifts(x):
    """Boxes that overlap, so that a later write must wait for an earlier read."""
    y = T.inc_subtensor((x * 2)[1:, :-2], x[:-1, 2:])
    y = T.set_subtensor(y[::2, 3:], y[::2, :-3] + 1)
    return [T.inc_subtensor(y[:-1], y[1:]), T.concatenate([y[:, :5], x, y.T[:4].T], axis=1)]


def likelihood(roots, y):
    factor = slinalg.cholesky(roots @ roots.T + T.identity_like(roots))
    white = slinalg.solve_lower_triangular(factor, y)
    value = (white**2).sum() + T.log(T.diagonal(factor)).sum()
    return [factor, value, *graphc.grad(value, [roots, y])]


def normalized(x):
    """Sums of short rows, several of which share the work-group of a loop."""

    def step(x):
        return T.sin(9 * x / (x**2).sum(1, keepdims=True)) / 9 + x[::-1] / 2

    return [graphc.scan(step, None, x, n_steps=6)[0]]


def arrays(rng, dtype, *shapes):
    return [(rng.normal(size=shape) / np.sqrt(shape[-1])).astype(dtype) for shape in shapes]


PROGRAMS = {
    attention: ("float32", *[(3, 459, 12)] * 3),
    attention_gradient: ("float32", *[(2, 1500, 9)] * 3),
    filters: ("float64", (3, 3), (37, 11, 3)),
    chains: ("float32", (23, 23), (9, 23)),
    coupled: ("float32", (7, 7), (9, 7)),
    membrane: ("float32", (45, 67), (45, 67)),
    gated: ("float32", (40, 160), (6, 11, 160)),
    normalized: ("float32", (5, 70)),
    shifts: ("float32", (37, 29)),
    likelihood: ("float64", (75, 75), (75, 3)),
}


@pytest.mark.parametrize("formula", PROGRAMS, ids=lambda formula: formula.__name__)
def test_results(formula, gpu, run, rng):
    dtype, *shapes = PROGRAMS[formula]
    data = arrays(rng, dtype if gpu.limits.fp64 else "float32", *shapes)
    with graphc.change_flags(floatX=data[0].dtype.name):
        inputs = [T.tensor(x.dtype.name, [False] * x.ndim) for x in data]
        expected = graphc.function(inputs, formula(*inputs), "NUMPY")(*data)
        results = run(formula, *data)
    tolerance = 1e-10 if data[0].dtype == "float64" else 2e-4
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, tolerance, tolerance * abs(wanted).max())


@pytest.mark.parametrize(
    ("formula", "dtype", "shapes", "launches", "groups"),
    [
        (attention, "float32", [(7, 937, 40)] * 3, 1, 100),
        (attention, "float32", [(12, 5001, 40)] * 3, 1, 100),
        (filters, "float64", [(3, 3), (20_000, 50, 3)], 4, 300),
        (filters, "float64", [(8, 8), (3000, 50, 8)], 4, 3000),
        (chains, "float32", [(100, 100), (300, 100)], 4, 300),
        (membrane, "float32", [(201, 155)] * 2, 4 * 20 + 10, 1),
        (gated, "float32", [(100, 400), (30, 21, 400)], 4 * 30 + 10, 1),
    ],
)
def test_launches_on_a_large_gpu(formula, dtype, shapes, launches, groups):
    budget = budget_of(formula, [np.zeros(shape, dtype) for shape in shapes])
    assert budget.launches <= launches
    assert budget.most_groups >= groups
    assert budget.waits == 1


@pytest.mark.parametrize("formula", [attention, attention_gradient])
def test_attention_takes_memory_in_proportion_to_its_tokens(formula):
    few, many = (
        budget_of(formula, [np.zeros((4, tokens, 64), "float32")] * 3).temporary_bytes
        for tokens in (3000, 30_000)
    )
    assert many <= 10 * few


@pytest.mark.parametrize("gpu", ["itself"], indirect=True)
@pytest.mark.parametrize("formula", [attention, chains, shifts], ids=lambda x: x.__name__)
def test_a_merged_program_can_be_printed_and_profiled(formula, gpu, rng, capsys):
    data = arrays(rng, *PROGRAMS[formula])
    inputs = [T.tensor(x.dtype.name, [False] * x.ndim) for x in data]
    with graphc.change_flags(floatX="float32"):
        f = graphc.function(inputs, formula(*inputs), profile=True)
    f(*data)
    f.profile.summary()
    assert "test_merging.py" in "".join(capsys.readouterr())
    assert "launch k0" in f.program_ir() and "merged_" in f.kernel_source()
    assert "test_merging.py" in str(graphc.explain(f))


@pytest.mark.parametrize("gpu", ["large"], indirect=True)
def test_a_fault_of_one_example_names_its_line(gpu, rng):
    table, picks = T.fmatrix(), T.ltensor3()

    def walk(row, own):
        return graphc.scan(lambda pick, x: T.tanh(x[pick]) - x.mean() / 2, [own], [row])[0][-1]

    ends = graphc.vmap(walk)(table, picks)
    f = graphc.function([table, picks], ends)
    rows, indices = arrays(rng, "float32", (300, 5))[0], rng.integers(0, 5, (300, 40, 5))
    np.testing.assert_allclose(f(rows, indices), ends.eval({table: rows, picks: indices}), 0, 1e-3)
    indices[277, 31, 2] = 5
    with pytest.raises(IndexError) as raised:
        f(rows, indices)
    assert "ends = graphc.vmap" in raised.value.__notes__[0]


def test_examples_loop_over_sorts_and_factorizations(run, rng):
    def orbit(start):
        def step(x):
            q, r = T.linalg.qr(x + T.eye(3, dtype=x.dtype))
            return q * T.linalg.eigvalsh(r @ r.T) / 9

        return graphc.scan(step, None, start, n_steps=4)[0][-1]

    def formula(starts):
        ends = graphc.vmap(orbit)(starts)
        return [
            graphc.scan(lambda x, h: T.sort(x) + T.topk(h, 2)[:, 0], ends[:5], ends[0])[0][-1],
            ends,
        ]

    starts = rng.normal(size=(300, 3, 3)).astype("float32") / 9
    for got, expected in zip(run(formula, starts), formula(T.constant(starts))):
        np.testing.assert_allclose(got, expected.eval(), 1e-4, 1e-6)
