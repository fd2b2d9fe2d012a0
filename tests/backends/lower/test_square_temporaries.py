"""A square matrix that is only reduced, or is zero but for a diagonal, is never held."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from tests.memory import with_megabytes


def totals(xp, m):
    kernel = xp.exp(-((m @ m.T) ** 2))
    return [kernel.mean(), kernel.max(0), kernel.sum(1)]


def total_of_a_stack(xp, m):
    stack = m.reshape((2, -1, 4))
    return [xp.tanh(stack @ stack.transpose(0, 2, 1)).sum()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("formula", [totals, total_of_a_stack])
def test_totals_run_across_tiles_of_rows(formula, dtype, rng):
    m, a = T.matrix(dtype=dtype), rng.uniform(size=(2002, 4)).astype(dtype)
    results, peak = with_megabytes(graphc.function([m], formula(T, m)), a)
    for result, expected in zip(results, formula(np, a.astype("float64"))):
        np.testing.assert_allclose(result, expected, 1e-5 if dtype == "float32" else 1e-12)
    assert peak < a.itemsize * 2002**2 / 2e6


@pytest.mark.parametrize("offset", [0, 3])
def test_the_gradient_of_a_products_diagonal(offset, rng):
    (m, w), (a, b) = T.dmatrices(2), rng.normal(size=(2, 2000, 4))
    cost = (T.diagonal(m @ w.T, offset) ** 2).sum()
    slopes, peak = with_megabytes(graphc.function([m, w], graphc.grad(cost, [m, w])), a, b)
    rows, columns, expected = slice(2000 - offset), slice(offset, None), np.zeros((2, 2000, 4))
    twice = 2 * (a[rows] * b[columns]).sum(1, keepdims=True)
    expected[0, rows], expected[1, columns] = twice * b[columns], twice * a[rows]
    np.testing.assert_allclose(slopes, expected, 1e-10, 1e-12)
    assert peak < 4  # the matrix takes 32
