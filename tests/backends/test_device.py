"""Programs on a device that is neither native code nor OpenCL."""

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends import registry
from graphc.backends.machine import Place
from graphc.ifelse import ifelse
from tests.backends.interpreter import Interpreter


@pytest.fixture
def mode(monkeypatch):
    device = Interpreter()
    monkeypatch.setattr(registry, "accelerator", lambda request, required: device)
    return graphc.compile.get_mode("FAST_RUN").including("gpu")


def until_small(x, i):
    def step(h):
        h = ifelse(h.sum() > 9, h @ x.T @ x / 99, T.tanh(h) / 2)
        return h, graphc.until(abs(h).max() < 1e-7)

    return [graphc.scan(step, outputs_info=x + 3, n_steps=99)[0][-1]]


FORMULAS = {
    "rows": lambda x, i: [T.nnet.softmax(x) / x.shape[0], x.T.argmax(0)],
    "products": lambda x, i: [T.maximum(x @ x.T + 1, 0)],
    "indices": lambda x, i: [T.inc_subtensor(x[i], 1), T.sort(x[i])],
    "a loop and a branch": until_small,
    "a call of the host": lambda x, i: [T.linalg.det(T.tile(x.T @ x, (2, 2)) + T.eye(12))],
}


@pytest.mark.parametrize("name", FORMULAS)
def test_it_agrees_with_the_reference_at_each_shape(name, mode, rng):
    inputs = T.dmatrix(), T.lvector()
    f, plain = (
        graphc.function(inputs, FORMULAS[name](*inputs), each, on_unused_input="ignore")
        for each in (mode, "NUMPY")
    )
    for rows in (5, 7):
        values = rng.normal(size=(rows, 6)), rng.integers(-rows, rows, 3)
        for got, expected in zip(f(*values), plain(*values), strict=True):
            np.testing.assert_allclose(got, expected, 1e-9, strict=True)
    assert {x.place for x in f.launches()} >= {Place.DEVICE}


def test_shared_values_stay_there_and_a_fault_changes_none(mode):
    table, i = graphc.shared(np.zeros(3)), T.lvector()
    f = graphc.function([i], updates={table: T.inc_subtensor(table[i], 1)}, mode=mode)
    f([0, 2, 2])
    assert table.container.host is None
    with pytest.raises(IndexError):
        f([1, 3])
    assert table.get_value().tolist() == [1, 0, 2]
