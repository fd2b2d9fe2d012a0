"""Each differentiable op against finite differences, to second order and in forward mode."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import sparse
from graphc.ifelse import ifelse
from graphc.scalar import SCALAR_OPS
from graphc.tensor import nlinalg, slinalg
from graphc.tensor.signal.pool import pool_2d
from graphc.testing import GradientError, verify_grad


def positive_definite(x):
    return x.dot(x.T) + T.eye(3)


def recurrent(x, **options):
    return graphc.scan(
        lambda row, a, b, w: T.tanh(a.dot(w) * b + row),
        x,
        {"initial": x[:2], "taps": [-2, -1]},
        x,
        **options,
    )[0]


GRAPHS = {
    "reductions": lambda x: x.prod(0) + x.max(1) + x.std(0) + x.norm(3) + T.logsumexp(x, 1),
    "cumulative": lambda x: x.cumsum(0) * x.cumprod(1),
    "indexing": lambda x: (
        T.set_subtensor(T.inc_subtensor(x[[0, 0, 2], 1:], x[:, :2] ** 2)[1], x[x > 0][:3]) ** 2
    ),
    "shapes": lambda x: (
        T.tile(T.roll(x, 1, 0), (2, 1)).repeat(2, 1)
        * T.concatenate([T.tril(x), T.diag(x.diagonal())]).sum()
    ),
    "products": lambda x: T.einsum("ij,jk,kk->ik", x, x, x) + (x[None] @ T.stack([x, x.T])).sum(0),
    "sort": lambda x: T.sort(x, 0) ** 2 + T.topk(x, 2, 1).sum(1),
    "softmax": lambda x: T.nnet.softmax(x) * T.nnet.logsoftmax(x.T) + T.logaddexp(x, x.T * 2),
    "inverse": lambda x: (
        nlinalg.matrix_inverse(positive_definite(x)) * nlinalg.det(x) + nlinalg.pinv(x[:2]).sum()
    ),
    "factors": lambda x: (
        slinalg.solve_lower_triangular(slinalg.cholesky(positive_definite(x)), x) + slinalg.expm(x)
    ),
    "eigen": lambda x: nlinalg.eigh(x)[1] ** 2 * nlinalg.eigh(x, "U")[0],
    "fft": lambda x: T.fft.irfft(T.fft.rfft(x[None]) ** 2, is_odd=True),
    "convolution": lambda x: (
        T.nnet.conv2d(x[None, None], x[None, None, :2], border_mode="full", subsample=(2, 1)) ** 2
    ),
    "pooling": lambda x: (
        pool_2d(x, (2, 2), False) ** 2 * pool_2d(x, (2, 2), True, (1, 1), mode="average_exc_pad")
    ),
    "scan": recurrent,
    "scan backwards": lambda x: recurrent(x, go_backwards=True)[-1],
    "nested scan": lambda x: graphc.map(
        lambda row: graphc.scan(lambda v, s: s * v + row.sum(), row, row[0])[0], x
    )[0],
    "until": lambda x: graphc.scan(
        lambda h, k: ([T.sin(h) * x, k + 1], graphc.until(k > 1)), None, [x, np.int64(0)], n_steps=9
    )[0][0],
    "ifelse": lambda x: ifelse(x.sum() > 0, x**3, T.log(-x)) * ifelse(x.sum() < 0, T.sqrt(-x), x),
    "packed": lambda x: graphc.OpFromGraph([y := x.type()], [T.exp(y) * y.T])(x * x),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_first_and_second_order_and_forward_mode(name, rng):
    graph, point = GRAPHS[name], rng.uniform(0.2, 1, (3, 3))
    verify_grad(graph, [point], n_tests=1)
    verify_grad(lambda x: graphc.grad(T.sin(graph(x)).sum(), x), [point], n_tests=1)
    x, direction = T.dmatrix(), rng.normal(size=(3, 3))
    f = graphc.function([x], [y := graph(x), graphc.Rop(y, x, direction)])
    slope = (f(point + 1e-6 * direction)[0] - f(point - 1e-6 * direction)[0]) / 2e-6
    np.testing.assert_allclose(f(point)[1], slope, 1e-4, 1e-6)


WITHOUT_GRADIENT = [
    "and_",
    "or_",
    "xor",
    "invert",
    "left_shift",
    "right_shift",
    "random_bits",
    "complex",
    "second",
]


@pytest.mark.parametrize("name", sorted(set(SCALAR_OPS) - set(WITHOUT_GRADIENT)))
def test_each_scalar_function(name):
    op = SCALAR_OPS[name]
    point = [
        np.array([0.3, 0.8]) + {"arccosh": 1, "log1mexp": -1}.get(name, 0),
        np.array([0.7, 0.55]),
        np.array([0.1, 0.2]),
    ][: op.nin]
    fixed = [T.constant(np.ceil(point.pop(0)))] if op.partials[0] is None else []
    verify_grad(lambda *xs: op(*fixed, *xs).astype("float64"), point, n_tests=1)


def test_sparse_gradients(rng):
    def graph(x, y):
        a, b = sparse.csr_from_dense(x), sparse.csc_from_dense(y)
        return (
            sparse.structured_dot(sparse.vstack([a * b - a, b.T]), y).sum(0)
            + sparse.dot(x, b).sum(0) * (a + b).sum()
        )

    verify_grad(graph, list(rng.uniform(1, 2, (2, 3, 3))))


def test_verify_grad_catches_a_wrong_gradient():
    with pytest.raises(GradientError):
        verify_grad(lambda x: graphc.gradient.grad_scale(x, 1.01), [np.ones(2)])


def test_a_branch_not_taken_adds_zero_even_where_it_is_nan():
    x = T.dvector()
    gradient = graphc.grad(T.switch(x > 0, T.sqrt(x) * T.log(x), 2 * x).sum(), x)
    assert gradient.eval({x: [-1.0, 0.0, 1.0]}).tolist() == [2, 2, 1]


def test_generalized_eigenvalues_and_their_gradient(rng):
    a, b = (m @ m.T + np.eye(4) for m in rng.normal(size=(2, 4, 4)))
    values = T.slinalg.eigvalsh(T.constant(a), T.constant(b)).eval()
    np.testing.assert_allclose(values, np.sort(np.linalg.eigvals(np.linalg.solve(b, a))))
    graphc.testing.verify_grad(T.slinalg.eigvalsh, [a, b], rng=rng)
