"""PyMC on graphc: log-densities against PyTensor's Python mode, sampling, and predictions."""

import ctypes
import inspect
import re
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from pytensor.compile.mode import Mode

import graphc.pytensor
from benchmarks.workloads.bayesian import MODELS, SMALL_MODELS, point_in
from graphc.pymc.chains import Chains
from graphc.pymc.functions import functions_of

pytestmark = pytest.mark.filterwarnings("error::graphc.pytensor.UntranslatedOpWarning")

PYTHON = Mode("py", "fast_compile")
HAS_BACKEND = "backend" in inspect.signature(pm.sample).parameters
ON_GRAPHC = {"backend": "graphc"} if HAS_BACKEND else {"compile_kwargs": {"mode": "GRAPHC"}}


def density_and_gradient(model, mode):
    outputs = [model.logp(), model.dlogp()]
    return model.compile_fn(outputs, inputs=model.value_vars, mode=mode)


def assert_agrees(model):
    ours, theirs = (density_and_gradient(model, mode) for mode in (graphc.pytensor.GRAPHC, PYTHON))
    for seed in range(2):
        point = point_in(model, seed)
        for mine, expected in zip(ours(point), theirs(point)):
            assert np.isfinite(expected).all()
            np.testing.assert_allclose(mine, expected, 1e-8, 1e-8)


@pytest.mark.parametrize("name", MODELS | SMALL_MODELS)
def test_the_density_and_its_gradient_are_pytensors(name):
    assert_agrees((MODELS | SMALL_MODELS)[name](803))


@pytest.mark.parametrize("name", ["hierarchical", "volatility", "mixture", "garch"])
def test_nutpie_is_given_pytensors_density_and_gradient(name):
    model = MODELS[name](203)
    chains, point = Chains(model, functions_of(model, None, False, {}), None), point_in(model)
    position = np.concatenate([point[x.name] for x in model.value_vars], axis=None)
    found, kind = (
        np.zeros(1 + len(position)),
        ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 5),
    )
    arrays = position, found[1:], found, chains.user_data
    assert not kind(chains.density.address)(len(position), *(x.ctypes.data for x in arrays))
    expected = np.append(*density_and_gradient(model, PYTHON)(point))
    np.testing.assert_allclose(found, expected, 1e-8, 1e-8)


def regression(x, y):
    with pm.Model() as model:
        x = pm.Data("x", x)
        mean = pm.Deterministic("mean", pm.Normal("bias", 0, 5) + pm.Normal("slope", 0, 5) * x)
        pm.Normal("y", mean, pm.HalfNormal("noise", 2), observed=pm.Data("seen", y), shape=x.shape)
    return model


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_chains_in_processes_recover_the_parameters_and_predict(start):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    with regression(x, 1 - 2 * x + rng.normal(0, 0.5, 1000)):
        options = {"progressbar": False, "random_seed": 1, **ON_GRAPHC}
        trace = pm.sample(300, tune=300, chains=2, cores=2, mp_ctx=start, **options)
        for name, truth in {"bias": 1, "slope": -2, "noise": 0.5}.items():
            draws = trace.posterior[name].values
            np.testing.assert_allclose(draws.mean(1), truth, atol=0.06)
            assert 0.005 < draws.std() < 0.03
        pm.set_data({"x": np.array([0.0, 10.0])})
        predicted = pm.sample_posterior_predictive(trace, predictions=True, **options)
    draws = predicted.predictions["y"].values
    np.testing.assert_allclose(draws.mean((0, 1)), [1, -19], atol=0.5)
    np.testing.assert_allclose(draws.std((0, 1)), 0.5, atol=0.1)


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "pymc.md").read_text()
    (example,) = re.findall(r"(?s)```py\n(.*?)```", page)
    exec(example.replace('backend="graphc"', "**ON_GRAPHC"), {"ON_GRAPHC": ON_GRAPHC})


def test_data_may_change_between_calls():
    model = regression(np.zeros(3), np.ones(3))
    ours, theirs = (density_and_gradient(model, mode) for mode in ("GRAPHC", PYTHON))
    point, seen = point_in(model), set()
    for size in (3, 700, 1):
        pm.set_data({"x": np.arange(size) / size, "seen": np.ones(size)}, model)
        np.testing.assert_allclose(np.append(*ours(point)), np.append(*theirs(point)), 1e-8)
        seen.add(float(ours(point)[0]))
    assert len(seen) == 3


@pytest.mark.parametrize("name", ["hierarchical", "mixture", "lkj", "censored", "garch"])
def test_prior_draws_are_those_of_the_python_mode(name):
    model = MODELS[name](20)
    ours, theirs = (
        pm.sample_prior_predictive(3, model, random_seed=1, **options).prior_predictive["y"].values
        for options in (ON_GRAPHC, {"compile_kwargs": {"mode": PYTHON}})
    )
    np.testing.assert_allclose(ours, theirs, 1e-8)
    assert not np.array_equal(ours[0, 0], ours[0, 1])


def test_a_parameter_out_of_range_has_no_density():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Flat("spread"), observed=[1.0, 2.0])
    assert model.compile_logp(mode="GRAPHC")({"spread": -1.0}) == -np.inf
