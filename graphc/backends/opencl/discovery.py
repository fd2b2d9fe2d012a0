"""Finding the devices, and choosing one that works."""

from __future__ import annotations

import contextlib
import functools
import glob
import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
import threading
import warnings
from dataclasses import dataclass
from typing import Any

from graphc.backends.opencl import probe
from graphc.backends.opencl.cache import cache, key_for
from graphc.errors import DeviceError, DeviceWarning

_PROBE_SECONDS = 120
_ADVICE = (
    "Install your GPU's OpenCL driver, or PoCL for the CPU (pip install 'pyopencl[pocl]' and the "
    "system's `ld`, or Debian's pocl-opencl-icd). Set GRAPHC_FLAGS=device=cpu to use NumPy quietly."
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
        return _processor() if self.kind == "cpu" else ""

    def __str__(self) -> str:
        return f"{self.id} ({self.name})"


@functools.cache
def _processor() -> str:
    """Identify the instruction set, since a cache folder may be shared between machines."""
    try:
        with open("/proc/cpuinfo") as file:
            return next((line for line in file if line.startswith(("flags", "Features"))), "")
    except OSError:
        return platform.processor()


def _fingerprint() -> Any:
    """Gather all that the list of devices, and whether they work, is likely to depend on."""
    spec = importlib.util.find_spec("pyopencl")
    home = os.path.dirname(spec.origin) if spec and spec.origin else ""
    folders = [
        os.path.join(home, ".libs"),
        "/etc/OpenCL/vendors",
        os.environ.get("OCL_ICD_VENDORS", ""),
    ]
    files = [
        home,
        *[path for folder in folders if folder for path in sorted(glob.glob(f"{folder}/*.icd"))],
    ]
    stamps = [(path, os.stat(path).st_mtime) for path in files if os.path.exists(path)]
    settings = sorted(
        item
        for item in os.environ.items()
        if item[0].startswith(("OCL_", "POCL_", "CUDA_", "OCLGRIND", "LD_"))
    )
    return (
        stamps,
        settings,
        shutil.which("ld"),
        _processor(),
        platform.release(),
        sorted(glob.glob("/dev/dri/*") + glob.glob("/dev/nvidia?")),
    )


@functools.cache
def _ask(*arguments: str) -> tuple[Any, str | None]:
    """Run the probe, or recall its answer. Return that, and what went wrong if anything did."""
    key = key_for("probe", arguments, _fingerprint())
    if remembered := cache.get(key):
        return json.loads(remembered), None
    command = [sys.executable, "-P", probe.__file__, *arguments]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
            env=environment,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, str(error)
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        return None, " ".join(lines[-2:])[
            -300:
        ] or f"the runtime crashed with status {done.returncode}"
    answer = done.stdout.splitlines()[-1]
    cache.put(key, answer.encode())
    return json.loads(answer), None


def devices() -> list[DeviceInfo]:
    """List the devices, whether or not they work."""
    platforms = _ask()[0] or []
    return [
        DeviceInfo(f"opencl{p}:{d}", **facts)
        for p, found in enumerate(platforms)
        for d, facts in enumerate(found)
    ]


def _preference(info: DeviceInfo) -> int:
    is_bundled = (
        "Portable" in info.platform
        and "RELOC" in info.platform
        and "DISTRO" in info.platform
        and "debian" not in info.platform
    )
    return 0 if info.kind == "gpu" else 1 if is_bundled else 2


def candidates(request: str) -> list[DeviceInfo]:
    """List the devices that a value of ``config.device`` allows, best first."""
    if request == "cpu":
        return []
    if ":" in request:
        return [info for info in devices() if info.id == request]
    if chosen := os.environ.get("PYOPENCL_CTX"):
        wanted = ([*chosen.split(",")[0].lower().split(":"), "0"])[:2]

        def fits(part: str, number: str, name: str) -> bool:
            return part == number if part.isdigit() else part in name.lower()

        return [
            info
            for info in devices()
            if all(
                map(
                    fits,
                    wanted,
                    info.id.removeprefix("opencl").split(":"),
                    (info.platform, info.name),
                )
            )
        ]
    return sorted(devices(), key=_preference)


_opened: dict[str, Any] = {}
_lock = threading.RLock()


def _native_threads() -> set[int]:
    """List the threads that Python did not start, where the system shows them."""
    every = {int(os.path.basename(path)) for path in glob.glob("/proc/self/task/*")}
    return every - {thread.native_id or 0 for thread in threading.enumerate()}


def _spread(workers: set[int], units: int) -> None:
    """Pin PoCL's workers to a core each: Linux tends to wake them on one, which halves their speed."""
    if (
        len(workers) % units
        or "POCL_AFFINITY" in os.environ
        or not hasattr(os, "sched_setaffinity")
    ):
        return
    cores = sorted(os.sched_getaffinity(0))
    if units >= len(cores):  # with fewer workers, every process would crowd the same few cores
        for position, worker in enumerate(sorted(workers)):
            with contextlib.suppress(OSError):
                os.sched_setaffinity(worker, {cores[position % len(cores)]})


def _open(info: DeviceInfo, shares_memory: bool) -> Any:
    from graphc.backends.opencl.device import Device

    with _lock:
        if info.id not in _opened:
            number, position = map(int, info.id.removeprefix("opencl").split(":"))
            earlier = _native_threads()
            found, twin = probe.load_platforms()[number]
            _opened[info.id] = Device.open(
                info, found[position], twin, shares_memory and info.kind == "cpu"
            )
            if info.kind == "cpu" and "Portable" in info.platform:
                _spread(_native_threads() - earlier, _opened[info.id].units)
        return _opened[info.id]


@functools.cache
def choose(request: str) -> tuple[Any, str]:
    """Return the first allowed device that works, or ``None``; and the reason for that choice."""
    faults: list[str] = []
    for info in candidates(request):
        shares_memory, fault = _ask(*info.id.removeprefix("opencl").split(":"))
        if fault is None:
            why = (
                f"config.device is {request}"
                if ":" in request
                else "it is the first that works of a GPU, the bundled PoCL and any other"
            )
            return _open(info, shares_memory), "; ".join([*faults, why])
        faults.append(f"{info} does not work: {fault}")
    if request == "cpu":
        return None, "config.device is cpu"
    listed = ", ".join(map(str, devices())) or _ask()[1] or "none"
    return None, "; ".join(
        faults
    ) or f"no OpenCL device fits {os.environ.get('PYOPENCL_CTX') or request!r} (found: {listed})"


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"graphc runs on NumPy, as {reason}. {_ADVICE}", DeviceWarning, stacklevel=2)


def device_for(request: str, required: bool = False) -> Any:
    """Return the device for a value of ``config.device``; only ``auto`` may fall back to none."""
    if request in _opened:
        return _opened[request]
    device, reason = choose(request)
    if device is None and (required or request not in ("auto", "cpu")):
        raise DeviceError(
            f"there is no OpenCL device to use: {reason}. {_ADVICE.split('. Set')[0]}."
        )
    if device is None and request == "auto":
        _warn_once(reason)
    return device


def adopt(queue: Any) -> Any:
    """Return the device that works in a queue of the user's own."""
    from graphc.backends.opencl.device import Device

    with _lock:
        for device in _opened.values():
            if device.queue == queue:
                return device
        info = DeviceInfo(f"adopted{len(_opened)}", **probe.describe(queue.device))
        return _opened.setdefault(info.id, Device(info, queue, None, shares_memory=False))


def holder_of(array: Any) -> Any:
    """Return the device whose context holds a ``pyopencl.array.Array``."""
    with _lock:
        known = [device for device in _opened.values() if device.context == array.context]
    if not known and array.queue is None:
        raise ValueError("the device array has no queue; give it one with .with_queue")
    return known[0] if known else adopt(array.queue)
