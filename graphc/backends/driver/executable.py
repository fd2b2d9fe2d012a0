"""A program's command list, and the Python function that gives it memory and has it replayed."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from graphc.backends.device import Devices, Host, Pattern, Queue
from graphc.backends.driver.memory import ARENA, Memory
from graphc.backends.driver.recording import Recording
from graphc.backends.driver.resizing import Changes, evaluator
from graphc.backends.driver.source import Code, argument_names, listed, packed
from graphc.backends.driver.timing import Stopwatch, Timing
from graphc.backends.driver.workspace import workspaces
from graphc.backends.ir.commands import CommandList, Handler, Stop
from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.program.steps import Program
from graphc.backends.ir.sizes import is_less

Runner = Callable[..., list[object]]

_WORTH_RELEASING = 5_000
"""For fewer nanoseconds, another thread would keep the GIL far longer than the work takes."""


def mismatch(code: Code, host: Host, patterns: Mapping[str, Pattern]) -> str:
    """Return the expression that is true if any of the named variables does not fit its pattern."""
    words = code.name(packed(host.pattern_words(list(patterns.values()))))
    code.name([dtype for dtype, _, _ in patterns.values()])  # which keeps them alive
    return f"{code.name(host.builtins.differs)}({words}, {listed(patterns)})"


def _resumer(host: Host, handlers: Sequence[Handler]) -> Callable[..., None]:
    def resume(number: int, words: np.ndarray, frame: np.ndarray, *arguments: object) -> None:
        while number:
            handlers[number - 1](Stop(words, frame, arguments))
            number = host.builtins.resume(words, frame)

    return resume


def _add_replay(code: Code, memory: Memory, recording: Recording) -> None:
    """Add the lines that run the command list to its end."""
    name, commands, host = code.name, memory.commands, memory.devices.host
    queues: Sequence[Queue] = recording.queues
    words = commands.words(1 if queues else is_less(_WORTH_RELEASING, recording.nanoseconds))
    given = listed([name(packed(words)), "frame", *memory.arguments])
    name(recording.recorders)  # which keeps the kernels alive
    with contextlib.ExitStack() as blocks:
        for queue in queues:
            blocks.enter_context(code.block(f"with {name(queue.lock)}"))
        with code.block("try") if queues else contextlib.nullcontext():
            resume = name(_resumer(host, commands.handlers))
            code.add(f"if stop := {name(host.builtins.run)}({given}): {resume}(stop, {given})")
        for queue in queues:
            with code.block("except BaseException"):
                code.add(f"{name(queue.abandon)}()")
                code.add("raise")


def _add_call(code: Code, program: Program, devices: Devices, timing: Timing | None) -> None:
    name, commands, first_line = code.name, CommandList(), len(code.lines)
    memory = Memory(program, devices, code, commands)
    if not program.steps:
        code.add(f"return [{listed([*map(memory.result, program.results)])}]")
        return
    nbytes = memory.allocation.nbytes
    stopwatch = Stopwatch(timing, program.steps, commands, nbytes) if timing else None
    recording = Recording(program.steps, devices, memory, stopwatch)
    results = listed([*map(memory.result, program.results)])
    with stopwatch.running(code) if stopwatch else contextlib.nullcontext():
        _add_replay(code, memory, recording)
    shared = workspaces(commands.registers)
    code.lines[first_line:first_line] = [
        f"{code.indent}try: frame, {ARENA} = workspace = {name(shared.idle.pop)}()",
        f"{code.indent}except IndexError: frame, {ARENA} = workspace = {name(shared.new)}()",
    ]
    code.add(f"{name(shared.idle.append)}(workspace)")
    code.add(f"return [{results}]")


class Executable:
    """A program with its kernels. Making one ends ``code`` with the lines that run it.

    ``retry`` takes the call if the program turns out not to suit it, with the reason.
    """

    def __init__(
        self,
        program: Program,
        devices: Devices,
        code: Code | None = None,
        retry: Runner | None = None,
        timing: Timing | None = None,
    ) -> None:
        code, names = code or Code(), listed(argument_names(len(program.arguments)))
        if program.refusal:
            code.add(f"return {code.name(retry)}({code.name(program.refusal)}, {names})")
        else:
            with code.block("try"):
                _add_call(code, program, devices, timing)
            with code.block(f"except {code.name(NeedsHost if retry else ())} as refusal"):
                code.add(f"return {code.name(retry)}(refusal, {names})")
        self.program, self._varying, self._function = program, code.varying, code.function(names)
        self._evaluator: tuple[set[int], Callable[[Sequence[object]], Changes] | None] = set(), None
        held = [self._function.__globals__, *(x.hint for x in self._varying.values())]
        self.layout_bytes = sum(map(sys.getsizeof, held))
        """About what each layout takes."""

    def changes(self, arguments: Sequence[object], moved: set[int]) -> Changes:
        """Return the globals for other arguments, of which the ``moved`` ones have another layout."""
        moving, evaluate = self._evaluator
        if evaluate is None or not moved <= moving:
            evaluate = evaluator(self.program.sizes, self._varying, moving | moved)
            self._evaluator = moving | moved, evaluate
        return evaluate(arguments)

    def runner(self, changes: Mapping[str, object]) -> Runner:
        """Return the function for one layout. Any thread may call it."""
        return types.FunctionType(
            self._function.__code__, {**self._function.__globals__, **changes}
        )
