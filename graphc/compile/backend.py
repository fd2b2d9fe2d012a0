"""Choosing what runs a function's kernels."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from dataclasses import dataclass

from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.lower import support
from graphc.backends.lower.policy import LaunchPolicy
from graphc.backends.machine import Costs
from graphc.backends.native import processor
from graphc.backends.native.scripts import Host
from graphc.backends.opencl import discovery
from graphc.backends.opencl.device import Device
from graphc.compile.mode import Mode
from graphc.errors import DeviceWarning
from graphc.graph import Apply
from graphc.opt.target import Target

_MOST_OPERANDS = 40
_OPERAND_BYTES = 32
"""An operand takes a pointer and an offset, twice over if it is complex."""
_ONE_OFF_COSTS = dataclasses.replace(processor.COSTS, launch_nanoseconds=1_000_000)
"""A graph that may run only once should not wait for kernels that save it little."""


@functools.cache
def _warn_of_doubles(device: str) -> None:
    message = (
        f"{device} has no double precision, so float64 work runs on the host; set floatX=float32"
    )
    warnings.warn(message, DeviceWarning, stacklevel=2)


def _runs_on(device: Device, node: Apply) -> bool:
    found = support.has_kernel(node, device.limits.fp64)
    if not found and not device.limits.fp64 and support.has_kernel(node, True):
        _warn_of_doubles(str(device.info))
    return found


@dataclass(frozen=True)
class Backend:
    """The default is NumPy alone."""

    runtimes: Runtimes = dataclasses.field(default_factory=Runtimes)
    is_forced: bool = False
    """Whether each loop that can be a kernel is one, whatever its size."""
    moves: bool = False
    """Whether values move into the device's own memory."""
    is_by_choice: bool = False
    """Whether nobody asked for that, so that a small call may stay on the host."""
    is_one_off: bool = False

    @property
    def policy(self) -> LaunchPolicy:
        native = _ONE_OFF_COSTS if self.is_one_off else processor.COSTS
        return LaunchPolicy(
            self.runtimes.machine,
            native if self.runtimes.host else Costs(),
            self.is_forced,
            self.is_one_off,
        )

    @property
    def checks_natively(self) -> bool:
        """Whether it is worth loading the native runtime just to check arguments."""
        return self.runtimes.host is not None and not self.is_one_off

    @property
    def target(self) -> Target:
        """What the optimizer may know."""
        device, host = self.runtimes.opencl, self.runtimes.host
        on_host = functools.partial(support.has_kernel, fp64=True)
        target = (
            Target(True, on_host, support.host_inputs, _MOST_OPERANDS, on_host)
            if host
            else Target()
        )
        if not device or (host and not self.moves):
            return target
        operands = min(device.limits.argument_bytes // _OPERAND_BYTES - 1, _MOST_OPERANDS)
        on_device = functools.partial(_runs_on, device)
        is_fast = device.machine.fp64 and device.machine.has_fast_fp64
        return Target(
            True, on_device, support.host_inputs, operands, target.has_host_kernel, is_fast
        )


def choose_backend(mode: Mode, request: str, needs_device: bool) -> Backend:
    """``request`` is a value of ``config.device``."""
    asked, linker = needs_device or "gpu" in mode.include, mode.linker
    if not asked and (linker == "numpy" or (linker == "auto" and request == "cpu")):
        return Backend()
    if linker == "native" and not asked:
        return Backend(Runtimes(host=Host.now()), is_forced=True)
    stays = "gpu" in mode.exclude
    if linker == "auto" and not asked and not discovery.is_requested(request):
        gpu = None if stays else discovery.default_gpu()[0]
        moves = gpu is not None
        return Backend(Runtimes(gpu, Host.now()), False, moves, moves, mode.is_one_off)
    device = discovery.device_for(request, required=needs_device or linker == "opencl")
    if device is None:
        return Backend(Runtimes(host=Host.now())) if request != "cpu" else Backend()
    is_native = linker == "native" or not device.shares_memory
    runtimes = Runtimes(device, Host.now() if is_native else None)
    moves = asked or not (device.shares_memory or stays)
    return Backend(runtimes, asked or linker == "opencl", moves)
