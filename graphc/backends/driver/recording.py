"""Recording a program's steps as commands."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from graphc.backends.device import Device, Devices, Dispatch, Location, Queue, Recorder
from graphc.backends.driver.callers_memory import CallersMemory
from graphc.backends.driver.memory import Memory
from graphc.backends.driver.timing import Stopwatch
from graphc.backends.ir.commands import Label, Operand, Stop, operand
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.durations import nanoseconds, own_nanoseconds
from graphc.backends.ir.program.failures import Failure
from graphc.backends.ir.program.gates import Gates, is_gated
from graphc.backends.ir.program.storage import View, motion
from graphc.backends.ir.program.waits import Waits, writes_state
from graphc.backends.ir.sizes import Real, ceil_div, larger, smaller, truncated
from graphc.backends.machine import LONGEST_LAUNCH, Place
from graphc.graph import Apply
from graphc.graph.interpreter import perform_purely
from graphc.graph.trace import add_node_context

Nodes = tuple[Apply, ...]
"""The loops and branches that a step is in, from the innermost out."""

_FIRST_LOOK, _STEPS_BETWEEN_LOOKS = 16, 256
"""The host looks whether a device's loop has stopped after twice as many steps each time, up to a limit."""
_LONGEST_UPDATE = 10 * LONGEST_LAUNCH
"""Once shared state is being written, Ctrl-C waits so long for it to be whole."""


def _pause(stop: Stop) -> None:
    """Python answers a signal as it enters a function."""


def _perform(
    step: ir.HostCall, around: Nodes, places: Sequence[tuple[int, Operand]], stop: Stop
) -> None:
    """``places`` has, for each view, the argument that holds it and the words of its layout."""
    arrays = []
    for view, (position, words) in zip((*step.inputs, *step.results), places):
        register, offset, *layout = stop.read(words, 2 + 2 * view.ndim)
        shape, strides = layout[: view.ndim], layout[view.ndim :]
        start = int(stop.frame[register]) + offset if all(shape) else 0
        arrays.append(np.ndarray(shape, view.dtype, stop.arguments[position], start, strides))  # type: ignore[arg-type]
    assert step.node is not None
    try:
        results = perform_purely(step.node, arrays[: len(step.inputs)])
        for array, result in zip(arrays[len(step.inputs) :], results):
            array[...] = result
    except Exception as error:
        for node in around:
            add_node_context(error, node)
        raise


class Recording:
    """Making one builds a program's kernels, and adds its steps to the memory's command list."""

    def __init__(
        self,
        steps: ir.Steps,
        devices: Devices,
        memory: Memory | CallersMemory,
        stopwatch: Stopwatch | None,
    ) -> None:
        self.devices, self.machines, self.memory = devices, devices.machines, memory
        self.commands, self.stopwatch, self.waits = memory.commands, stopwatch, Waits(steps)
        self.counters: dict[Counter, Operand] = {}
        self.recorders = self._built(steps)
        self.queues = [x for x in self.recorders.values() if isinstance(x, Queue)]
        self.nanoseconds = nanoseconds(steps, self.machines)
        self.is_long = isinstance(memory, Memory) and self.nanoseconds > LONGEST_LAUNCH
        self.time_left = self.commands.variable(LONGEST_LAUNCH) if self.is_long else None
        """By estimate, until the next pause. It is ``None`` where there are to be none."""
        update = next((k for k, x in enumerate(steps) if _updates(x)), len(steps))
        self.block(steps[:update], (), ())
        if self.is_long and nanoseconds(steps[update:], self.machines) < _LONGEST_UPDATE:
            self.time_left = None
        self.block(steps[update:], (), ())
        self.wait()

    def _built(self, steps: ir.Steps) -> dict[Device, Recorder]:
        launches = dict[Device, list[ir.Launch]]()
        for step in ir.dispatched(steps):
            if isinstance(step, ir.Launch):
                launches.setdefault(self.devices.at(step.place), []).append(step)
            elif isinstance(step, (ir.Transfer, ir.SourceLaunch)) or is_gated(step):
                launches.setdefault(self.devices.at(Place.DEVICE), [])
        is_timed = self.stopwatch is not None
        return {x: x.build(own, self.commands, is_timed) for x, own in launches.items()}

    @property
    def queue(self) -> Queue:
        return self.queues[0]

    def wait(self) -> None:
        for queue in self.queues:
            queue.wait()

    def offset(self, view: View) -> Operand:
        """Return a view's bytes from the start of its storage, in the current step of each loop."""
        at, item = motion(view), view.dtype.itemsize
        offset = operand(at.base * item)
        for phase, stride in zip(at.phases, at.strides):
            row = self.counters[phase.counter] + phase.shift
            row = self.commands.remainder(row, phase.period) if phase.is_ring else row
            offset = self.commands.multiply_add(row, stride * item, offset)
        return offset

    def address(self, view: View) -> Operand:
        return self.commands.add(self.memory.address(view.memory), self.offset(view))

    def in_buffer(self, view: View) -> Location:
        assert isinstance(self.memory, Memory)
        handle, start = self.memory.in_buffer(view.memory)
        return Location(handle, self.commands.add(start, self.offset(view)))

    def before_reading(self) -> None:
        """Wait for the kernels that work on the host's memory, if an accelerator runs those."""
        if self.devices.offloads:
            self.wait()

    def spend(self, duration: Real) -> None:
        """Count some time, and now and then return to Python."""
        if left := self.time_left:
            self.commands.assign(left, left + -truncated(duration))
            with self.commands.if_less(left, 0):
                self.wait()
                self.commands.stop(_pause)
                self.commands.assign(left, LONGEST_LAUNCH)

    @contextlib.contextmanager
    def _in_parts(self, launch: ir.Launch) -> Iterator[tuple[Operand, Operand]]:
        """Yield the first group and the count of each part. A long launch has several."""
        duration, commands = own_nanoseconds(launch, self.machines), self.commands
        if not (self.is_long and duration > 2 * LONGEST_LAUNCH and launch.groups > 1):
            yield operand(0), operand(launch.groups)
            self.spend(duration)
            return
        wave = self.machines[launch.place].concurrent_groups
        span = larger(truncated(LONGEST_LAUNCH / duration * launch.groups) // wave, 1) * wave
        with commands.loop(launch.groups, span) as (first, _):
            count = commands.multiply_add(first, -1, launch.groups)
            with commands.if_less(span, count):
                commands.assign(count, span)
            yield first, count
            self.wait()
            self.spend(duration / ceil_div(launch.groups, smaller(span, launch.groups)))

    def launch(self, launch: ir.Launch, around: Nodes, gates: Gates, timer: Operand | None) -> None:
        recorder = self.recorders[self.devices.at(launch.place)]
        if isinstance(recorder, Queue):
            locations = list(map(self.in_buffer, launch.views))
        else:
            locations = [
                Location(self.memory.address(x.memory), self.offset(x)) for x in launch.views
            ]
        failures = [Failure(x.error, x.nodes + around) for x in launch.failures]
        with self._in_parts(launch) as groups:
            recorder.launch(Dispatch(launch, locations, *groups, failures, gates, timer))
        if launch.place is Place.HOST and launch.kernel.may_fault:
            self.before_reading()

    def host_call(self, step: ir.HostCall, around: Nodes) -> None:
        assert isinstance(self.memory, Memory)
        places = []
        for view in (*step.inputs, *step.results):
            flat, start = self.memory.flat(view.memory)
            self.memory.argument(flat)
            offset, strides = (
                self.offset(view) + start,
                (x * view.dtype.itemsize for x in view.strides),
            )
            words = self.commands.data([offset.register, offset.constant, *view.shape, *strides])
            places.append((list(self.memory.arguments).index(flat), words))
        self.before_reading()
        self.commands.stop(functools.partial(_perform, step, around, places))

    def flag(self, view: View) -> Operand:
        """Load a bool on the host."""
        self.before_reading()
        return self.commands.load_byte(self.address(view))

    def _leave_if_shut(self, gates: Gates, done: Operand, look: Operand, after: Label) -> None:
        """Now and then, wait to see whether the device is skipping the steps of a loop."""
        commands = self.commands
        with commands.if_less(look, done + 1):
            held = self.queue.read_gates()
            self.queue.wait()
            for level, wanted in enumerate(gates):
                gate = commands.load_byte(held + level)
                commands.jump_if_less(gate if wanted else 0, 1 if wanted else gate, after)
            commands.assign(look, done + _STEPS_BETWEEN_LOOKS)
            with commands.if_less(done, _STEPS_BETWEEN_LOOKS):
                commands.assign(look, commands.multiply_add(done, 2, 0))

    def repeat(self, step: ir.Repeat, around: Nodes, gates: Gates) -> None:
        commands, level, look = self.commands, len(gates), self.commands.register()
        if is_gated(step):
            self.queue.set_gate(level, None)
            commands.assign(look, _FIRST_LOOK)
            gates = *gates, False
        with commands.loop(step.count) as (self.counters[step.counter], after):
            if is_gated(step):
                self._leave_if_shut(gates, self.counters[step.counter], look, after)
            self.block(step.body, around, gates)
            self.spend(1)
            if step.stop and is_gated(step):
                self.queue.set_gate(level, self.in_buffer(step.stop))
            elif step.stop:
                commands.jump_if_less(0, self.flag(step.stop), after)

    def branch(self, step: ir.Branch, around: Nodes, gates: Gates) -> None:
        commands, otherwise, after = self.commands, Label(), Label()
        if is_gated(step):
            self.queue.set_gate(len(gates), self.in_buffer(step.condition))
            self.block(step.if_true, around, (*gates, True))
            self.block(step.if_false, around, (*gates, False))
            return
        commands.jump_if_less(self.flag(step.condition), 1, otherwise)
        self.block(step.if_true, around, gates)
        commands.jump(after)
        commands.place(otherwise)
        self.block(step.if_false, around, gates)
        commands.place(after)

    def step(self, step: ir.Step, around: Nodes, gates: Gates, timer: Operand | None) -> None:
        inside = (step.node, *around) if step.node else around
        match step:
            case ir.Launch():
                self.launch(step, around, gates, timer)
            case ir.Repeat():
                self.repeat(step, inside, gates)
            case ir.Branch():
                self.branch(step, inside, gates)
            case ir.Read(_, counter, index):
                self.before_reading()
                self.counters[counter] = self.commands.load(self.address(index))
            case ir.Transfer(_, destination, source) if source.memory.place is Place.HOST:
                self.queue.upload(self.in_buffer(destination), self.address(source), source.nbytes)
            case ir.Transfer(_, destination, source):
                self.queue.download(
                    self.address(destination), self.in_buffer(source), source.nbytes
                )
            case ir.SourceLaunch(_, inputs, results):
                self.queue.launch_source(step, [self.in_buffer(x).base for x in inputs + results])
            case ir.HostCall():
                self.host_call(step, around)
            case _:
                raise TypeError(f"a finished program holds no {type(step).__name__}")

    def block(self, steps: ir.Steps, around: Nodes, gates: Gates) -> None:
        for step in steps:
            if step in self.waits.steps:
                self.wait()
            if step in self.waits.halts:
                self.queue.halt_on_fault()
            if self.stopwatch and (isinstance(step, ir.Launch) or not step.blocks):
                is_launch = isinstance(step, ir.Launch)
                recorder = self.recorders[self.devices.at(step.place)] if is_launch else None  # type: ignore[attr-defined]
                with self.stopwatch.timing(step, around[::-1], recorder) as timer:
                    self.step(step, around, gates, timer)
                    self.wait()
            else:
                self.step(step, around, gates, None)


def _updates(step: ir.Step) -> bool:
    return any(map(writes_state, ir.all_steps((step,))))
