"""What keeps a cost in step with its job holds under the GPU's schedule too."""

import numpy as np
import pytest

import graphc.tensor as T
from tests.backends.lower.test_square_temporaries import totals
from tests.control.test_loop_costs import conditional_swaps, nested_loops
from tests.tensor.test_segments import by_segment, sample, sums_and_maxima


@pytest.mark.parametrize("gpu", ["large"], indirect=True)
@pytest.mark.parametrize("formula", [nested_loops, conditional_swaps])
def test_a_state_that_is_updated_in_place(formula, run, rng):
    m, a = T.fmatrix(), rng.normal(size=(12, 20)).astype("float32")
    np.testing.assert_allclose(run(formula, a)[0], formula(m)[0].eval({m: a}), 1e-5, 1e-6)


@pytest.mark.parametrize("gpu", ["itself"], indirect=True)
def test_totals_across_tiles(run, rng):
    a = rng.uniform(size=(1500, 4)).astype("float32")
    for result, expected in zip(run(lambda m: totals(T, m), a), totals(np, a.astype("float64"))):
        np.testing.assert_allclose(result, expected, 1e-5)


@pytest.mark.parametrize("gpu", ["small"], indirect=True)
def test_segments(run, rng):
    data, ids = sample(rng, (2500, 3), "float32")
    np.testing.assert_array_equal(run(sums_and_maxima, data, ids), by_segment(data, ids, 12))
