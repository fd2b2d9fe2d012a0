"""Jacobians and Hessians against their formulas."""

import numpy as np
import pytest
import scipy.optimize

import graphc
import graphc.tensor as T
from graphc.gradient import grad_clip, hessian, hessian_vector_product, jacobian
from tests.batching.test_vmap import Cube, loops_in

MODES = pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])


@MODES
def test_any_rank(mode, rng):
    a, s = T.dmatrix(), T.dscalar()
    found = jacobian(T.tanh(a[:, :, None] * np.arange(4) * s), {"a": a, "s": [s]}, mode=mode)
    assert not loops_in(found["a"])
    value = rng.normal(size=(2, 3))
    for_a, for_s = graphc.function([a, s], [found["a"], *found["s"]])(value, 0.5)
    slope = np.arange(4) / np.cosh(value[:, :, None] * np.arange(4) * 0.5) ** 2
    np.testing.assert_allclose(for_s, slope * value[:, :, None], strict=True)
    expected = np.einsum("ijk,il,jm->ijklm", slope * 0.5, np.eye(2), np.eye(3))
    np.testing.assert_allclose(for_a, expected, strict=True)


@MODES
def test_through_a_loop_and_past_a_constant(mode):
    x = T.dvector()
    held = x[1] ** 2
    powers = graphc.scan(lambda y: y * x[0], outputs_info=held, n_steps=5)[0]
    got = jacobian(powers, x, [held], mode=mode).eval({x: [2, 3]})
    np.testing.assert_allclose(got, [[9 * k * 2 ** (k - 1), 0] for k in range(1, 6)])


def test_a_gradient_of_ones_own_is_kept():
    x = T.dvector()
    for y, expected in (Cube()(x), 12), (5 * grad_clip(x, -1, 1), 1):
        assert jacobian(T.tile(y, 3), x).eval({x: [2]}).tolist() == [[expected]] * 3


def test_a_tall_jacobian_needs_no_square_of_its_height():
    x = T.dvector()
    assert jacobian(T.arange(10**6) * x.sum(), x).eval({x: [1, 2]}).shape == (10**6, 2)


@MODES
def test_rosenbrock(mode, rng):
    x, point, direction = T.dvector(), rng.normal(size=7), rng.normal(size=7)
    cost = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
    outputs = [hessian(cost, x, mode=mode), hessian_vector_product(cost, x, direction)]
    whole, product = graphc.function([x], outputs)(point)
    np.testing.assert_allclose(whole, scipy.optimize.rosen_hess(point))
    np.testing.assert_allclose(product, scipy.optimize.rosen_hess_prod(point, direction))


def test_nested_parameters():
    a, b = graphc.shared(np.array([[1.0, 2.0]])), graphc.shared(3.0)
    cost, nest = (a**2).sum() * b, {"layer": [a], "scale": b}
    assert graphc.grad(cost, nest)["layer"][0].eval().tolist() == [[6, 12]]
    assert hessian(cost, nest)["layer"][0].eval().shape == (1, 2, 1, 2)
    product = hessian_vector_product(cost, nest, {"scale": 1.0, "layer": [np.ones((1, 2))]})
    assert product["layer"][0].eval().tolist() == [[8, 10]] and product["scale"].eval() == 6
