import numpy as np
import pytest

import graphc.tensor as T
from graphc.opt import rule, wildcard
from graphc.testing import assert_rewrites, check_rule, explain_rule, rewritten, same_graph

X, Y = wildcard("x"), wildcard("y")
u, v, w = T.dvectors(*"uvw")
m, s = T.dmatrix("m"), T.dscalar("s")


@rule(T.exp(X) * T.exp(Y), register=False)
def merge_exponentials(x, y):
    return T.exp(x + y)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (w * T.exp(u) * T.exp(v), T.exp(u + v) * w),
        (T.exp(u) * (w * T.exp(v)) * 2, T.exp(u + v) * w * 2),
        (T.exp(u) * T.exp(m), T.exp(u + m)),
        (T.exp(u)[:, None] * T.exp(m).T, T.exp(u[:, None] + m.T)),
        (w * T.exp(u) * T.exp(m), T.exp(u + m) * w),
    ],
)
def test_a_pattern_matches_across_regrouping_and_broadcasts(before, after):
    assert_rewrites(merge_exponentials, before, after)


def test_a_rule_may_forbid_regrouping():
    exact = rule(T.exp(X) * T.exp(Y), register=False, regroup=False)(merge_exponentials.function)
    product = w * T.exp(u) * T.exp(v)
    assert same_graph(rewritten(product, exact), product)


def test_within_a_pattern_no_term_is_dropped():
    soft = rule(T.log(1 + T.exp(X)), register=False)(lambda x: T.nnet.softplus(x))
    near_one = rule(T.log(1 + X), register=False)(lambda x: T.log1p(x))
    graph = T.log(u + 1 + T.exp(v))
    assert same_graph(rewritten(graph, soft), graph)
    assert_rewrites(near_one, graph, T.log1p(u + T.exp(v)))


def test_integer_terms_that_wrap_around_stay_together():
    small = T.bvector()
    ones = rule(X + 1, register=False)(lambda x: x - -1)
    graph = (small + 1) + u
    assert rewritten(graph, ones).eval({small: [127], u: [0]}) == -128


def test_a_wildcard_with_a_rank_takes_only_that_rank():
    @rule(T.exp(wildcard("a", 0) * wildcard("b", 1)), register=False)
    def power(a, b):
        assert (a.ndim, b.ndim) == (0, 1)
        return T.exp(b) ** a

    assert_rewrites(power, T.exp(u * s), T.exp(u) ** s)
    assert rewritten(T.exp(u * 2), power).owner.op == T.pow
    for graph in (T.exp(u * v), T.exp(s * m)):
        assert same_graph(rewritten(graph, power), graph)
    check_rule(power, precondition=lambda a, b: (np.abs([a, *b]) < 10).all())
    with pytest.raises(AssertionError, match="less accurate"):  # exp(b) may overflow alone
        check_rule(power, precondition=lambda a, b: np.isfinite([a, *b]).all())


def test_a_precondition_narrows_the_check():
    @rule(T.exp(T.log(X)), register=False)
    def cancel(x):
        return x

    with pytest.raises(AssertionError, match="cancel turns"):
        check_rule(cancel)
    check_rule(cancel, precondition=lambda x: (x > 0).all())
    with pytest.raises(AssertionError, match="no values"):
        check_rule(cancel, precondition=lambda x: False)


@pytest.mark.parametrize(
    ("pattern", "graph", "finding"),
    [
        (T.exp(X) * T.exp(Y), T.exp(u) * T.sin(v), "has `exp(y)` where the graph has `sin(v)`"),
        (T.sin(X) / X, T.sin(u) / v, "already stands for u"),
        (T.log(X + 1), T.log(u + 2), "not that constant"),
        (T.sin(wildcard("x", 2)), T.sin(u), "it has 1 dimensions"),
        (T.sin(X), T.sin(u), "matches with x = `u`, but the function declines"),
        (T.sin(X), T.cos(u), "no node has an op"),
    ],
)
def test_a_miss_is_explained(pattern, graph, finding):
    assert finding in explain_rule(rule(pattern, register=False)(lambda **_: None), graph)
