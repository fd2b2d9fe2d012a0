"""The kernels of sparse products, against dense ones."""

import numpy as np
import pytest
import scipy.sparse

import graphc
import graphc.tensor as T
from graphc import sparse as S
from graphc.backends.lower.planners import planner_for
from graphc.tensor.products.compressed import CompressedDot

rng = np.random.default_rng(0)
W = scipy.sparse.random(23, 37, 0.2, "csr", random_state=0)
SQUARE = scipy.sparse.random(9, 9, 0.4, "csc", random_state=1)


def host_ops(f):
    """Name the ops that need Python, in loops too."""
    nodes = [node for graph in f.graphs() for node in graph.fgraph.toposort()]
    return {type(x.op).__name__ for x in nodes if not planner_for(x)} - {"Scan", "ScanInBlocks"}


@pytest.mark.parametrize(
    ("format", "mode"), [("csr", "FAST_RUN"), ("csc", "FAST_RUN"), ("csc", "OPENCL")]
)
def test_either_side_of_vectors_and_matrices(format, mode):
    w, v, m = S.matrix(format, dtype="float64"), T.dvector(), T.dmatrix()
    outputs = [y for x in (w, W.asformat(format)) for y in (S.dot(x, v), S.dot(m.T, x.T))]
    f = graphc.function([w, v, m], outputs, mode=mode)
    assert host_ops(f) == {"StoredArrays"}
    for columns in (19, 3, 1, 0):
        a, b = rng.normal(size=74)[::2], rng.normal(size=(columns, 37)).T
        for got, expected in zip(f(W.asformat(format), a, b), [W @ a, (W @ b).T] * 2):
            np.testing.assert_allclose(got, expected, atol=1e-14)
    assert not f(0 * W.asformat(format) @ scipy.sparse.eye(37), a, b)[0].any()
    with pytest.raises(ValueError, match="do not line up"):
        f(W[:, 1:], a, b)


@pytest.mark.parametrize(
    ("stored", "dense"), [("int8", "int8"), ("bool", "float32"), ("complex64", "complex128")]
)
def test_dtypes(stored, dense):
    w, x = (W * (100 + 20j if stored == "complex64" else 100)).astype(stored), T.matrix(dtype=dense)
    a = (rng.integers(-9, 9, (37, 5)) * (1 + 2j if dense == "complex128" else 1)).astype(dense)
    f = graphc.function([x], S.dot(w, x))
    assert not host_ops(f) and f(a).dtype == dense
    np.testing.assert_allclose(f(a), w @ a, rtol=1e-13)


@pytest.mark.parametrize("mode", ["FAST_RUN", "OPENCL"])
def test_a_loop_and_its_gradients_need_no_python(mode):
    data, start = T.dvector(), T.dmatrix()
    w = S.CSC(data, SQUARE.indices, SQUARE.indptr, SQUARE.shape)

    def gradients(times, w):
        def step(h):
            return T.tanh(times(w, h) + times(w.T, h) + S.dot(SQUARE, h))

        cost = graphc.scan(step, None, start, n_steps=3)[0].sum()
        return [cost, *graphc.grad(cost, [data, start])]

    f = graphc.function([data, start], gradients(S.structured_dot, w), mode=mode)
    reference = graphc.function([data, start], gradients(T.dot, w.toarray()), mode="FAST_COMPILE")
    assert not host_ops(f)
    given = SQUARE.data, rng.normal(size=(9, 6))
    for got, expected in zip(f(*given), reference(*given)):
        np.testing.assert_allclose(got, expected, atol=1e-13)


def test_an_argument_is_taken_apart_before_a_loop():
    w, start = S.csr_matrix(dtype="float64"), T.dvector()
    last = graphc.scan(lambda h: S.dot(w, h), None, start, n_steps=3)[0][-1]
    f = graphc.function([w, start], [last, graphc.grad(last.sum(), start)])
    inner = [node for graph in list(f.graphs())[1:] for node in graph.fgraph.toposort()]
    assert inner and all(map(planner_for, inner))
    cube = np.linalg.matrix_power(SQUARE.toarray(), 3)
    np.testing.assert_allclose(f(SQUARE, np.ones(9)), [cube.sum(1), cube.sum(0)])


def test_a_place_that_is_stored_twice_has_one_gradient():
    w, x = S.csr_matrix(dtype="float64"), T.dmatrix()
    y = S.structured_dot(w, x)
    twice = scipy.sparse.csr_matrix(([1.0, 2, 3], [1, 0, 1], [0, 3]), (1, 2))
    product, gradient = graphc.function([w, x], [y, graphc.grad(y.sum(), w)])(twice, [[5], [7]])
    assert product == 38 and gradient.toarray().tolist() == [[5, 7]]
    assert twice.data.tolist() == [1, 2, 3]


def test_a_batch_is_one_product():
    x, a = T.dmatrix(), rng.normal(size=(4, 37))
    for times in (S.dot, S.structured_dot):
        f = graphc.function([x], graphc.vmap(lambda row, times=times: times(W, row))(x))
        assert len(list(f.graphs())) == 1
        np.testing.assert_allclose(f(a), a @ W.T)


def test_two_sparse_factors_and_their_gradients_stay_sparse():
    w = S.csc_matrix(dtype="float64")
    y = S.structured_dot(w, w.T)
    f = graphc.function([w], [y, graphc.grad(None, w, known_grads={y: y})])
    band = 2 * scipy.sparse.eye(300_000, k=1, format="csc")  # 720 GB, if dense
    product, gradient = f(band)
    assert (product != band @ band.T).nnz == (gradient != 8 * band).nnz == 0


def test_a_kernel_checks_the_indices():
    x = T.dmatrix()
    f = graphc.function([x], CompressedDot()([1.0], x, [5], [0, 9], 2))
    with pytest.raises(IndexError):
        f(np.ones((2, 1)))


@pytest.mark.parametrize("stored", ["float32", "int8"])
def test_a_dense_factor_of_bfloat16(stored):
    x, matrix = T.matrix(dtype="bfloat16"), (W * 9).astype(stored)
    value = rng.normal(size=(37, 2)).astype(x.type.numpy_dtype)
    y, expected = S.dot(S.as_sparse_variable(matrix), x), matrix @ value.astype("float32")
    for result in y.eval({x: value}), graphc.function([x], y)(value):
        assert result.dtype == y.dtype
        np.testing.assert_allclose(result.astype("float32"), expected, 2**-8, 1e-5)
