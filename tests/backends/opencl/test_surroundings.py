"""Faults of the machine end in a clear error, never in an abort."""

import os
import shutil
import sys

import pyopencl
import pytest

import graphc
from graphc.backends import cache as caching
from graphc.backends.opencl import probe
from graphc.backends.opencl.surroundings import is_pocl

PRELUDE = """
import os, resource, signal, threading, time, warnings
import numpy as np, graphc, graphc.tensor as T
warnings.simplefilter("always")

def run(shift, mode="OPENCL"):
    x = T.fvector()
    f = graphc.function([x], T.tanh(x + shift) * 2, mode=mode)
    assert f(np.full(10**5, -shift, "float32")).sum() == 0
    return len(f.launches())
"""
FAULTS = {
    "no linker": ("os.environ['PATH'] = os.devnull", "binutils"),
    "full disk": ("resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))", "POCL_CACHE_DIR"),
    "no folder": (
        "os.rename(folder := os.environ['POCL_CACHE_DIR'], f'{folder}.old'); open(folder, 'w').close()",
        "POCL_CACHE_DIR",
    ),
}
AFTER_THE_FAULT = """
graphc.config.cache_megabytes = 0
assert run(2, "FAST_RUN")
try:
    run(4)
except graphc.errors.DeviceError as error:
    print("refused:", error)
"""


@pytest.fixture(scope="module")
def tried(tmp_path_factory):
    """A cache folder that holds a successful trial, once a test has run."""
    return tmp_path_factory.mktemp("tried")


@pytest.fixture
def run(python, tried, device):
    pocl = tried / "pocl"

    def run(source):
        try:
            return python(
                PRELUDE + source, GRAPHC_FLAGS=f"cache_dir={tried}", POCL_CACHE_DIR=str(pocl)
            )
        finally:
            if pocl.is_file():
                pocl.unlink()
                shutil.move(f"{pocl}.old", pocl)

    return run


@pytest.mark.parametrize("in_one_process", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_after_a_good_run(fault, in_one_process, run, device):
    """PoCL is refused with the fix. Other runtimes need none of these things, and carry on."""
    good, (breaking, fix) = "assert run(1)\n", FAULTS[fault]
    if not in_one_process:
        run(good)
    printed = run(good * in_one_process + breaking + AFTER_THE_FAULT)
    refusals = [line for line in printed.splitlines() if line.startswith("refused:")]
    assert "Warning" not in printed
    assert all(fix in refusal for refusal in refusals)
    # A new process takes Intel's runtime instead, if that is installed.
    has_no_other = all(is_pocl(info.platform) for info in graphc.opencl.devices())
    assert len(refusals) == (is_pocl(device.info.platform) and (in_one_process or has_no_other))


CTRL_C = """
os.setpgid(0, 0)
assert run(1)
for delay in (0.02, 0.05, 0.1, 0.2, 0.3):
    try:
        for attempt in range(3):  # Python drops an interrupt that arrives in a finalizer
            (timer := threading.Timer(delay, os.killpg, (0, signal.SIGINT))).start()
            while timer.is_alive():
                run(int.from_bytes(os.urandom(2)))
            run(1)
        raise SystemExit("Ctrl-C was ignored")
    except KeyboardInterrupt:
        timer.join()
assert run(2)
"""


def test_ctrl_c_during_a_build(run):
    assert "Warning" not in run(CTRL_C)


FORK = """
graphc.forking.PATIENCE_SECONDS = {patience}
total, inside = graphc.shared(0.0), threading.Event()

@graphc.as_op([T.dscalar], [T.dscalar])
def slowly(x):
    inside.set()
    time.sleep(1)
    return x + 1

thread = threading.Thread(target=graphc.function([], updates={{total: slowly(total)}}))
thread.start()
inside.wait()
if not (child := os.fork()):
    signal.alarm(20)
    print("child sees", graphc.function([], total * 1)(), total.get_value(), flush=True)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
thread.join()
assert total.get_value() == 1
"""


def test_a_fork_waits_for_another_threads_call(run):
    printed = run(FORK.format(patience=30))
    assert "child sees 1.0 1.0" in printed
    assert "partly updated" not in printed


def test_a_fork_that_cannot_wait_warns(run):
    printed = run(FORK.format(patience=0.01))
    assert "child sees 0.0 0.0" in printed
    assert printed.count("partly updated") == 1


STALE = """
import json
from graphc.backends.opencl import trials
true = trials.ask()[0]
ghost = dict(true[0][0], name="ghost", kind="gpu")
graphc.opencl.cache.put(trials._key(()), json.dumps(dict(answer={listing})).encode())
trials._answers.clear()
assert run(1)
assert graphc.opencl.current_device().info.name in [found[0]["name"] for found in true]
assert "ghost" not in str(graphc.opencl.devices())
"""


@pytest.mark.parametrize("listing", ["[[ghost], *true]", "[[ghost]]", "[[], *true]", "[]"])
def test_a_remembered_list_that_no_longer_holds(listing, run):
    assert "Warning" not in run(STALE.format(listing=listing))


def test_nothing_that_the_first_release_cached_is_read():
    """This was its key for the same parts."""
    assert (
        caching.key_for("probe")
        != "65bd5cf60fbd7ea7bcf6d4f2ee34fe8fe701d052246f5e4929a4a420635d9b03"
    )


def test_the_trial_builds_afresh_and_refuses_wrong_lanes(device, monkeypatch):
    sources, make = [], pyopencl._cl._Program
    monkeypatch.setattr(
        pyopencl._cl, "_Program", lambda context, text: sources.append(text) or make(context, text)
    )
    assert probe._works(device.queue.device)
    monkeypatch.setattr(probe, "_TRIAL", probe._TRIAL.replace("ROOTS(x.hi.hi)", "ROOTS(x.lo.hi)"))
    with pytest.raises(RuntimeError, match="wrong result"):
        probe._works(device.queue.device)
    assert len({text[text.index("get_global_size") :] for text in sources}) == 2


def test_the_trial_finds_a_runtime_that_copies_misaligned_memory_once(device, monkeypatch):
    make, flags = pyopencl.Buffer, pyopencl.mem_flags

    def copying(context, how, hostbuf):
        if how & flags.USE_HOST_PTR and hostbuf.ctypes.data % 128:
            hostbuf = hostbuf.copy()
        return make(context, how, hostbuf=hostbuf)

    monkeypatch.setattr(pyopencl, "Buffer", copying)
    assert not probe._works(device.queue.device)


@pytest.mark.parametrize("named", [None, "theirs.so"])
def test_intel_s_runtime_is_named_only_while_platforms_load(named, tmp_path, monkeypatch):
    (library := tmp_path / "lib" / "libintelocl.so").parent.mkdir()
    library.touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    if named:
        monkeypatch.setenv("OCL_ICD_FILENAMES", named)
    before = dict(os.environ)
    with probe._loading():
        listed = os.environ["OCL_ICD_FILENAMES"].split(os.pathsep)
    assert listed == [*filter(None, [named]), str(library)]
    assert os.environ == before
