"""What runs a function's kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphc.backends.lower.policy import LaunchPolicy
from graphc.backends.machine import Machine

if TYPE_CHECKING:
    from graphc.backends.opencl.device import Device


@dataclass(frozen=True)
class Backend:
    """``find_device`` is called only once a kernel is wanted."""

    find_device: Callable[[], Device | None] = lambda: None
    is_forced: bool = False
    """Whether each loop that can be a kernel is one, whatever its size."""
    is_optional: bool = False
    """Whether NumPy may stand in if the device stops working."""

    def device(self) -> Device:
        device = self.find_device()
        assert device is not None
        return device

    def machine(self) -> Machine | None:
        return device.machine if (device := self.find_device()) else None

    @property
    def policy(self) -> LaunchPolicy:
        return LaunchPolicy(self.machine, self.is_forced)
