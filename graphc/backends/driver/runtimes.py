"""What a program's launches run on."""

from __future__ import annotations

from dataclasses import dataclass, replace

from graphc.backends.ir.program.steps import Launch
from graphc.backends.machine import Machine
from graphc.backends.native.scripts import Host
from graphc.backends.opencl.device import Device


@dataclass(frozen=True)
class Runtimes:
    """Kernels on the host's memory are native if there is a ``host``, and else the device's."""

    opencl: Device | None = None
    host: Host | None = None
    group_limit: int | None = None
    """What a kernel has turned out to allow, where that is less than the device does."""

    @property
    def device(self) -> Device:
        assert self.opencl is not None
        return self.opencl

    def is_native(self, launch: Launch) -> bool:
        return self.host is not None and not launch.on_device

    def machine(self, on_device: bool) -> Machine | None:
        owner = self.opencl if on_device else self.host or self.opencl
        if owner and self.group_limit:
            return replace(owner.machine, group_limit=self.group_limit)
        return owner.machine if owner else None
