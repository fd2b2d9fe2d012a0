"""What ``repeat`` and ``tile`` spread out is not stored, and each repeat still counts."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.steps import all_steps

SHAPE = 9, 71, 53


def upsampled(x, w):
    cost = ((T.repeat(T.repeat(x, 2, 1), 2, 2) - T.tile(w, (2, 2))) ** 2).mean()
    return [cost, graphc.grad(cost, x)]


def totals(x, w):
    y = T.repeat(x, 4, 1)
    return [y.sum(), (y * y).sum(1), y.max((0, 2)), T.tile(x, (1, 1, 4)).var(2)]


def stored(x, w):
    y = T.repeat(x, 5, 2)
    return [T.exp(y - y.max(2, keepdims=True)), y[:, 1:] * 2, T.tile(x * w, (4, 1, 1)) + 1]


@pytest.mark.parametrize("formula", [upsampled, totals, stored])
def test_fusion_across_a_reshape(formula, rng):
    x, w = T.dtensor3(), T.dmatrix()
    given = {x: rng.normal(size=SHAPE), w: rng.normal(size=SHAPE[1:])}
    f = graphc.function([x, w], outputs := formula(x, w), on_unused_input="ignore")
    reference = graphc.function(
        [x, w], outputs, graphc.Mode("numpy", None), on_unused_input="ignore"
    )
    for result, expected in zip(f(*given.values()), reference(*given.values())):
        np.testing.assert_allclose(result, expected, 1e-10, 1e-12)
    written = [
        y.size for p in f.programs() for step in all_steps(bound(p).steps) for y in step.writes
    ]
    assert (max(written) < 4 * given[x].size) == (formula is not stored)
