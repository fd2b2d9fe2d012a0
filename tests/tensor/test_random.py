"""Random streams."""

import numpy as np
import pytest
from scipy import stats

import graphc
import graphc.tensor as T
from graphc.scalar.philox import philox4x32
from graphc.tensor.random import RandomStreams
from graphc.tensor.random.samplers import GammaDraws
from tests.backends.lower.test_sorting import calls_python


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


SECOND_CALLS_OF_SEED_7 = [
    (
        lambda s: s.uniform((3,), dtype="float32"),
        [0.5051923394203186, 0.1801653504371643, 0.8480506539344788],
    ),
    (lambda s: s.binomial((12,), p=np.float32(0.3)), [0, 1, 0, 1, 1, 0, 0, 1, 0, 0, 1, 0]),
    (lambda s: s.binomial((12,), p=0.3), [0, 1, 0, 1, 1, 0, 0, 1, 0, 0, 1, 0]),
    (lambda s: s.random_integers((4,), -5, 999), [840, 547, 205, 860]),
    (lambda s: s.random_integers((2,), 0, 2**40), [347247479375, 352012086686]),
    (lambda s: s.choice((4,), 50), [15, 7, 25, 25]),
    (lambda s: s.poisson((4,), 9.0), [9, 6, 11, 12]),
]


@pytest.mark.parametrize(("draw", "released"), SECOND_CALLS_OF_SEED_7)
def test_a_seed_keeps_its_numbers(draw, released):
    f = graphc.function([], draw(RandomStreams(7)))
    assert [f().tolist() for _ in range(2)][1] == released


def test_a_seed_keeps_its_numbers_in_a_loop():
    streams = RandomStreams(7)
    draws, updates = graphc.scan(lambda: streams.random_integers((), 0, 999), n_steps=3)
    f = graphc.function([], draws, updates=updates)
    assert [f().tolist(), f().tolist()] == [[118, 815, 433], [262, 461, 465]]


@pytest.mark.parametrize("inner_kept", [False, True])
@pytest.mark.parametrize("outer_kept", [False, True])
def test_draws_are_fresh_whichever_updates_are_dropped(inner_kept, outer_kept):
    streams = RandomStreams(0)

    def row():
        draws, updates = graphc.scan(lambda: streams.uniform(()), n_steps=3)
        return (draws, updates) if inner_kept else draws

    draws, updates = graphc.scan(row, n_steps=4)
    f = graphc.function([], draws, updates=updates if outer_kept else None)
    assert len({x for _ in range(5) for x in f().flat}) == 60


STRETCHED = {
    "uniform": lambda s, size, p: s.uniform(size, high=p),
    "normal": lambda s, size, p: s.normal(size, std=p),
    "truncated": lambda s, size, p: s.truncated_normal(size, avg=p),
    "bernoulli": lambda s, size, p: s.binomial(size, p=p),
    "binomial": lambda s, size, p: s.binomial(size, 9, p),
    "poisson": lambda s, size, p: s.poisson(size, p),
    "integers": lambda s, size, p: s.random_integers(size, 0, T.cast(9 * p, "int64")),
}


@pytest.mark.parametrize("size", [(), (1,), (1, 1)])
@pytest.mark.parametrize("name", STRETCHED)
def test_parameters_larger_than_the_size_get_a_draw_each(name, size):
    p = T.dmatrix()
    drawn = STRETCHED[name](RandomStreams(0), size, p).eval({p: np.full((30, 40), 0.5)})
    assert drawn.shape == (30, 40)
    assert np.ptp(drawn, 0).all()
    assert np.ptp(drawn, 1).all()


def test_wide_ranges_are_the_same_on_every_backend(backend_mode):
    high = T.lscalar()
    draws = RandomStreams(2).random_integers((3000,), -(2**62), high)
    expected = graphc.function([high], draws, mode="FAST_COMPILE", no_default_updates=True)(
        2**63 - 1
    )
    np.testing.assert_array_equal(graphc.function([high], draws)(2**63 - 1), expected)
    assert abs((expected < 0).mean() - 1 / 3) < 0.04


@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("exponential", [2.5], stats.expon(scale=2.5)),
        ("gamma", [0.05, 2.0], stats.gamma(0.05, scale=2)),
        ("gamma", [40.0], stats.gamma(40)),
        ("beta", [0.3, 2.0], stats.beta(0.3, 2)),
    ],
)
def test_draws_follow_their_law(name, parameters, law):
    draws = getattr(RandomStreams(1), name)((4000,), *parameters).eval()
    assert stats.kstest(draws, law.cdf).pvalue > 1e-3


def test_dirichlet_and_categorical_draws():
    streams, weights = RandomStreams(1), np.array([[1e-4, 3e-4, 1e-4], [2, 1, 5]])
    shares = streams.dirichlet((4000, 2), weights).eval()
    np.testing.assert_allclose(shares.sum(-1), np.ones((4000, 2)))
    np.testing.assert_allclose(shares.mean(0), weights / weights.sum(1, keepdims=True), atol=0.03)
    picks = streams.categorical((4000, 2), [[0.25, 0, 0.75], [0, 2, 0]]).eval()
    assert set(picks[:, 0]) == {0, 2} and set(picks[:, 1]) == {1}
    assert abs(picks[:, 0].mean() - 1.5) < 0.05
    with pytest.raises(ValueError, match="shape must be above 0"):
        streams.gamma((2,), -0.5).eval()


def test_gamma_and_beta_draws_have_the_gradient_of_their_mean():
    streams, a = RandomStreams(1), T.dscalar()
    means = streams.gamma((5000,), a, 2.0).mean(), streams.beta((5000,), a, 1.5).mean()
    slopes = graphc.function([a], [graphc.grad(mean, a) for mean in means], mode="NUMPY")(0.5)
    np.testing.assert_allclose(slopes, [2, 1.5 / 4], 0.06)


def test_a_kernel_draws_the_gammas_that_numpy_does(kernel_mode):
    """So many reach the tails of both ziggurats. A tiny shape takes the exponential one."""
    state, shapes = np.array([2**64 - 5, 3], "uint64"), T.dvector()
    f = graphc.function([shapes], GammaDraws()(state, shapes))
    values = np.resize([1, 1.001, 2.5, 1e6], 100_000)
    expected = np.random.Generator(np.random.Philox(key=state)).standard_gamma(values)
    np.testing.assert_allclose(f(values), expected, 1e-9)
    assert np.isnan(f([np.nan, -1])).all()


def test_a_loop_of_gamma_beta_and_dirichlet_draws_needs_no_python():
    streams, a = RandomStreams(4), T.dscalar()

    def step(x):
        return streams.gamma((), x + a) + streams.beta((3,), x, a) @ streams.dirichlet(
            (), [1, 2, a]
        )

    draws, updates = graphc.scan(step, None, a, n_steps=5)
    outputs = [draws, graphc.grad(draws[-1], a)]
    expected = graphc.function([a], outputs, mode="FAST_COMPILE", no_default_updates=True)(0.7)
    f = graphc.function([a], outputs, mode="NATIVE", updates=updates)
    for got, want in zip(f(0.7), expected):
        np.testing.assert_allclose(got, want, 1e-7)
    assert not calls_python(f)
    with pytest.raises(ValueError, match="must be above 0"):
        f(np.nan)
