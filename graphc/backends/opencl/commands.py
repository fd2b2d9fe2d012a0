"""What is put on a queue to carry out launches, with the arguments that never change already set."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from graphc.backends.opencl.dispatcher import HEADER, buffer_count
from graphc.backends.opencl.launch import Launch
from graphc.graph.trace import add_node_context

Other = TypeVar("Other")
Place = tuple[Any, Any]
"""A value's buffer and offset. Either may be the text of an expression, if each call has its own."""
Setting = tuple[Callable[[int, Any], None], int, str]
"""What sets one of a kernel's arguments, its position, and the expression for it."""

_SHARED_BYTES = 1 << 22
_OUT_OF_RANGE = "an index is out of range for the axis that it indexes"


class Command:
    """One kernel on a queue. ``node`` is ``None`` if it works for several."""

    def __init__(self, launch: Launch, profile: Any) -> None:
        self.launches, self.node, self.profile = [launch], launch.node, profile
        self.device, self.queue, self.values = launch.device, launch.queue, list(launch.values)
        self.kernel: Any = None
        self.program: Any = None
        self.held: list[Any] = []

    def attach(self, program: Any) -> None:
        self.program = program
        self.kernel = self.device.cl.Kernel(program.handle, program.entry(self.launches[0].spec))

    def bind(self, places: Sequence[Place]) -> list[Setting]:
        """Set the arguments that are fixed, and return those that each call must set."""
        raise NotImplementedError

    def runner(self) -> Callable[[], None]:
        raise NotImplementedError

    def _set(self, arguments: Sequence[Any]) -> list[Setting]:
        self.held = list(arguments)  # a kernel does not keep its buffers alive
        for position, argument in enumerate(arguments):
            if not isinstance(argument, str):
                self.kernel.set_arg(position, argument)
        return [
            (self.kernel.set_arg, position, argument)
            for position, argument in enumerate(arguments)
            if isinstance(argument, str)
        ]

    def _enqueuer(self) -> Callable[[], Any]:
        launch, cl = self.launches[0], self.device.cl
        queue = self.device.profiling_queue(self.queue) if self.profile else self.queue
        enqueue = functools.partial(
            cl.enqueue_nd_range_kernel, queue, self.kernel, launch.global_size, launch.local_size
        )

        def timed() -> None:
            self.queue.finish()
            try:
                event = enqueue()
            finally:
                queue.finish()
            self.profile.add_kernel(self.node, (event.profile.end - event.profile.start) * 1e-9)

        return timed if self.profile else enqueue


class KernelCommand(Command):
    """A kernel that takes its numbers in one buffer, and then each value's buffer and offset."""

    def _set_offset(self, position: int, offset: int) -> None:
        self.kernel.set_arg(position, np.int64(offset))

    def bind(self, places: Sequence[Place]) -> list[Setting]:
        flags, numbers = self.device.cl.mem_flags, np.array(self.launches[0].numbers, "int64")
        arguments = [
            self.device.cl.Buffer(
                self.device.context, flags.READ_WRITE | flags.COPY_HOST_PTR, 0, numbers
            )
        ]
        for buffer, offset in places:
            arguments += [buffer, offset if isinstance(offset, str) else np.int64(offset)]
        return [
            (setter if position % 2 else self._set_offset, position, expression)
            for setter, position, expression in self._set(arguments)
        ]

    def runner(self) -> Callable[[], None]:
        (launch,), device, enqueue = self.launches, self.device, self._enqueuer()
        fault = np.zeros(1, "int64")

        def run() -> None:
            device.counts.launches += 1
            if launch.checks_indices:
                fault[0] = 0
                device.write(self.held[0], 0, fault)
            try:
                enqueue()
            finally:  # even on Ctrl-C: the kernel must not outlive the host memory that it writes
                if not launch.on_device:
                    self.queue.finish()
            if launch.checks_indices:
                device.read(self.held[0], 0, fault)
                if fault[0]:
                    raise IndexError(_OUT_OF_RANGE)

        return run


class ScriptCommand(Command):
    """A program's dispatcher, which runs some of its routines in turn on the host's memory."""

    def absorb(self, launch: Launch) -> bool:
        """Take on the next launch, unless their buffers would be too many or too large at once."""
        if self.profile or not (launch.can_share and self.launches[0].can_share):
            return False
        values = [*self.values, *launch.values]
        apart = {value.memory for value in values if not value.memory.is_tiny}
        room = buffer_count(each.spec for each in (*self.launches, launch)) - 1
        if len(apart) > room or sum(storage.nbytes for storage in apart) > _SHARED_BYTES:
            return False
        self.launches.append(launch)
        self.values, self.node = values, None
        return True

    def bind(self, places: Sequence[Place]) -> list[Setting]:
        buffers = list(dict.fromkeys(buffer for buffer, _ in places))
        slots = {buffer: slot for slot, buffer in enumerate(buffers)}
        words: list[int] = []
        remaining, self.faults = iter(places), {}
        for launch in self.launches:
            numbers = list(launch.numbers)
            for _, (buffer, offset) in zip(launch.values, remaining):
                numbers += [slots[buffer], offset]
            if launch.checks_indices:
                self.faults[len(words) + HEADER] = launch.node
            is_last = launch is self.launches[-1]
            words += [self.program.numbers[launch.spec], 0 if is_last else HEADER + len(numbers)]
            words += numbers
        self.script = np.array(words, "int64")
        script = self.device.wrap(self.script)
        # PyOpenCL takes None for a buffer only from 2026.1.4 on.
        unused = [script] * (self.kernel.num_args - 1 - len(buffers))
        return self._set([script, *buffers, *unused])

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

    def _raise(self, node: Any) -> None:
        error = IndexError(_OUT_OF_RANGE)
        if self.node is None:
            add_node_context(error, node)
        raise error


def commands_for(items: Sequence[Launch | Other], profile: Any) -> list[Command | Other]:
    """Turn the launches among a plan's steps into commands, building one program for each queue."""
    result: list[Command | Other] = []
    by_queue: dict[Any, list[Command]] = {}
    for item in items:
        if not isinstance(item, Launch):
            result.append(item)
        elif not (result and isinstance(result[-1], ScriptCommand) and result[-1].absorb(item)):
            command = (ScriptCommand if item.spec.is_routine else KernelCommand)(item, profile)
            result.append(command)
            by_queue.setdefault(item.queue, []).append(command)
    for queue, commands in by_queue.items():
        groups = [[launch.spec for launch in command.launches] for command in commands]
        programs = commands[0].device.kernels.programs_for(groups, queue)
        for each, program in zip(commands, programs):
            each.attach(program)
    return result
