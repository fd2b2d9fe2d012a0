"""Every function is right at the widest vectors that a schedule uses."""

import numpy as np
import pytest

pytestmark = pytest.mark.kernels


def wide_doubles(G, T):
    x, v = T.dvector(), np.linspace(0.1, 0.9, 200003)
    for y, want in ((T.log10(x), np.log10(v)), (T.arctan(x), np.arctan(v)), (x % 0.25, v % 0.25)):
        np.testing.assert_allclose(G.function([x], y, "OPENCL")(v), want, 1e-12)


def wide_floats(G, T):
    x, v = T.fvector(), np.linspace(0.1, 0.9, 200003, dtype="float32")
    np.testing.assert_allclose(G.function([x], T.cosh(x), "OPENCL")(v), np.cosh(v), 2e-5)


def test_runtime_maths_on_a_long_double_vector(isolated):
    """The runtime's own functions gave wrong lanes in 512-bit vectors on an AVX-512 AMD processor."""
    isolated(wide_doubles, 25)


def test_runtime_maths_on_a_long_float_vector(isolated):
    """The same functions in float32 crashed or hung the process."""
    isolated(wide_floats, 25)
