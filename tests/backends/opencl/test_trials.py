"""A device's trial: its answer, its measurements, and what it says of a fault."""

import dataclasses
import subprocess
import sys

import pytest

import graphc
from graphc.backends.cache import cache
from graphc.backends.opencl import discovery, gauge, trials
from graphc.errors import DeviceError

POSING_AS_A_GPU = "import pyopencl; pyopencl.Device.type = 4"


def forget():
    """Be as a new process is."""
    trials._answers.clear()
    discovery.speeds_of.cache_clear()


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Start from an empty cache. Return a function that sets code for the probe to run first."""

    def behave(source):
        (tmp_path / "sitecustomize.py").write_text(source)
        forget()

    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(trials, "_answers", {})
    monkeypatch.setattr(trials, "_recalled", set())
    with graphc.change_flags(cache_dir=str(tmp_path / "cache")):
        yield behave
    discovery.speeds_of.cache_clear()


def refuse_to_probe(monkeypatch):
    forget()
    monkeypatch.setattr(trials, "_run", lambda arguments: pytest.fail("it asked again"))


def test_a_gpu_is_measured_once_by_its_trial(device, driver, monkeypatch):
    driver(POSING_AS_A_GPU)
    info = dataclasses.replace(device.info, kind="gpu")
    assert info in discovery.devices()
    assert discovery._trial(info)[1] is None
    refuse_to_probe(monkeypatch)
    speeds = discovery.speeds_of(info)
    assert 1e-8 < speeds.launch_seconds < 0.1 and 1e-8 < speeds.wait_seconds < 0.1
    assert all(1e7 < rate < 1e15 for rate in dataclasses.astuple(speeds)[2:5])
    assert (speeds.float64_flops > 0) == info.fp64
    assert discovery.speeds_of(dataclasses.replace(info, id="adopted0")) == speeds
    monkeypatch.setattr(discovery, "devices", lambda: [info])
    monkeypatch.setattr(discovery, "default_gpu", lambda: (None, "as a test"))
    assert f"measured: {speeds}" in graphc.runtime_info()


def test_a_cpu_is_measured_only_when_asked(device, driver):
    driver("import pyopencl; pyopencl.Device.type = 2; del pyopencl.enqueue_fill_buffer")
    info = dataclasses.replace(device.info, kind="cpu")
    assert discovery._trial(info)[1] is None
    with pytest.raises(DeviceError, match=r"cannot be measured.*enqueue_fill_buffer"):
        discovery.speeds_of(info)


@pytest.mark.parametrize("flops", [1e8, 2e10, 3e13])
def test_sizes_adapt_to_the_device(flops, monkeypatch):
    """A device of known speed, on a clock of its own, with 7 us a launch and 50 us a wait."""
    launches, waits = [], []

    class Event:
        def wait(self):
            waits.append(50e-6)

    def prepare(n):
        return lambda: launches.append(7e-6 + 2 * n**3 / flops) or Event(), 2 * n**3

    monkeypatch.setattr(gauge.time, "perf_counter", lambda: sum(launches) + sum(waits))
    rate = gauge._rate([64 << step for step in range(7)], prepare)
    assert rate == pytest.approx(flops, rel=0.05)
    assert max(launches) < 0.03 and sum(launches) < 0.15


CHATTER = """
import atexit, os, pyopencl
os.write(1, b"before, with no end of line")
listed = pyopencl.get_platforms
pyopencl.get_platforms = lambda: os.write(1, b"during \\xff\\n[]") and listed()
atexit.register(os.write, 1, b"[]\\nat exit\\n")
"""


def test_a_driver_that_prints(device, driver, monkeypatch):
    driver(CHATTER)
    assert device.info in discovery.devices()
    refuse_to_probe(monkeypatch)
    assert device.info in discovery.devices()


SERVER = """
import subprocess, sys
waiting = "import os, sys, time\\nwhile os.path.exists(sys.argv[1]): time.sleep(0.1)"
subprocess.Popen([sys.executable, "-S", "-c", waiting, {flag!r}])
"""


def test_a_driver_that_starts_a_server(device, driver, tmp_path):
    (flag := tmp_path / "serving").touch()
    driver(SERVER.format(flag=str(flag)))
    try:
        assert device.info in discovery.devices()
    finally:
        flag.unlink()


@pytest.mark.parametrize("entry", [b"driver unloaded", b"42", b"{}", b"\xff"])
def test_a_damaged_entry_is_replaced(entry, device, driver, monkeypatch):
    cache.put(trials._key(()), entry)
    assert device.info in discovery.devices()
    refuse_to_probe(monkeypatch)
    assert device.info in discovery.devices()


@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_a_driver_that_is_installed_later_is_found(system, device, driver, monkeypatch):
    monkeypatch.setattr(trials, "sys", type(sys)("sys"))
    vars(trials.sys).update(platform=system, executable=sys.executable, path=sys.path)
    driver("import pyopencl; pyopencl.get_platforms = list")
    assert not discovery.candidates("gpu")
    driver(POSING_AS_A_GPU)
    assert discovery.candidates("gpu")
    refuse_to_probe(monkeypatch)
    assert discovery.candidates("gpu")


FAILED_BUILD = """
import pyopencl
make = pyopencl._cl._Program
pyopencl._cl._Program = lambda context, text: make(context, "constant int a = no_such_name;" + text)
"""
CRASH = """
import os, pyopencl
pyopencl.Context = lambda devices: os.write(2, b"the cause\\nand\\nmore\\nlines") and os._exit(3)
"""


@pytest.mark.parametrize(
    ("source", "words"),
    [(FAILED_BUILD, ["BUILD_PROGRAM_FAILURE", "no_such_name"]), (CRASH, ["status 3", "the cause"])],
    ids=["build", "crash"],
)
def test_a_fault_gives_its_cause(source, words, device, driver):
    driver(source)
    fault = discovery._trial(device.info)[1]
    assert all(word in fault for word in words), fault
    assert "Traceback" not in fault


def test_a_signal_is_named():
    assert "SIGSEGV" in trials._cause(None, subprocess.CompletedProcess([], -11, "", ""))
