"""``vmap`` and its kin against a loop over the examples."""

import functools

import numpy as np
import pytest
import scipy.stats

import graphc
import graphc.tensor as T
from graphc.control.loop import Scan
from graphc.graph.traversal import toposort
from graphc.ifelse import ifelse
from graphc.tensor import blas, linalg
from graphc.tensor.random import RandomStreams

compiled = functools.partial(graphc.function, on_unused_input="ignore")


def variables_for(arrays):
    return [T.tensor(x.dtype, [False] * x.ndim) for x in arrays]


def loops_in(*outputs):
    return sum(isinstance(node.op, Scan) for node in toposort(outputs))


def check(fn, *arrays, loops=0, depth=1, mode="NUMPY"):
    """Compare values, and gradients taken inside and outside. Return the batched graph."""
    examples = variables_for([x[(0,) * depth] for x in arrays])
    inputs = variables_for(arrays)

    def with_gradient(*xs):
        y = fn(*xs)
        return [y, graphc.grad(T.sin(y).sum(), xs[0], disconnected_inputs="ignore")]

    one = compiled(examples, with_gradient(*examples), mode="NUMPY")
    lead, mapped = arrays[0].shape[:depth], with_gradient
    expected = list(zip(*[one(*[x[k] for x in arrays]) for k in np.ndindex(lead)]))
    for _ in range(depth):
        mapped = graphc.vmap(mapped)
    y, inside = mapped(*inputs)
    outside = graphc.grad(T.sin(y).sum(), inputs[0], disconnected_inputs="ignore")
    results = compiled(inputs, [y, inside, outside], mode=mode)(*arrays)
    for got, want in zip(results, [*expected, expected[1]]):
        want = np.reshape(want, lead + np.shape(want[0]))
        np.testing.assert_allclose(got, want, 1e-9, 1e-12, equal_nan=False, strict=True)
    assert loops is None or loops_in(y) == loops


class Cube(graphc.Op):
    itypes = otypes = [T.dvector]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] ** 3

    def grad(self, inputs, output_grads):
        return [3 * inputs[0] ** 2 * output_grads[0]]


def recurrence(x, i):
    def step(element, state, count):
        return T.tanh(state * element + x[i]), count + 1

    states, counts = graphc.scan(step, x, [T.ones(2), T.constant(0.0, dtype="float64")])[0]
    return states.sum(1) * counts


def halvings(x):
    def step(value):
        return [value / 2, T.sqrt(value.sum() - 0.4)], graphc.until(value.sum() < 1)

    return graphc.scan(step, outputs_info=[1 + x**4, None], n_steps=50)[0]


def last_and_length(x, i):
    roots = halvings(x)[1]
    return roots[-1] * roots.shape[0]


def doubled_gradient(x):
    inner = T.dvector()
    return graphc.OpFromGraph([inner], [inner**2], grad_overrides=lambda xs, gs: [xs[0] * gs[0]])(x)


# Functions of a vector of four numbers and of an index, and how many loops they need.
FUNCTIONS = {
    "own index": (lambda x, i: T.outer(x, x)[1:, i] * T.arange(4.0)[i], 0),
    "own write": (lambda x, i: T.outer(x, x)[i, 1:].set(x[:3])[::2, i].inc(2), 0),
    "own slice": (lambda x, i: x[i:].sum() * x[:i].inc(1), 2),
    "mask": (lambda x, i: T.log(x[x > 0]).sum() * x, 1),
    "unique": (lambda x, i: T.extra_ops.Unique()(x > 0).sum() * x, 1),
    "user op": (lambda x, i: Cube()(x) + 1, 1),
    "scan": (recurrence, 1),
    "own step count": (
        lambda x, i: graphc.scan(T.sin, outputs_info=x, n_steps=i + 1)[0][-1],
        None,
    ),
    "last state of until": (lambda x, i: halvings(x)[0][-1], 1),
    "last output and length of until": (last_and_length, None),
    "whole stack of until": (lambda x, i: halvings(x)[0].sum(0), 1),
    "plain ifelse": (lambda x, i: ifelse(x[0] > 0, T.sqrt(x[0]) * x, -x), 0),
    "ifelse that would raise": (lambda x, i: ifelse(i < 2, x[i + 2], x[i - 6] * 2), 0),
    "ifelse that would be nan": (
        lambda x, i: ifelse(x[0] > 0, T.sqrt(x[:1]).sum(), ifelse(i > 1, x.sum(), x.prod())),
        0,
    ),
    "ragged ifelse": (lambda x, i: ifelse(i > 1, x[x > 0], x).sum(), 1),
    "own gradient": (lambda x, i: doubled_gradient(x), 0),
    "solve": (lambda x, i: linalg.solve(np.eye(4) + 1, T.outer(x, x)), 0),
    "jacobian": (lambda x, i: T.jacobian(T.sin(x) * x[i], x), 0),
}


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_a_loop(name, depth, rng):
    fn, loops = FUNCTIONS[name]
    lead = (2, 4) if depth == 2 else (8,)
    x, i = rng.normal(size=(*lead, 4)), (np.arange(8) % 4).reshape(lead)
    check(fn, x, i, loops=loops, depth=depth, mode="FAST_RUN" if depth == 1 else "NUMPY")


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (blas.Gemm(), [(2, 3), (), (2, 4), (4, 3), ()]),
        (blas.Gemv(), [(2,), (), (2, 4), (4,), ()]),
        (blas.Ger(), [(2, 3), (), (2,), (3,), ()]),
        (blas.Dot22Scalar(), [(2, 4), (4, 3), ()]),
    ],
    ids=str,
)
def test_the_blas_forms(op, shapes, rng):
    arrays = [rng.normal(size=(5, *shape)) for shape in shapes]
    expected = [op(*example).eval() for example in zip(*arrays)]
    np.testing.assert_allclose(graphc.vmap(op)(*arrays).eval(), expected)


def test_per_example_gradients_of_a_convolution(rng):
    filters, images = graphc.shared(rng.normal(size=(4, 1, 2, 2))), rng.normal(size=(3, 2, 5, 5))

    def gradient(image):
        return graphc.grad(T.tanh(T.nnet.conv2d(image[None], filters, num_groups=2)).sum(), filters)

    each = graphc.vmap(gradient)(images)
    np.testing.assert_allclose(each.eval(), [gradient(T.constant(x)).eval() for x in images])
    assert not loops_in(each)


def test_axes_and_nesting(rng):
    a, b, c = rng.normal(size=(3, 5)), rng.normal(size=(5, 3)), rng.normal(size=3)

    def fn(pair, common, scale):
        return {"sum": (pair["a"] + pair["b"]) * scale, "rest": (common * 2, 7.0)}

    mapped = graphc.vmap(fn, ({"b": 0, "a": -1}, None), {"sum": 1, "rest": (None, 0)})
    result = mapped({"a": a, "b": b}, T.constant(c), scale=np.arange(5))
    np.testing.assert_allclose(result["sum"].eval(), (a + b.T) * np.arange(5))
    np.testing.assert_allclose(result["rest"][0].eval(), 2 * c)
    assert result["rest"][1].eval().tolist() == [7] * 5


def test_an_empty_batch_and_a_batch_of_one():
    x = T.dtensor3()
    f = graphc.function([x], graphc.vmap(lambda m: m.reshape((-1, 2)).sum(0))(x))
    assert [f(np.ones((n, 2, 3))).shape for n in (0, 1)] == [(0, 2), (1, 2)]


def test_misuse():
    x, y = T.dvectors(2)
    with pytest.raises(ValueError, match="differ in length"):
        graphc.vmap(lambda a, b: [a, b])(x, y)[0].eval({x: [1, 2], y: [1]})
    with pytest.raises(ValueError, match="not nested like"):
        graphc.vmap(T.add, in_axes=(0,))(x, y)
    with pytest.raises(ValueError, match="out_axes is None"):
        graphc.vmap(T.exp, out_axes=None)(x)
    with pytest.raises(ValueError, match="it updates"):
        graphc.vmap(lambda a: (a, {graphc.shared(0.0): a}))(x)


def test_vectorize_graph_broadcasts(rng):
    m, v = T.dmatrix(), T.dvector()
    ms, vs = rng.normal(size=(5, 1, 2, 3)), rng.normal(size=(4, 3))
    both, one = graphc.vectorize_graph([m @ v, v.sum()], {m: ms, v: vs})
    np.testing.assert_allclose(both.eval(), (ms @ vs[..., None])[..., 0], strict=True)
    np.testing.assert_allclose(one.eval(), vs.sum(-1), strict=True)


def test_vectorize(rng):
    ms, vs = rng.normal(size=(5, 1, 2, 3)), rng.normal(size=(4, 3))
    product = T.vectorize(T.dot, signature="(m,n),(n)->(m)")
    np.testing.assert_allclose(product(ms, vs).eval(), (ms @ vs[..., None])[..., 0])
    larger = T.vectorize(lambda a, b: ifelse(a > b, a, b))
    np.testing.assert_allclose(larger(vs, vs[0]).eval(), np.maximum(vs, vs[0]))
    with pytest.raises(ValueError, match="the signature is"):
        T.vectorize(T.sum, "(n)->(n)")(vs)
    with pytest.raises(ValueError, match="differ in size"):
        T.vectorize(lambda a, b: a.sum() + b.sum(), "(n),(n)->()")(vs, vs[:, 1:]).eval()


def test_each_example_draws_its_own_numbers():
    streams = RandomStreams(3)
    common = streams.normal(())

    def walk(start):
        steps, updates = graphc.scan(lambda: streams.normal(()), n_steps=4)
        return start + steps, streams.poisson(lam=start + 50), common, updates

    *draws, updates = graphc.vmap(graphc.vmap(walk))(np.zeros((20, 30)))
    f = graphc.function([], draws, updates=updates)
    (steps, counts, same), (later, *_) = f(), f()
    assert len(np.unique([steps, later])) == 2 * 20 * 30 * 4
    assert scipy.stats.kstest(steps.ravel(), "norm").pvalue > 1e-3
    assert 40 < counts.var(0, ddof=1).mean() < 60 and 40 < counts.var(1, ddof=1).mean() < 60
    assert same.shape == (20, 30) and len(np.unique(same)) == 1


def test_vectorize_graph_draws_anew_where_the_parameters_differ():
    streams, mean = RandomStreams(3), T.dscalar()
    draws = graphc.vectorize_graph(streams.normal((), mean), {mean: np.zeros(50)})
    assert len(np.unique(draws.eval())) == 50


def test_test_values():
    with graphc.change_flags(compute_test_value="raise"):
        x = T.dmatrix()
        x.tag.test_value = np.ones((2, 3))
        y = graphc.vmap(lambda row: T.hessian((row**3).sum(), row))(x)
    np.testing.assert_allclose(y.tag.test_value, [6 * np.eye(3)] * 2)
