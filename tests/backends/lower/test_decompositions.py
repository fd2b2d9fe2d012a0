"""QR, eigh, SVD and the matrix exponential in kernels."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import graphc
import graphc.tensor as T
from graphc.tensor import linalg
from tests.backends.lower.test_sorting import calls_python

STACK = T.dtensor3()
SHAPES = [(1, 1), (2, 2), (3, 3), (8, 8), (9, 4), (2, 7), (5, 1)]


def awkward(rng, m, n):
    """Matrices of every rank and scale, with zeros and with repeated values."""
    x, turn = rng.normal(size=(m, n)), np.linalg.qr(rng.normal(size=(m, m)))[0]
    graded, reversal = x * 10.0 ** (-9 * np.arange(n)), np.eye(m, n)[::-1]
    singular = [0 * x, np.ones((m, n)), np.outer(x[:, 0], x[0]), np.triu(x, 1)]
    scaled = [x * 1e300, x * 1e-300, graded]
    return np.array([x, *scaled, np.triu(x), reversal, turn @ np.eye(m, n), *singular])


def assert_near(got, expected, model, tolerance=1e-14):
    scale = np.abs(model).max((-2, -1), keepdims=True)
    assert (np.abs(got - expected) <= tolerance * scale).all()


def assert_orthonormal(columns):
    identity = np.eye(columns.shape[-1])
    assert_near(columns.mT @ columns, identity, identity)


def test_qr_has_lapacks_signs(rng):
    outputs = [*linalg.qr(STACK), *linalg.qr(STACK, "complete"), linalg.qr(STACK, "r")]
    f = graphc.function([STACK], outputs, mode="NATIVE")
    for shape in SHAPES:
        a = awkward(rng, *shape)
        q, r, full_q, full_r, alone = f(a)
        for basis, upper in (q, r), (full_q, full_r), (q, alone):
            assert_orthonormal(basis)
            assert_near(basis @ np.triu(upper), a, a)
            assert not np.tril(upper, -1).any()
        regular = a[:7]
        assert_allclose(full_q[:7], np.linalg.qr(regular, "complete").Q, 0, 1e-12, strict=True)
        assert_near(r[:7], np.linalg.qr(regular).R, regular)
        assert not calls_python(f)


def test_eigh(rng):
    f = graphc.function([STACK], [*linalg.eigh(STACK), linalg.eigvalsh(STACK, UPLO="U")], "NATIVE")
    for n in (1, 2, 3, 8):
        a = awkward(rng, n, n)
        values, vectors, of_upper = f(a)
        whole = np.tril(a) + np.tril(a, -1).mT
        assert_orthonormal(vectors)
        assert_near(vectors * values[:, None] @ vectors.mT, whole, whole)
        assert_near(values[:, None], np.linalg.eigvalsh(a)[:, None], whole, 3e-14)
        assert_near(of_upper[:, None], np.linalg.eigvalsh(a, "U")[:, None], a, 3e-14)
        assert not calls_python(f)


def test_svd(rng):
    outputs = [*linalg.svd(STACK, False), *linalg.svd(STACK), linalg.svdvals(STACK)]
    f = graphc.function([STACK], outputs, mode="NATIVE")
    for shape in SHAPES:
        a, k = awkward(rng, *shape), min(shape)
        *factors, alone = f(a)
        for (u, s, vt), full in zip((factors[:3], factors[3:]), (False, True)):
            assert [u.shape, s.shape, vt.shape] == [x.shape for x in np.linalg.svd(a, full)]
            assert_orthonormal(u)
            assert_orthonormal(vt.mT)
            assert_near(u[..., :k] * s[:, None] @ vt[:, :k], a, a, 3e-14)
            assert_near(s[:, None], np.linalg.svdvals(a)[:, None], a, 3e-14)
            assert_allclose(alone, s)
        assert not calls_python(f)


def test_expm_keeps_small_parts_beside_large_ones(rng):
    f, x = graphc.function([STACK], linalg.expm(STACK), mode="NATIVE"), rng.normal(size=(2, 2))
    hard = [
        [[1, 1e12], [0, -1]],
        [[-1e9, 0], [1e9, -1]],
        [[-49, 24], [-64, 31]],
        x - 200 * np.eye(2),
    ]
    for a in [*hard, x * 1e-20, x * 30, np.zeros((2, 2)), np.diag([3.0, -700])]:
        with mpmath.workdps(60):
            expected = np.array(mpmath.expm(mpmath.matrix(np.array(a).tolist())).tolist(), float)
        assert_allclose(f([a])[0], expected, 1e-12)
    a = rng.normal(size=(3, 16, 16))
    assert_near(f(a), expected := scipy.linalg.expm(a), expected, 1e-13)
    assert not calls_python(f)


@pytest.mark.parametrize("flaw", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["qr", "eigvalsh", "svdvals", "expm"])
def test_a_matrix_that_is_not_finite_does_as_in_the_reference(name, flaw):
    y = linalg.qr(STACK, "r") if name == "qr" else getattr(linalg, name)(STACK)
    f = graphc.function([STACK], y, mode="NATIVE")
    for n in (1, 2, 3):
        a = np.array([1 + np.eye(n)] * 2)
        a[1, -1, 0] = flaw
        try:
            expected = y.eval({STACK: a})
        except np.linalg.LinAlgError:
            with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
                f(a)
        else:  # How far a flaw spreads in its own matrix differs between builds of LAPACK.
            found = f(a)
            lost, lost_there = ~np.isfinite(found), ~np.isfinite(expected)
            assert [x.any() for x in lost] == [x.any() for x in lost_there]
            assert_allclose(found[~(lost | lost_there)], expected[~(lost | lost_there)], 1e-12)


def all_four(a):
    (q, r), (values, vectors), (u, s, vt) = linalg.qr(a), linalg.eigh(a), linalg.svd(a)
    spectral = vectors * T.sin(values)[..., None, :] @ vectors.mT
    return q + r + spectral + u * T.cos(s)[..., None, :] @ vt + linalg.expm(a)


@pytest.mark.parametrize("shape", [(300, 2, 2), (0, 3, 3), (2, 30, 30)], ids=str)
def test_long_empty_and_large_batches_in_float32(shape, rng):
    x, a = T.ftensor3(), rng.normal(size=shape).astype("float32") / 3
    y = all_four(x)
    assert_allclose(graphc.function([x], y, "NATIVE")(a), y.eval({x: a}), 1e-4, 1e-4, strict=True)


def test_a_loop_of_them_and_its_gradient_need_no_python(rng):
    last = graphc.scan(lambda x, h: all_four(x + T.tanh(h / 9)), STACK, STACK[0])[0][-1]
    outputs, a = [last, graphc.grad(T.sin(last).sum(), STACK)], rng.normal(size=(4, 3, 3))
    f = graphc.function([STACK], outputs, mode="NATIVE")
    for got, expected in zip(f(a), graphc.function([STACK], outputs, mode="FAST_COMPILE")(a)):
        assert_allclose(got, expected, 1e-9, 1e-11)
    assert not calls_python(f)


def test_debug_mode_takes_eigenvectors_of_either_sign(rng):
    a = rng.normal(size=(2, 3, 3))
    vectors = graphc.function([STACK], linalg.eigh(STACK)[1], "DebugMode")(a)
    assert_allclose(vectors, np.linalg.eigh(a)[1])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_eigenvalues_alone_need_no_vectors(dtype, rng, monkeypatch):
    monkeypatch.delattr(np.linalg, "eigh")
    x = T.matrix(dtype=dtype)
    f = graphc.function([x], linalg.eigvalsh(x, UPLO="U"))
    for n in (3, 12):
        a = rng.normal(size=(n, 2 * n)).view(dtype)[:, :n]
        assert_allclose(f(a), np.linalg.eigvalsh(a, "U"), atol=1e-13)
