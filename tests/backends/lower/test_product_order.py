"""Products of many factors take the cheapest order for the shapes of each call."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T

rng = np.random.default_rng(0)
REFERENCE = graphc.Mode("numpy", None)


def variables(arrays):
    return [T.tensor(x.dtype.name, [n == 1 for n in x.shape]) for x in arrays]


def multiplications(formula, *arrays, with_gradients=False):
    """Check a formula against its reference, and count the work of its products."""
    outputs = [y := formula(*(inputs := variables(arrays)))]
    outputs += graphc.grad(T.sin(y).sum(), inputs) if with_gradients else []
    f = graphc.function(inputs, outputs)
    for got, expected in zip(f(*arrays), graphc.function(inputs, outputs, mode=REFERENCE)(*arrays)):
        np.testing.assert_allclose(got, expected, atol=1e-9 * abs(expected).max())
    return sum(launch.operations for launch in f.launches()) // 2


@pytest.mark.parametrize(
    ("subscripts", "shapes", "dtype"),
    [
        ("asb,ctd,ac,st->bd", [(5, 2, 6), (7, 3, 9), (5, 7), (2, 3)], "float64"),
        ("...ij,...jk,k->i...", [(1, 3, 4), (2, 4, 5), (5,)], "float64"),
        ("bi,bj,bk,->kbi", [(2, 3), (2, 4), (2, 5), ()], "float64"),
        ("ii,ij,jk,k,k", [(3, 3), (3, 4), (4, 2), (2,), (2,)], "int8"),
        ("ij,jk,kl", [(1, 3), (3, 4), (4, 2)], "complex128"),
        ("ij,jk,kl", [(2, 0), (0, 4), (4, 2)], "float64"),
    ],
)
def test_einsum_agrees_with_numpy(subscripts, shapes, dtype):
    arrays = [rng.integers(-2, 3, shape).astype(dtype) for shape in shapes]
    y = T.einsum(subscripts, *(inputs := variables(arrays)))
    for mode in ("FAST_RUN", REFERENCE):
        got = graphc.function(inputs, y, mode=mode)(*arrays)
        np.testing.assert_array_equal(got, np.einsum(subscripts, *arrays), strict=True)


def test_one_function_follows_the_shapes_and_checks_them():
    inputs = T.dmatrices(3)
    f = graphc.function(inputs, T.linalg.multi_dot(inputs))
    thin, square = rng.normal(size=(2, 90)), rng.normal(size=(90, 90))
    for a, c in [(thin, square), (square, thin.T)]:
        np.testing.assert_allclose(f(a, square, c), a @ square @ c, atol=1e-11)
        assert sum(launch.operations for launch in f.launches()[-2:]) <= 8 * square.size
    with pytest.raises(ValueError, match="differ"):
        f(square, square[:1], square)


def test_gradients_share_their_partial_products():
    def chain(*factors):
        return T.einsum("ab,bc,cd,de,ef", *factors)

    arrays = rng.normal(size=(5, 20, 20)) / 5
    assert multiplications(chain, *arrays, with_gradients=True) == 3 * 4 * 20**3


def test_a_chain_and_its_gradients_make_no_square():
    u, v, w = rng.normal(size=(3, 200, 4)) / 9
    assert (
        multiplications(lambda u, v, w: u @ v.T @ w, u, v, w, with_gradients=True) <= 8 * 200 * 16
    )
    a, b, c = rng.normal(size=(3, 2, 40, 40))
    assert multiplications(lambda a, b, c, v: a @ b @ c @ v + 1, a, b, c, c[..., :2]) == 6 * a.size


def test_a_product_stays_if_it_is_needed_or_its_factor_changes():
    (a, b), v = rng.normal(size=(2, 40, 40)), rng.normal(size=40)
    assert multiplications(lambda a, b, v: a @ b @ v + (a @ b).max(), a, b, v) == 40**3 + 40**2
    state, x = graphc.shared(a), T.dmatrix()
    doubled = state * 2
    f = graphc.function([x], doubled @ x @ T.inc_subtensor(doubled[0], 1).sum(0))
    np.testing.assert_allclose(f(b), 2 * a @ b @ (2 * a.sum(0) + 1))


def test_einsum_under_vmap():
    a, b, c = rng.normal(size=(3, 4, 4, 4))
    x = T.dtensor3()
    y = graphc.vmap(lambda row: T.einsum("ij,jk,kl", a[0], row, c[0]))(x)
    np.testing.assert_allclose(y.eval({x: b}), a[0] @ b @ c[0])


def test_a_factor_that_repeats_one_row():
    a, b, x = rng.normal(size=(70, 3)), rng.normal(size=(3, 70)), rng.normal(size=(70, 80))
    multiplications(lambda a, b, x: graphc.grad((b.T @ a.T @ x).sum(), a), a, b, x)
