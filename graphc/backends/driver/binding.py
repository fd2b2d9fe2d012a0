"""Printing a program as a Python function, whose globals hold the sizes of one layout."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import types
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphc.backends.driver.allocation import Allocation
from graphc.backends.driver.commands import commands_of
from graphc.backends.driver.lines import InBuffer, Line, UfuncOut
from graphc.backends.driver.operands import Operands
from graphc.backends.driver.resizing import Changes, evaluator
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.driver.source import Code, listed
from graphc.backends.driver.steps import lines_of
from graphc.backends.driver.timing import Stopwatch, Timing
from graphc.backends.driver.workspace import Workspace
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.program.gates import is_gated
from graphc.backends.ir.program.storage import Kind, Storage, View, all_rows
from graphc.backends.ir.program.waits import Waits
from graphc.backends.ir.strided import Strided
from graphc.backends.native.scripts import Script, Timer
from graphc.backends.opencl.channel import Channel
from graphc.backends.opencl.commands import Command
from graphc.graph import Apply
from graphc.graph.trace import add_node_context

Runner = Callable[..., list[object]]

# Entering a copy of this context costs a tenth of what ``np.errstate`` does.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
_WITHOUT_NUMPY = (ir.Launch, ir.Repeat, ir.Branch, ir.Read, ir.Transfer)


def argument_names(count: int) -> list[str]:
    return [f"a{position}" for position in range(count)]


def _blame(nodes: dict[int, Sequence[Apply]], error: Exception) -> None:
    for node in nodes.get(error.__traceback__.tb_lineno, ()) if error.__traceback__ else ():
        add_node_context(error, node)


def _quietly(run: Runner) -> Runner:
    return lambda *arguments: _QUIET.copy().run(run, *arguments)


class _Printer:
    """``nodes`` says, for each line's number, whose work it is: from the innermost graph out."""

    def __init__(self, steps: ir.Steps, operands: Operands, timing: Timing | None) -> None:
        self.code, self.operands, self.timing = operands.code, operands, timing
        self.allocation, self.runtimes = operands.allocation, operands.runtimes
        self.channel = Channel(device, steps) if (device := self.runtimes.opencl) else None
        self.stopwatches: dict[ir.Step, Stopwatch] = {}
        self.waits = Waits(steps)
        self.commands = commands_of(
            steps, self.waits, self.allocation, self.runtimes, self.channel, self.timer
        )
        self.nodes: dict[int, Sequence[Apply]] = {}
        self.scratch_bytes = 0
        self.ending: dict[ir.Step, list[Storage]] = {}
        for storage, life in self.allocation.lives.items():
            self.ending.setdefault(life.last, []).append(storage)

    def timer(self, steps: Sequence[ir.Step]) -> Timer | None:
        if not self.timing:
            return None
        return self.stopwatches.setdefault(steps[0], Stopwatch(self.timing, steps)).read

    def stop_timing(self, step: ir.Step, around: Sequence[Apply]) -> None:
        if not (isinstance(step, ir.Launch) or step.blocks):
            self.timer([step])
        if watch := self.stopwatches.get(step):
            sizes = watch.placed(tuple(reversed(around)))
            self.code.add(f"{self.code.name(watch.stop)}({self.code.name(sizes)})")

    def command(self, command: Command | Script) -> str:
        code, operands = self.code, self.operands
        views = [view for launch in command.launches for view in launch.views]
        if isinstance(command, Script):
            places = list(map(operands.place, views))
        else:
            places = [(operands.buffer(view.memory), operands.offset(view)) for view in views]
        run, arguments, settings = command.bind(places)
        code.name(command)  # which keeps its kernels alive
        for memory, position, expression in settings:
            code.add(f"{code.name(memory)}[{position}] = {expression}")
        call = f"{code.name(run)}({listed(map(operands.text, arguments))})"
        if isinstance(command, Script) and any(x.kernel.may_fault for x in command.launches):
            return f"if fault := {call}: {code.name(command.fail)}(fault)"
        return call

    def text(self, line: Line) -> str:
        """Return a line's text, after adding the lines that prepare its arguments."""
        operands, targets, texts = self.operands, "", []
        for item in line.arguments:
            match item:
                case UfuncOut(view) if variable := operands.made_by_ufunc(view):
                    targets, text = f"{variable} = ", "None"
                case UfuncOut(view) | (Strided() as view):
                    text = operands.array(view)
                case InBuffer(view):
                    text = f"{operands.buffer(view.memory)}, {operands.text(operands.offset(view))}"
                case _:
                    text = self.code.name(item)
            texts.append(text)
        self.scratch_bytes = max(self.scratch_bytes, line.scratch_bytes)
        return targets + line.template.format(*texts)

    def prepare(self, header: ir.Step) -> None:
        """Before a block, make what it needs of the storages that outlive it."""
        operands, inside = self.operands, set(ir.all_steps((header,))) - {header}
        for step in ir.all_steps((header,)):
            for view in (*step.reads, *step.writes):
                storage = view.memory
                is_own = self.allocation.owner(storage) is storage
                if is_own and self.allocation.lives[storage].first in inside:
                    continue
                if storage.on_device or (isinstance(step, ir.Launch) and not self.runtimes.host):
                    operands.buffer(storage)
                elif storage.kind is Kind.TEMPORARY:
                    operands.flat(storage)
                if not (storage.on_device or isinstance(step, (ir.Launch, ir.SourceLaunch))):
                    operands.array(all_rows(view))

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        with self.operands.scope(), self.code.block(header):
            yield

    def gated(self, step: ir.Step, channel: Channel, around: Sequence[Apply]) -> None:
        """Queue a loop or a choice that the device steers."""
        code, operands, gates = self.code, self.operands, channel.gates[step]

        def set_gate(flag: View) -> None:
            place = f"{operands.buffer(flag.memory)}, {operands.text(operands.offset(flag))}"
            code.add(f"{code.name(channel.set_gate)}({len(gates)}, {place})")

        self.prepare(step)
        match step:
            case ir.Branch(_, condition, if_true, if_false):
                set_gate(condition)
                self.steps((*if_true, *if_false), around)
            case ir.Repeat(_, counter, count, body, stop) if stop:
                code.add(f"{code.name(channel.clear_gate)}({len(gates)})")
                done, wanted = operands.counter(counter), code.name((*gates, False))
                with self.block(f"for {done} in range({code.name(count)})"):
                    code.add(f"if {code.name(channel.finds_shut)}({wanted}, {done}): break")
                    self.steps(body, around)
                    set_gate(stop)

    def step(self, step: ir.Step, around: Sequence[Apply]) -> None:
        code, operands = self.code, self.operands
        blamed = [step.node, *around] if step.node else around
        if self.channel and step in self.waits.steps:
            code.add(f"{code.name(self.channel.wait)}()")
        if self.channel and step in self.waits.halts:
            code.add(f"{code.name(self.channel.halt_on_fault)}()")
        match step:
            case ir.Launch() if command := self.commands.get(step):
                if self.channel and step.on_device:
                    self.channel.surround(step, around)
                self.nodes[code.add(self.command(command))] = around
            case ir.Launch():
                pass  # it has joined the command before it
            case _ if self.channel and is_gated(step):
                self.gated(step, self.channel, blamed)
            case ir.Read(_, counter, index):
                code.add(f"{operands.counter(counter)} = int({operands.array(index)})")
            case ir.Repeat(_, counter, count, body, stop):
                self.prepare(step)
                with self.block(f"for {operands.counter(counter)} in range({code.name(count)})"):
                    self.steps(body, blamed)
                    if stop:
                        code.add(f"if {operands.array(stop)}: break")
            case ir.Branch(_, condition, if_true, if_false):
                self.prepare(step)
                for header, arm in (
                    (f"if {operands.array(condition)}", if_true),
                    ("else", if_false),
                ):
                    with self.block(header):
                        self.steps(arm, blamed)
            case _:
                for line in lines_of(step, self.channel, self.allocation.written):
                    self.nodes[code.add(self.text(line))] = blamed

    def steps(self, steps: ir.Steps, around: Sequence[Apply] = ()) -> None:
        for step in steps:
            self.step(step, around)
            self.stop_timing(step, around)
            for storage in self.ending.get(step, ()):
                self.operands.release(storage)


class Executable:
    """A program with its kernels. Making one ends ``code`` with the lines that run it.

    ``retry`` takes the call if it turns out to need the host, with that exception.
    """

    def __init__(
        self,
        program: ir.Program,
        code: Code,
        runtimes: Runtimes,
        workspace: Workspace,
        retry: Runner | None = None,
        timing: Timing | None = None,
    ) -> None:
        self.program, self.terms = program, code.terms
        allocation, names = Allocation(program, runtimes), argument_names(len(program.arguments))
        given = {x.memory: a for x, a in zip(program.arguments, names)}
        operands = Operands(code, allocation, runtimes, workspace, given)
        printer, steps = _Printer(program.steps, operands, timing), [*ir.all_steps(program.steps)]
        launches = [step for step in steps if isinstance(step, ir.Launch)]
        with contextlib.ExitStack() as blocks:
            blocks.enter_context(code.block("try"))
            if operands.arena.starts or any(_has_state(step, runtimes) for step in steps):
                blocks.enter_context(code.block(f"with {code.name(workspace.lock)}"))
            operands.copy_arguments()
            is_queued = any(_is_queued(step, runtimes) for step in steps)
            waiting = f"with {code.name(printer.channel)}"
            with code.block(waiting) if is_queued else contextlib.nullcontext():
                printer.steps(program.steps)
            if timing:
                peak_bytes = allocation.nbytes + printer.scratch_bytes
                code.add(f"{code.name(timing.note_memory)}({code.name(peak_bytes)})")
            code.add(f"return [{listed([*map(operands.result, program.results)])}]")
        if retry:
            with code.block(f"except {code.name(NeedsHost)} as refusal"):
                code.add(f"return {code.name(retry)}(refusal, {listed(names)})")
        with code.block("except Exception as error"):
            code.add(f"{code.name(functools.partial(_blame, printer.nodes))}(error)")
            code.add("raise")
        self._function = code.function(listed(names))
        self._uses_numpy = not all(isinstance(step, _WITHOUT_NUMPY) for step in steps)
        self._evaluator: tuple[set[int], Callable[[Sequence[object]], Changes] | None] = set(), None
        held = [self._function.__globals__, *(term.hint for term in self.terms.values())]
        words = sum(len(x.scalars) + 2 * len(x.views) for x in launches)
        self.layout_bytes = sum(map(sys.getsizeof, held)) + 8 * words
        """About what each layout takes."""
        if program.sizes:
            program.sizes.close()

    def changes(self, arguments: Sequence[object], moved: set[int]) -> Changes:
        """``moved`` says which arguments are not laid out as those that it was planned for."""
        if not self.program.sizes:
            return None if moved else {}
        moving, evaluate = self._evaluator
        if evaluate is None or not moved <= moving:
            evaluate = evaluator(self.program.sizes, self.terms, moving | moved)
            self._evaluator = moving | moved, evaluate
        return evaluate(arguments)

    def runner(self, changes: dict[str, object]) -> Runner:
        """Return the function for one layout. Any thread may call it."""
        run = self._function
        if changes:
            run = types.FunctionType(run.__code__, run.__globals__ | changes)
        return _quietly(run) if self._uses_numpy else run


def _has_state(step: ir.Step, runtimes: Runtimes) -> bool:
    """Say whether each run writes to a command's own arguments."""
    if isinstance(step, ir.Launch):
        return step.kernel.may_fault or not runtimes.is_native(step)
    return isinstance(step, (ir.Repeat, ir.Read, ir.SourceLaunch, ir.Transfer))


def _is_queued(step: ir.Step, runtimes: Runtimes) -> bool:
    if isinstance(step, ir.Launch):
        return not (step.is_routine or runtimes.is_native(step))
    return isinstance(step, (ir.SourceLaunch, ir.Transfer))
