"""Loops and branches."""

import tracemalloc

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.control.loop import Scan
from graphc.ifelse import ifelse


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_the_branch_not_taken_does_not_run_nor_does_its_gradient(mode):
    x, c = T.dvector(), T.bscalar()
    risky = T.exp(T.assert_op(x, x.sum() > 0)) * x[5]
    y = ifelse(c, risky, 2 * x).sum()
    f = graphc.function([c, x], [y, graphc.grad(y, x)], mode=mode)
    assert [r.tolist() for r in f(0, [-1.0])] == [-2, [2]]
    with pytest.raises(AssertionError):
        f(1, -np.ones(6))


def test_a_million_steps_take_constant_memory():
    x = T.dvector()
    f = graphc.function([x], graphc.scan(lambda h: h + 1, None, x, n_steps=10**6)[0][-1])
    f(np.zeros(4))
    tracemalloc.start()
    result = f(np.zeros(4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.tolist() == [10**6] * 4 and len(f.launches()) == 1
    assert peak < 100_000


def test_products_leave_the_loop():
    xs, w, u = T.dtensor3(), T.dmatrix(), T.dmatrix()
    cost = graphc.scan(lambda x, h: T.tanh(x.dot(w) + h.dot(u)), xs, xs[0])[0][-1].sum()
    f = graphc.function([xs, w, u], graphc.grad(cost, [w, u]))
    bodies = [x for g in f.graphs() for n, (x,) in g.inner.items() if isinstance(n.op, Scan)]
    products = [
        sum(isinstance(node.op, (T.Dot, T.blas.Gemm)) for node in body.fgraph.apply_nodes)
        for body in bodies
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


def test_strict_checkpoints_and_a_loop_of_no_steps():
    x, w = T.dvector(), graphc.shared(2.0)
    with pytest.raises(graphc.errors.MissingInputError):
        graphc.scan(lambda v: v * w, x, strict=True)
    sums, _ = graphc.scan_checkpoints(lambda v, total: total + v, x, T.zeros(()), save_every_N=2)
    assert sums.eval({x: np.arange(5.0)}).tolist() == [1, 6, 10]
    assert graphc.scan(lambda v, h: h.dot(h) * h + v, x, T.ones(3))[0].eval({x: []}).shape == (0, 3)
