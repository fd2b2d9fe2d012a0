"""One run of a kernel, as a plan asks for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphc.backends.plan.memory import Value


@dataclass(eq=False)
class Launch:
    """``spec`` is hashable, says all that the kernel's code depends on, and can ``render`` it.

    The kernel reads its sizes and strides from ``numbers``. If it ``checks_indices``, it reports
    one that is out of range by setting the first of those.
    """

    device: Any
    spec: Any
    values: Sequence[Value]
    numbers: Sequence[int]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    node: Any
    on_device: bool = True
    """If not, host memory is involved, and the launch must finish before the next step."""
    threaded: bool = True
    checks_indices: bool = False

    @property
    def queue(self) -> Any:
        return self.device.queue_for(self.threaded)

    @property
    def can_share(self) -> bool:
        """Whether it can run in one command with its neighbours."""
        return self.spec.is_routine and not self.threaded
