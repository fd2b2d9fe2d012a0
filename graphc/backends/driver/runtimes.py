"""What a program's launches run on."""

from __future__ import annotations

from dataclasses import dataclass

from graphc.backends.ir.program.steps import Launch
from graphc.backends.machine import Machine
from graphc.backends.native.scripts import Host
from graphc.backends.opencl.device import Device


@dataclass(frozen=True)
class Runtimes:
    """Kernels on the host's memory are native if there is a ``host``, and else the device's."""

    opencl: Device | None = None
    host: Host | None = None

    @property
    def device(self) -> Device:
        assert self.opencl is not None
        return self.opencl

    def is_native(self, launch: Launch) -> bool:
        return self.host is not None and not launch.on_device

    def machine(self, on_device: bool) -> Machine | None:
        owner = self.opencl if on_device else self.host or self.opencl
        return owner.machine if owner else None
