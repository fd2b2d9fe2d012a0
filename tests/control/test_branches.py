"""Graphs of many ``ifelse``: they are right and lazy, and the work to compile them is polynomial."""

import itertools
import random

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.ifelse import ifelse


def eagerly(condition, a, b):
    return (
        [T.switch(condition, *pair) for pair in zip(a, b)]
        if isinstance(a, list)
        else T.switch(condition, a, b)
    )


LINKS = {
    "one arm": lambda pick, c, d, x, y: pick(c, T.tanh(y) + y, y),
    "both arms": lambda pick, c, d, x, y: pick(c, T.tanh(y), T.sin(y)),
    "an arm that starts afresh": lambda pick, c, d, x, y: pick(c, T.tanh(y), x),
    "side by side": lambda pick, c, d, x, y: pick(c, T.tanh(y), x) + pick(d, T.sin(y), x),
    "among others": lambda pick, c, d, x, y: pick(c, pick(d, T.tanh(y), y), x),
    "nested": lambda pick, c, d, x, y: pick(c, pick(d, T.tanh(y), T.sin(y)), y * x),
    "on the data": lambda pick, c, d, x, y: pick(y.sum() > 0.5, T.tanh(y) / 2, y + x),
    "one condition": lambda pick, c, d, x, y: pick(x[0] > 0, T.tanh(y), x - y),
    "two results": lambda pick, c, d, x, y: T.add(*pick(c, [T.tanh(y), x], [x * y, T.sin(y)])),
}


def chain(link, pick, length, order):
    x, keep = T.dvectors("x", "keep")
    y = x
    for k in range(length):
        y = link(pick, keep[k] > 0, keep[k] < 0.5, x, y)
    for _ in range(order):
        y = graphc.grad(T.sin(y).sum(), x)
    return graphc.function([x, keep], y, mode="NUMPY", on_unused_input="ignore")


def size(linked):
    """Count the nodes that were compiled, in every branch."""
    return len(linked.fgraph.apply_nodes) + sum(map(size, itertools.chain(*linked.inner.values())))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", LINKS)
def test_a_chain(name, order, rng):
    short, long = (chain(LINKS[name], ifelse, length, order) for length in (5, 10))
    assert size(long.linked) < 10 * size(short.linked)  # it would be 32 if each link doubled it
    reference = chain(LINKS[name], eagerly, 10, order)
    for _ in range(4):
        values = rng.uniform(-1, 1, 3), rng.uniform(-0.5, 1, 10)
        np.testing.assert_allclose(long(*values), reference(*values), 1e-9, 1e-12)


class Noted(graphc.Op):
    """The sine of a sum, which notes its number in a set when it runs."""

    itypes, otypes = [T.dscalar] * 2, [T.dscalar]

    def __init__(self, number, ran):
        self.number, self.ran = number, ran

    def perform(self, node, inputs, outputs):
        self.ran.add(self.number)
        outputs[0][0] = np.asarray(np.sin(self.number + sum(inputs)))


def on_demand(y, values):
    """Evaluate as the definition of ``ifelse`` says."""
    if y not in values:
        op, inputs = y.owner.op, y.owner.inputs
        if isinstance(op, Noted):
            op.perform(None, [on_demand(x, values) for x in inputs], [cell := [None]])
            values[y] = cell[0]
        else:
            is_true = on_demand(inputs[0].owner.inputs[0], values) > 0
            values[y] = on_demand(inputs[2 - int(is_true)], values)
    return values[y]


@pytest.mark.parametrize("seed", range(60))
def test_exactly_what_is_needed_runs(seed):
    r, ran, inputs = random.Random(seed), set(), T.dscalars(4)
    pool = list(inputs)
    for number in range(r.randint(6, 24)):
        a, b = r.sample(pool[-4:], 2)
        condition = r.choice(r.choice([inputs, pool])) > 0
        pool.append(ifelse(condition, a, b) if r.random() < 0.6 else Noted(number, ran)(a, b))
    outputs = pool[-r.randint(1, 2) :]
    f = graphc.function(inputs, outputs, mode="NUMPY", on_unused_input="ignore")
    for _ in range(8):
        values = {x: r.uniform(-1, 1) for x in inputs}
        ran.clear()
        results, ran_compiled = f(*values.values()), ran.copy()
        ran.clear()
        assert results == [on_demand(y, values) for y in outputs]
        assert ran_compiled == ran


def surprise(chances):
    return -T.log(chances).sum()


def cross_entropy(chances):
    return T.nnet.categorical_crossentropy(chances, np.array([1])).sum()


@pytest.mark.parametrize(
    ("squash", "loss", "other"),
    [
        (T.nnet.sigmoid, surprise, lambda p: surprise(1 - p)),
        (T.nnet.softmax, surprise, lambda p: (p**2).sum()),
        (T.nnet.softmax, cross_entropy, lambda p: (p**2).sum()),
    ],
)
def test_a_gradient_is_stable_where_arms_share_a_sigmoid_or_a_softmax(squash, loss, other):
    x, (c, d) = T.dmatrix(), T.bscalars(2)
    p = squash(x)
    arms = [other(p), 2 * loss(p), loss(p)]
    cost = ifelse(c, ifelse(d, arms[2], arms[1]), arms[0]) + p.max()
    f = graphc.function([x, c, d], graphc.grad(cost, x))
    for arm, conditions in zip(arms, [(0, 0), (1, 0), (1, 1)]):
        expected = graphc.grad(arm + p.max(), x).eval({x: [[800, -800]]})
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(f([[800, -800]], *conditions), expected)
