"""``==`` and ``!=`` compare elements in a formula, and identity in a condition."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import graphc
import graphc.tensor as T
from graphc import sparse

DATA = np.array([0.0, 2, 3, 0])


@pytest.mark.parametrize(
    "formula",
    [
        lambda N, x: N.mean(x == 0),
        lambda N, x: x * (x != 2),
        lambda N, x: N.where(0 == x, 1.0, x),  # noqa: SIM300
        lambda N, x: (x == DATA[::-1]) | ~(x != [0, 2, 0, 1]),
        lambda N, x: (x == DATA).all() & (x == x).any(),
        lambda N, x: x[x == x.max()],
        lambda N, x: (x[:, None] == x).sum(0),
        lambda N, x: (x == 0) == (x > 2),
        lambda N, x: x == np.float64(3),
    ],
)
def test_in_a_formula(formula):
    x, shared = T.dvector(), graphc.shared(DATA)
    outputs = [formula(T, y) for y in (x, shared, T.constant(DATA))]
    for got in graphc.function([x], outputs)(DATA):
        np.testing.assert_array_equal(got, formula(np, DATA))


def test_in_a_condition():
    x, y, misfit = T.dvector(), T.dvector(), T.TensorType("float64", shape=(3,))()
    assert (
        {x: 1, y: 2}[y] == 2
        and [x, y].index(y) == 1
        and y not in [x, None, "y", 0, [], DATA[0].item()]
    )
    assert x == x and x != y and x != 0 and x != "x"
    assert not any([x == y, x != x, x == 0, x == ["text"], x == 2**99, misfit == np.ones(2)])
    with graphc.change_flags(compute_test_value="raise"):
        assert x != y
    with pytest.raises(ValueError, match="fixed sizes"):
        T.sum(misfit == T.TensorType("float64", shape=(2,))())


def test_an_operand_may_be_refilled():
    x, wanted = T.dvector(), DATA.copy()
    same = x == wanted
    wanted[:] = 7
    assert same.eval({x: DATA}).all()


def test_it_is_a_variable_like_any_other(tmp_path):
    x = T.dvector("x")
    is_zero = x == 0
    is_zero.name = "is_zero"
    graphc.save(tmp_path / "saved", [x, x == 0])
    pairs = [pickle.loads(pickle.dumps([x, x == 0])), copy.deepcopy([x, x == 0])]
    for source, y in [(x, is_zero), graphc.load(tmp_path / "saved"), *pairs]:
        assert y.owner.outputs[0] is y and y.eval({source: DATA}).tolist() == [1, 0, 0, 1]
    assert str(is_zero) == "is_zero"


def test_across_a_loop():
    x = T.dvector()
    is_zero = x == 0
    counts = graphc.map(lambda e: (is_zero | (x == e)).sum(), x)[0]
    assert counts.eval({x: DATA}).tolist() == [2, 3, 3, 2]


def test_sparse_matrices():
    a, b, dense = (
        sparse.csr_matrix(dtype="float64"),
        sparse.csr_matrix(dtype="float64"),
        T.dmatrix(),
    )
    f = graphc.function([a, b, dense], [(a != b).toarray(), (a == dense).sum(0), dense != a])
    eye, ones = np.eye(2), np.ones((2, 2))
    results = f(scipy.sparse.csr_matrix(eye), scipy.sparse.csr_matrix(ones), ones)
    assert [y.tolist() for y in results] == [[[0, 1], [1, 0]], [1, 1], [[0, 1], [1, 0]]]
    assert a != b and b not in [a, dense]
