"""One kernel launch of a plan, with the arguments that never change already set."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphc.backends.plan.memory import Value


@dataclass(frozen=True)
class Pointer:
    """In a step, stands for a device value's buffer and offset."""

    value: Value


@dataclass(eq=False)
class Launch:
    """A kernel takes ``numbers`` in one buffer, and then each value's buffer and offset.

    ``spec`` is hashable, says all that the kernel's code depends on, and can ``render`` it.
    """

    device: Any
    spec: Any
    values: Sequence[Value]
    numbers: Sequence[int]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    threaded: bool = True
    waits: bool = True
    """Whether host memory is involved, so that the launch must finish before the next step."""
    node: Any = None
    kernel: Any = None
    profile: Any = None
    held: list[Any] = field(default_factory=list)

    @property
    def queue(self) -> Any:
        return self.device.queue_for(self.threaded)

    def fix(self, position: int, argument: Any) -> None:
        self.held.append(argument)  # a kernel does not keep its buffers alive
        self.kernel.set_arg(position, argument)

    def runner(self) -> Callable[[], None]:
        self.fix(0, self.device.constant_buffer(np.array([*self.numbers, 0], "int64")))
        queue, counts = self.queue, self.device.counts
        if self.profile:
            return functools.partial(self._run_timed, self.device.profiling_queue(queue))
        enqueue = functools.partial(
            self.device.cl.enqueue_nd_range_kernel,
            queue,
            self.kernel,
            self.global_size,
            self.local_size,
        )
        finish = queue.finish if self.waits else lambda: None

        def run() -> None:
            counts.launches += 1
            try:
                enqueue()
            finally:  # even on Ctrl-C: the kernel must not outlive the memory that it writes
                finish()

        return run

    def _run_timed(self, queue: Any) -> None:
        self.device.counts.launches += 1
        self.queue.finish()
        try:
            event = self.device.cl.enqueue_nd_range_kernel(
                queue, self.kernel, self.global_size, self.local_size
            )
        finally:
            queue.finish()
        self.profile.add_kernel(self.node, (event.profile.end - event.profile.start) * 1e-9)


def bind_kernels(launches: Sequence[Launch], profile: Any) -> Callable[[], None]:
    """Give each launch its kernel, building one program for each queue; return what caches them."""
    by_queue: dict[Any, list[Launch]] = {}
    for launch in launches:
        by_queue.setdefault(launch.queue, []).append(launch)
    for queue, group in by_queue.items():
        kernels = group[0].device.kernels.create([launch.spec for launch in group], queue.device)
        for launch, kernel in zip(group, kernels):
            launch.kernel, launch.profile = kernel, profile
    return launches[0].device.kernels.save_new if launches else lambda: None
