"""Naive formulas give the values and the derivatives that mpmath gives, far into the tails."""

import types

import mpmath as mp
import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.tensor import linalg
from graphc.tensor.signal.pool import pool_2d

EXACT = types.SimpleNamespace(
    **{name: getattr(mp, name) for name in ("exp", "log", "log1p", "erf", "erfc", "cosh", "gamma")},
    tanh=mp.tanh,
    gammaln=mp.loggamma,
    softplus=lambda x: mp.log1p(mp.exp(x)),
    sigmoid=lambda x: 1 / (1 + mp.exp(-x)),
)
FAR, ROOT_TWO = [-800, -40, -1.5, 0.25, 40, 800], 2**0.5


def cdf(m, x):
    return 0.5 * (1 + m.erf(x / ROOT_TWO))


FORMS = {
    "two exponentials": (lambda m, x: m.log(m.exp(x) + m.exp(2 * x)), FAR),
    "many exponentials": (lambda m, x: m.log(sum(m.exp(x * k / 8) for k in range(1, 12))), FAR),
    "one and two": (lambda m, x: m.log(1 + m.exp(x) + m.exp(2 * x)), FAR),
    "difference": (lambda m, x: m.log(m.exp(x + 2) - m.exp(x) + m.exp(x - 1)), FAR),
    "mixture": (lambda m, x: m.log(x * x * m.exp(x) + 0.25 * m.exp(-x * x / 64) / 3), FAR),
    "density": (lambda m, x: m.log(m.exp(-x * x / 2) / (1 + x * x)), FAR),
    "ratio": (lambda m, x: m.log(m.exp(x) / (m.exp(x) + m.exp(2 * x))), [-800, *FAR[2:]]),
    "share": (lambda m, x: 3 * m.exp(x) / (3 * m.exp(x) + m.exp(x * 1.0625)), [-40, 0.25, 800]),
    "logistic": (lambda m, x: m.log(1 - 1 / (1 + m.exp(-x))), FAR),
    "ordered logistic": (lambda m, x: m.log(m.sigmoid(x + 1) - m.sigmoid(x)), FAR[:-1]),
    "one minus exp": (lambda m, x: m.log(1 - m.exp(x)), [-800, -40, -1, -1e-20]),
    "exp minus one": (lambda m, x: m.log(m.exp(x) - 1), [1e-20, 1, 800]),
    "cosh": (lambda m, x: m.log(m.cosh(x)), FAR),
    "erfc": (lambda m, x: m.log(m.erfc(x)), [-5, 0.5, 30, 1e4]),
    "normal cdf": (lambda m, x: m.log(cdf(m, x)), [-50, -9, 0.5, 9]),
    "other normal cdf": (lambda m, x: m.log(0.5 + 0.5 * m.erf(x)), [-30, -9, 0.5, 9]),
    "normal survival": (lambda m, x: m.log(1 - cdf(m, x)), [-9, 0.5, 9, 50]),
    "normal interval": (lambda m, x: m.log(cdf(m, x + 1) - cdf(m, x)), [-50, -9, 0.25, 9, 30]),
    "erf interval": (lambda m, x: m.log(m.erf(x + 1) - m.erf(x)), [-20, -0.25, 20]),
    "softplus": (lambda m, x: m.log(m.softplus(x)), FAR),
    "squashing": (lambda m, x: m.log(1 - m.tanh(x) ** 2), [-500, -1.5, 1e-9, 40]),
    "product": (lambda m, x: m.log(m.exp(x) * m.exp(-x * 0.875)), [*FAR, -730]),
    "gamma": (lambda m, x: m.log(m.gamma(x)), [0.5, 3, 500]),
    "beta": (lambda m, x: m.gammaln(x) + m.gammaln(1 / x) - m.gammaln(x + 1 / x), [3, 40, 1e9]),
}


@pytest.mark.parametrize("name", FORMS)
def test_to_second_order_in_both_modes(name):
    formula, points = FORMS[name]
    x = T.dvector()
    y = formula(T, x)
    slope = graphc.grad(y.sum(), x)
    outputs = [y, slope, graphc.Rop(y, x, T.ones_like(x)), graphc.grad(slope.sum(), x)]
    results = graphc.function([x], outputs, mode="NUMPY")(points)
    with mp.workdps(160 if name in ("gamma", "beta") else 800):
        h = mp.mpf(2) ** -200
        rows = [[formula(EXACT, mp.mpf(point) + k * h) for k in (-1, 0, 1)] for point in points]
        exact = [(b, (c - a) / (2 * h), (c - 2 * b + a) / h**2) for a, b, c in rows]
        value, first, second = np.array(exact, float).T
    for got, want in zip(results, (value, first, first)):
        np.testing.assert_allclose(got, want, 1e-10, 1e-300)
    assert (abs(results[3] - second) <= 1e-9 * (abs(second) + abs(first)) + 1e-300).all()


def test_weighted_sums_along_an_axis():
    x, w = T.dmatrices(2)
    y = T.log((w * T.exp(x)).mean(1))
    f = graphc.function([x, w], [y, graphc.grad(y.sum(), x)])
    value, slope = f([[900, 900], [600, -300]], [[3, -1], [0, 2]])
    np.testing.assert_allclose(value, [900, -300])
    np.testing.assert_allclose(slope, [[1.5, -0.5], [0, 1]])


def test_through_products_joins_and_choices():
    x = T.dvector()
    chances = [
        T.exp(x) @ np.array([[0.5, 0], [0.5, 1]]),
        T.stack([T.exp(x), T.exp(x)]).mean(0),
        T.switch([1, 0], T.sigmoid(-x), 1 - T.sigmoid(x)),
    ]
    outputs = [z for y in map(T.log, chances) for z in (y, graphc.grad(y.sum(), x))]
    expected = [[900 - np.log(2), 100], [1, 1], [900, 100], [1, 1], [-900, -100], [-1, -1]]
    np.testing.assert_allclose(graphc.function([x], outputs)([900, 100]), expected)


def test_a_column_of_a_log_softmax_inside_a_loop():
    x = T.dtensor3()
    cost = graphc.map(lambda rows: T.log(T.nnet.softmax(rows))[:, 0].sum(), x)[0].sum()
    assert graphc.grad(cost, x).eval({x: [[[-900, 900], [900, -900]]]}).tolist() == [
        [[1, -1], [0, 0]]
    ]


def test_a_form_that_begins_before_its_loop():
    x = T.dvector()
    weights = 2 * T.exp(x)
    end = graphc.scan(lambda h: T.log(T.exp(h) + weights), outputs_info=x, n_steps=2)[0][-1]
    np.testing.assert_allclose(graphc.grad(end.sum(), x).eval({x: [900, -900]}), 1)
    np.testing.assert_allclose(graphc.grad(end.sum(), weights).eval({x: [0]}), 2 / 5)


def test_a_gradient_may_stop_inside_a_stable_form():
    x = T.dscalar()
    first, second = T.exp(x), T.exp(2 * x)
    cost = T.log(first + second)
    slopes = [*graphc.grad(cost, [first, x]), graphc.grad(cost, x, consider_constant=[second])]
    np.testing.assert_allclose(graphc.function([x], slopes)(0), [0.5, 1.5, 0.5])


@pytest.mark.parametrize("larger", [T.maximum, lambda a, b: -T.minimum(-a, -b)])
def test_the_loser_adds_zero(larger):
    x = T.dvector()
    assert graphc.grad(larger(T.log(x), -1).sum(), x).eval({x: [0, 2]}).tolist() == [0, 0.5]
    assert graphc.grad(larger(T.log(x).sum(), 1), x).eval({x: [0, 2]}).tolist() == [0, 0]
    assert graphc.grad(T.sqrt(x).max(), x).eval({x: [0, 4]}).tolist() == [0, 0.25]


@pytest.mark.parametrize(
    "point", [[2, 0, 3, 5], [0, 0, 3, 5], [0, 2, 0, 0], [1e-90, 1e-90, 1e90, 2]]
)
def test_products_at_zeros(point):
    x = T.dvector()
    by_hand = [x[0], x[0] * x[1], x[0] * (x[1] * x[2]), x[0] * (x[1] * x[2]) * x[3]]
    pairs = [(x.reshape((2, 2)).prod(), by_hand[3]), (x.cumprod().sum(), sum(by_hand))]
    for pair in pairs:
        outputs = [d(y, x) for d in (T.grad, T.hessian) for y in pair]
        slope, exact_slope, curvature, exact = graphc.function([x], outputs, mode="NUMPY")(point)
        np.testing.assert_allclose(slope, exact_slope, atol=1e-300)
        np.testing.assert_allclose(curvature, exact, atol=1e-300)


def test_powers_and_xlogy_at_zero():
    x = T.dvector()
    costs = [(x ** np.arange(4)).sum(), T.special.xlogy(x[0], x[1] + 2)]
    powers, xlogy = graphc.function([x], [T.hessian(y, x) for y in costs])(np.zeros(4))
    np.testing.assert_array_equal(powers, np.diag([0, 0, 2, 0]))
    np.testing.assert_array_equal(xlogy[:2, :2], [[0, 0.5], [0.5, 0]])


def test_a_negative_determinant_has_no_logarithm():
    x = T.dmatrix()
    f = graphc.function([x], [T.log(linalg.det(x)), T.log(abs(linalg.det(x)))])
    np.testing.assert_allclose(f(np.diag([-1e200, 1e200])), [np.nan, 400 * np.log(10)])


def test_half_precision_accumulates_in_single():
    x, ones = T.matrix(dtype="float16"), np.full((300, 300), 300, "float16")
    signs = ones * np.resize(np.float16([1, -1]), 300)
    pooled = pool_2d(x, (300, 300), True, mode="average_exc_pad")
    assert pooled.eval({x: ones}).tolist() == [[300]] and x.std().eval({x: signs}) == 300
    assert linalg.norm(x[0]).eval({x: ones}) == np.float16(300 * 300**0.5)
    assert T.nnet.softmax(x.flatten()).eval({x: ones})[0, 0] == np.float16(1 / 90000)


def value_and_gradient(y, x, at):
    return graphc.function([x], [y, graphc.grad(y.sum(), x)])(at)


def test_the_complement_of_a_softmax():
    x = T.dmatrix()
    value, slope = value_and_gradient(T.log(1 - T.nnet.softmax(x))[:, 1], x, [[0, 900], [0, -50]])
    np.testing.assert_allclose(value, [-900, -np.exp(-50)])
    np.testing.assert_allclose(slope, [[1, -1], [np.exp(-50), -np.exp(-50)]], 1e-7, 1e-300)


def test_a_running_sum_of_exponentials(backend_mode):
    x, at = T.dmatrix(), np.array([[0, 900, -900], [-900, -901, 5], [1, 2, 3]])
    for rows in at, at[2:]:
        value, slope = value_and_gradient(T.log(T.exp(x).cumsum(1)), x, rows)
        exact = np.logaddexp.accumulate(rows, 1)
        shares = np.triu(np.exp(np.minimum(rows[:, :, None] - exact[:, None], 0)))
        np.testing.assert_allclose(np.stack([value, slope]), [exact, shares.sum(2)], 1e-12)


@pytest.mark.parametrize(
    ("before", "step"),
    [
        (T.nnet.softmax, lambda p: T.log(p[0])),
        (T.nnet.sigmoid, lambda p: T.log(p) + 3 * T.log(1 - p)),
        (lambda x: T.nnet.softmax(x.T).T, lambda p: T.log(p)),
        (lambda x: T.nnet.softmax(x).flatten().reshape(x.shape), lambda p: T.log(p[1])),
        (T.exp, lambda e: T.log(e.sum())),
        (lambda x: x * x * T.exp(x), lambda e: T.log(1 + e.mean())),
        (T.exp, lambda e: graphc.map(T.log1p, e)[0]),
    ],
)
@pytest.mark.parametrize("backwards", [False, True])
def test_a_form_across_a_sequence(before, step, backwards):
    x, at = T.dmatrix(), [[1, 800], [900, -2], [-800, -900]]
    looped = graphc.map(step, before(x), go_backwards=backwards)[0][:: -1 if backwards else 1]
    written_out = T.stack([step(before(x)[k]) for k in range(3)])
    for got, expected in zip(*[value_and_gradient(y, x, at) for y in (looped, written_out)]):
        assert np.isfinite(got).all()
        np.testing.assert_allclose(got, expected)


def packed(function):
    def apply(x):
        inner = x.type()
        return graphc.OpFromGraph([inner], [function(inner)])(x)

    return apply


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: packed(T.log)(T.nnet.sigmoid(x)),
        lambda x: T.log(packed(T.nnet.sigmoid)(x)),
        lambda x: packed(packed(T.log))(packed(lambda y: 1 / (1 + y))(packed(T.exp)(-x))),
        lambda x: graphc.map(packed(T.log), packed(T.nnet.sigmoid)(x))[0],
    ],
)
def test_a_form_across_an_op_from_graph(formula):
    x = T.dvector()
    y = formula(x)
    outputs = [y, graphc.grad(y.sum(), x), graphc.Rop(y, x, T.ones_like(x))]
    np.testing.assert_array_equal(
        graphc.function([x], outputs)([-800, 800]), [[-800, 0], [1, 0], [1, 0]]
    )


@pytest.mark.parametrize(
    ("formula", "a", "b", "dtype"),
    [
        (lambda N, x, y: N.log1p(y * N.expm1(x)), [1e-7], [0.1], "float32"),
        (lambda N, x, y: N.log(N.expm1(x) + N.expm1(y)), [1e-8], [2e-8], "float32"),
        (lambda N, x, y: N.log1p(N.exp(x) - N.exp(y)), [40], [40], "float64"),
        (lambda N, x, y: N.log(N.dot(N.exp(x), y)), [80, -75], [0, 1], "float32"),
        (lambda N, x, y: N.log((y * N.exp(x)).sum()), [60, -60], [1e-30, 1e30], "float32"),
        (lambda N, x, y: N.log(y * N.exp(x) * (y * N.exp(x))), [-60], [1e30], "float32"),
        (lambda N, x, y: y / y * (y / y) / (1 + N.exp(x)), [0], [1e30], "float32"),
        (lambda N, x, y: y * N.log(1 + x) / ((1 + x) - 1), [3e-16], [3e-16], "float64"),
    ],
)
def test_what_numpy_has_right(formula, a, b, dtype, backend_mode):
    x, y = T.vector(dtype=dtype), T.vector(dtype=dtype)
    a, b = np.array(a, dtype), np.array(b, dtype)
    np.testing.assert_allclose(
        graphc.function([x, y], formula(T, x, y))(a, b), formula(np, a, b), 1e-6
    )


def test_weights_that_start_at_zero():
    w, x = T.dvector(), np.arange(3.0)
    _, slope = value_and_gradient(T.log(1 + (w * T.exp(x)).sum()), w, np.zeros(3))
    np.testing.assert_allclose(slope, np.exp(x))


def test_a_guarded_determinant_at_a_singular_matrix():
    m, at, cofactors = T.dmatrix(), [[1, 2], [2, 4]], np.array([[4, -2], [-2, 1]])
    size = linalg.det(m)
    np.testing.assert_allclose(value_and_gradient(T.log(size + 1e-6), m, at)[1], cofactors * 1e6)
    assert not value_and_gradient(T.switch(size > 0, T.log(size), 0), m, at)[1].any()
    assert not np.isfinite(value_and_gradient(T.log(size), m, at)[1]).any()


@pytest.mark.parametrize(
    "formula",
    [
        lambda e: T.log(e.sum(1, keepdims=True)),
        lambda e: e / e.sum(1, keepdims=True),
        lambda e: T.log(e / e.sum(1, keepdims=True)),
    ],
)
def test_a_switch_masks_a_row_of_a_stable_form(formula):
    x = T.dmatrix()
    y = T.switch(np.array([[1], [0]]), formula(T.exp(x)), 0)
    assert not value_and_gradient(y, x, [[1, 2], [np.nan, 0]])[1][1].any()


def test_a_chain_of_quotients_grows_by_equal_steps():
    def nodes(depth):
        h = x = T.dvector()
        for _ in range(depth):
            h = h / (1 + T.exp(-h))
        mode = graphc.Mode("numpy").excluding("fusion")
        return len(
            graphc.function([x], graphc.grad(h.sum(), x), mode=mode).maker.fgraph.apply_nodes
        )

    assert nodes(30) - nodes(20) == nodes(20) - nodes(10)


def test_a_softmax_refuses_complex_numbers():
    for function in T.nnet.softmax, T.logsumexp:
        with pytest.raises(TypeError, match="complex"):
            function(T.zvector())


def test_the_mean_of_exponentials():
    x = T.fmatrix()
    at = np.float32([[900], [-900], [2**-12]]).repeat(4096, 1)
    value, slope = value_and_gradient(T.log(T.exp(x).mean(1)), x, at)
    np.testing.assert_allclose(value, at[:, 0], 1e-6)
    np.testing.assert_allclose(slope, 1 / 4096, 1e-6)


def test_a_running_sum_of_roots_near_the_ends_of_the_range():
    x, at = T.fvector(), np.float32([-83, -100, 3, 86])
    y = T.log(T.sqrt(T.exp(x)).cumsum())
    np.testing.assert_allclose(
        value_and_gradient(y, x, at)[0], np.logaddexp.accumulate(at / 2), 1e-6
    )
