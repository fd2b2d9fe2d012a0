"""``graphc.pymc.sample``: its posteriors, its results, and the way that it takes for each model."""

import gc
import warnings
import weakref

import numba.core.event
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pymc_extras.statespace import structural
from pytensor.graph.op import Op

import graphc.pymc
import graphc.pytensor
from graphc.backends.native.kernels import counts

pytestmark = pytest.mark.filterwarnings("error::graphc.pytensor.UntranslatedOpWarning")
NATIVE = "nutpie, in native code"


def sample(draws=500, **options):
    """Numba must compile nothing."""
    options = {"tune": 300, "chains": 2, "random_seed": 1, "progressbar": False} | options
    with numba.core.event.install_recorder("numba:compile") as recorder:
        result = graphc.pymc.sample(draws, **options)
    assert not recorder.buffer
    return result


def method(result):
    return result.posterior.attrs["graphc_method"]


def groups(seen):
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        mean = pm.Normal("mean", 0, 10, dims="group")
        pm.Deterministic("gap", mean[1] - mean[0])
        pm.HalfNormal("spread", 2)
        pm.Normal("y", mean, pm.Data("noise", 2.0), observed=pm.Data("seen", seen))
    return model


def assert_is_conjugate(result, seen, noise):
    variance = 1 / (len(seen) / noise**2 + 1 / 100)
    draws, spread = result.posterior["mean"].values, np.sqrt(variance)
    assert_allclose(draws.mean((0, 1)), variance * seen.sum(0) / noise**2, atol=0.2 * spread)
    assert_allclose(draws.std((0, 1)), spread, 0.15)


def test_the_result_is_whole_and_new_data_compiles_nothing():
    rng = np.random.default_rng(0)
    with groups(seen := rng.normal([1, 4], 2, (300, 2))):
        result = sample(idata_kwargs={"log_likelihood": True}, discard_tuned_samples=False)
        assert method(result) == NATIVE
        assert_is_conjugate(result, seen, 2)
        posterior = result.posterior
        assert set(posterior.data_vars) == {"mean", "gap", "spread"}
        assert_allclose(posterior["gap"], posterior["mean"].diff("group").sel(group="b"))
        assert_allclose(posterior["spread"].mean(), 2 * np.sqrt(2 / np.pi), 0.15)
        assert result.sample_stats["diverging"].shape == (2, 500)
        assert result.warmup_posterior["gap"].shape == (2, 300)
        assert result.log_likelihood["y"].shape == (2, 500, 300, 2)
        assert_array_equal(result.observed_data["y"], seen)
        assert result.constant_data["noise"] == 2
        assert_array_equal(sample().posterior["mean"], posterior["mean"])

        pm.set_data({"seen": (seen := rng.normal([-3, 0], 5, (700, 2))), "noise": 5.0})
        builds = counts.builds
        assert_is_conjugate(sample(), seen, 5)
        assert counts.builds == builds

        pm.Potential("pull", -1e6 * (pm.modelcontext(None)["gap"] - 7) ** 2)
        assert_allclose(sample(100).posterior["gap"].mean(), 7, 1e-2)


def test_arguments(capfd):
    with groups(np.ones((3, 2))) as model:
        options = {"var_names": ["spread"], "idata_kwargs": {"include_transformed": True}}
        result = sample(50, **options, chains=3, target_accept=0.9, nuts={"max_treedepth": 2})
        assert_allclose(np.exp(result.posterior["spread_log__"]), result.posterior["spread"])
        assert "mean" not in result.posterior and result.sample_stats["depth"].max() == 2
        assert result.posterior.sizes["chain"] == 3
        far = sample(2, tune=1, initvals={"mean": [1e4, 1e4]}, nuts={"maxdepth": 1})
        assert far.posterior["mean"].min() > 100
        for bad in {"var_names": ["absent"]}, {"backend": "jax"}, {"nuts_sampler": "numpyro"}:
            with pytest.raises(ValueError, match=r"absent|pm\.sample"):
                sample(**bad)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_start_with_no_density_is_explained():
    with pm.Model():
        pm.Normal("x")
        pm.Exponential("y", 1, observed=-1.0)
        with pytest.raises(pm.exceptions.SamplingError, match="Initial evaluation"):
            sample()


def test_a_deterministic_that_fails_is_an_error():
    with pm.Model():
        pm.Deterministic("picked", pt.arange(2.0)[(pm.Normal("x") > 1.5) * 5])
        with pytest.raises(pm.exceptions.SamplingError, match="IndexError"):
            sample()


def test_numba_calls_an_entry_point():
    x = graphc.tensor.dvector()
    f, value = graphc.function([x], (x * x).sum()), np.arange(5.0)
    run = graphc.entry_point(f, [value], free_axes={x: {0: "n"}}).ctypes

    @numba.njit(nogil=True)
    def squares(value):
        result = np.empty(1)
        return run(0, 0, len(value), value.ctypes.data, result.ctypes.data), result[0]

    assert squares(value[:4]) == (0, 14)


def test_a_discrete_variable_goes_to_pymcs_samplers():
    with pm.Model():
        pm.Normal("y", pm.Normal("x") + 10 * pm.Bernoulli("z", 0.5), 1, observed=0.0)
        result = sample(200, cores=1, compute_convergence_checks=False)
    assert method(result) == "PyMC's own samplers, as 'z' is discrete"
    assert result.posterior["z"].mean() < 0.05


class Twice(Op):
    itypes = otypes = [pt.dscalar]
    fails_above = np.inf

    def perform(self, node, inputs, outputs):
        if inputs[0] > self.fails_above:
            raise ZeroDivisionError("in the user's op")
        outputs[0][0] = np.asarray(2 * inputs[0])

    def grad(self, inputs, cotangents):
        return [2 * cotangents[0]]


def test_a_host_op_is_called_from_nutpie():
    with pm.Model(), pytest.warns(graphc.pytensor.UntranslatedOpWarning, match="Twice"):
        pm.Normal("y", pm.Deterministic("twice", (op := Twice())(pm.Flat("x"))), 1, observed=6.0)
        result = sample()
        assert "calls Python for each gradient" in method(result) and "Twice" in method(result)
        assert_allclose(result.posterior["x"].mean(), 3, atol=0.1)
        assert_allclose(result.posterior["twice"], 2 * result.posterior["x"])
        op.fails_above = 3
        with pytest.raises(ZeroDivisionError, match="in the user's op"):
            sample()


def test_a_size_may_follow_from_a_free_variable():
    with pm.Model():
        steps = pt.cast(abs(pm.Normal("x", 5, 2)), "int64")
        pm.Deterministic("total", pt.sin(pt.arange(steps)).sum())
        result = sample()
    assert "calls Python for each draw" in method(result)
    draws = result.posterior["x"].values[0]
    assert_allclose(
        result.posterior["total"][0], [np.sin(np.arange(int(abs(x)))).sum() for x in draws]
    )


def test_named_dimensions_stay_native():
    with pm.Model(coords={"row": range(40), "group": ["a", "b"]}):
        seen = np.random.default_rng(0).normal([1, 4], 2, (40, 2))
        mean, data = (
            pmd.Normal("mean", 0, 10, dims="group"),
            pmd.Data("seen", seen, dims=("row", "group")),
        )
        pmd.Deterministic("total", mean.sum("group") * pmd.HalfNormal("unused"))
        pmd.Normal("y", mean, 2, observed=data)
        result = sample()
    assert method(result) == NATIVE
    assert_is_conjugate(result, seen, 2)


def test_a_state_space_model_with_gaps_stays_native():
    rng = np.random.default_rng(0)
    seen = np.cumsum(rng.normal(0, 0.5, 120)) + rng.normal(0, 0.3, 120)
    seen[[7, 50, 51]] = np.nan
    level = getattr(structural, "LevelTrend", None) or structural.LevelTrendComponent
    system = (level(order=1, name="level") + structural.MeasurementError("noise")).build(
        verbose=False
    )
    with pm.Model(coords=system.coords) as model, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of the gaps
        pm.Deterministic("P0", pt.eye(1))
        for name in set(system.param_names) - {"P0"}:
            pm.HalfNormal(name, dims=system.param_dims.get(name))
        system.build_statespace_graph(pd.DataFrame(seen, pd.date_range("2020", periods=120)))
    result = sample(200, tune=200, model=model)
    assert method(result) == NATIVE
    assert_allclose(result.posterior["sigma_level"].mean(), 0.5, atol=0.15)


def test_a_loop_in_python_warns_once_with_the_users_line():
    x = pt.dmatrix()
    rows = pytensor.scan(lambda row: pt.unique(row).sum(), x, return_updates=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f = pytensor.function([x], [rows, pytensor.grad(x.sum(), x)], mode="GRAPHC")
        for _ in range(2):
            assert_array_equal(f(np.ones((300, 2)))[0], np.ones(300))
    (warning,) = caught
    assert warning.filename == __file__ and "check_sampling.py" in str(warning.message)
