"""The optimizers against their formulas in NumPy."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc import optimizers

START, RATE, STEPS = np.array([1.0, -2.0, 0.5]), 0.1, 5


def momentum(nesterov):
    w, v = START, 0
    for _ in range(STEPS):
        v = 0.9 * v + (g := 4 * w**3)
        w = w - RATE / 10 * (g + 0.9 * v if nesterov else v)
    return w


def adam(decay):
    w, m, v = START, 0, 0
    for t in range(1, STEPS + 1):
        g = 4 * w**3
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w - RATE * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + decay * w)
    return w


CASES = {
    "momentum": (lambda *x: optimizers.sgd(*x, RATE / 10, 0.9), momentum(False)),
    "nesterov": (lambda *x: optimizers.sgd(*x, RATE / 10, 0.9, True), momentum(True)),
    "adam": (lambda *x: optimizers.adam(*x, graphc.shared(RATE)), adam(0)),
    "adamw": (lambda *x: optimizers.adamw(*x, RATE, weight_decay=0.2), adam(0.2)),
}


def trainer(name, dtype, mode):
    parameters = {"w": graphc.shared(START.astype(dtype))}
    updates = CASES[name][0](parameters, graphc.grad((parameters["w"] ** 4).sum(), parameters))
    return parameters["w"], updates, graphc.function([], [], mode, updates)


@pytest.mark.parametrize(("dtype", "floatX", "tolerance"), [
    ("float64", "float32", 1e-13), ("float32", "float64", 1e-5), ("float16", "float64", 2e-2)
])  # fmt: skip
@pytest.mark.parametrize("name", CASES)
def test_the_steps_follow_the_formula(name, dtype, floatX, tolerance):
    with graphc.change_flags(floatX=floatX):
        w, _, step = trainer(name, dtype, "NUMPY")
    for _ in range(STEPS):
        step()
    np.testing.assert_allclose(w.get_value(), CASES[name][1], tolerance)


def test_training_resumes_exactly(tmp_path):
    w, updates, step = trainer("adamw", "float32", "NATIVE")
    step(), step()
    graphc.save(tmp_path / "all", (w, step))
    graphc.save(tmp_path / "values", [x.get_value() for x in updates])
    rebuilt, state, rebuilt_step = trainer("adamw", "float32", "NATIVE")
    for x, value in zip(state, graphc.load(tmp_path / "values")):
        x.set_value(value)
    loaded, loaded_step = graphc.load(tmp_path / "all")
    for each in [step, rebuilt_step, loaded_step] * 3:
        each()
    assert w.get_value().tobytes() == loaded.get_value().tobytes() == rebuilt.get_value().tobytes()


@pytest.mark.parametrize(("scale", "norm"), [(0, 0), (0.1, 0.5), (1, 2), (1e30, 2)])
def test_clipping_by_the_joint_norm(scale, norm):
    a, b = T.fmatrix(), T.fscalar()
    clipped = graphc.function([a, b], optimizers.clip_by_norm({"a": a, "b": b}, 2), "NUMPY")
    got = clipped(np.float32([[3 * scale, 0]]), np.float32(4 * scale))
    assert got["a"].dtype == got["b"].dtype == "float32"
    np.testing.assert_allclose([got["a"][0, 0], got["b"]], [0.6 * norm, 0.8 * norm], 1e-6)


def test_bad_arguments():
    w = graphc.shared(START)
    with pytest.raises(TypeError, match="must be a shared variable"):
        optimizers.sgd(2 * w, w, RATE)
    with pytest.raises(TypeError, match="is no gradient for"):
        optimizers.sgd(w, w.sum(), RATE)
    with pytest.raises(ValueError, match="the gradients: expected a list of 1 items"):
        optimizers.adam([w], w.sum())
    with pytest.raises(ValueError, match="twice"):
        optimizers.adam([w, w], [w, w])
    with pytest.raises(ValueError, match="below 1"):
        optimizers.adam(w, w, beta2=1)
