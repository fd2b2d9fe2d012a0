"""Linear algebra against NumPy and SciPy, a matrix at a time, and against finite differences."""

import numpy as np
import pytest
import scipy.linalg

import graphc
import graphc.tensor as T
from graphc.graph.interpreter import evaluate
from graphc.tensor import linalg, nlinalg, slinalg

SQUARE, TALL, WIDE, SIDES, VECTOR = (3, 3), (5, 3), (2, 4), (3, 2), (3,)


def spd(x):
    return x @ x.mT + np.eye(3)


def sum_of_spans(u, vt):
    return [u[..., :3] ** 2, u[..., 3:] @ u[..., 3:].mT, vt**2]


# A function of a library and of arrays, the reference library, and the arrays' shapes.
CASES = {
    "cholesky": (lambda m, a: m.cholesky(spd(a)), np.linalg, SQUARE),
    "upper cholesky": (lambda m, a: m.cholesky(spd(a), lower=False), scipy.linalg, SQUARE),
    "solve": (lambda m, a, b: m.solve(a, b), np.linalg, SQUARE, SIDES),
    **{
        f"solve {kind}": (
            lambda m, a, b, kind=kind: m.solve(spd(a) + a / 9, b, assume_a=kind),
            *(scipy.linalg, SQUARE, SIDES),
        )
        for kind in ("sym", "pos", "diagonal", "lower triangular", "upper triangular")
    },
    "solve_triangular": (
        lambda m, a, b: m.solve_triangular(a, b, trans="T", lower=True, unit_diagonal=True),
        *(scipy.linalg, SQUARE, SIDES),
    ),
    "cho_solve": (lambda m, a, b: m.cho_solve((spd(a), True), b), scipy.linalg, SQUARE, SIDES),
    "inv": (lambda m, a: m.inv(a), np.linalg, SQUARE),
    "det": (lambda m, a: m.det(a), np.linalg, SQUARE),
    "slogdet": (lambda m, a: m.slogdet(a), np.linalg, SQUARE),
    "eigh": (lambda m, a: [m.eigh(a, "U")[0], m.eigh(a)[1] ** 2], np.linalg, SQUARE),
    "eigvalsh": (lambda m, a, b: m.eigvalsh(a, spd(b)), scipy.linalg, SQUARE, SQUARE),
    "tall qr": (lambda m, a: m.qr(a), np.linalg, TALL),
    "wide qr": (lambda m, a: m.qr(a), np.linalg, WIDE),
    "r of qr": (lambda m, a: m.qr(a, "r"), np.linalg, TALL),
    "complete qr": (lambda m, a: sum_of_spans(*m.qr(a, "complete")), np.linalg, TALL),
    "wide svd": (lambda m, a: [x**2 for x in m.svd(a, False)], np.linalg, WIDE),
    "full svd": (lambda m, a: sum_of_spans(*m.svd(a)[::2]), np.linalg, TALL),
    "pinv": (lambda m, a: m.pinv(a), np.linalg, WIDE),
    "lstsq": (lambda m, a, b: m.lstsq(a, b), np.linalg, TALL, (5, 2)),
    "expm": (lambda m, a: m.expm(a), scipy.linalg, SQUARE),
    "matrix_power": (lambda m, a: [m.matrix_power(a, n) for n in (-2, 0, 3)], np.linalg, SQUARE),
    "block_diag": (lambda m, a, b: m.block_diag(a, b), scipy.linalg, WIDE, SIDES),
    "cond": (lambda m, a: [m.cond(a), m.cond(a, 1)], np.linalg, SQUARE),
    "cross": (lambda m, a, b: m.cross(a, b), np.linalg, VECTOR, VECTOR),
    "matrix norms": (
        lambda m, a: [m.norm(a, p, (-1, -2)) for p in (None, "nuc", 1, -2, np.inf)],
        *(np.linalg, WIDE),
    ),
    "vector norms": (
        lambda m, a: [m.norm(a, p, -1, keepdims=True) for p in (None, 1, 3, -np.inf)],
        *(np.linalg, WIDE),
    ),
}


def listed(results):
    return list(results) if isinstance(results, (list, tuple)) else [results]


def slope(f, arrays, directions, h=1e-6):
    ahead, behind = (f([x + s * d for x, d in zip(arrays, directions)]) for s in (h, -h))
    return (ahead - behind) / (2 * h)


@pytest.mark.parametrize("leads", [[(), ()], [(2, 4), (4,)], [(), (4,)]], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, leads, rng):
    formula, reference, *shapes = CASES[name]
    arrays = [rng.normal(size=lead + shape) for lead, shape in zip(leads, shapes)]
    inputs = [T.tensor("float64", [False] * x.ndim) for x in arrays]
    outputs = listed(formula(linalg, *inputs))
    values = graphc.function(inputs, outputs, mode="NUMPY")(*arrays)
    lead = np.broadcast_shapes(*leads[: len(shapes)])
    for k in np.ndindex(lead):
        example = [np.broadcast_to(x, lead + shape)[k] for x, shape in zip(arrays, shapes)]
        for got, want in zip(values, listed(formula(reference, *example)), strict=True):
            got = got[k] if np.ndim(got) == np.ndim(want) + len(lead) else got
            np.testing.assert_allclose(got, want, 1e-9, 1e-11)
    cost = sum((y * rng.normal(size=np.shape(v))).sum() for y, v in zip(outputs, values))
    directions = [rng.normal(size=x.shape) for x in arrays]
    along = sum((g * d).sum() for g, d in zip(graphc.grad(cost, inputs), directions))
    expected = slope(lambda point: evaluate(inputs, [cost], point)[0], arrays, directions)
    np.testing.assert_allclose(evaluate(inputs, [along], arrays)[0], expected, 1e-4)


@pytest.mark.parametrize("structure", ["general", "lower_triangular", "upper_triangular"])
@pytest.mark.parametrize("count", [2, 7])
def test_stacks_of_vectors(structure, count, rng):
    a, b = rng.normal(size=(count, 3, 3)) + 3 * np.eye(3), rng.normal(size=(count, 3))
    part = {"g": np.array, "l": np.tril, "u": np.triu}[structure[0]]
    x = slinalg.Solve(structure)(T.constant(a), b).eval()
    np.testing.assert_allclose((part(a) @ x[..., None])[..., 0], b)
    np.testing.assert_allclose(linalg.solve(part(a), b, b_ndim=1).eval(), x)


def test_the_older_modules_take_the_same_options(rng):
    a, b = spd(rng.normal(size=SQUARE)), rng.normal(size=3)
    np.testing.assert_allclose(slinalg.cholesky(a, lower=False).eval(), scipy.linalg.cholesky(a))
    np.testing.assert_allclose(slinalg.solve(a, b, assume_a="pos").eval(), np.linalg.solve(a, b))
    np.testing.assert_allclose(nlinalg.slogdet(a)[1].eval(), np.linalg.slogdet(a)[1])


def test_only_the_matrix_that_fails_has_a_factor_of_nan():
    x, stack = T.dtensor3(), np.array([np.eye(2), -np.eye(2)])
    factor = linalg.cholesky(x, on_error="nan")
    for result in graphc.function([x], [factor, graphc.grad(factor.sum(), x)])(stack):
        assert np.isfinite(result[0]).all() and np.isnan(result[1]).all()
    with pytest.raises(np.linalg.LinAlgError):
        linalg.cholesky(x).eval({x: stack})


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_derivatives_of_a_determinant_of_any_rank(rank, rng):
    x, point = T.dmatrix(), rng.integers(-3, 4, (3, rank)) @ rng.integers(-3, 4, (rank, 3))
    point = point + 20.0 * np.eye(3) * (rank == 3)
    by_op, by_hand = linalg.det(x), (T.cross(x[0], x[1]) * x[2]).sum()
    for _ in range(3 if rank == 3 else 2):
        direction = rng.normal(size=SQUARE)
        by_op, by_hand = ((graphc.grad(y, x) * direction).sum() for y in (by_op, by_hand))
        np.testing.assert_allclose(*evaluate([x], [by_op, by_hand], [point]), 1e-9, 1e-11)


def test_a_cost_of_an_arbitrary_completion_has_no_gradient(rng):
    x = T.dmatrix()
    with pytest.raises(ValueError, match="full_matrices=False"):
        graphc.grad(linalg.svd(x)[0][0, -1], x).eval({x: rng.normal(size=TALL)})


def test_bad_operands():
    a, b = T.dtensor3s(2)
    with pytest.raises(ValueError, match="differ along axis 0"):
        linalg.solve(a, b).eval({a: np.ones((1, 1, 1)), b: np.ones((2, 1, 1))})
    with pytest.raises(ValueError, match="assume_a is"):
        linalg.solve(a, b, assume_a="banded")
    with pytest.raises(TypeError, match="matrix or a stack"):
        linalg.det(T.dvector())


def test_a_factor_has_second_derivatives(rng):
    def slope(root):
        return graphc.grad(T.sin(linalg.cholesky(spd(root))).sum(), root)

    graphc.gradient.verify_grad(slope, [rng.normal(size=(2, 3, 3))], rng=rng)


def test_one_factor_serves_a_batch_of_gradients(rng):
    a, weights = T.dmatrix(), T.dtensor3()

    def slope(w):
        return graphc.grad((linalg.cholesky(a) * w).sum(), a)

    f = graphc.function([a, weights], [graphc.vmap(slope)(weights), slope(weights[1])])
    batch, one = f(spd(rng.normal(size=(3, 3))), rng.normal(size=(4, 3, 3)))
    np.testing.assert_allclose(batch[1], one, 1e-12, 1e-14)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_singular_values_of_a_complex_matrix_are_real(dtype, rng):
    x, point = T.matrix(dtype=dtype), (rng.normal(size=(*TALL, 2)) @ [1, 1j]).astype(dtype)
    expected = np.linalg.svdvals(point)
    for values in linalg.svd(x, compute_uv=False), linalg.svd(x)[1]:
        assert values.dtype == expected.dtype
        np.testing.assert_allclose(values.eval({x: point}), expected, 1e-5)
