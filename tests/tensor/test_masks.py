"""Masks that keep a shape need no indices."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.tensor.indexing.masks import MaskIndices

FORMULAS = {
    "a constant": lambda x, y: x[T.isnan(x)].set(0) * y,
    "an increment": lambda x, y: y[x > 0].inc(y.sum()),
    "a function": lambda x, y: y[x > 0].set(T.log(x[x > 0]) * y[x > 0]),
    "rows": lambda x, y: y[y[:, 0] > 0].set(y[0]),
    "columns": lambda x, y: y[:, y[0] > 0].inc(y[:, y[0] > 0] ** 2 / y[:, :1].sum(1)[:, None]),
    "part of a slice": lambda x, y: y[1:, y[0] > 0].set(2),
    "centred": lambda x, y: y[x > 0].set(x[x > 0] - x[x > 0].mean()),
    "sums": lambda x, y: T.sqrt(x[x > 0]).sum() + y[y[:, 0] > 0].sum(0) + y[:, y[0] > 0].sum(),
    "sums of rows": lambda x, y: (y[y[:, 0] > 0].sum(1) ** 2).sum(),
    "extrema": lambda x, y: x[x < 0].max() * y[x > 0].min(),
    "statistics": lambda x, y: x[x > 0].std() + y[x > 0].var() + T.logsumexp(y[x > 0]),
    "a regression": lambda x, y: ((x[(m := x.sum(1) < 9)] @ y[0] - y[:, 0][m]) ** 2).sum(),
    "a dot product": lambda x, y: x[x > 0] @ y[x > 0],
}
X = np.array([[1.5, np.nan, -2.0], [0.5, 3.0, -1.0], [-4.0, 2.0, np.nan], [0.25, -3.0, 1.0]])
Y = np.array([[1.0, -2.0, 3.0], [-1.0, 0.5, 2.0], [2.5, 1.5, -0.5], [0.3, -0.7, 4.0]])


def has_indices(f):
    nodes = [node for graph in f.graphs() for node in graph.fgraph.apply_nodes]
    return any(isinstance(node.op, MaskIndices) for node in nodes)


@pytest.mark.parametrize("name", FORMULAS)
def test_values_and_gradients_need_no_indices(name):
    x, y = T.dmatrix(), T.dmatrix()
    value = FORMULAS[name](x, y)
    outputs = [value, *graphc.grad(T.sin(value).sum(), [x, y], disconnected_inputs="ignore")]
    as_written = graphc.function([x, y], outputs, mode="FAST_COMPILE")
    f = graphc.function([x, y], outputs, mode="NUMPY")
    assert not has_indices(f)
    for got, expected in zip(f(X, Y), as_written(X, Y)):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(got, expected, 1e-12, 1e-14, strict=True)


def test_writes_are_numpys():
    x, v, expected = T.dmatrix(), T.dvector(), Y.copy()
    expected[Y[:, 0] > 0] = 7
    f = graphc.function([x, v], x[x[:, 0] > 0].set(v), mode="NUMPY")
    np.testing.assert_array_equal(f(Y, [7]), expected)
    np.testing.assert_array_equal(f(Y, [7, 7, 7]), expected)
    cleaned = graphc.vmap(lambda row: row[T.isnan(row)].set(0))(x)
    np.testing.assert_array_equal(cleaned.eval({x: X}), np.nan_to_num(X))


def test_values_from_elsewhere_keep_their_indices():
    x, v = T.dvector(), T.dvector()
    f = graphc.function([x, v], [x[x > 0].set(v), x[x > 0].set(x[x < 0])], mode="NUMPY")
    assert np.array(f([1, -2, 3, -4], [5, 6])).tolist() == [[5, -2, 6, -4], [-2, -2, -4, -4]]


def test_errors_are_kept():
    x, y = T.dvector(), T.dvector()
    for formula in (x[y > 0].sum(), x[y > 0].set(0), y[y > 0].set(x[y > 0])):
        with pytest.raises(IndexError, match="boolean mask"):
            graphc.function([x, y], formula, mode="NATIVE")([1, 2, 3], [1, 2])
    with pytest.raises(ValueError, match="empty axis"):
        graphc.function([x], x[x > 0].max(), mode="NATIVE")([-1, -2])


def test_a_loop_with_masks_needs_no_python():
    def step(row, total):
        row = row[T.isnan(row)].set(0) + total
        return T.tanh(row[row > 0].set(T.sqrt(row[row > 0]))).sum() + row[row < 0].sum()

    x = T.dmatrix()
    last = graphc.scan(step, x, np.float64(0.1))[0][-1]
    outputs = [last, graphc.grad(last, x)]
    f = graphc.function([x], outputs, mode="NATIVE")
    for got, expected in zip(f(X), graphc.function([x], outputs, mode="FAST_COMPILE")(X)):
        np.testing.assert_allclose(got, expected, 1e-12)
    assert not has_indices(f)
    assert "Python" not in graphc.explain(f)
