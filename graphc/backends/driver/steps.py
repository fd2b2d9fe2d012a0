"""The lines that take each kind of step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from graphc.backends.driver.allocation import Traits
from graphc.backends.driver.lines import InBuffer, Line
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.driver.ufuncs import ufunc_lines
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.program.storage import Kind, Storage
from graphc.backends.native.scripts import Script
from graphc.backends.opencl.arguments import Entry
from graphc.backends.opencl.commands import Command, Timer, commands_for
from graphc.backends.opencl.device import Device
from graphc.backends.opencl.dispatcher import buffer_count
from graphc.graph import Apply
from graphc.graph.interpreter import perform_purely

_SHARED_BYTES = 1 << 22


class Timing(Protocol):
    """What a profile offers to a program."""

    def add_kernel(self, node: Apply, seconds: float) -> None: ...

    def ticker(self, node: Apply) -> Callable[[], None]: ...


class _Group:
    """Launches that follow one another, and may be one command."""

    def __init__(self, traits: Traits, runtimes: Runtimes) -> None:
        self.traits, self.runtimes = traits, runtimes
        self.launches, self.apart, self.nbytes = list[ir.Launch](), set[Storage](), 0

    def take(self, launch: ir.Launch) -> bool:
        """Take on a launch, unless the buffers would be too many or too large at once."""
        is_native = self.runtimes.is_native(launch)
        new = {view.memory for view in launch.views} - self.apart
        new = {
            x
            for x in new
            if (x.kind is Kind.TEMPORARY if is_native else not self.traits.is_tiny(x))
        }
        nbytes = self.nbytes + sum(storage.nbytes for storage in new)
        if self.launches and not (nbytes <= _SHARED_BYTES and self._suits(launch, len(new))):
            return False
        self.launches.append(launch)
        self.apart |= new
        self.nbytes = nbytes
        return True

    def _suits(self, launch: ir.Launch, added: int) -> bool:
        ends = self.launches[0], launch
        if self.runtimes.host:
            return not any(x.on_device for x in ends)
        room = buffer_count(map(Entry.of, ends)) - 1
        return all(x.can_share for x in ends) and len(self.apart) + added <= room


def _launch_groups(
    steps: ir.Steps, new_group: Callable[[], _Group], may_join: bool
) -> Iterator[list[ir.Launch]]:
    group = None
    for step in steps:
        for block in step.blocks:
            yield from _launch_groups(block, new_group, may_join)
        if not isinstance(step, ir.Launch):
            group = None
        elif not (may_join and group and group.take(step)):
            (group := new_group()).take(step)
            yield group.launches


def _call(function: object, arguments: Sequence[object]) -> tuple[str, list[object]]:
    return "{}(" + "{}, " * len(arguments) + ")", [function, *arguments]


class StepWriter:
    """Making one builds the program's kernels."""

    def __init__(
        self, steps: ir.Steps, traits: Traits, runtimes: Runtimes, timing: Timing | None
    ) -> None:
        def timer(group: Sequence[ir.Launch]) -> Timer | None:
            node = group[0].node
            return functools.partial(timing.add_kernel, node) if timing and node else None

        groups = [*_launch_groups(steps, lambda: _Group(traits, runtimes), may_join=not timing)]
        commands: list[Command | Script] = []
        if queued := [group for group in groups if not runtimes.is_native(group[0])]:
            commands += commands_for(queued, runtimes.device, [*map(timer, queued)])
        if host := runtimes.host:
            commands += [Script(g, host, timer(g)) for g in groups if runtimes.is_native(g[0])]
        self.runtimes, self.commands = runtimes, {x.launches[0]: x for x in commands}

    def lines(self, steps: ir.Steps) -> list[Line]:
        return [line for step in steps for line in self._lines(step)]

    def _lines(self, step: ir.Step) -> Iterator[Line]:
        node = step.node
        match step:
            case ir.Launch() if command := self.commands.get(step):
                yield Line("{}", [command], node if len(command.launches) == 1 else None)
            case ir.Launch():
                pass  # it has joined the command before it
            case ir.Compute(_, loop):
                yield from ufunc_lines(loop, node)
            case ir.LibraryCall(_, function, arguments, result, True):
                text, given = _call(function, arguments)
                yield Line("{}[...] = " + text, [result, *given], node)
            case ir.LibraryCall(_, function, arguments) | ir.Check(_, function, arguments):
                yield Line(*_call(function, arguments), node)
            case ir.HostCall(_, inputs, results):
                text = "{}[...], " * len(results) + "= {}({}, [" + "{}, " * len(inputs) + "])"
                yield Line(text, [*results, perform_purely, node, *inputs], node)
            case ir.SourceLaunch(Apply(op=op), inputs, results):
                run = op.launcher(self.runtimes.device, [x.shape for x in inputs])
                views = [InBuffer(view) for view in (*inputs, *results)]
                yield Line(
                    *_call(functools.partial(_launch_source, self.runtimes.device, run), views),
                    node,
                )
            case ir.Transfer(_, destination, source) if destination.memory.on_device:
                yield Line(
                    *_call(self.runtimes.device.upload, [InBuffer(destination), source]), node
                )
            case ir.Transfer(_, destination, source):
                yield Line(
                    *_call(self.runtimes.device.download, [InBuffer(source), destination]), node
                )
            case ir.Repeat(_, counter, count, body):
                yield Line("for {} in {}", [counter, range(count)], node, self.lines(body))
            case ir.Branch(_, condition, if_true, if_false):
                yield Line("if {}", [condition], node, self.lines(if_true), self.lines(if_false))
            case _:
                raise TypeError(f"a finished program holds no {type(step).__name__}")


def _launch_source(device: Device, run: Callable[..., None], *locations: object) -> None:
    try:
        run(*locations[::2])  # the offsets are all 0
    finally:
        device.queue_for().finish()
