"""What holds of any call that native code replays: few Python calls, short launches, no lost error."""

import ctypes
import dataclasses
import signal
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
import graphc.tensor as T
from graphc.backends.driver import recording
from graphc.backends.lower import interchange
from graphc.backends.machine import Costs
from graphc.errors import DeviceError
from tests.opencl.library import library, replace_in_library


@pytest.fixture
def on_gpu(device):
    with graphc.change_flags({"opencl.schedule": "gpu"}):
        yield graphc.compile.get_mode("OPENCL").including("gpu")


def python_calls(f, *arguments):
    f(*arguments)
    events = []
    sys.setprofile(lambda frame, event, function: events.append(event))
    try:
        f(*arguments)
    finally:
        sys.setprofile(None)
    return sum("call" in event for event in events)


def test_the_python_calls_do_not_depend_on_the_launches(on_gpu, device):
    xs, w = T.ftensor3(), graphc.shared(np.zeros((300, 300), "float32"))
    last = graphc.scan(lambda x, h: T.tanh(x + h @ w), xs, xs[0])[0][-1]
    f = graphc.function([xs], last.sum(), updates={w: w - graphc.grad(last.sum(), w)}, mode=on_gpu)
    calls, launches = [], []
    for steps in (3, 12):
        before = device.counts.launches
        calls.append(python_calls(f, np.zeros((steps, 200, 300), "float32")))
        launches.append(device.counts.launches - before)
    assert launches[1] > 2 * launches[0]
    assert calls[0] == calls[1] < 40


@pytest.mark.parametrize("late", ["OUT_OF_RESOURCES", "MEM_OBJECT_ALLOCATION_FAILURE"])
def test_a_command_that_fails_on_the_device_raises(late, on_gpu, device, monkeypatch):
    """Its enqueue succeeds, and so does the queue's finish. Only its event tells."""
    enqueue, failed = library("clEnqueueNDRangeKernel"), []

    def failing(*arguments):
        if not failed:
            return enqueue(*arguments)
        failed.append(event := device.cl.UserEvent(device.context))
        event.set_status(getattr(device.cl.status_code, late))
        ctypes.c_int64.from_address(arguments[-1]).value = event.int_ptr
        return library("clRetainEvent")(event.int_ptr, *[0] * 8)

    replace_in_library(monkeypatch, clEnqueueNDRangeKernel=failing)
    x = T.fvector()
    f = graphc.function([x], x + 1, on_gpu)
    assert f(np.float32([1, 2])).tolist() == [2, 3]
    failed.append(None)
    with pytest.raises(MemoryError if "MEM" in late else DeviceError, match=late):
        f(np.float32([3, 4]))
    failed.clear()
    assert f(np.float32([5, 6])).tolist() == [6, 7]


def test_a_long_launch_is_cut_into_parts_that_give_the_same_bits(on_gpu, device, monkeypatch, rng):
    x, value = T.fmatrix(), rng.random((900, 700), "float32")
    outputs = [T.exp(x), (x * x).sum(1), x @ x.T]
    whole = graphc.function([x], outputs, on_gpu)(value)
    slow = Costs(memory_bytes_per_nanosecond=1e-3, arithmetic_bytes_per_nanosecond=1)
    monkeypatch.setattr(device, "limits", dataclasses.replace(device.limits, costs=slow, units=1))
    f, before = graphc.function([x], outputs, on_gpu), device.counts.launches
    for got, expected in zip(f(value), whole):
        assert_array_equal(got, expected)
    assert device.counts.launches - before > 20 * len(f.launches())


@pytest.mark.parametrize("steps", [21, 40, 41])
@pytest.mark.parametrize("where", ["NATIVE", "gpu"])
def test_a_long_recurrence_runs_in_stretches(steps, where, request, monkeypatch, rng):
    monkeypatch.setattr(interchange, "LONGEST_LAUNCH", 100)
    mode = request.getfixturevalue("on_gpu") if where == "gpu" else where
    xs, start = T.dmatrix(), T.dvector()
    stacks, _ = graphc.scan(lambda x, a, b: (a * 0.9 + x, b - a), xs, [start, 2 * start])
    f, plain = (
        graphc.function([xs, start], [stacks[0], stacks[1][-1]], m) for m in (mode, "NUMPY")
    )
    values = rng.normal(size=(steps, 21)), rng.normal(size=21)
    for got, expected in zip(f(*values), plain(*values)):
        assert_allclose(got, expected, 1e-12)
    assert "repeat" in f.program_ir()


LONG = {
    "a whole sum": lambda x: T.exp(x[:, None] * x).sum(),
    "a few long rows": lambda x: T.exp(x[:9, None, None] * x[:, None] * x).sum((1, 2)),
    "a recurrence": lambda x: graphc.scan(T.cos, outputs_info=x[:3], n_steps=10**12)[0][-1],
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", LONG)
def test_ctrl_c_ends_a_call_that_would_take_hours(name, threads, monkeypatch):
    def interrupt(stop):
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(recording, "_pause", interrupt)
    x = T.fvector()
    with graphc.change_flags(threads=threads):
        f = graphc.function([x], LONG[name](x), "NATIVE")
    with pytest.raises(KeyboardInterrupt):
        f(np.zeros(10**6, "float32"))


def test_a_short_update_is_not_interrupted(monkeypatch):
    """The work before it is long enough for pauses."""
    pauses, (a, b), x = [], [graphc.shared(np.zeros(10**4, "float32")) for _ in "ab"], T.fvector()
    monkeypatch.setattr(recording, "_pause", lambda stop: pauses.append(a.container.host[0]))
    monkeypatch.setattr(recording, "LONGEST_LAUNCH", 100)
    total = T.exp(x).sum()
    graphc.function([x], updates={a: a + total, b: T.exp(b[::-1])}, mode="NATIVE")(a.get_value())
    assert set(pauses) == {0} and a.get_value()[0] == 10**4


def test_a_small_stack_is_enough_for_products_and_factors(rng):
    x, value, results = T.dmatrix(), rng.normal(size=(700, 900)), []
    f = graphc.function([x], T.linalg.cholesky(x @ x.T), "NATIVE")
    f(value)
    usual = threading.stack_size(1 << 17)
    try:
        (thread := threading.Thread(target=lambda: results.append(f(value)))).start()
    finally:
        threading.stack_size(usual)
    thread.join()
    assert_allclose(results[0], np.linalg.cholesky(value @ value.T), atol=1e-9)
