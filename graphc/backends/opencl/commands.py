"""What is put on a queue to carry out launches."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc.backends.ir.program.arguments import FAULT, Settings, moving_words, numbers, packed
from graphc.backends.ir.program.steps import Launch
from graphc.backends.ir.sizes import Size, derived
from graphc.backends.opencl.arguments import BLOCK, FIRST_POINTER, START, STATUS, Entry
from graphc.backends.opencl.channel import Channel
from graphc.backends.opencl.device import Device
from graphc.backends.opencl.dispatcher import FEWEST_BUFFERS, HEADER
from graphc.backends.opencl.modules import Module

if TYPE_CHECKING:
    import pyopencl as cl

Location = tuple[str, Size | str]
"""The expression for a view's buffer, and its offset there, or the text of that."""
Binding = tuple[Callable[..., None], list[Size | str], Settings]
"""What runs a command, its arguments or the text of those, and the words to set first."""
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

    def bind(self, locations: Sequence[Location]) -> Binding:
        raise NotImplementedError

    def _enqueuer(self, groups: int) -> Callable[[], cl.Event]:
        size, timer, ordinary = self.launches[0].group_size, self.timer, self.queue
        queue = self.device.profiling_queue(ordinary) if timer else ordinary
        enqueue = functools.partial(
            self.device.cl.enqueue_nd_range_kernel, queue, self.kernel, (groups * size,), (size,)
        )
        if timer is None:
            return enqueue

        def timed() -> cl.Event:
            ordinary.finish()
            try:
                event = enqueue()
            finally:
                queue.finish()
            timer((event.profile.end - event.profile.start) * 1e-9)
            return event

        return timed


class GroupTooLarge(Exception):
    """A kernel, now that it is built, allows no more than ``limit`` work-items in a group."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


class KernelCommand(Command):
    """One launch of a kernel that has its own entry."""

    def __init__(
        self, launches: Sequence[Launch], channel: Channel, module: Module, timer: Timer | None
    ) -> None:
        super().__init__(launches, channel.device, module, timer)
        if (limit := self.device.group_limit_of(self.kernel)) < launches[0].group_size:
            raise GroupTooLarge(limit)
        self.channel = channel
        self.kernel.set_arg(STATUS, channel.status)
        self.kernel._set_arg_buf(START, _LONG.pack(channel.enrol(launches[0])))

    def bind(self, locations: Sequence[Location]) -> Binding:
        run = derived(self._runner, self.channel.block, self.launches[0].groups)
        return run, [part for location in locations for part in location], []

    def _runner(self, block: cl.Buffer, groups: int) -> Callable[..., None]:
        (launch,), channel, enqueue = self.launches, self.channel, self._enqueuer(groups)
        counts, may_fault = self.device.counts, launch.kernel.may_fault
        # set_arg takes 8 us for a number.
        set_buffer, set_bytes = self.kernel.set_arg, self.kernel._set_arg_buf

        def run(*locations: cl.Buffer | int) -> None:
            counts.launches += 1
            set_buffer(BLOCK, block)
            for position in range(0, len(locations), 2):
                set_buffer(FIRST_POINTER + position, locations[position])
                set_bytes(FIRST_POINTER + position + 1, _LONG.pack(locations[position + 1]))
            channel.is_busy = True
            channel.may_have_faulted |= may_fault
            channel.queued(enqueue())
            if not launch.on_device:
                channel.wait()

        return run


class ScriptCommand(Command):
    """A module's dispatcher, which runs some of its routines in turn on the host's memory."""

    def bind(self, locations: Sequence[Location]) -> Binding:
        slots = {x: slot for slot, x in enumerate(dict.fromkeys(x for x, _ in locations))}
        words: list[Size | str] = []
        remaining, self.faults = iter(locations), dict[int, Launch]()
        for launch in self.launches:
            pointers = [(slots[memory], at) for _, (memory, at) in zip(launch.views, remaining)]
            own = numbers(list[Size | str](launch.scalars), pointers)
            if launch.kernel.may_fault:
                self.faults[len(words) + HEADER + FAULT] = launch
            distance = 0 if launch is self.launches[-1] else HEADER + len(own)
            words += [self.module.numbers[Entry.of(launch)], distance, *own]
        for position in range(len(slots), self.module.buffers):
            # PyOpenCL takes None for a buffer only from 2026.1.4 on.
            self.kernel.set_arg(position + 1, self.device.placeholder)
        run = derived(self._runner, script := packed(words), self.launches[0].groups)
        return run, list(slots), moving_words(script, words)

    def _runner(self, words: np.ndarray, groups: int) -> Callable[..., None]:
        enqueue, finish, counts = self._enqueuer(groups), self.queue.finish, self.device.counts
        script, own, set_buffer = words.data, self.device.wrap(words), self.kernel.set_arg
        faults, count = self.faults, len(self.launches)

        def run(*buffers: cl.Buffer) -> None:
            counts.launches += count
            for position, buffer in enumerate((own, *buffers)):
                set_buffer(position, buffer)
            for position in faults:
                script[position] = 0
            try:
                enqueue()
            finally:  # even on Ctrl-C: the kernel must not outlive the memory that it writes
                finish()
            for position in faults:
                if script[position]:
                    raise faults[position].failures[script[position] - 1].exception()

        return run


def commands_for(
    groups: Sequence[Sequence[Launch]],
    buffers: int,
    channel: Channel,
    timers: Sequence[Timer | None],
) -> list[Command]:
    """Make a command of each group of launches, building one module for each queue."""
    device = channel.device
    by_queue: dict[cl.CommandQueue, list[int]] = {}
    for position, group in enumerate(groups):
        by_queue.setdefault(device.queue_for(group[0].is_threaded), []).append(position)
    modules: dict[int, Module] = {}
    for queue, positions in by_queue.items():
        entries = [[Entry.of(launch) for launch in groups[k]] for k in positions]
        built = device.modules.holding(entries, max(buffers, FEWEST_BUFFERS), queue)
        modules.update(zip(positions, built))
    return [
        ScriptCommand(group, device, modules[k], timers[k])
        if group[0].is_routine
        else KernelCommand(group, channel, modules[k], timers[k])
        for k, group in enumerate(groups)
    ]
