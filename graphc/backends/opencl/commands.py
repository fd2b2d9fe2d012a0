"""What is put on a queue to carry out launches, with the arguments that never change already set."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from graphc.backends.ir.program.arguments import FAULT, OUT_OF_RANGE, numbers
from graphc.backends.ir.program.steps import Launch
from graphc.backends.opencl.arguments import Entry
from graphc.backends.opencl.device import Device
from graphc.backends.opencl.dispatcher import HEADER
from graphc.backends.opencl.modules import Module
from graphc.graph.trace import add_node_context

if TYPE_CHECKING:
    import pyopencl as cl

Location: TypeAlias = "tuple[cl.Buffer | str, int | str]"
"""A view's buffer and offset. Either may be the text of an expression, if each run has its own."""
Setting = tuple[Callable[..., None], int, str]
"""What sets one of a command's arguments, its position, and the expression for it."""
Timer = Callable[[float], None]

_LONG = struct.Struct("q")


class Command:
    """One kernel on a queue. A ``timer`` is told the seconds that each run takes there."""

    def __init__(
        self, launches: Sequence[Launch], device: Device, module: Module, timer: Timer | None
    ) -> None:
        self.launches, self.device, self.module, self.timer = launches, device, module, timer
        self.queue = device.queue_for(launches[0].is_threaded)
        self.kernel = device.cl.Kernel(module.handle, module.name_of(Entry.of(launches[0])))
        self.held: list[cl.Buffer | str] = []

    def bind(self, locations: Sequence[Location]) -> list[Setting]:
        """Set the arguments that are fixed, and return those that each run must set."""
        raise NotImplementedError

    def runner(self) -> Callable[[], None]:
        raise NotImplementedError

    def _set_buffer(self, position: int, buffer: cl.Buffer | str) -> list[Setting]:
        self.held.append(buffer)  # a kernel does not keep its buffers alive
        if isinstance(buffer, str):
            return [(self.kernel.set_arg, position, buffer)]
        self.kernel.set_arg(position, buffer)
        return []

    def _enqueuer(self) -> Callable[[], object]:
        launch, timer, ordinary = self.launches[0], self.timer, self.queue
        queue = self.device.profiling_queue(ordinary) if timer else ordinary
        sizes = (launch.groups * launch.group_size,), (launch.group_size,)
        enqueue = functools.partial(
            self.device.cl.enqueue_nd_range_kernel, queue, self.kernel, *sizes
        )
        if timer is None:
            return enqueue

        def timed() -> None:
            ordinary.finish()
            try:
                event = enqueue()
            finally:
                queue.finish()
            timer((event.profile.end - event.profile.start) * 1e-9)

        return timed


class KernelCommand(Command):
    """One launch of a kernel that has its own entry."""

    def _set_offset(self, position: int, offset: int) -> None:
        self.kernel._set_arg_buf(position, _LONG.pack(offset))  # set_arg takes 8 us for a number

    def bind(self, locations: Sequence[Location]) -> list[Setting]:
        words = np.array(numbers(self.launches[0].scalars), "int64")
        settings = self._set_buffer(0, self.device.buffer_of(words))
        for number, (buffer, offset) in enumerate(locations):
            settings += self._set_buffer(2 * number + 1, buffer)
            if isinstance(offset, str):
                settings.append((self._set_offset, 2 * number + 2, offset))
            else:
                self._set_offset(2 * number + 2, offset)
        return settings

    def runner(self) -> Callable[[], None]:
        (launch,), device, enqueue = self.launches, self.device, self._enqueuer()
        fault, may_fault = np.zeros(1, "int64"), launch.kernel.may_fault

        def run() -> None:
            device.counts.launches += 1
            if fault[0]:
                device.write(self.held[0], FAULT, np.zeros_like(fault))
            fault[0] = may_fault  # until it is known to be clear
            try:
                enqueue()
            finally:  # even on Ctrl-C: the kernel must not outlive the host memory that it writes
                if not launch.on_device:
                    self.queue.finish()
            if may_fault:
                device.read(self.held[0], FAULT, fault)
                if fault[0]:
                    raise IndexError(OUT_OF_RANGE)

        return run


class ScriptCommand(Command):
    """A module's dispatcher, which runs some of its routines in turn on the host's memory."""

    def bind(self, locations: Sequence[Location]) -> list[Setting]:
        buffers = list(dict.fromkeys(buffer for buffer, _ in locations))
        slots = {buffer: slot for slot, buffer in enumerate(buffers)}
        words: list[int | str] = []
        remaining, self.faults = iter(locations), dict[int, Launch]()
        for launch in self.launches:
            pointers = [(slots[memory], at) for _, (memory, at) in zip(launch.views, remaining)]
            own = numbers(list[int | str](launch.scalars), pointers)
            if launch.kernel.may_fault:
                self.faults[len(words) + HEADER + FAULT] = launch
            distance = 0 if launch is self.launches[-1] else HEADER + len(own)
            words += [self.module.numbers[Entry.of(launch)], distance, *own]
        self.script = np.array([0 if isinstance(word, str) else word for word in words], "int64")
        script, write = self.device.wrap(self.script), self.script.data.__setitem__
        # PyOpenCL takes None for a buffer only from 2026.1.4 on.
        unused = [script] * (self.kernel.num_args - 1 - len(buffers))
        settings = [
            x for pair in enumerate([script, *buffers, *unused]) for x in self._set_buffer(*pair)
        ]
        return settings + [
            (write, k, word) for k, word in enumerate(words) if isinstance(word, str)
        ]

    def runner(self) -> Callable[[], None]:
        enqueue, finish, counts = self._enqueuer(), self.queue.finish, self.device.counts
        script, faults, count = self.script.data, tuple(self.faults), len(self.launches)

        def run() -> None:
            counts.launches += count
            for position in faults:
                script[position] = 0
            try:
                enqueue()
            finally:  # even on Ctrl-C: the kernel must not outlive the memory that it writes
                finish()
            for position in faults:
                if script[position]:
                    self._raise(self.faults[position])

        return run

    def _raise(self, launch: Launch) -> None:
        error = IndexError(OUT_OF_RANGE)
        if launch.node and len(self.launches) > 1:  # the caller names the node of a lone launch
            add_node_context(error, launch.node)
        raise error


def commands_for(
    groups: Sequence[Sequence[Launch]], device: Device, timers: Sequence[Timer | None]
) -> list[Command]:
    """Make a command of each group of launches, building one module for each queue."""
    by_queue: dict[cl.CommandQueue, list[int]] = {}
    for position, group in enumerate(groups):
        by_queue.setdefault(device.queue_for(group[0].is_threaded), []).append(position)
    modules: dict[int, Module] = {}
    for queue, positions in by_queue.items():
        entries = [[Entry.of(launch) for launch in groups[k]] for k in positions]
        modules.update(zip(positions, device.modules.holding(entries, queue)))
    kinds = [ScriptCommand if Entry.of(group[0]).is_routine else KernelCommand for group in groups]
    return [kind(groups[k], device, modules[k], timers[k]) for k, kind in enumerate(kinds)]
