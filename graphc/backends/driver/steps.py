"""The lines that take each kind of step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from graphc.backends.driver.allocation import Traits
from graphc.backends.driver.lines import InBuffer, Line
from graphc.backends.driver.ufuncs import ufunc_lines
from graphc.backends.ir.program import steps as ir
from graphc.backends.opencl.arguments import Entry
from graphc.backends.opencl.commands import Command, commands_for
from graphc.backends.opencl.device import Device
from graphc.backends.opencl.dispatcher import buffer_count
from graphc.graph import Apply
from graphc.graph.interpreter import perform_purely

_SHARED_BYTES = 1 << 22


class Timing(Protocol):
    """What a profile offers to a program."""

    def add_kernel(self, node: Apply, seconds: float) -> None: ...

    def ticker(self, node: Apply) -> Callable[[], None]: ...


def _can_join(group: Sequence[ir.Launch], launch: ir.Launch, traits: Traits) -> bool:
    """A command takes on the next launch, unless their buffers would be too many or too large."""
    if not (launch.can_share and group[0].can_share):
        return False
    storages = {view.memory for each in (*group, launch) for view in each.views}
    apart = [storage for storage in storages if not traits.is_tiny(storage)]
    room = buffer_count(map(Entry.of, (*group, launch))) - 1
    return len(apart) <= room and sum(storage.nbytes for storage in apart) <= _SHARED_BYTES


def _launch_groups(steps: ir.Steps, traits: Traits, may_join: bool) -> list[list[ir.Launch]]:
    groups: list[list[ir.Launch]] = []
    previous = None
    for step in steps:
        groups += [
            group for block in step.blocks for group in _launch_groups(block, traits, may_join)
        ]
        if isinstance(step, ir.Launch):
            if may_join and isinstance(previous, ir.Launch) and _can_join(groups[-1], step, traits):
                groups[-1].append(step)
            else:
                groups.append([step])
        previous = step
    return groups


def _call(function: object, arguments: Sequence[object]) -> tuple[str, list[object]]:
    return "{}(" + "{}, " * len(arguments) + ")", [function, *arguments]


class StepWriter:
    """Making one builds the program's kernels."""

    def __init__(
        self, steps: ir.Steps, traits: Traits, device: Callable[[], Device], timing: Timing | None
    ) -> None:
        self.device = device
        self.commands: dict[ir.Launch, Command] = {}
        if groups := _launch_groups(steps, traits, may_join=timing is None):
            nodes = [group[0].node for group in groups]
            timers = [
                functools.partial(timing.add_kernel, n) if timing and n else None for n in nodes
            ]
            self.commands = {c.launches[0]: c for c in commands_for(groups, device(), timers)}

    def lines(self, steps: ir.Steps) -> list[Line]:
        return [line for step in steps for line in self._lines(step)]

    def _lines(self, step: ir.Step) -> Iterator[Line]:
        node = step.node
        match step:
            case ir.Launch() if command := self.commands.get(step):
                yield Line("{}()", [command], node if len(command.launches) == 1 else None)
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
                run = op.launcher(self.device(), [x.shape for x in inputs])
                views = [InBuffer(view) for view in (*inputs, *results)]
                yield Line(
                    *_call(functools.partial(_launch_source, self.device(), run), views), node
                )
            case ir.Transfer(_, destination, source) if destination.memory.on_device:
                yield Line(*_call(self.device().upload, [InBuffer(destination), source]), node)
            case ir.Transfer(_, destination, source):
                yield Line(*_call(self.device().download, [InBuffer(source), destination]), node)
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
