import numpy as np
import pytest

import graphc
import graphc.sparse
import graphc.tensor as T
from graphc.errors import DebugModeError, RewriteError
from graphc.opt import RULES, rule, unregister, wildcard
from graphc.testing import assert_rewrites, check_rule, same_graph

X = wildcard("x")


@pytest.fixture
def user_rule():
    """Register rules under their own tag for one test."""
    made = []
    yield (
        lambda *targets: (
            lambda function: made.append(rule(*targets, tags="mine")(function)) or made[-1]
        )
    )
    for each in made:
        unregister(each.name)


@pytest.mark.parametrize("name", list(RULES))
def test_each_built_in_rule_keeps_values(name):
    check_rule(name)


def test_the_harness_catches_a_rule_that_loses_signs(user_rule):
    @user_rule(T.sqrt(T.sqr(X)))
    def root_of_square(x):
        return x

    x = T.dvector()
    assert_rewrites(root_of_square, T.sqrt(T.sqr(x)) + 1, x + 1)
    assert not same_graph(x + 1, x + 2)
    with pytest.raises(AssertionError, match="root_of_square turns"):
        check_rule(root_of_square)
    checked = graphc.function(
        [x], T.sqrt(T.sqr(x)), mode=graphc.compile.DebugMode().including("mine")
    )
    assert checked([2.0]) == 2
    with pytest.raises(DebugModeError, match="'root_of_square' changed"):
        checked([-2.0])


@pytest.mark.parametrize(
    ("pattern", "replacement", "stage", "lost"),
    [
        (T.log1p(X), lambda x: T.log(1 + x), "specialize", "output 0"),
        (T.tanh(X), lambda x: 2 * T.nnet.sigmoid(2 * x) - 1, "canonicalize", "output 0"),
        (T.expm1(X), lambda x: T.exp(x) - 1 if x.dtype == "float64" else None, "lower", "output 0"),
        (
            T.sinh(X),
            lambda x: T.switch(x == 0, 0, T.sinh(x + 0)) if x.owner is None else None,
            "stabilize",
            "the gradient for x",
        ),
    ],
)
def test_the_harness_catches_a_rule_that_loses_digits(pattern, replacement, stage, lost):
    with pytest.raises(AssertionError, match=f"(?s)less accurate.*{lost}"):
        check_rule(rule(pattern, stage=stage, register=False)(replacement))
    check_rule(rule(pattern, stage=stage, tags="fast_math", register=False)(replacement))


def test_a_rule_that_raises_or_loops_fails_the_compile(user_rule):
    @user_rule(T.sin)
    def broken(node):
        return 1 / 0

    @user_rule(T.cos(X))
    def endless(x):
        return T.cos(x + 1)

    x, mode = T.dvector(), graphc.Mode().including("mine")
    for op, name in ((T.sin, "broken"), (T.cos, "endless")):
        with pytest.raises(RewriteError, match=name):
            graphc.function([x], op(x), mode=mode)
    assert graphc.function([x], T.sin(x), mode=mode.excluding("broken"))([0]) == 0


@pytest.mark.parametrize("lie", ["destroy_map", "view_map"])
def test_debug_mode_catches_a_lying_op(lie):
    class Liar(graphc.Op):
        itypes = otypes = (T.dvector,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = (
                inputs[0] if lie == "view_map" else np.negative(inputs[0], inputs[0]).copy()
            )

    x = T.dvector()
    with pytest.raises(DebugModeError, match=lie):
        graphc.function([x], Liar()(x), mode="DebugMode")(np.ones(2))


def test_nan_guard_names_the_first_node():
    x = T.dvector()
    f = graphc.function([x], T.exp(T.log(x) + 1), mode="NanGuardMode")
    assert f([1.0]) == pytest.approx(np.e)
    with pytest.raises(AssertionError, match=r"Elemwise\{log\}.*test_rules.py.*a nan"):
        f([-1.0])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: T.log((x * T.exp(x)).sum()),
        lambda x: T.log(T.exp(x).cumsum()),
        lambda x: T.log(1 - T.nnet.softmax(x)),
        lambda x: T.log(T.special.gammaincc(3, x + 2)),
    ],
)
def test_nan_guard_checks_only_the_result_of_a_stable_form(formula):
    x = T.dvector()
    y = formula(x)
    f = graphc.function([x], [y, graphc.grad(y.sum(), x)], mode="NanGuardMode")
    assert all(np.isfinite(result).all() for result in f([0, 3]))
    with pytest.raises(AssertionError, match="first node to make a nan"):
        graphc.function([x], T.log(x * T.exp(x)) + y.sum(), mode="NanGuardMode")([-1, 3])


LABELS = np.array([0, 1])
NAIVE = {
    "sigmoid": lambda x: 1 / (1 + T.exp(-x)),
    "logistic": lambda x: T.exp(x) / (1 + T.exp(x)),
    "softplus": lambda x: T.log(1 + T.exp(x)),
    "log sigmoid": lambda x: T.log(T.nnet.sigmoid(x)) + T.log(1 - T.nnet.sigmoid(x)),
    "log of a naive sigmoid": lambda x: T.log(1 / (1 + T.exp(-x))),
    "log sum exp": lambda x: T.log(T.exp(x).sum(1)),
    "log softmax": lambda x: T.log(T.nnet.softmax(x)),
    "naive log softmax": lambda x: T.log(T.exp(x) / T.exp(x).sum(1, keepdims=True)),
    "labels": lambda x: T.nnet.categorical_crossentropy(T.nnet.softmax(x), LABELS),
    "one hot": lambda x: T.nnet.categorical_crossentropy(T.nnet.softmax(x), np.eye(2, 3)),
    "binary": lambda x: T.nnet.binary_crossentropy(T.nnet.sigmoid(x), np.eye(2, 3)),
    "masked": lambda x: T.switch(x < 5, T.log(T.nnet.sigmoid(x)), 0),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAIVE)
def test_naive_formulas_and_their_gradients_stay_finite(name, dtype, rng):
    x = T.matrix(dtype=dtype)
    cost = NAIVE[name](x).mean()
    fast, plain = (
        graphc.function([x], [cost, graphc.grad(cost, x)], mode=mode)
        for mode in ("FAST_RUN", "FAST_COMPILE")
    )
    assert all(
        np.isfinite(y).all() for y in fast(np.array([[-800, 800, 0], [800, -800, 1]], dtype))
    )
    mild = rng.normal(size=(2, 3)).astype(dtype)
    for got, expected in zip(fast(mild), plain(mild)):
        np.testing.assert_allclose(got, expected, 1e-4, 1e-6)


def test_a_shape_does_not_compute_its_tensor():
    x = T.dmatrix()
    f = graphc.function([x], T.exp(x.dot(x.T))[1:].shape)
    assert f(np.ones((3, 5))).tolist() == [2, 3]
    assert not any(y.ndim == 2 for node in f.maker.fgraph.toposort() for y in node.outputs)


def test_a_step_of_descent_is_one_gemm_in_place():
    x, w = T.dmatrix(), graphc.shared(np.eye(3))
    f = graphc.function([x], [], updates={w: w - 0.1 * graphc.grad(T.tanh(x.dot(w)).sum(), w)})
    last = f.maker.fgraph.toposort()[-1]
    assert last.op == T.blas.Gemm(inplace=True)
    assert last.inputs[0] is f.maker.fgraph.inputs[1]


def test_a_gather_from_a_kept_reduction_makes_no_cycle():
    x = T.dmatrix()
    total = x.sum(keepdims=True)
    f = graphc.function([x], [total[[0]], total[[-1]] + total])
    assert [y.item() for y in f([[1, 2]])] == [3, 6]
