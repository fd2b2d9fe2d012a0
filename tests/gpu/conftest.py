import ctypes
import dataclasses
import re

import pytest

import graphc
from graphc.backends.machine import Place
from tests.opencl.library import library, replace_in_library

POSES = {
    "itself": {},
    "large": {"units": 128, "has_fast_fp64": False},
    "small": {
        "units": 3,
        "fp64": False,
        "group_limit": 16,
        "local_bytes": 2048,
        "argument_bytes": 512,
    },
}


def _within(limits, build):
    """Refuse float64 as the compiler of a device without it would."""

    def checked(source, *details):
        assert limits.fp64 or not re.search(r"\bdouble\d*\b", source)
        return build(source, *details)

    return checked


def _delay_downloads(monkeypatch):
    """Let each land as late as OpenCL allows, so that a missing wait gives wrong numbers."""
    read, wait, under_way = library("clEnqueueReadBuffer"), library("clWaitForEvents"), []

    def late_read(queue, buffer, blocks, offset, nbytes, address, *events):
        under_way.append((address, landing := ctypes.create_string_buffer(nbytes)))
        ctypes.memset(address, 1, nbytes)
        return read(queue, buffer, blocks, offset, nbytes, ctypes.addressof(landing), *events)

    def landing_wait(*arguments):
        status = wait(*arguments)
        while under_way:
            address, landing = under_way.pop(0)
            ctypes.memmove(address, landing, len(landing))
        return status

    replace_in_library(monkeypatch, clEnqueueReadBuffer=late_read, clWaitForEvents=landing_wait)


@pytest.fixture(params=POSES)
def gpu(request, device, monkeypatch):
    """The device as a GPU: with its own limits, large with slow float64, or small with none."""
    limits = dataclasses.replace(device.limits, **POSES[request.param])
    monkeypatch.setattr(device, "limits", limits)
    monkeypatch.setattr(device, "shares_memory", False)
    if request.param == "large" and limits.sub_group_size:
        # As on NVIDIA's, one sub-group takes a short row, with no local memory.
        monkeypatch.setattr("graphc.backends.schedule.gpu._ROW_GROUP", limits.sub_group_size)
    monkeypatch.setattr(device.modules, "build", _within(limits, device.modules.build))
    _delay_downloads(monkeypatch)
    mode = graphc.compile.get_mode("OPENCL").including("gpu")
    with graphc.change_flags({"opencl.schedule": "gpu", "mode": mode}):
        yield device


@pytest.fixture
def run(gpu):
    """Run a formula on the device. It keeps the limits, and gives the same bits a second time."""

    def run(formula, *arrays):
        inputs = [graphc.tensor.tensor(x.dtype.name, [n == 1 for n in x.shape]) for x in arrays]
        f = graphc.function(inputs, formula(*inputs))
        results, again = f(*arrays), f(*arrays)
        assert all(x.tobytes() == y.tobytes() for x, y in zip(results, again))
        launches, limits = [x for x in f.launches() if x.place is Place.DEVICE], gpu.limits
        assert launches
        for launch in launches:
            local = [x for x in launch.kernel.arrays if x.space.name == "LOCAL"]
            assert sum(x.length * x.dtype.itemsize for x in local) <= limits.local_bytes
            assert launch.group_size <= limits.group_limit
        return results

    return run
