"""Loops, branches and random streams."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse
from graphc.scalar.philox import philox4x32
from graphc.tensor.random import RandomStreams


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_the_branch_not_taken_does_not_run_nor_does_its_gradient(mode):
    x, c = T.dvector(), T.bscalar()
    risky = T.exp(T.assert_op(x, x.sum() > 0)) * x[5]
    y = ifelse(c, risky, 2 * x).sum()
    f = graphc.function([c, x], [y, graphc.grad(y, x)], mode=mode)
    assert [r.tolist() for r in f(0, [-1.0])] == [-2, [2]]
    with pytest.raises(AssertionError):
        f(1, -np.ones(6))


def test_a_million_steps_take_constant_memory(device):
    x = T.dvector()
    f = graphc.function([x], graphc.scan(lambda h: h + 1, None, x, n_steps=10**6)[0][-1])
    f(np.zeros(4))
    tracemalloc.start()
    launches = device.counts.launches
    result = f(np.zeros(4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.tolist(), device.counts.launches) == ([10**6] * 4, launches + 1)
    assert peak < 100_000


def test_products_leave_the_loop():
    xs, w, u = T.dtensor3(), T.dmatrix(), T.dmatrix()
    cost = graphc.scan(lambda x, h: T.tanh(x.dot(w) + h.dot(u)), xs, xs[0])[0][-1].sum()
    f = graphc.function([xs, w, u], graphc.grad(cost, [w, u]))
    products = [
        sum(isinstance(node.op, (T.Dot, T.blas.Gemm)) for node in inner.fgraph.apply_nodes)
        for (inner,) in f.linked.inner.values()
    ]
    assert products == [1, 1]  # h.u going forwards, and its gradient for h going backwards


def test_the_gradient_of_a_loop_whose_products_change_shape(rng):
    """Such products cannot be stacked for the gradient to read back, as others are."""

    def cost(w):
        def step(k, h):
            return T.tanh(w.dot(h) + T.sin(w[:k].dot(h)).sum())

        return graphc.scan(step, T.arange(1, 4), T.ones(3))[0][-1].sum()

    graphc.testing.verify_grad(cost, [rng.normal(size=(3, 3))], rng=rng)


def test_a_loss_and_its_gradient_share_the_forward_loop():
    xs, u = T.dtensor3(), T.dmatrix()
    cost = graphc.scan(lambda x, h: T.tanh(x + h.dot(u)), xs, xs[0])[0][-1].sum()
    assert len(graphc.function([xs, u], [cost, graphc.grad(cost, u)]).linked.inner) == 2


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_an_axis_that_is_an_argument(mode, rng):
    x, y, axis = T.dmatrix(), T.dmatrix(), T.iscalar()
    joined = T.concatenate([x, y], axis)
    outputs = [T.sort(joined, axis), T.split(joined, [1, 4], 2, axis)[1]]
    f = graphc.function([x, y, axis], [*outputs, graphc.grad((joined**2).sum(), y)], mode=mode)
    for position, shapes in [(0, [(2, 4), (3, 4)]), (-1, [(4, 2), (4, 3)])]:
        a, b = map(rng.random, shapes)
        both = np.concatenate([a, b], position)
        expected = np.sort(both, position), np.split(both, [1], position)[1], 2 * b
        for got, wanted in zip(f(a, b, position), expected):
            np.testing.assert_array_equal(got, wanted)
    with pytest.raises(ValueError, match="out of range"):
        f(a, b, 2)


def test_shuffling_keeps_each_rows_elements():
    rows = np.arange(60).reshape(3, 20)
    shuffled = RandomStreams(0).shuffle_row_elements(rows).eval()
    np.testing.assert_array_equal(np.sort(shuffled), rows)
    assert len({tuple(row % 20) for row in (*shuffled, rows[0])}) == 4


def test_updates_and_draws_inside_a_loop():
    count, streams = graphc.shared(0), RandomStreams(0)
    outside = streams.uniform((2,))
    (fresh, fixed), updates = graphc.scan(
        lambda: ([streams.uniform((2,)), outside * 1], {count: count + 1}), n_steps=3
    )
    f = graphc.function([], [fresh, fixed], updates=updates)
    (a, b), (c, d) = f(), f()
    assert count.get_value() == 6
    assert len({*a.flat, *c.flat}) == 12
    assert len({*b.flat, *d.flat}) == 4


def test_strict_checkpoints_and_a_loop_of_no_steps():
    x, w = T.dvector(), graphc.shared(2.0)
    with pytest.raises(graphc.errors.MissingInputError):
        graphc.scan(lambda v: v * w, x, strict=True)
    sums, _ = graphc.scan_checkpoints(lambda v, total: total + v, x, T.zeros(()), save_every_N=2)
    assert sums.eval({x: np.arange(5.0)}).tolist() == [1, 6, 10]
    assert graphc.scan(lambda v, h: h.dot(h) * h + v, x, T.ones(3))[0].eval({x: []}).shape == (0, 3)


def test_philox_matches_the_published_vectors():
    def words(text):
        return [np.uint64(int(word, 16)) for word in text.split()]

    assert list(philox4x32(words("0 0 0 0"), words("0 0"))) == words(
        "6627e8d5 e169c58d bc57ac4c 9b00dbd8"
    )
    ones = words("ffffffff " * 4)
    assert list(philox4x32(ones, ones[:2])) == words("408f276d 41c83b0e a20bc7c6 6d5451fd")
    pi = words("243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0")
    assert list(philox4x32(pi[:4], pi[4:])) == words("d16cfe09 94fdcceb 5001e420 24126ea1")


def test_every_backend_draws_the_same_bits(backend_mode):
    streams = RandomStreams(5)
    draws = streams.uniform((7, 11), dtype="float32")
    expected = graphc.function([], draws, mode="FAST_COMPILE")()
    f = graphc.function([], draws)
    assert not (f() == expected).any()
    streams.seed(5)
    np.testing.assert_array_equal(f(), expected)


N = 4000
CHANCES = np.array([0.1, 0.6, 0.3])
DISTRIBUTIONS = {
    "uniform": (lambda s: s.uniform((N,), -1, 3), stats.uniform(-1, 4)),
    "normal": (lambda s: s.normal((N,), 2, 3), stats.norm(2, 3)),
    "truncated": (
        lambda s: s.truncated_normal((N,)),
        stats.truncnorm(-2, 2, scale=1 / stats.truncnorm(-2, 2).std()),
    ),
    "bernoulli": (lambda s: s.binomial((N,), 1, 0.3), stats.bernoulli(0.3)),
    "binomial": (lambda s: s.binomial((N,), 9, 0.3), stats.binom(9, 0.3)),
    "poisson": (lambda s: s.poisson((N,), 2.5), stats.poisson(2.5)),
    "integers": (lambda s: s.random_integers((N,), -2, 4), stats.randint(-2, 5)),
    "multinomial": (lambda s: s.multinomial((N,), 5, CHANCES)[:, 1], stats.binom(5, 0.6)),
    "choice": (
        lambda s: s.choice((N,), 3, p=CHANCES),
        stats.rv_discrete(values=(range(3), CHANCES)),
    ),
    "distinct choice": (lambda s: s.choice((N,), 2 * N, False), stats.randint(0, 2 * N)),
    "permutation": (lambda s: s.permutation((N,), 5)[:, 0], stats.randint(0, 5)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name):
    draw, law = DISTRIBUTIONS[name]
    values = np.sort(graphc.function([], draw(RandomStreams(3)), mode="NUMPY")())
    observed = np.searchsorted(values, values, "right") / N
    assert np.abs(observed - law.cdf(values)).max() < 1.95 / np.sqrt(
        N
    )  # Kolmogorov's bound at 0.1%
