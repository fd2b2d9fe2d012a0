"""Sparse functions against the same function of dense arrays."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import graphc
import graphc.tensor as T
from graphc import sparse as S

A = np.array([[0.5, 0, 0.3, 0], [0, 0, 0, 0], [0.2, 0.7, 0, 0.9]])
B = np.array([[0.1, 0.4, 0.3, 0], [0, 0, 0.6, 0], [0, 0.8, 0, 0]])
V = np.array([1.0, 2, 3, 4])
DENSE = np.arange(12.0).reshape(3, 4) / 10

CASES = {
    "add": (lambda x, y: x + y - x.T.T * 3, A + B - 3 * A),
    "mul": (lambda x, y: x * y + x * DENSE, A * B + A * DENSE),
    "dot": (lambda x, y: S.dot(x, y.T), A @ B.T),
    "structured_dot": (lambda x, y: S.structured_dot(x, DENSE.T), A @ DENSE.T),
    "true_dot": (lambda x, y: S.true_dot(x.T, y), A.T @ B),
    "sampling_dot": (lambda x, y: S.sampling_dot(y.toarray(), DENSE, x[:, :3]), A[:, :3] * (B @ DENSE.T)),
    "sum": (lambda x, y: S.sp_sum(x, 0) * y.sum(), A.sum(0) * B.sum()),
    "stack": (lambda x, y: S.vstack([S.hstack([x, y])] * 2), np.block([[A, B], [A, B]])),
    "slices": (lambda x, y: x[::-2, 1:], A[::-2, 1:]),
    "rows": (lambda x, y: x[[2, -1, 0]], A[[2, -1, 0]]),
    "columns": (lambda x, y: x[1:, [3, 0, 3]], A[1:, [3, 0, 3]]),
    "elements": (lambda x, y: x[[2, -1, 0], [1, 1, -2]] * y[0, -3], A[[2, 2, 0], [1, 1, 2]] * 0.4),
    "diagonals": (lambda x, y: S.square_diagonal(S.diag(x[:, :3])), np.diag(np.diag(A))),
    "functions": (lambda x, y: S.sin(x) + S.log1p(y), np.sin(A) + np.log1p(B)),
    "structured": (lambda x, y: S.structured_pow(S.structured_exp(x), 2), (A != 0) * np.exp(2 * A)),
    "scales": (lambda x, y: S.row_scale(S.col_scale(x, V), y.sum(1)), A * V * B.sum(1)[:, None]),
    "add_vector": (lambda x, y: S.structured_add_s_v(x, y.sum(0)), (A != 0) * (A + B.sum(0))),
    "from_list": (
        lambda x, y: S.construct_sparse_from_list(DENSE, x.toarray(), [1, 1, -1]),
        [0 * V, A[0] + A[1], A[2]],
    ),
    "tidy": (lambda x, y: S.clean(x) + S.sp_zeros_like(y) + S.sp_ones_like(y), A + (B != 0)),
}  # fmt: skip


def dense(x):
    return x.toarray() if isinstance(x, S.SparseVariable) else x


@pytest.mark.parametrize(
    ("name", "format"), [(n, ("csr", "csc")[k % 2]) for k, n in enumerate(CASES)]
)
def test_values_and_gradients(name, format):
    build, expected = CASES[name]
    a, b = scipy.sparse.csr_matrix(A).asformat(format), scipy.sparse.csr_matrix(B)

    def of_stored(first, second):
        x = S.CSM(format)(first, a.indices, a.indptr, a.shape)
        return dense(build(x, S.CSR(second, b.indices, b.indptr, b.shape)))

    x, y = S.matrix(format), S.csr_matrix()
    f = graphc.function([x, y], dense(build(x, y)), on_unused_input="ignore")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(f))(a, b), expected, atol=1e-15)
    graphc.testing.verify_grad(of_stored, [a.data, b.data], n_tests=1, mode="FAST_COMPILE")


def test_comparisons():
    x, y = S.as_sparse(scipy.sparse.csr_matrix(A)), S.as_sparse(scipy.sparse.csc_matrix(B))
    np.testing.assert_array_equal((x <= y).eval().toarray(), A <= B)
    np.testing.assert_array_equal(S.neq(x, B).eval(), A != B)
    assert S.gt(x, y).dtype == S.eq(B, x).dtype == "uint8"


def test_an_element_stored_twice_is_summed_before_a_function_of_it():
    x = S.CSR([1.0, 2.0], [0, 0], [0, 2], [1, 2])
    assert S.sqr(x).eval().toarray().tolist() == [[9, 0]]
    assert x.size.eval() == 2 and x.astype("int8").eval().dtype == "int8"


def test_results_share_no_memory_with_arguments():
    data, x = T.dvector(), S.csr_matrix()
    a = scipy.sparse.csr_matrix(A)
    made, stored = graphc.function(
        [data, x], [S.CSR(data, a.indices, a.indptr, a.shape), S.csm_data(x)]
    )(a.data, a)
    assert not np.may_share_memory(made.data, a.data) and not np.may_share_memory(stored, a.data)


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda x: S.CSR([1.0], [5], [0, 1], [1, 2]), ValueError),
        (lambda x: S.CSR([1.0, 2.0], [0, 1], [0, 1], [1, 2]), ValueError),
        (lambda x: x[[3]], IndexError),
        (lambda x: x[0, 4], IndexError),
        (lambda x: x[0], NotImplementedError),
        (lambda x: S.row_scale(x, V), ValueError),
        (lambda x: S.diag(x), ValueError),
        (lambda x: S.sp_sum(x, 2), ValueError),
        (lambda x: S.sampling_dot(DENSE, DENSE, x), ValueError),
    ],
)
def test_bad_input_is_refused(build, error):
    with pytest.raises(error):
        build(S.as_sparse(scipy.sparse.csr_matrix(A))).eval()
