"""Gradients at tied extrema, repeated indices and repeated eigenvalues."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.compat.pooling import MaxPoolGrad
from graphc.tensor.signal.pool import pool_2d

TIED = np.array([[3.0, 1, 3, 3], [0, 0, 2, -1]])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_tied_extrema_share_equally(kernel_mode, dtype):
    m = T.matrix(dtype=dtype)
    costs = m.max(1).sum(), (-m).min(), T.nanmax(m), m.norm(np.inf), T.ptp(m[1, :3])
    found = graphc.function([m], [graphc.grad(cost, m) for cost in costs])(TIED.astype(dtype))
    thirds = (TIED == 3) / 3
    expected = thirds + (TIED == 2), -thirds, thirds, thirds, [[0] * 4, [-0.5, -0.5, 1, 0]]
    np.testing.assert_allclose(found, expected, 2 * np.finfo(dtype).eps)


def test_more_ties_than_float16_can_count():
    x = T.vector(dtype="float16")
    slope = graphc.grad(x.max() * 1024, x).eval({x: np.zeros(2**17, "float16")})
    np.testing.assert_array_equal(slope, 2.0**-7)


@pytest.mark.parametrize(
    "geometry", [((2, 2), True), ((3, 3), True, (2, 2), (1, 1)), ((3, 4), False)]
)
def test_a_bias_under_a_pool_of_a_black_image(kernel_mode, geometry):
    image, bias = T.dtensor4(), T.dscalar()
    pooled = pool_2d(image + bias, *geometry)
    outputs = [graphc.grad(pooled.mean(), bias), graphc.Rop(pooled, bias, np.float64(1))]
    for found in graphc.function([image, bias], outputs)(np.zeros((2, 3, 8, 10)), 0.3):
        np.testing.assert_allclose(found, 1)


def test_a_pool_s_gradient_is_a_result_of_its_own(kernel_mode):
    x = T.dmatrix()
    pooled = pool_2d(x, (2, 2), True)
    slope = MaxPoolGrad(ignore_border=True)(x, pooled, pooled * 6, (2, 2))
    f = graphc.function([x], [slope, slope * 2])
    first = f(TIED)
    f(-TIED)
    np.testing.assert_array_equal(first, np.multiply.outer([1, 2], [[18, 0, 9, 9], [0] * 4]))


LAYOUTS = {
    "dense": np.ascontiguousarray,
    "transposed": np.asfortranarray,
    "backwards": lambda a: np.ascontiguousarray(a[::-1, ::-1])[::-1, ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("mode", ["FAST_COMPILE", "FAST_RUN", "NATIVE", "OPENCL", "gpu"])
def test_the_last_value_stays_and_alone_has_a_gradient(mode, layout):
    mode = graphc.compile.get_default_mode().including(mode) if mode == "gpu" else mode
    x, v, i = T.dvector(), T.dmatrix(), T.lmatrix()
    y = x[i].set(v)
    outputs = [y, graphc.grad((y * x).sum(), v), graphc.Rop(y, v, 2 * v)]
    f, rng = graphc.function([x, v, i], outputs, mode), np.random.default_rng(0)
    for size, shape in (4, (3, 3)), (300, (70, 90)):
        table, values = rng.normal(size=size), rng.normal(size=shape)
        picks = rng.integers(-size, size, shape)
        last = {picks[k] % size: k for k in np.ndindex(shape)}
        written, slope, tangent = table.copy(), np.zeros(shape), np.zeros(size)
        for place, k in last.items():
            written[place], slope[k], tangent[place] = values[k], table[place], 2 * values[k]
        for given in values, layout(values):
            for got, want in zip(f(table, given, layout(picks)), (written, slope, tangent)):
                np.testing.assert_array_equal(got, want)


def test_each_example_has_its_own_overwritten_values(kernel_mode):
    v, i = T.dmatrix(), T.lmatrix()
    slopes = graphc.vmap(lambda v, i: graphc.grad(T.zeros((3,))[i].set(v).sum(), v))(v, i)
    found = graphc.function([v, i], slopes)(np.ones((2, 3)), [[0, 0, 1], [2, 1, -1]])
    np.testing.assert_array_equal(found, [[0, 1, 1], [0, 1, 1]])


def test_a_tie_that_the_cost_leaves_out():
    m, weights = T.dmatrix(), np.array([1.0, 2, -3])
    vectors = T.linalg.eigh(m)[1]
    for leading in vectors[:, -1], vectors @ [0, 0, 1]:
        slope = graphc.grad((leading @ weights) ** 2, m).eval({m: np.diag([2.0, 7, 2])})
        np.testing.assert_allclose(slope, [[0, 0, 0], [0.8, 0, 0], [0, -2.4, 0]], atol=1e-15)


def test_a_tie_that_the_cost_uses_gives_no_finite_wrong_number():
    """The vectors' gradient is zero here, and yet the logarithm's slope is 1 in every element."""
    m = T.dmatrix()
    values, vectors = T.linalg.eigh(m)
    logarithm = vectors * T.log(values) @ vectors.T
    for derivative in graphc.grad(logarithm[1, 0], m), graphc.Rop(logarithm, m, np.ones((2, 2))):
        assert np.isnan(derivative.eval({m: np.eye(2)})[1, 0])
