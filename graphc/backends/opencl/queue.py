"""Recording calls of the OpenCL library, so that a command list enqueues its own work."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from graphc.backends.device import Dispatch, GroupTooLarge, Location, Queue
from graphc.backends.ir.commands import WORD, CommandList, Operand, Stop, Value, operand
from graphc.backends.ir.program.failures import Failure
from graphc.backends.ir.program.gates import MOST_GATES, Gates
from graphc.backends.ir.program.steps import Launch, SourceLaunch
from graphc.backends.ir.sizes import Size, fixed
from graphc.backends.opencl import api
from graphc.backends.opencl.arguments import (
    FAULTED,
    FIRST_BUFFER,
    GATES,
    HALTED,
    NUMBERS,
    STATUS,
    ZERO,
    Entry,
    Header,
)
from graphc.errors import DeviceError

if TYPE_CHECKING:
    import pyopencl as cl

    from graphc.backends.opencl.device import OpenCLDevice
    from graphc.graph import Apply
    from graphc.opencl.kernel_op import KernelOp

_INT = np.dtype("int32")
_MOST_QUEUED = 4096
"""So many commands may be under way before the host waits for them."""
_LONGEST_PATTERN = 16
"""The words that one fill can write."""


def _word(flags: Gates) -> int:
    return int.from_bytes(bytes(flags).ljust(MOST_GATES, b"\0"), sys.byteorder)


class OpenCLQueue(Queue):
    """Each command has an event, as a failure on the device may show nowhere else."""

    def __init__(
        self,
        device: OpenCLDevice,
        launches: Sequence[Launch],
        commands: CommandList,
        is_timed: bool,
    ) -> None:
        super().__init__()
        self.device, self.commands, self.cl = device, commands, device.cl
        self.queue = device.profiling_queue if is_timed else device.queue
        self.entries = {x: Entry.of(x, device.limits.argument_bytes) for x in launches}
        self.programs = device.modules.holding([*self.entries.values()], self)
        self.status = device.buffer_of(np.zeros(ZERO + 1, _INT))
        self.seen = np.zeros(2, "int64")
        """What the host has read of the status: the fault, and the gates."""
        self.events = np.zeros(_MOST_QUEUED, "int64")
        self.queued, self.may_have_faulted = commands.variable(0), commands.variable(0)
        self.failures, self.has_halt, self.kept = list[Failure](), False, list[object]()
        self.finish = commands.subroutine(self._finish)
        if is_timed:
            self._call("clFinish", device.queue.int_ptr)

    def _fail(self, name: str, stop: Stop) -> None:
        """Raise for a call that the library has refused, or for the first command that failed."""
        statuses = [event.command_execution_status for event in self._pending_events()]
        status = next((x for x in statuses if x < 0), stop.status)
        reason = self.cl.status_code.to_string(status, "error %d")
        what = "a command" if name == "clWaitForEvents" else name
        kind = MemoryError if reason == "MEM_OBJECT_ALLOCATION_FAILURE" else DeviceError
        raise kind(f"{what} failed on {self.device.info}: {reason}")

    def _pending_events(self, takes_over: bool = False) -> list[cl.Event]:
        handles = self.events[self.events != 0].tolist()
        return [self.cl.Event.from_int_ptr(x, retain=not takes_over) for x in handles]

    def _call(self, name: str, *arguments: Value) -> None:
        failure = functools.partial(self._fail, name)
        self.commands.call(api.address_of(name), *arguments, on_failure=failure)

    def _count(self, name: str, amount: Size = 1) -> None:
        self.commands.atomic_add(self.device.counts.address(name), amount)

    def _enqueue(self, name: str, *arguments: Value, is_last: bool = False) -> Operand:
        """Return the address of the command's event. One place is kept for the last before a wait."""
        commands = self.commands
        if not is_last:
            with commands.if_less(_MOST_QUEUED - 2, self.queued):
                self.wait()
        event = commands.multiply_add(self.queued, WORD, self.events.ctypes.data)
        self._call(name, self.queue.int_ptr, *arguments, 0, 0, event)
        commands.assign(self.queued, self.queued + 1)
        return event

    def _words(self, values: Sequence[Value]) -> Operand:
        """Return the address of some words, of which those in registers are stored each time."""
        operands = list(map(operand, values))
        address = self.commands.data([x.constant for x in operands])
        for position, x in enumerate(operands):
            if not x.is_constant:
                self.commands.store(address + WORD * position, x)
        return address

    def _set_buffers(self, kernel: cl.Kernel, first: int, buffers: Sequence[Operand]) -> None:
        with self.commands.hoisted():
            for position, handle in enumerate(map(self.commands.address_of, buffers), first):
                self._call("clSetKernelArg", kernel.int_ptr, position, WORD, handle)

    def _set_numbers(self, kernel: cl.Kernel, entry: Entry, numbers: Sequence[Value]) -> None:
        if not entry.has_numbers_in_memory:
            is_loop_invariant = all(operand(x).is_constant for x in numbers)
            with self.commands.hoisted() if is_loop_invariant else contextlib.nullcontext():
                words = self._words(numbers)
                self._call("clSetKernelArg", kernel.int_ptr, NUMBERS, WORD * len(numbers), words)
            return
        # A fill takes its copy of the words at once, where a write would read them later.
        numbers, step = (
            [*numbers, *[0] * (-len(numbers) % _LONGEST_PATTERN)],
            WORD * _LONGEST_PATTERN,
        )
        self.kept.append(buffer := self.device.buffer_of(np.zeros(len(numbers), "int64")))
        kernel.set_arg(NUMBERS, buffer)
        words = self._words(numbers)
        for start in range(0, WORD * len(numbers), step):
            self._enqueue("clEnqueueFillBuffer", buffer.int_ptr, words + start, step, start, step)

    def _enqueue_kernel(
        self, kernel: cl.Kernel, items: Sequence[Value], group: Sequence[int] | None
    ) -> Operand:
        self.kept.append(kernel)
        self._count("launches")
        sizes = self._words(items), self._words(group) if group else 0
        return self._enqueue("clEnqueueNDRangeKernel", kernel.int_ptr, len(items), 0, *sizes)

    def launch(self, dispatch: Dispatch) -> None:
        launch, commands, gates = dispatch.launch, self.commands, dispatch.gates
        kernel = self.cl.Kernel(*self.programs[entry := self.entries[launch]])
        if (limit := self.device.group_limit_of(kernel)) < launch.group_size:
            raise GroupTooLarge(limit)
        kernel.set_arg(STATUS, self.status)
        header = Header(
            first_group=dispatch.first,
            groups=launch.groups,
            earlier_failures=len(self.failures),
            may_be_skipped=int(self.has_halt or bool(gates)),
            gate_mask=_word((True,) * len(gates)),
            gates_wanted=_word(gates),
        )
        self.failures += dispatch.failures
        offsets = [x.offset for x in dispatch.locations]
        self._set_numbers(kernel, entry, [*header, *launch.scalars, *offsets])
        self._set_buffers(kernel, FIRST_BUFFER, [x.base for x in dispatch.locations])
        count, size = dispatch.groups, launch.group_size
        items = (
            count.constant * size if count.is_constant else commands.multiply_add(count, size, 0)
        )
        event = self._enqueue_kernel(kernel, [items], [size])
        if launch.kernel.may_fault:
            commands.assign(self.may_have_faulted, 1)
        if dispatch.timer:
            self._time(event, dispatch.timer)

    def _time(self, event: Operand, total: Operand) -> None:
        commands, times = self.commands, self.cl.profiling_info
        self._call("clWaitForEvents", 1, event)
        start, end, handle = commands.register(), commands.register(), commands.load(event)
        for question, answer in ((times.START, start), (times.END, end)):
            place = commands.address_of(answer)
            self._call("clGetEventProfilingInfo", handle, int(question), WORD, place, 0)
        commands.atomic_add(total, commands.multiply_add(start, -1, end))

    def launch_source(self, step: SourceLaunch, buffers: Sequence[Operand]) -> None:
        node = cast("Apply[KernelOp]", step.node)
        shapes = [tuple(map(fixed, x.shape)) for x in step.inputs]
        kernel, items, group = node.op.bound_kernel(self.device, shapes)
        if all(items):
            self._set_buffers(kernel, 0, buffers)
            self._enqueue_kernel(kernel, items, group)

    def upload(self, destination: Location, address: Operand, nbytes: Size) -> None:
        self._count("uploads")
        self._count("bytes_moved", nbytes)
        self._enqueue(
            "clEnqueueWriteBuffer", destination.base, 0, destination.offset, nbytes, address
        )

    def download(self, address: Operand, source: Location, nbytes: Size) -> None:
        self._count("downloads")
        self._count("bytes_moved", nbytes)
        self._enqueue("clEnqueueReadBuffer", source.base, 0, source.offset, nbytes, address)

    def _in_status(self, position: int) -> Location:
        return Location(operand(self.status.int_ptr), operand(position * _INT.itemsize))

    def _copy(self, destination: Location, source: Location, nbytes: int) -> None:
        ends = source.base, destination.base, source.offset, destination.offset
        self._enqueue("clEnqueueCopyBuffer", *ends, nbytes)

    def set_gate(self, level: int, flag: Location | None) -> None:
        status, gates = self._in_status(GATES)
        self._copy(Location(status, gates + level), flag or self._in_status(ZERO), 1)

    def read_gates(self) -> Value:
        (status, gates), seen = self._in_status(GATES), self.seen.ctypes.data + WORD
        self._enqueue("clEnqueueReadBuffer", status, 0, gates, MOST_GATES, seen)
        return seen

    def halt_on_fault(self) -> None:
        """Kernels read another word than they write, so that all of a group agree on it."""
        self.has_halt = True
        self._copy(self._in_status(HALTED), self._in_status(FAULTED), _INT.itemsize)

    def _finish(self) -> None:
        commands, events, seen = self.commands, self.events.ctypes.data, self.seen.ctypes.data
        with commands.if_less(0, self.may_have_faulted):
            status, fault = self._in_status(FAULTED)
            self._enqueue(
                "clEnqueueReadBuffer", status, 0, fault, _INT.itemsize, seen, is_last=True
            )
        self._count("waits")
        self._call("clWaitForEvents", self.queued, events)  # it fails if any of them has
        with commands.loop(self.queued) as (number, _):
            event = commands.load(place := commands.multiply_add(number, WORD, events))
            commands.store(place, 0)
            self._call("clReleaseEvent", event)
        commands.assign(self.queued, 0)
        commands.assign(self.may_have_faulted, 0)
        with commands.if_less(0, commands.load(seen)):
            commands.stop(self._raise_fault)

    def _raise_fault(self, stop: Stop) -> None:
        raise self.failures[self.seen.view(_INT)[0] - 1].exception()

    def wait(self) -> None:
        with self.commands.if_less(0, self.queued):
            self.finish()

    def abandon(self) -> None:
        # A device that has failed may refuse these too, and the first error says more.
        with contextlib.suppress(self.cl.Error):
            self.queue.finish()
        self._pending_events(takes_over=True)
        self.events[:] = self.seen[:] = 0
        with contextlib.suppress(self.cl.Error):
            self.cl.enqueue_copy(self.queue, self.status, np.zeros(ZERO + 1, _INT))
