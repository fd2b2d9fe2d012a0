import numpy as np
import scipy.sparse

import graphc
from graphc import sparse as S
from graphc.tensor.products.compressed import CompressedDot


def test_products_and_their_gradients(run):
    w = scipy.sparse.random(70, 45, 0.2, "csr", "float32", random_state=0)
    rng = np.random.default_rng(0)
    x, g = (rng.normal(size=(n, 5)).astype("float32") for n in (45, 70))

    def formula(data, x, g, indices):
        y = S.structured_dot(S.CSR(data, w.indices, w.indptr, w.shape), x)
        by_columns = CompressedDot(True)(data, g[:, :1], indices, w.indptr, 45)
        return [y, *graphc.grad(None, [data, x], known_grads={y: g}), by_columns]

    expected = w @ x, (g @ x.T)[w.nonzero()], w.T @ g, w.T @ g[:, :1]
    for got, wanted in zip(run(formula, w.data, x, g, w.indices), expected):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_matrix_that_comes_with_the_call(gpu):
    w, x = S.csc_matrix(dtype="float32"), graphc.tensor.fvector()
    last = graphc.scan(lambda h: S.dot(h, w), None, x, n_steps=2)[0][-1]
    given = scipy.sparse.random(40, 40, 0.2, "csc", "float32", random_state=0)
    got = graphc.function([w, x], last)(given, np.ones(40, "float32"))
    np.testing.assert_allclose(got, np.ones(40) @ given @ given, rtol=1e-5)
