"""What a product takes in, what it must leave out, and what a gradient computes again."""

import math

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.ir.program.steps import launches_in
from graphc.backends.ir.sizes import hint


def launches(outputs_of, rng, *shapes):
    """Check the results against the graph as written, and return the launches."""
    inputs = [T.TensorType("float64", [False] * len(shape))() for shape in shapes]
    values, outputs = [rng.normal(size=shape) for shape in shapes], outputs_of(*inputs)
    f, reference = (
        graphc.function(inputs, outputs, mode=m) for m in ("NATIVE", graphc.Mode("numpy", None))
    )
    for got, expected in zip(f(*values), reference(*values)):
        np.testing.assert_allclose(got, expected, 1e-10, 1e-10, strict=True)
    return [launch for program in f.programs() for launch in launches_in(program.steps)]


FUSED = {
    "bias and activation": lambda a, b, z: [T.tanh(a @ b + z[0])],
    "residual": lambda a, b, z: [z + T.maximum(a @ b, 0)],
    "cheap factors": lambda a, b, z: [((a > 0).astype("float64") @ (2 * b + 1)) * z],
    "the sums are kept too": lambda a, b, z: [a @ b, a @ b > z],
    "through a reshape": lambda a, b, z: [T.exp((a @ b).flatten() / 64) * z.flatten()],
    "transposed": lambda a, b, z: [T.sin((a @ b).T + z.T)],
}


@pytest.mark.parametrize("depth", [70, 700])
@pytest.mark.parametrize("case", FUSED)
def test_a_product_and_its_neighbours_are_one_launch(case, depth, rng):
    assert len(launches(FUSED[case], rng, (75, depth), (depth, 83), (75, 83))) == 1


APART = {
    "read in another order": lambda a, b: [T.tanh(a @ b) + (a @ b).T],
    "a factor is overwritten": lambda a, b: [T.exp(a) + T.tanh(T.exp(a) @ b)],
    "a factor is read later": lambda a, b: [((a + 1) @ b)[::-1] * (a + 1)],
}


@pytest.mark.parametrize("case", APART)
def test_what_cannot_be_one_launch_is_still_right(case, rng):
    assert len(launches(APART[case], rng, (600, 600), (600, 600))) > 1


def test_an_update_that_is_fused_reads_the_old_weights(rng):
    start, x = rng.normal(size=(2, 80, 80))
    w, batch = graphc.shared(start), T.dmatrix()
    slope = graphc.grad(T.tanh(batch @ w).sum(), w)
    f = graphc.function([batch], updates={w: w - slope / (1 + abs(slope))}, mode="NATIVE")
    f(x)
    expected = x.T @ (1 - np.tanh(x @ start) ** 2)
    np.testing.assert_allclose(w.get_value(), start - expected / (1 + abs(expected)), 1e-9, 1e-9)
    assert sum(1 for program in f.programs() for _ in launches_in(program.steps)) == 2


def test_a_gradient_keeps_only_what_is_dear_to_compute_again(rng):
    def training(x, w):
        activation = 0.5 * x * (1 + T.tanh(x + 0.04 * x * x * x))
        return [graphc.grad(T.sin(activation @ w).sum(), x)]

    first, *_ = launches(training, rng, (90, 80), (80, 70))
    assert len(first.writes) == 3  # the activation, the tangent and its slope, of six values


def _padded_gradient(x, w):
    return [graphc.grad((T.nnet.conv2d(x, w, border_mode="half") ** 2).sum(), x) + 1]


@pytest.mark.parametrize(
    ("outputs_of", "shapes", "computed"),
    [
        (lambda a, b: [T.exp((a @ b)[1:, 5, 7:-1] / 9)], [(9, 40, 30), (9, 30, 50)], 8 * 42),
        (_padded_gradient, [(2, 5, 20, 21), (7, 5, 3, 3)], 2 * 5 * 20 * 21),
    ],
)
def test_only_the_box_that_is_read_is_computed(outputs_of, shapes, computed, rng):
    *_, product, _ = launches(outputs_of, rng, *shapes)
    assert math.prod(map(hint, product.writes[0].shape)) == computed
