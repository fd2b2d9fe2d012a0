"""Printing a program, at one layout's sizes, as a Python function."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.backends.driver.allocation import Allocation, Traits
from graphc.backends.driver.lines import InBuffer, Line, UfuncOut
from graphc.backends.driver.operands import Operands
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.driver.source import Code, listed
from graphc.backends.driver.steps import StepWriter, Timing
from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.steps import (
    Branch,
    Launch,
    Program,
    Repeat,
    SourceLaunch,
    Step,
    Transfer,
    all_steps,
)
from graphc.backends.ir.strided import Strided
from graphc.backends.native.scripts import Script
from graphc.backends.opencl.commands import Command
from graphc.forking import new_lock
from graphc.graph import Apply
from graphc.graph.trace import add_node_context

# Entering a copy of this context costs a tenth of what ``np.errstate`` does.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


@dataclass(frozen=True)
class Executable:
    """A program with its kernels and its memory. Any thread may ``run`` it."""

    run: Callable[..., list[object]]
    launches: list[Launch]
    peak_bytes: int


def argument_names(count: int) -> list[str]:
    return [f"a{position}" for position in range(count)]


def _blame(nodes: dict[int, Sequence[Apply]], error: Exception) -> None:
    for node in nodes.get(error.__traceback__.tb_lineno, ()) if error.__traceback__ else ():
        add_node_context(error, node)


class _Printer:
    """``nodes`` says, for each line's number, whose work it is: from the innermost graph out."""

    def __init__(self, code: Code, operands: Operands, timing: Timing | None) -> None:
        self.code, self.operands, self.timing = code, operands, timing
        self.nodes: dict[int, Sequence[Apply]] = {}

    def command(self, command: Command) -> str:
        code, operands = self.code, self.operands
        views = [view for launch in command.launches for view in launch.views]
        buffers = {x: operands.buffer(x) for x in dict.fromkeys(view.memory for view in views)}
        locations = [(buffers[view.memory], operands.offset(view)) for view in views]
        for setter, position, expression in command.bind(locations):
            code.add(f"{code.name(setter)}({position}, {expression})")
        return f"{code.name(command.runner())}()"

    def script(self, script: Script) -> str:
        code, views = self.code, [view for launch in script.launches for view in launch.views]
        run, arguments, moving = script.bind([self.operands.place(view) for view in views])
        for position, expression in moving:
            code.add(f"{code.name(script.words.data)}[{position}] = {expression}")
        call = f"{code.name(run)}({listed(arguments)})"
        if any(launch.kernel.may_fault for launch in script.launches):
            return f"if fault := {call}: {code.name(script.fail)}(fault)"
        return call

    def text(self, line: Line) -> str:
        """Return a line's text, after adding the lines that prepare its arguments."""
        code, operands, targets, texts = self.code, self.operands, "", []
        for item in line.arguments:
            match item:
                case UfuncOut(view) if variable := operands.made_by_ufunc(view):
                    targets, text = f"{variable} = ", "None"
                case UfuncOut(view) | (Strided() as view):
                    text = operands.array(view)
                case InBuffer(view):
                    parts = operands.buffer(view.memory), operands.offset(view)
                    text = ", ".join(x if isinstance(x, str) else code.name(x) for x in parts)
                case Command():
                    text = self.command(item)
                case Script():
                    text = self.script(item)
                case Counter():
                    text = operands.counter(item)
                case _:
                    text = code.name(item)
            texts.append(text)
        return targets + line.template.format(*texts)

    def blocks(self, line: Line, around: Sequence[Apply]) -> None:
        self.operands.prepare(line)
        for header, body in ((self.text(line), line.body), ("else", line.otherwise)):
            if body is not None:
                with self.operands.scope(), self.code.block(header):
                    self.lines(body, around)

    def lines(self, lines: Sequence[Line], around: Sequence[Apply] = ()) -> None:
        for line, following in zip(lines, [*lines[1:], None]):
            blamed = [line.node, *around] if line.node else around
            if line.body is None:
                self.nodes[self.code.add(self.text(line))] = blamed
            else:
                self.blocks(line, blamed)
            self.operands.release(line)
            if self.timing and line.node and (not following or following.node is not line.node):
                self.code.add(f"{self.code.name(self.timing.ticker(line.node))}()")


def _has_state(step: Step, runtimes: Runtimes) -> bool:
    """Say whether each run writes to a command's own arguments."""
    if isinstance(step, Launch):
        return step.kernel.may_fault or not runtimes.is_native(step)
    return isinstance(step, (Repeat, SourceLaunch))


def _quietly(run: Callable[..., list[object]], names: Sequence[str]) -> Callable[..., list[object]]:
    code = Code()
    code.add(f"return {code.name(_QUIET.copy)}().run({code.name(run)}, {listed(names)})")
    return code.function(listed(names))


def bind(
    program: Program, code: Code, runtimes: Runtimes, timing: Timing | None = None
) -> Executable:
    """Build the kernels of a program with plain sizes, and end ``code`` with the lines that run it.

    Sizes are the function's globals, so that Python compiles it once for all of them.
    """
    traits, names = Traits(program), argument_names(len(program.arguments))
    lines = StepWriter(program.steps, traits, runtimes, timing).lines(program.steps)
    allocation = Allocation(lines, program.results, traits, runtimes)
    operands = Operands(code, allocation, {x.memory: a for x, a in zip(program.arguments, names)})
    printer = _Printer(code, operands, timing)
    steps = list(all_steps(program.steps))
    launches = [step for step in steps if isinstance(step, Launch)]
    has_state = allocation.slots or any(_has_state(step, runtimes) for step in steps)
    with contextlib.ExitStack() as blocks:
        blocks.enter_context(code.block("try"))
        if has_state:
            blocks.enter_context(code.block(f"with {code.name(new_lock())}"))
        printer.lines(lines)
        if any(launch.on_device for launch in launches):
            # Once a call, so that no kernel outlives the program that holds its memory.
            code.add(f"{code.name(runtimes.device.queue_for().finish)}()")
        code.add(f"return [{listed(map(operands.result, program.results))}]")
    with code.block("except Exception as error"):
        code.add(f"{code.name(functools.partial(_blame, printer.nodes))}(error)")
        code.add("raise")
    run = code.function(listed(names))
    if not all(isinstance(step, (Launch, Repeat, Branch, Transfer)) for step in steps):
        run = _quietly(run, names)
    return Executable(run, launches, allocation.peak_bytes(lines))
