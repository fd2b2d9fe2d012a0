"""A gradient has the shape of its variable, or the call raises."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.tensor.shaping.expectations import CheckGradientShape

COSTS = {
    "dot": (1, T.dot),
    "product": (1, lambda x, y: (x * y).sum()),
    "scaled": (1, lambda x, y: (2 * (y * -x)).mean()),
    "sum": (1, lambda x, y: (y + x).sum()),
    "inner": (1, lambda x, y: T.dot(T.tanh(x), y)),
    "outer": (1, lambda x, y: T.tanh(T.dot(x, y))),
    "rectified": (1, lambda x, y: T.maximum(x * y, 0).sum()),
    "twice": (1, lambda x, y: T.dot(x, y) + x.sum()),
    "layers": (2, lambda x, y: (T.tanh(x @ x) @ y).sum()),
    "matrices": (2, lambda x, y: (x @ y).sum()),
    "reversed": (2, lambda x, y: (y @ x).sum()),
    "einsum": (2, lambda x, y: T.einsum("ij,ij->", x, y)),
    "stacks": (3, lambda x, y: T.batched_dot(x, y).sum()),
}
USES = {
    "returned": lambda g, x: g,
    "reduced": lambda g, x: (g**2).sum(),
    "stepped": lambda g, x: x - 0.1 * g,
    "measured": lambda g, x: g / g.size,
}


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "FAST_RUN"])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize(("ndim", "cost"), COSTS.values(), ids=COSTS)
def test_shapes_that_do_not_fit_raise(ndim, cost, use, mode):
    x, y = (T.TensorType("float64", [False] * ndim)() for _ in range(2))
    f = graphc.function([x, y], use(graphc.grad(cost(x, y), x), x), mode)
    f(np.ones([3] * ndim), np.ones([3] * ndim))
    with pytest.raises(ValueError, match="shape"):
        f(np.ones([3] * ndim), np.ones([2] * ndim))


def test_batches_and_jacobians_raise_too(kernel_mode):
    m, x = T.dmatrix(), T.dvector()
    for y in T.jacobian(m @ x, x), graphc.vmap(lambda row: graphc.grad(row @ x, row))(m):
        with pytest.raises(ValueError, match="shape"):
            graphc.function([m, x], y)(np.ones((4, 3)), np.ones(2))


def test_a_failed_check_changes_no_shared_value(kernel_mode):
    w, total, count = graphc.shared(np.ones(3)), graphc.shared(np.ones(2)), graphc.shared(0.0)
    y = T.dvector()
    updates = [(count, count + 1), (total, total + graphc.grad(w @ y, w))]
    with pytest.raises(ValueError, match="shape"):
        graphc.function([y], updates=updates)(np.ones(2))
    assert count.get_value() == 0
    np.testing.assert_array_equal(total.get_value(), 1)


def test_lop_needs_no_input_that_it_does_not_read():
    w, x, v = T.dmatrix(), T.dvector(), T.dvector()
    product = graphc.function([v, x], graphc.Lop(x @ w, w, v))([2, 2], [0, 1])
    np.testing.assert_array_equal(product, [[0, 0], [2, 2]])


def test_a_gradient_that_meets_its_own_layer_needs_no_check():
    x, w, b = T.dmatrix(), T.dmatrix(), T.dvector()
    for activation in T.tanh, T.exp, T.sqr, lambda z: T.maximum(z, 0):
        for g in graphc.grad(activation(x @ w + b).sum(), [w, b]):
            assert not isinstance(g.owner.op, CheckGradientShape)


def test_the_check_splits_no_kernel():
    x, y = T.dvector(), T.dvector()
    slope = graphc.grad(T.exp(y) @ x, x)
    for result in x - 0.1 * slope, (slope**2).sum():
        f = graphc.function([x, y], result, "NATIVE")
        f(np.ones(100), np.ones(100))
        assert f.program_ir().count("launch") == 1
        assert not any(isinstance(n.op, CheckGradientShape) for n in f.maker.fgraph.apply_nodes)
