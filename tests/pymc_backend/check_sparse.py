"""Products with sparse matrices, against PyTensor's own Python code."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
import scipy.sparse

from graphc.pytensor import compiled
from graphc.pytensor.foreign import Foreign

rng = np.random.default_rng(0)
W = scipy.sparse.random(7, 5, 0.4, "csr", random_state=0)
v, m, data = pt.dvector("v"), pt.dmatrix("m"), pt.dvector("data")


def left_to_pytensor(inputs, outputs, *values):
    """Compare the results, and list the ops that PyTensor still runs."""
    f = pytensor.function(inputs, outputs, "GRAPHC")
    expected = pytensor.function(inputs, outputs, "FAST_COMPILE")(*values)
    for ours, theirs in zip(f(*values), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14)
    ops = [node.op for graph in compiled(f).graphs() for node in graph.fgraph.toposort()]
    return {str(op) for op in ops if isinstance(op, Foreign)}


def with_gradients(y, *inputs):
    return [y, *pytensor.grad((y**2).sum(), list(inputs))]


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_constant_matrices(format):
    w = ps.as_sparse_variable(W.asformat(format))
    outputs = [ps.dot(w, v), ps.dot(m.T, w.T), *with_gradients(ps.structured_dot(w, m), m)]
    assert not left_to_pytensor([v, m], outputs, rng.normal(size=5), rng.normal(size=(5, 3)))


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_values_in_a_constant_pattern(format):
    w = W.asformat(format)
    y = ps.structured_dot(ps.CSM(format)(data, w.indices, w.indptr, w.shape), m)
    outputs = with_gradients(y, data, m)
    assert not left_to_pytensor([data, m], outputs, w.data, rng.normal(size=(5, 3)))


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_a_matrix_that_comes_with_the_call_is_only_taken_apart(format):
    w = ps.matrix(format, dtype="float64")
    outputs = with_gradients(ps.structured_dot(w, m), m)
    left = left_to_pytensor([w, m], outputs, W.asformat(format), rng.normal(size=(5, 3)))
    assert left == {"CSMProperties"}


def test_a_conditional_autoregression():
    chain = scipy.sparse.csr_matrix(np.eye(6, k=1) + np.eye(6, k=-1))
    with pm.Model() as model:
        pm.CAR("phi", np.zeros(6), chain, pm.Uniform("alpha", 0, 1), pm.Gamma("tau", 2, 2))
    outputs = [model.logp(), model.dlogp()]
    assert not left_to_pytensor(model.value_vars, outputs, 0.3, -0.2, rng.normal(size=6))
