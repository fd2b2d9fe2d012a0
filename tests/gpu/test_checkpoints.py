"""A checkpoint's barriers leave its values on the device."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T


@pytest.mark.parametrize("gpu", ["small"], indirect=True)
@pytest.mark.filterwarnings("error")  # nothing needs float64
def test_training_through_checkpoints(gpu):
    start, found = np.random.default_rng(0).standard_normal((2, 8, 8), "float32"), []
    for wrap, mode in (lambda block: block, "NUMPY"), (graphc.checkpoint, None):
        weights, x = [*map(graphc.shared, start)], T.fmatrix("x")
        block = wrap(lambda h, w: T.tanh(h @ w))
        loss = block(block(x, weights[0]), weights[1]).sum()
        gradients = graphc.grad(loss, weights)
        train = graphc.function([x], loss, mode, graphc.optimizers.adam(weights, gradients))
        found.append([train(start[0]) for _ in range(3)])
    np.testing.assert_allclose(*found, rtol=1e-4)
    moved = [x.inputs[0] for x in train.maker.fgraph.apply_nodes if isinstance(x.op, T.ToHost)]
    assert [x.ndim for x in moved] == [0] * len(moved)
