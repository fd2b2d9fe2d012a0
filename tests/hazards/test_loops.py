"""Loops keep every promise that holds outside them."""

import numpy as np

from graphc.ifelse import ifelse
from graphc.tensor.random import RandomStreams


def test_gradient_through_a_loop_of_no_steps(G, T, rng, same):
    """A one-word sentence left a loop no steps, and training stopped with an error.

    https://github.com/Theano/Theano/issues/4902
    """
    words, w = T.dmatrices("words", "w")
    trace = G.scan(lambda row, h: T.tanh(row + T.dot(h, w)), words[1:], words[0])[0]
    f = G.function([words, w], G.grad(trace.sum() + words[0].sum(), [words, w]))
    for_words, for_w = f(rng.randn(1, 3), rng.randn(3, 3))
    same(for_words, np.ones((1, 3)))
    same(for_w, np.zeros((3, 3)))


def test_branch_inside_a_loop_stays_lazy(G, T, same):
    """An optimization ran part of a branch that was not selected.

    https://github.com/Theano/Theano/issues/3004
    """
    x, spare = T.dvectors("x", "spare")
    y = G.scan(lambda e: ifelse(e > 0, e, spare[0]), x)[0]
    same(G.function([x, spare], y)([1.0, 2.0], np.zeros(0)), np.array([1.0, 2.0]))


def test_switch_inside_a_loop_masks_its_gradient(G, T, same):
    """Work that does not change from step to step left the loop, and the switch's mask with it."""
    x, scale = T.dvectors("x", "scale")
    cost = G.scan(lambda e: T.switch(scale > 0, e * T.log(scale), 0), x)[0].sum()
    same(G.function([x, scale], G.grad(cost, scale))([1.0, 2.0], [0.0, 2.0]), np.array([0, 1.5]))


def test_draws_in_a_loop_whose_updates_are_left_out(G, T):
    """Leaving out a random loop's updates replayed the last call, one step on.

    https://github.com/aesara-devs/aesara/issues/579
    """
    source = RandomStreams(4)
    f = G.function([], G.scan(lambda: source.normal(()), n_steps=6)[0])
    assert len({*f(), *f()}) == 12


def test_gradient_of_steps_that_change_shape(G, T, rng, same):
    """Products were moved after the loop although their factors grow from step to step."""
    x, w = T.dmatrices("x", "w")
    y = G.scan(lambda t: T.tanh(T.dot(x[:t], w)).sum(), T.arange(1, x.shape[0] + 1))[0]
    v, weights = rng.randn(4, 3), rng.randn(3, 2)
    want = v.T @ ((1 - np.tanh(v @ weights) ** 2) * np.arange(4, 0, -1)[:, None])
    same(G.function([x, w], G.grad(y.sum(), w))(v, weights), want)


def test_loop_over_one_broadcastable_row(G, T, same):
    """A sequence of static length 1 made a rule fail."""
    x, w = T.dvector(), T.dmatrix()
    y = G.map(lambda row: T.dot(row, w), x[None])[0]
    same(G.function([x, w], y)(np.ones(2), np.eye(2)), np.ones((1, 2)))


def many_branches(G, T):
    x, keep = T.fvectors("x", "keep")
    y = x
    for k in range(40):
        y = ifelse(keep[k] > 0, T.tanh(y) + y, y)
    f = G.function([x, keep], G.grad(y.sum(), x))
    assert f(np.zeros(1, "float32"), np.float32(np.arange(40) < 3)) == 8


def test_gradient_of_many_branches_compiles(isolated):
    """Each further ifelse doubled the size of the gradient's graph."""
    isolated(many_branches, 60)
