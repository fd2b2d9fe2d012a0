"""Which device is in use, and switching to another."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterator
from typing import Any

from graphc.backends.cache import cache
from graphc.backends.native.device import NativeDevice
from graphc.backends.opencl import discovery
from graphc.compile.reckoning import CLEAR_GAIN
from graphc.config import change_flags, config
from graphc.errors import DeviceError
from graphc.version import __version__


def _choice() -> tuple[Any, str]:
    if config.device.startswith("adopted"):
        return discovery.device_for(config.device), "it is the user's own queue"
    return discovery.choose(config.device)


def is_available() -> bool:
    """Say whether ``config.device`` leads to a device that works."""
    return _choice()[0] is not None


def current_device() -> Any:
    """Return the device in use, with its ``info``, ``context``, ``queue`` and ``counts``."""
    return discovery.device_for(config.device, required=True)


@contextlib.contextmanager
def use_device(device: Any) -> Iterator[Any]:
    """Compile for another device inside a ``with`` block; a function stays with its device.

    Give a name such as ``"opencl0:1"``, an entry of ``devices()``, or a ``pyopencl.CommandQueue``,
    whose context graphc then works in.
    """
    if type(device).__name__ == "CommandQueue":
        device = discovery.adopt(device)
    with change_flags(device=getattr(getattr(device, "info", device), "id", device)):
        yield discovery.device_for(config.device)


def _described(info: discovery.DeviceInfo) -> str:
    line = f"  {info}: {info.kind}, {'with' if info.fp64 else 'no'} float64; {info.platform}"
    if info.kind == "cpu" or config.device == "cpu":
        return line
    try:
        return f"{line}\n    measured: {discovery.speeds_of(info)}"
    except DeviceError as error:
        return f"{line}\n    {error}"


def runtime_info() -> str:
    """Describe the versions, the devices, the one chosen and why, and the cache."""
    import importlib.metadata  # here, as it would add a tenth to the time that graphc takes to import

    versions = [f"graphc {__version__}", f"Python {platform.python_version()}"]
    for name in ("numpy", "scipy", "llvmlite", "pyopencl"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    device, reason = _choice()
    found = list(map(_described, discovery.devices()))
    chosen = f"{device.info}, with the {device.schedule} schedule" if device else "none"
    in_use, why = chosen, reason
    if config.device == "cpu":
        in_use = "none, so NumPy runs everything"
    elif not discovery.is_requested(config.device):
        gpu, why = discovery.default_gpu()
        faster = f"calls that its figures make {CLEAR_GAIN} times as fast, transfers included"
        host = NativeDevice.now()
        in_use = f"{chosen}, for {faster}; for the rest, {host}" if gpu else str(host)
    held = f"{len(cache.keys())} entries, {cache.size() / 2**20:.1f} MB"
    return "\n".join(
        [
            ", ".join(versions),
            "devices:",
            *(found or ["  none"]),
            f"in use: {in_use}",
            f"why: {why}",
            *[f"for mode OPENCL and device arrays: {chosen}; {reason}"] * (why != reason),
            f"cache: {cache.folder} ({held})",
        ]
    )
