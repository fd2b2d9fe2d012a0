"""Finding the devices, and choosing one that works."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import glob
import json
import os
import sys
import threading
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphc.backends.opencl import probe, trials
from graphc.backends.opencl.surroundings import POCL, Surroundings, is_bundled, is_pocl
from graphc.backends.speeds import Speeds
from graphc.errors import DeviceError, DeviceWarning
from graphc.forking import new_lock

if TYPE_CHECKING:
    import pyopencl as cl
    from pyopencl.array import Array

    from graphc.backends.opencl.device import OpenCLDevice

_ADVICE = (
    "Install your GPU's OpenCL driver. For the CPU, install graphc's extra `intel` on x86-64 Linux "
    "(pip install '.[intel]' in its folder), or your system's PoCL (Debian's pocl-opencl-icd)."
)
_GPU_FILES = (
    "/dev/nvidia*",
    "/dev/dri/render*",
    "/dev/kfd",
    "/dev/dxg",
    "/dev/mali*",
    "/dev/kgsl*",
)


@dataclass(frozen=True)
class DeviceInfo:
    """What is known of a device without loading its runtime."""

    id: str
    name: str
    platform: str
    driver: str
    kind: str
    fp64: bool

    @property
    def host(self) -> str:
        return trials.processor() if self.kind == "cpu" else ""

    @property
    def facts(self) -> dict[str, str | bool]:
        """The device as the probe describes it."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "id"}

    @property
    def position(self) -> list[str]:
        """The number of its platform, and its own there."""
        return self.id.removeprefix("opencl").split(":")

    def __str__(self) -> str:
        return f"{self.id} ({self.name})"


def devices() -> list[DeviceInfo]:
    """List the devices, whether or not they work."""
    platforms = trials.ask()[0] or []
    return [
        DeviceInfo(f"opencl{p}:{d}", **facts)
        for p, found in enumerate(platforms)
        for d, facts in enumerate(found)
    ]


def _preference(info: DeviceInfo) -> tuple[bool, bool, bool]:
    """PoCL comes before other runtimes for a CPU, as it builds several times faster than Intel's."""
    return info.kind != "gpu", not is_bundled(info.platform), not is_pocl(info.platform)


def candidates(request: str) -> list[DeviceInfo]:
    """List the devices that a value of ``config.device`` allows, best first."""
    if request == "cpu":
        return []
    if request == "gpu":
        return [info for info in devices() if info.kind == "gpu"]
    if ":" in request:
        return [info for info in devices() if info.id == request]
    if chosen := os.environ.get("PYOPENCL_CTX"):
        wanted = ([*chosen.split(",")[0].lower().split(":"), "0"])[:2]

        def fits(part: str, number: str, name: str) -> bool:
            return part == number if part.isdigit() else part in name.lower()

        return [
            info
            for info in devices()
            if all(map(fits, wanted, info.position, (info.platform, info.name)))
        ]
    return sorted(devices(), key=_preference)


_opened: dict[str, OpenCLDevice] = {}
_lock = new_lock()


def _native_threads() -> set[int]:
    """List the threads that Python did not start, where the system shows them."""
    every = {int(os.path.basename(path)) for path in glob.glob("/proc/self/task/*")}
    return every - {thread.native_id or 0 for thread in threading.enumerate()}


def _spread(workers: set[int], units: int) -> None:
    """Pin PoCL's workers to a core each: Linux tends to wake them on one, which halves their speed."""
    are_pocls = len(workers) % units <= 1  # newer ones have a thread for callbacks too
    if not are_pocls or "POCL_AFFINITY" in os.environ or not hasattr(os, "sched_setaffinity"):
        return
    cores = sorted(os.sched_getaffinity(0))
    if units >= len(cores):  # with fewer workers, every process would crowd the same few cores
        for position, worker in enumerate(sorted(workers)):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(worker, {cores[position % len(cores)]})


def _open(info: DeviceInfo, shares_memory: bool, earlier_threads: set[int]) -> OpenCLDevice | None:
    """This process may number the devices otherwise than the probe, so the description decides."""
    from graphc.backends.opencl.device import OpenCLDevice

    if info.id not in _opened:
        number, position = map(int, info.position)
        alike = {
            (p, d): device
            for p, found in enumerate(probe.load_platforms())
            for d, device in enumerate(found)
            if probe.describe(device) == info.facts
        }
        if not alike:
            return None
        device = alike.get((number, position)) or next(iter(alike.values()))
        with probe.uninterrupted():
            opened = OpenCLDevice.open(info, device, shares_memory and info.kind == "cpu")
            _opened[info.id] = opened
            if info.kind == "cpu" and is_pocl(info.platform):
                _spread(_native_threads() - earlier_threads, opened.limits.units)
    return _opened[info.id]


def _trial(info: DeviceInfo) -> tuple[bool, str | None]:
    """Return whether a device works on the host's memory, and what is wrong with it if anything is."""
    try:
        Surroundings(info.platform).check()
    except DeviceError as error:
        return False, str(error)
    answer, fault = trials.ask("try", *info.position, json.dumps(info.facts))
    return fault is None and answer["shares_memory"], fault


def _findings(info: DeviceInfo, task: str) -> dict[str, Any]:
    alike = [each for each in devices() if each.facts == info.facts]
    if not alike:
        raise DeviceError(f"{info} cannot be measured: it is not among the listed devices")
    listed = info if info in alike else alike[0]  # an adopted device has no position
    answer, fault = trials.ask(task, *listed.position, json.dumps(info.facts))
    if fault is not None:
        raise DeviceError(f"{info} cannot be measured: {fault}")
    return answer


@functools.cache
def speeds_of(info: DeviceInfo) -> Speeds:
    """Return a device's measured figures, or raise ``DeviceError``.

    They are part of the trial of any device but a CPU, which is measured only when this asks.
    """
    return Speeds(**_findings(info, "measure" if info.kind == "cpu" else "try")["speeds"])


def sub_group_size_of(info: DeviceInfo) -> int:
    return _findings(info, "try")["sub_group_size"]


def _why_none() -> str:
    """PoCL offers no device if it cannot make its folder."""
    try:
        Surroundings(POCL).check()
    except DeviceError as error:
        return f"none; {error}"
    return "none"


def _list_holds(request: str) -> bool:
    """Compare the list with what this process finds, unless loading that has not proved safe."""
    is_safe = any(_trial(info)[1] is None for info in candidates(request))
    return is_safe and probe.listing(probe.load_platforms()) == trials.ask()[0]


@functools.cache
def choose(request: str) -> tuple[OpenCLDevice | None, str]:
    """Return the first allowed device that works, or ``None``; and the reason for that choice."""
    if request == "cpu":
        return None, "config.device is cpu"
    why = "it is the first that works of a GPU, the bundled PoCL, another PoCL and any other"
    why = f"config.device is {request}" if ":" in request else why
    faults: list[str] = []
    with _lock:
        threads = _native_threads()
        if not _list_holds(request):
            trials.doubt()
        for info in candidates(request):
            shares_memory, fault = _trial(info)
            if fault is None and (device := _open(info, shares_memory, threads)):
                return device, "; ".join([*faults, why])
            faults.append(f"{info} does not work: {fault or 'this process does not find it'}")
    listed = ", ".join(map(str, devices())) or trials.ask()[1] or _why_none()
    wanted = request if ":" in request else os.environ.get("PYOPENCL_CTX") or request
    return None, "; ".join(faults) or f"no OpenCL device fits {wanted!r} (found: {listed})"


@functools.cache
def _warn_of_host(reason: str) -> None:
    warnings.warn(f"graphc runs on the host, as {reason}. {_ADVICE}", DeviceWarning, stacklevel=2)


def is_requested(request: str) -> bool:
    """Say whether the user has asked for OpenCL, by ``config.device`` or as PyOpenCL's users do."""
    return request != "auto" or bool(os.environ.get("PYOPENCL_CTX"))


@functools.cache
def gpus() -> list[DeviceInfo]:
    """List the GPUs. Linux shows each as a file, which spares even the probe if there is none."""
    has_files = sys.platform != "linux" or any(map(glob.glob, _GPU_FILES))
    return candidates("gpu") if has_files else []


def gpu_speeds() -> Speeds | None:
    """Return the figures of the first GPU that passes its trial. If none does, warn once."""
    working = next((info for info in gpus() if _trial(info)[1] is None), None)
    if working is None and (gpu := default_gpu()[0]):
        working = gpu.info
    return speeds_of(working) if working else None


def are_lost() -> bool:
    """Say whether this process was forked from one that had loaded a runtime, and so can use none."""
    return any(device.is_lost for device in _opened.values())


@functools.cache
def default_gpu() -> tuple[OpenCLDevice | None, str]:
    """Return the GPU to use unasked, or ``None``, and why. Without one, no runtime is loaded."""
    if not gpus():
        return None, "there is no GPU with an OpenCL driver"
    device, reason = choose("gpu")
    if device is None:
        _warn_of_host(reason)
    return device, "it is the first GPU that works" if device else reason


def device_for(request: str, required: bool = False) -> OpenCLDevice | None:
    """Return the device for a value of ``config.device``; only ``auto`` may fall back to none."""
    if request in _opened:
        return _opened[request]
    device, reason = choose(request)
    if device is None and (required or request not in ("auto", "cpu")):
        raise DeviceError(f"there is no OpenCL device to use: {reason}. {_ADVICE}")
    if device is None and request == "auto":
        _warn_of_host(reason)
    return device


def adopt(queue: cl.CommandQueue) -> OpenCLDevice:
    """Return the device that works in a queue of the user's own, or if need be beside it."""
    from graphc.backends.opencl.device import OpenCLDevice

    with _lock:
        for device in _opened.values():
            if queue in (device.queue, device.unordered_queue):
                return device
        info = DeviceInfo(f"adopted{len(_opened)}", **probe.describe(queue.device))
        return _opened.setdefault(info.id, OpenCLDevice.adopting(info, queue))


def holder_of(array: Array) -> OpenCLDevice:
    """Return the device whose context holds a ``pyopencl.array.Array``."""
    with _lock:
        known = [device for device in _opened.values() if device.context == array.context]
    if not known and array.queue is None:
        raise ValueError("the device array has no queue; give it one with .with_queue")
    return known[0] if known else adopt(array.queue)
