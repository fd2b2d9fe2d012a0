"""Recording a program for a call that has no Python around it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphc.backends.device import Devices, Linker
from graphc.backends.driver.callers_memory import CallersMemory
from graphc.backends.driver.recording import Recording
from graphc.backends.ir.commands import WORD, CommandList, Label, Operand
from graphc.backends.ir.program.failures import Failure, Raise
from graphc.backends.ir.program.steps import Program
from graphc.backends.ir.program.storage import Kind, Symbolic
from graphc.backends.ir.routine import COPY
from graphc.backends.ir.sizes import Size


class Recorded(NamedTuple):
    commands: CommandList
    words: list[Size]
    symbolic: Mapping[int, Symbolic]
    """Constants that are yet to be written over the words, by the byte at which each starts."""
    extents: int
    """As in a ``Case``."""


def _require_equal(
    commands: CommandList, address: Operand, value: np.ndarray, failure: Failure
) -> None:
    differs, after = Label(), Label()
    is_in_words = value.itemsize == WORD
    parts = np.frombuffer(value.tobytes(), "int64" if is_in_words else "uint8")
    for k, part in enumerate(parts.tolist()):
        held = (commands.load if is_in_words else commands.load_byte)(address + k * parts.itemsize)
        commands.jump_if_less(held, part, differs)
        commands.jump_if_less(part, held, differs)
    commands.jump(after)
    commands.place(differs)
    commands.stop(Raise([failure]))
    commands.place(after)


def record(
    program: Program,
    linker: Linker,
    state_starts: Sequence[int],
    updates: Mapping[int, int],
    pinned: Mapping[int, tuple[np.ndarray, Failure]],
) -> Recorded:
    """``updates`` has the argument that each of the last results is copied to.

    ``pinned`` has the value that some arguments must have, and the failure if they do not.
    """
    devices, outputs = Devices(linker), len(program.results) - len(updates)
    memory = CallersMemory(program, devices.machines, state_starts, outputs)
    commands = memory.commands
    for position, (value, failure) in pinned.items():
        _require_equal(commands, memory.arguments[position], value, failure)
    Recording(program.steps, devices, memory, None)
    for result, position in updates.items():
        if (new := program.results[result]).memory.kind is Kind.TEMPORARY:
            places = memory.arguments[position], memory.address(new.memory)
            commands.call(commands.symbol(COPY), *places, new.nbytes, on_failure=Raise())
    shapes = [n for y in program.results[:outputs] for n in y.shape]
    extents = int(commands.data([memory.arena_bytes, *shapes]).constant) // WORD
    return Recorded(commands, commands.words(0), memory.symbolic, extents)
