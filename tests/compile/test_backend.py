"""What runs where."""

import dataclasses
import multiprocessing
import os
import warnings

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.machine import Costs, Place
from graphc.backends.opencl import discovery
from graphc.backends.speeds import Speeds

WITHOUT_A_GPU = """
import subprocess, sys, numpy as np, graphc, graphc.tensor as T
graphc.backends.opencl.discovery._GPU_FILES = ()
subprocess.run = None
x = T.fvector()
f = graphc.function([x], T.exp(x).sum())
assert f(np.zeros(10**6, "float32")) == 10**6 and f.launches()
assert "pyopencl" not in sys.modules
"""


def test_without_a_gpu_no_opencl_runtime_starts(python):
    assert python(WITHOUT_A_GPU) == ""


FAST = Speeds(5e-6, 1e-5, 1e10, 1e12, 2e13, 0)


@pytest.fixture
def gpu(device, monkeypatch):
    """The device, posing as a large GPU with no float64 that nobody has asked for."""
    limits = dataclasses.replace(device.limits, fp64=False, units=64, costs=Costs.of_gpu(FAST))
    monkeypatch.setattr(device, "limits", limits)
    monkeypatch.setattr(device, "shares_memory", False)
    monkeypatch.setattr(discovery, "gpus", lambda: [device.info])
    monkeypatch.setattr(discovery, "gpu_speeds", lambda: FAST)
    monkeypatch.setattr(discovery, "default_gpu", lambda: (device, ""))
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    with graphc.change_flags({"opencl.schedule": "gpu", "threads": 1}):
        yield device


def goes_to_the_gpu(gpu, f, *arguments):
    before = gpu.counts.launches
    f(*arguments)
    assert any(x.place is Place.DEVICE for x in f.launches()) == (gpu.counts.launches > before)
    return gpu.counts.launches > before


@pytest.mark.parametrize("length", [10, 10**5, 10**7])
def test_a_memory_bound_call_on_numpy_arrays_stays_on_the_host(length, gpu, monkeypatch):
    monkeypatch.setattr(discovery, "default_gpu", None)  # it is not even opened
    x, y = T.fvectors(2)
    for output in (T.exp(x) * y + 1, (x * y).sum()):
        f = graphc.function([x, y], output)
        assert not goes_to_the_gpu(gpu, f, *np.zeros((2, length), "float32"))
        assert "stayed on the host: about" in graphc.explain(f)


@pytest.mark.filterwarnings("ignore:.*no double precision")
def test_a_gpu_gets_a_large_float32_product_and_native_code_the_rest(gpu):
    x, y = T.fmatrix(), T.dvector()
    f = graphc.function([x, y], [(x @ x).max(), T.exp(y) * 3 + 1])
    singles, doubles = f(np.ones((700, 700), "float32"), np.zeros(1000))
    assert singles == 700 and (doubles == 4).all()
    places = {(each.views[0].dtype.name, each.place) for each in f.launches()}
    assert places == {("float32", Place.DEVICE), ("float64", Place.HOST)}
    assert "went to the GPU: about" in graphc.explain(f)


def test_a_slow_gpu_gets_nothing(gpu, monkeypatch):
    slow = Costs.of_gpu(dataclasses.replace(FAST, float32_flops=5e10))
    monkeypatch.setattr(gpu, "limits", dataclasses.replace(gpu.limits, costs=slow))
    x = T.fmatrix()
    assert not goes_to_the_gpu(gpu, graphc.function([x], x @ x), np.ones((700, 700), "float32"))


def test_a_loop_of_small_steps_stays_on_the_host(gpu):
    x, steps = T.fmatrix(), T.lscalar()
    last = graphc.scan(lambda h: T.tanh(h @ x), outputs_info=x, n_steps=steps)[0][-1]
    f = graphc.function([x, steps], last)
    assert not goes_to_the_gpu(gpu, f, np.ones((20, 20), "float32"), 5000)
    assert goes_to_the_gpu(gpu, f, np.ones((400, 400), "float32"), 4)


def test_both_ways_share_their_state(gpu):
    total, x = graphc.shared(np.float32(0)), T.fmatrix()
    f = graphc.function([x], updates={total: total + (x @ x).max()})
    went = [goes_to_the_gpu(gpu, f, np.ones((n, n), "float32")) for n in (10, 700, 10, 700)]
    assert went == [False, True] * 2 and total.get_value() == 1420


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_carries_on_natively_with_the_values_that_the_gpu_held(gpu):
    total, x, ones = graphc.shared(np.float32(0)), T.fmatrix(), np.ones((700, 700), "float32")
    f = graphc.function([x], total, updates={total: total + (x @ x).max()})
    assert goes_to_the_gpu(gpu, f, ones) and total.container.host is None

    def child():
        warnings.simplefilter("error")
        assert [f(ones), f(ones), total.get_value()] == [700, 1400, 2100]
        assert not goes_to_the_gpu(gpu, f, ones)

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    assert process.exitcode == 0
    assert goes_to_the_gpu(gpu, f, ones) and total.get_value() == 1400


@pytest.mark.parametrize(
    ("mode", "where", "launches", "through_opencl"),
    [
        ("NATIVE", "auto", True, False),
        ("NATIVE", "opencl", True, False),
        ("OPENCL", "auto", True, True),
        ("FAST_RUN", "opencl", True, True),
        ("FAST_RUN", "cpu", False, False),
    ],
)
def test_modes_and_devices(mode, where, launches, through_opencl, device):
    x, before = T.fvector(), device.counts.launches
    with graphc.change_flags(device=where):
        f = graphc.function([x], T.tanh(x) + 1, mode)
    assert f(np.zeros(10**5, "float32")).all()
    assert (bool(f.launches()), device.counts.launches > before) == (launches, through_opencl)
