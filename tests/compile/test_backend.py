"""What runs where."""

import dataclasses

import numpy as np
import pytest

import graphc
import graphc.tensor as T
from graphc.backends.opencl import discovery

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


@pytest.fixture
def gpu(device, monkeypatch):
    """The device, posing as a GPU with no float64."""
    monkeypatch.setattr(device, "limits", dataclasses.replace(device.limits, fp64=False))
    monkeypatch.setattr(device, "shares_memory", False)
    monkeypatch.setattr(discovery, "default_gpu", lambda: (device, ""))
    with graphc.change_flags({"opencl.schedule": "gpu"}):
        yield device


@pytest.mark.filterwarnings("ignore:.*no double precision")
def test_a_gpu_gets_float32_and_native_code_the_rest(gpu):
    x, y = T.fvector(), T.dvector()
    f = graphc.function([x, y], [T.exp(x) * 2, T.exp(y) * 3 + 1])
    singles, doubles = f(np.zeros(10**5, "float32"), np.zeros(10**5))
    assert (singles == 2).all() and (doubles == 4).all()
    assert {(each.views[0].dtype.name, each.on_device) for each in f.launches()} == {
        ("float32", True),
        ("float64", False),
    }
    assert len(f.launches()) == 2 and "as it is a GPU\n  native code" in graphc.explain(f)


def test_a_small_call_stays_on_the_host_and_shares_its_state(gpu):
    total, x = graphc.shared(np.float32(0)), T.fvector()
    f, launched = graphc.function([x], updates={total: total + T.exp(x).sum()}), []
    for length in (10, 10**5, 10, 10**5):
        before = gpu.counts.launches
        f(np.zeros(length, "float32"))
        launched.append(gpu.counts.launches > before)
    assert launched == [False, True] * 2 and total.get_value() == 200_020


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
