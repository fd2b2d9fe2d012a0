"""The orders here are those that Theano 1.0.5 printed for the same graphs."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.compat import traversal


def named(x, name):
    x.name = name
    return x


a, b, c, d = T.dvectors(*"abcd")
e = named(a * b, "e")
f, g = named(c + e, "f"), named(T.exp(d), "g")
h, i = named(g - f, "h"), named(e / g, "i")


def operands(x):
    return x.owner.inputs if x.owner else []


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (traversal.inputs, ([a, b, c],), "cba"),
        (traversal.inputs, ([h, i],), "abdc"),
        (traversal.inputs, ([i, h, a, c],), "cadb"),
        (traversal.ancestors, ([h, i], [e]), "iegdhfc"),
        (traversal.variables, ([a, b, c, d], [h, i]), "ieabgdhfc"),
        (traversal.orphans, ([], [h, i]), "abdc"),
        (traversal.io_toposort, ([], [h, i]), "efghi"),
        (traversal.io_toposort, ([], [i, h]), "geifh"),
        (traversal.io_toposort, ([e], [h, i]), "fghi"),
        (traversal.general_toposort, ([h, i], operands), "dbacgeifh"),
        (traversal.list_of_nodes, ([a, b, c, d], [h, i]), "higfe"),
        (traversal.stack_search, ([h, i], operands, "dfs"), "igdebahfc"),
    ],
)
def test_the_order_is_theanos(function, arguments, expected):
    assert "".join(getattr(x, "out", x).name for x in function(*arguments)) == expected


def test_a_loops_updates_come_in_the_order_in_which_they_are_read():
    p, q, r = (graphc.shared(np.ones(2)) for _ in range(3))
    _, updates = graphc.scan(lambda: (q * p, [(r, r + q), (p, p * 2), (q, q + 1)]), n_steps=2)
    assert list(updates) == [q, p, r]


def test_a_clone_shares_nothing_unless_told_to():
    (x, y), (product,) = traversal.clone([a, b], [e])
    assert product.owner.inputs == [x, y] and not {x, y, product} & {a, b, e}
    assert traversal.clone([a], [e], copy_inputs=False)[1][0].owner.inputs == [a, b]
