"""The convention for complex numbers. The sweep holds each function to it."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.errors import NullTypeGradError
from graphc.testing import GradientError, verify_grad

Z = np.array([1 + 2j, -0.5 + 0.25j, 0])
M = np.array([[2, 1j, 0.5], [0.25 - 1j, -1, 0], [1, 0.5j, 3 + 1j]])


def test_a_real_cost_of_a_real_number_needs_no_convention():
    x = T.dscalar()
    z = T.complex(x, 2 * x)
    costs = [(1j * x).imag, (z * T.conj(z)).real, abs(z), T.exp(1j * x).imag]
    slopes = graphc.function([x], [graphc.grad(cost, x) for cost in costs])(1.0)
    np.testing.assert_allclose(slopes, [1, 10, 5**0.5, np.cos(1)])


def test_a_gradient_points_uphill(kernel_mode):
    z = T.zvector()
    costs = [(abs(z) ** 2).sum(), abs(z).sum(), (z**2).imag.sum(), T.linalg.norm(z)]
    slopes = graphc.function([z], [graphc.grad(cost, z) for cost in costs])(Z)
    unit = [*Z[:2] / abs(Z[:2]), 0]
    np.testing.assert_allclose(slopes, [2 * Z, unit, 2j * Z.conj(), Z / np.linalg.norm(Z)])


@pytest.mark.parametrize("mode", ["reverse", "forward", "auto"])
def test_jacobians_agree_in_every_mode(mode):
    x, z = T.dvector(), T.zvector()
    pairs = [(T.exp(1j * x), x), (abs(z) ** 2, z), (T.dot(M, z * z), z), ((z**3).sum(), z)]
    found = graphc.function([x, z], [T.jacobian(*pair, mode=mode) for pair in pairs])(Z.real, Z)
    expected = np.diag(1j * np.exp(1j * Z.real)), np.diag(2 * Z), M * 2 * Z, 3 * Z**2
    for got, want in zip(found, expected):
        np.testing.assert_allclose(got, want, atol=1e-14)


def test_what_has_no_gradient_says_so():
    z, m = T.zvector(), T.zmatrix()
    with pytest.raises(TypeError, match="must be real"):
        graphc.grad(z.sum(), z)
    with pytest.raises(TypeError, match="hessian_vector_product"):
        T.hessian(abs(z).sum(), z)
    with pytest.raises(NullTypeGradError):
        graphc.grad(abs(T.linalg.eig(m)[0]).sum(), m)
    for vectors in T.linalg.eigh(m)[1], T.linalg.svd(m)[0]:
        with pytest.raises(ValueError, match="phase"):
            graphc.grad(vectors.imag.sum(), m).eval({m: M})


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_verify_grad_moves_along_both_axes(dtype):
    verify_grad(lambda m, z: T.linalg.solve(m, T.sin(z)), [M.astype(dtype), Z.astype(dtype)])
    z, g = T.vector(dtype=dtype), T.vector(dtype=dtype)
    unconjugated = graphc.OpFromGraph(
        [z], [z * z], grad_overrides=graphc.OpFromGraph([z, g], [2 * z * g])
    )
    with pytest.raises(GradientError):
        verify_grad(unconjugated, [Z.astype(dtype)])


def test_covariance_conjugates():
    np.testing.assert_allclose(T.cov(M).eval(), np.cov(M))
