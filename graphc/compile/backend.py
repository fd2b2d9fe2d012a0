"""Choosing what runs a function's kernels."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass

from graphc.backends import registry
from graphc.backends.device import Accelerator, Devices
from graphc.backends.lower import support
from graphc.compile.mode import Mode
from graphc.errors import DeviceWarning
from graphc.graph import Apply
from graphc.opt.target import Target

_MOST_OPERANDS = 40
_OPERAND_BYTES = 32
"""An operand takes a pointer and an offset, twice over if it is complex."""


@functools.cache
def _warn(message: str) -> None:
    warnings.warn(message, DeviceWarning, stacklevel=2)


def _runs_on(device: Accelerator, node: Apply) -> bool:
    found = support.has_kernel(node, device.machine.fp64)
    if not found and not device.machine.fp64 and support.has_kernel(node, True):
        _warn(
            f"{device} has no double precision, so float64 work runs on the host; set floatX=float32"
        )
    return found


@dataclass(frozen=True)
class Backend:
    """With no ``devices``, NumPy does everything."""

    devices: Devices | None = None
    moves: bool = False
    """Whether values move into the accelerator's own memory."""
    may_use_gpu: bool = False
    """Whether a call goes to a GPU that nobody asked for, if that would clearly be quicker."""

    @property
    def accelerator(self) -> Accelerator | None:
        return self.devices.accelerator if self.devices else None

    @property
    def target(self) -> Target:
        """What the optimizer may know."""
        if self.devices is None:
            return Target()
        device, on_host = self.accelerator, functools.partial(support.has_kernel, fp64=True)
        if not (device and (self.moves or self.devices.offloads)):
            return Target(True, on_host, support.host_inputs, _MOST_OPERANDS, on_host)
        machine, on_device = device.machine, functools.partial(_runs_on, device)
        operands = min(machine.argument_bytes // _OPERAND_BYTES - 1, _MOST_OPERANDS)
        natively = Target().has_host_kernel if self.devices.offloads else on_host
        is_fast = machine.fp64 and machine.has_fast_fp64
        return Target(True, on_device, support.host_inputs, operands, natively, is_fast)


def choose_backend(mode: Mode, request: str, needs_device: bool) -> Backend:
    """``request`` is a value of ``config.device``."""
    asked, linker = needs_device or "gpu" in mode.include, mode.linker
    if not asked and (linker == "numpy" or (linker == "auto" and request == "cpu")):
        return Backend()
    native, stays = Devices(registry.host()), "gpu" in mode.exclude
    if not asked and linker == "native":
        return Backend(native)
    if not asked and linker == "auto" and not registry.is_requested(request):
        return Backend(native, may_use_gpu=not stays and registry.has_gpu())
    if registry.is_lost() and not needs_device:
        _warn("OpenCL does not survive a fork, so this process runs native code; use 'spawn'")
        return Backend(native)
    device = registry.accelerator(request, required=needs_device or linker == "opencl")
    if device is None:
        return Backend(None if request == "cpu" else native)
    shares_memory = device.machine.shares_memory
    devices = Devices(native.host, device, offloads=shares_memory and linker != "native")
    return Backend(devices, moves=asked or not (shares_memory or stays))
