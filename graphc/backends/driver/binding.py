"""Printing a program, at one layout's sizes, as a Python function."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphc.backends.driver.allocation import Allocation, Traits
from graphc.backends.driver.lines import InBuffer, Line, UfuncOut
from graphc.backends.driver.operands import Operands
from graphc.backends.driver.source import Code, listed
from graphc.backends.driver.steps import StepWriter, Timing
from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.steps import Launch, Program, all_steps
from graphc.backends.ir.strided import Strided
from graphc.backends.opencl.commands import Command
from graphc.backends.opencl.device import Device
from graphc.forking import new_lock
from graphc.graph import Apply
from graphc.graph.trace import add_node_context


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
        return code.name(command.runner())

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


def bind(
    program: Program, code: Code, device: Callable[[], Device], timing: Timing | None = None
) -> Executable:
    """Build the kernels of a program with plain sizes, and end ``code`` with the lines that run it.

    Sizes are the function's globals, so that Python compiles it once for all of them.
    """
    traits, names = Traits(program), argument_names(len(program.arguments))
    lines = StepWriter(program.steps, traits, device, timing).lines(program.steps)
    allocation = Allocation(lines, program.results, traits, device)
    operands = Operands(code, allocation, {x.memory: a for x, a in zip(program.arguments, names)})
    printer = _Printer(code, operands, timing)
    launches = [step for step in all_steps(program.steps) if isinstance(step, Launch)]
    has_state = allocation.slots or any(usage.by_kernels for usage in allocation.usage.values())
    with contextlib.ExitStack() as blocks:
        blocks.enter_context(code.block("try"))
        if has_state:
            blocks.enter_context(code.block(f"with {code.name(new_lock())}"))
        printer.lines(lines)
        if any(launch.on_device for launch in launches):
            # Once a call, so that no kernel outlives the program that holds its memory.
            code.add(f"{code.name(device().queue_for().finish)}()")
        code.add(f"return [{listed(map(operands.result, program.results))}]")
    with code.block("except Exception as error"):
        code.add(f"{code.name(functools.partial(_blame, printer.nodes))}(error)")
        code.add("raise")
    return Executable(code.function(listed(names)), launches, allocation.peak_bytes(lines))
