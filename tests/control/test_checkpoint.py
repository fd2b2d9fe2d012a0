"""``checkpoint`` keeps values and gradients, and saves memory."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.graph.trace import scope_of
from graphc.tensor.blas import Dot22
from graphc.tensor.random import RandomStreams


def transformer(wrap, layers, width=64, heads=4):
    """Return the input, the loss and the weights."""
    rng, weights = np.random.default_rng(0), []

    def dense(x, rows, columns):
        weights.append(graphc.shared(rng.normal(0, 0.1, (rows, columns)).astype("float32")))
        return x @ weights[-1]

    def normalized(x):
        return (x - x.mean(-1, keepdims=True)) / T.sqrt(x.var(-1, keepdims=True) + np.float32(1e-5))

    def block(x):
        mixed = dense(normalized(x), width, 3 * width).reshape((*x.shape[:2], 3, heads, -1))
        queries, keys, values = (mixed[:, :, k].swapaxes(1, 2) for k in range(3))
        seen = T.special.softmax(queries @ keys.mT, -1) @ values
        x += dense(seen.swapaxes(1, 2).reshape(x.shape), width, width)
        return x + dense(T.tanh(dense(normalized(x), width, 4 * width)), 4 * width, width)

    x = h = T.ftensor3("x")
    for _ in range(layers):
        h = wrap(block)(h)
    return x, (h**2).mean(), weights


def test_a_deep_transformer_trains_in_a_fraction_of_the_memory():
    batch, found = np.random.default_rng(1).standard_normal((32, 64, 64), "float32"), []
    for wrap in lambda block: block, graphc.checkpoint:
        x, loss, weights = transformer(wrap, layers=10)
        updates = graphc.optimizers.sgd(weights, graphc.grad(loss, weights), 0.001)
        with graphc.change_flags(verify_ir=False):  # it would double the time
            train = graphc.function([x], loss, "NATIVE", updates, profile=True)
            found.append((train(batch), train(batch), train.profile.peak_bytes))
    (*plain, stored), (*checkpointed, recomputed) = found
    np.testing.assert_allclose(checkpointed, plain, rtol=1e-5)
    print(stored, recomputed)
    assert recomputed < stored / 2


def in_a_loop(block, x):
    return graphc.scan(block, None, x, n_steps=3)[0]


def with_dropout(wrap, w, x):
    streams = RandomStreams(0)
    return wrap(lambda h: T.sin(h * w) * streams.binomial(h.shape, p=0.5))(x * 2)


MODELS = {
    "nested": lambda wrap, w, x: wrap(lambda h: wrap(T.sin)(h * w) * h)(x + 1),
    "results": lambda wrap, w, x: sum(
        wrap(lambda h, n: {"same": h, "new": T.sin(h * w), "n": n})(x * x, n=2).values()
    ),
    "loop": lambda wrap, w, x: in_a_loop(wrap(lambda h: T.tanh(h * w)), x),
    "loop inside": lambda wrap, w, x: wrap(in_a_loop)(lambda h: T.tanh(h * w), x * 2),
    "vmap": lambda wrap, w, x: graphc.vmap(wrap(lambda h: T.sin(h * w)))(T.outer(x, x)),
    "vmap of grad": lambda wrap, w, x: graphc.vmap(
        lambda h: graphc.grad(wrap(T.sin)(h * w).sum(), w)
    )(T.outer(x, x)),
    "branch": lambda wrap, w, x: graphc.ifelse(x[0] > 0, wrap(T.log)(x * w), wrap(T.sin)(x * w)),
    "switch": lambda wrap, w, x: T.switch(x > 0, wrap(T.sqrt)(x * w), w),
    "dropout": with_dropout,
}


@pytest.mark.parametrize("model", MODELS)
def test_derivatives_are_those_of_the_plain_graph(model):
    w, x, found = graphc.shared(np.array([0.5, 1.5, 2, 1])), T.dvector("x"), []
    for wrap in lambda block: block, graphc.checkpoint:
        cost = MODELS[model](wrap, w, x).sum()
        gx, gw = graphc.grad(cost, [x, w])
        second = graphc.grad((gx * gw).sum(), w), graphc.Rop(cost, x, x)
        f = graphc.function([x], [cost, gx, gw, *second], "NUMPY")
        found.append([f([-1, 2, 0.5, 3]) for _ in range(2)])
    assert np.isfinite(found[0][0][1]).all()
    graphc.tree_map(lambda a, b: np.testing.assert_allclose(a, b, 1e-12), *found)


def test_only_the_wanted_gradients_are_computed_and_scopes_are_kept(tmp_path):
    x, w = T.dmatrices("x", "w")
    y = graphc.checkpoint(graphc.scope("layer")(lambda h: T.tanh(h @ w)))(T.sin(x))
    graphc.save(tmp_path / "f", graphc.function([x, w], [y, graphc.grad((y**2).sum(), x)]))
    nodes = graphc.load(tmp_path / "f").maker.fgraph.toposort()
    products = [scope_of(node.out) for node in nodes if isinstance(node.op, Dot22)]
    assert products == [("layer",)] * 3  # forward, again, and for x; none for w
