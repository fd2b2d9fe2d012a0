"""Products and factorizations on each side of their tiles' edges, and what they never hold whole."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special

import graphc
import graphc.tensor as T
from graphc import sparse
from tests.memory import with_megabytes


@pytest.fixture(autouse=True)
def two_threads():
    """A tile has rows for each thread, so the bounds on memory hold only for a known number."""
    with graphc.change_flags(threads=2):
        yield


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_at_the_edges_of_its_tiles(kernel_mode, dtype, rng):
    a, b, z = (T.matrix(dtype=dtype) for _ in range(3))
    f = graphc.function([a, b, z], 2 * z - 3 * T.dot(a, b))
    for m, k, n in [(5, 70, 63), (6, 2, 64), (7, 513, 65), (131, 1100, 17), (300, 129, 530)]:
        # Small integers make every order of summation exact.
        x, y, w = (rng.integers(-4, 5, s).astype(dtype) for s in ((m, k), (k, n), (m, n)))
        for left, right in [(x, y), (np.asfortranarray(x), y), (x, np.asfortranarray(y))]:
            np.testing.assert_array_equal(f(left, right, w), 2 * w - 3 * (x @ y))


@pytest.mark.parametrize("count", [1, 7, 203])
def test_a_batch_of_tiny_matrices(count, rng):
    roots = T.dtensor3()
    squares = roots @ roots.mT + np.eye(3)
    results = [T.linalg.cholesky(squares), T.linalg.solve(squares, roots), T.linalg.det(roots)]
    x = rng.normal(size=(count, 3, 3))
    s = x @ x.swapaxes(1, 2) + np.eye(3)
    expected = [np.linalg.cholesky(s), np.linalg.solve(s, x), np.linalg.det(x)]
    for got, wanted in zip(graphc.function([roots], results, mode="NATIVE")(x), expected):
        np.testing.assert_allclose(got, wanted, 1e-10, 1e-12)


@pytest.mark.parametrize("order", [32, 33, 97, 260])
@pytest.mark.parametrize("lower", [True, False])
def test_factors_and_solves_in_blocks(order, lower, rng):
    a, b = T.dmatrices("a", "b")
    factor = T.linalg.cholesky(a, lower=lower)
    f = graphc.function([a, b], [factor, T.linalg.solve_triangular(factor, b, lower=lower)])
    root, right = rng.normal(size=(order, order)), rng.normal(size=(order, 41))
    expected = scipy.linalg.cholesky(matrix := root @ root.T + order * np.eye(order), lower)
    got, solved = f(matrix, right)
    np.testing.assert_allclose(got, expected, 1e-10, 1e-12)
    np.testing.assert_allclose(expected @ solved, right, 1e-9, 1e-11)
    matrix[-2, -2] = -1
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        f(matrix, right)


@pytest.mark.parametrize("shape", [(1, 1), (40, 3, 3), (2, 33, 33), (60, 60), (131, 131)])
def test_a_factors_gradient_is_the_inverse_that_the_formula_gives(shape, rng):
    a, weights = (T.TensorType("float64", [False] * len(shape))() for _ in range(2))
    factor = T.linalg.cholesky(a)
    costs = T.log(T.linalg.diagonal(factor)).sum(), (factor * weights).sum()
    outputs = [graphc.grad(cost, a) for cost in costs]
    root, given = rng.normal(size=(2, *shape))
    matrix = root @ root.mT + shape[-1] * np.eye(shape[-1])
    of_logarithm, of_sum = graphc.function([a, weights], outputs, mode="NATIVE")(matrix, given)
    np.testing.assert_allclose(of_logarithm + of_logarithm.mT, np.linalg.inv(matrix), 1e-9, 1e-13)
    expected = graphc.function([a, weights], outputs[1], mode="NUMPY")(matrix, given)
    np.testing.assert_allclose(of_sum, expected, 1e-9, 1e-12)


def attention_and_gradients(mode=None, dtype="float32"):
    q, k, v = (T.tensor3(dtype=dtype) for _ in range(3))
    places = T.arange(q.shape[1])
    scores = T.switch(places[:, None] >= places, q @ k.mT * 0.25, -1e9)
    mixed = T.special.softmax(scores, axis=-1) @ v
    return graphc.function([q, k, v], [mixed, *graphc.grad((mixed**2).sum(), [q, k, v])], mode=mode)


def test_attention_by_tiles_is_attention(rng):
    values = rng.normal(size=(3, 2, 1301, 9))
    got, peak = with_megabytes(attention_and_gradients(dtype="float64"), *values)
    for ours, expected in zip(got, attention_and_gradients("NUMPY", "float64")(*values)):
        np.testing.assert_allclose(ours, expected, 1e-9, 1e-11)
    assert peak < 13  # the scores take 27


def test_attention_and_its_gradient_take_memory_linear_in_the_tokens(rng):
    f = attention_and_gradients()
    peaks = [
        with_megabytes(f, *rng.normal(size=(3, 1, n, 64)).astype("f"))[1] for n in (4096, 8192)
    ]
    assert peaks[1] < min(2.2 * peaks[0], 50)  # the scores take 268


def test_kernel_regression_never_holds_its_kernel(rng):
    x, centres, y = T.dmatrices("x", "centres", "y")
    weights = T.exp(x @ centres.T)
    f = graphc.function([x, centres, y], weights @ y / weights.sum(1, keepdims=True))
    values = [rng.normal(size=shape) for shape in ((2003, 5), (1999, 5), (1999, 3))]
    got, peak = with_megabytes(f, *values)
    expected = scipy.special.softmax(values[0] @ values[1].T, 1) @ values[2]
    np.testing.assert_allclose(got, expected, 1e-9, 1e-12)
    assert peak < 8  # the kernel takes 32


@pytest.mark.parametrize("part", [T.diag, lambda y: y[5:9], lambda y: y[:, -1], lambda y: y[3, 4]])
def test_only_the_part_of_a_product_that_is_read_is_computed(part, rng):
    a, x = T.dmatrix(), rng.normal(size=(1500, 4))
    got, peak = with_megabytes(graphc.function([a], part(a @ a.T)), x)
    np.testing.assert_allclose(got, part(T.constant(x @ x.T)).eval(), 1e-10, 1e-12)
    assert peak < 1  # the product takes 18


def test_the_gradient_of_a_sparse_factor_stays_sparse(rng):
    a, x = sparse.csr_matrix(dtype="float64"), T.dmatrix()
    f = graphc.function([a, x], graphc.grad((sparse.structured_dot(a, x) ** 2).sum(), a))
    matrix, right = scipy.sparse.random(1500, 1400, 0.001, "csr"), rng.normal(size=(1400, 3))
    got, peak = with_megabytes(f, matrix, right)
    expected = (2 * (matrix @ right) @ right.T) * (matrix.toarray() != 0)
    np.testing.assert_allclose(got.toarray(), expected, 1e-10, 1e-12)
    assert peak < 2  # a dense gradient takes 17


def test_rows_that_are_made_again_leave_their_sums_alone(rng):
    x, centres, y = T.dmatrices("x", "centres", "y")
    weights = T.exp(x @ centres.T)
    fitted = weights @ y / (weights.sum(1, keepdims=True) + 1)
    outputs = [fitted, *graphc.grad((fitted**2).sum(), [x, centres, y])]
    values = [rng.normal(size=shape) for shape in ((1503, 5), (1499, 5), (1499, 3))]
    got, peak = with_megabytes(graphc.function([x, centres, y], outputs), *values)
    for ours, wanted in zip(got, graphc.function([x, centres, y], outputs, mode="NUMPY")(*values)):
        np.testing.assert_allclose(ours, wanted, 1e-9, 1e-11)
    assert peak < 9  # the kernel takes 18


@pytest.mark.parametrize(("window", "groups", "step"), [(1, 1, 1), (3, 1, 1), (3, 2, 2), (3, 6, 1)])
def test_a_convolution_copies_no_windows(window, groups, step, rng):
    x, w = T.dtensor4(), T.dtensor4()
    maps = T.nnet.conv2d(x, w, subsample=(step, step), num_groups=groups, filter_dilation=(1, 2))
    values = rng.normal(size=(3, 6, 81, 83)), rng.normal(size=(6, 6 // groups, window, window))
    got, peak = with_megabytes(graphc.function([x, w], maps), *values)
    np.testing.assert_allclose(got, graphc.function([x, w], maps, mode="NUMPY")(*values), 0, 1e-12)
    assert peak < 1.3 * got.nbytes / 1e6
