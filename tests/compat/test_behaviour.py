"""Behaviour that Theano's programs count on. Theano 1.0.5 gives the same answers."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.compile import MonitorMode
from graphc.errors import DisconnectedInputError, UnusedInputError


def test_a_known_gradient_replaces_the_one_from_the_cost():
    x = T.dscalar()
    p = T.nnet.sigmoid(x)
    assert graphc.grad(T.log(p) + x, x, known_grads={p: 8.0}).eval({x: 0}) == 3


def test_lop_adds_the_terms_of_outputs_that_depend_on_each_other():
    """Here Theano drops a term."""
    x = T.dscalar()
    y = 2 * x
    assert graphc.Lop([y, 3 * y], x, [1.0, 1.0]).eval({x: 0}) == 8


def test_a_function_of_a_derivative_may_take_the_inputs_of_the_original():
    x, v, other, w = *T.dvectors(3), T.dmatrix()
    tangent = graphc.Rop(x @ w, x, v)
    assert graphc.function([x, w, v], tangent + 1)([0], [[2]], [3]) == 7
    with pytest.raises(UnusedInputError):
        graphc.function([x, w, v, other], tangent)


def test_the_gradient_through_a_condition_is_zero():
    x = T.dscalar()
    assert graphc.grad(graphc.ifelse(x > 0, 1.0, 2.0), x).eval({x: 1}) == 0


def test_index_arrays_of_length_one_broadcast(kernel_mode):
    x, i, j = T.dmatrix(), T.lvector(), T.lvector()
    outputs = [x[i, j], graphc.grad(x[i, j].sum(), x), x[i, j].shape, x[T.arange(3), j]]
    f, table = graphc.function([x, i, j], outputs), np.arange(9.0).reshape(3, 3)
    for rows, columns in [([1], [0, 2, 2]), ([0, 2], [1]), ([], [1]), ([0, 1, 1], [2, 0, 0])]:
        picked, gradient, shape, ranged = f(table, rows, columns)
        expected = np.zeros((3, 3))
        np.add.at(expected, (rows, columns), 1)
        np.testing.assert_array_equal(picked, table[rows, columns])
        np.testing.assert_array_equal(ranged, table[range(3), columns])
        np.testing.assert_array_equal(gradient, expected)
        assert tuple(shape) == picked.shape
    with pytest.raises(IndexError, match="broadcast"):
        f(table, [0, 1], [0, 1, 2])


@pytest.mark.parametrize("form", ["function", "list", "op"])
def test_an_op_from_a_graph_overrides_its_tangents(form):
    x, y, u, v = T.dscalars(4)

    def tangent(inputs, points):
        return 10 * points[0] + inputs[1] * points[1]

    override = {
        "function": lambda inputs, points: [tangent(inputs, points), points[0] + points[1]],
        "list": [tangent, "default"],
        "op": graphc.OpFromGraph([x, y, u, v], [tangent([x, y], [u, v]), u + v]),
    }[form]
    op = graphc.OpFromGraph([x, y], [x * y, x + y], rop_overrides=override)
    tangents = [*graphc.Rop(op(x, y), [x, y], [u, v]), graphc.Rop(op(x, y)[0], x, u)]
    assert graphc.function([x, y, u, v], tangents)(1, 2, 3, 4) == [38, 7, 30]


def test_an_op_from_a_graph_takes_a_connection_pattern():
    x, y = T.dscalars(2)
    op = graphc.OpFromGraph([x, y], [x * y], connection_pattern=[[True], [False]])
    assert graphc.grad(op(x, y), x).eval({x: 2, y: 3}) == 3
    with pytest.raises(DisconnectedInputError):
        graphc.grad(op(x, y), y)


def test_a_monitor_sees_each_node_before_and_after():
    seen = []

    def note(place, node, fn):
        seen.append((place, node.op, fn.inputs[0][0], fn.outputs[0][0]))

    x = T.dscalar()
    graphc.function([x], T.sqrt(abs(x)), MonitorMode(note, note, optimizer=None))(-4)
    assert seen == [
        (0, T.abs, -4, None),
        (0, T.abs, -4, 4),
        (1, T.sqrt, 4, None),
        (1, T.sqrt, 4, 2),
    ]


def test_a_shape_rule_may_take_a_function_graph_first():
    class Doubled(graphc.Op):
        itypes = otypes = (T.dvector,)

        def infer_shape(self, fgraph, node, shapes):
            return [(2 * shapes[0][0],)]

    x = T.dvector()
    assert graphc.function([x], Doubled()(x).shape)([1, 2]) == 4


def test_shares_add_up_to_exactly_one(rng):
    """PyMC3's multinomial is impossible wherever they do not."""
    x = T.dmatrix()
    total = (x / x.sum(-1, keepdims=True)).sum(-1)
    assert (graphc.function([x], total)(rng.uniform(size=(200, 6))) == 1).all()


def test_an_operand_of_another_kind_gets_its_turn():
    class Covariance:
        def __radd__(self, other):
            return "its own sum"

    assert T.dmatrix() + Covariance() == "its own sum"
    assert isinstance(T.dmatrix() * graphc.sparse.csr_matrix(), graphc.sparse.SparseVariable)
    with pytest.raises(TypeError, match="expected numbers"):
        T.dmatrix() * "text"
