"""A command list: what one call does, as words that native code replays.

The words are the same in every call at one layout. All that differs, such as the arguments'
addresses and the counters of loops, is in a frame of registers that the caller owns.

A command is its opcode, its length in words, a target, and two words for each operand.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.sizes import Size

WORD = 8
MOST_OPERANDS = 10
STATUS, ZERO, WORDS, FRAME, POSITION, FIRST_FREE = range(6)
"""The registers that every frame has: what the last call returned or a kernel's fault, 0, the
address of the words, that of the frame, and where a list that has stopped goes on."""
RELEASES_GIL, FIRST_COMMAND, ARGUMENT_REGISTERS, _HEADER = range(4)
"""The first words: a flag, and the positions of the commands and of a table of registers."""
SCRATCH_BYTES = 1 << 22
"""So much memory lies below a frame, for the large private arrays of kernels."""


class Opcode(enum.IntEnum):
    END = 0
    CALL = 1
    """Call a C function. If it returns other than 0, stop for the handler that the target names."""
    STOP = 2
    JUMP_IF_LESS = 3
    MULTIPLY_ADD = 4
    REMAINDER = 5
    LOAD = 6
    LOAD_BYTE = 7
    STORE = 8
    ATOMIC_ADD = 9
    READ_CLOCK = 10


@dataclass(frozen=True, eq=False, slots=True)
class Operand:
    """The value of a register, plus a constant."""

    register: int
    constant: Size = 0

    def __add__(self, other: Size) -> Operand:
        return Operand(self.register, self.constant + other)

    @property
    def is_constant(self) -> bool:
        return self.register == ZERO


Value = Operand | Size
SCRATCH = Operand(FRAME, -SCRATCH_BYTES)


def operand(value: Value) -> Operand:
    return value if isinstance(value, Operand) else Operand(ZERO, value)


class Stop(NamedTuple):
    """The state of a command list that has returned to Python before its end."""

    words: np.ndarray
    frame: np.ndarray
    arguments: Sequence[object]

    @property
    def status(self) -> int:
        return int(self.frame[STATUS])

    def read(self, address: Operand, count: int) -> list[int]:
        """Return some words that ``CommandList.data`` has placed."""
        return self.words[address.constant // WORD :][:count].tolist()


Handler = Callable[[Stop], object]
"""If it does not raise, the list goes on."""


Symbol = Kernel | np.ndarray | str
"""Code, constant data, or the name of a function of the runtime's."""


class Label:
    position = 0


_Section = list[Size | Label]


class CommandList:
    """Records commands. Sizes among them stay terms, so one recording serves many layouts."""

    def __init__(self) -> None:
        self.registers, self.arguments = FIRST_FREE, list[int]()
        self.handlers = list[Handler]()
        self.symbols: dict[int, Symbol] = {}
        """By the registers that a linker is to put their addresses in."""
        self._symbol_registers: dict[object, Operand] = {}
        self._data: list[Size] = [0] * _HEADER
        self._start, self._section = _Section(), _Section()
        self._parts: list[_Section | Label] = [self._start, self._section]
        self._preheader: _Section | None = None

    def register(self) -> Operand:
        self.registers += 1
        return Operand(self.registers - 1)

    def argument(self) -> Operand:
        """Return the register that gets the next argument: an array's address, or an integer."""
        self.arguments.append((register := self.register()).register)
        return register

    def symbol(self, symbol: Symbol) -> Operand:
        """Return the register with an address that is not known until the list is linked."""
        if (key := symbol if isinstance(symbol, str) else id(symbol)) not in self._symbol_registers:
            self._symbol_registers[key] = register = self.register()
            self.symbols[register.register] = symbol
        return self._symbol_registers[key]

    def variable(self, value: Value) -> Operand:
        """Return a register that holds this value when the list starts."""
        with self._adding_to(self._start):
            return self.assign(self.register(), value)

    def data(self, words: Sequence[Size]) -> Operand:
        """Place some words, and return their address."""
        self._data += words
        return Operand(WORDS, WORD * (len(self._data) - len(words)))

    @staticmethod
    def address_of(register: Operand) -> Operand:
        return Operand(FRAME, WORD * register.register)

    def _add(self, opcode: Opcode, target: int, *values: Value | Label) -> None:
        self._section += opcode.value, 3 + 2 * len(values), target
        for x in values:
            self._section += (x.register, x.constant) if isinstance(x, Operand) else (ZERO, x)

    def _compute(self, opcode: Opcode, *values: Value, into: Operand | None = None) -> Operand:
        self._add(opcode, (target := into or self.register()).register, *values)
        return target

    def multiply_add(self, a: Value, b: Value, c: Value) -> Operand:
        return self._compute(Opcode.MULTIPLY_ADD, a, b, c)

    def add(self, a: Operand, b: Operand) -> Operand:
        """Return a sum, which takes a command only if neither is a constant."""
        if a.is_constant or b.is_constant:
            return Operand(b.register if a.is_constant else a.register, a.constant + b.constant)
        return self.multiply_add(a, 1, b)

    def assign(self, register: Operand, value: Value) -> Operand:
        return self._compute(Opcode.MULTIPLY_ADD, 0, 0, value, into=register)

    def remainder(self, a: Value, b: Value) -> Operand:
        return self._compute(Opcode.REMAINDER, a, b)

    def load(self, address: Value) -> Operand:
        return self._compute(Opcode.LOAD, address)

    def load_byte(self, address: Value) -> Operand:
        return self._compute(Opcode.LOAD_BYTE, address)

    def store(self, address: Value, value: Value) -> None:
        self._add(Opcode.STORE, 0, address, value)

    def atomic_add(self, address: Value, amount: Value) -> None:
        self._add(Opcode.ATOMIC_ADD, 0, address, amount)

    def read_clock(self) -> Operand:
        """Return the processor's count of ticks."""
        return self._compute(Opcode.READ_CLOCK)

    def call(self, function: Value, *arguments: Value, on_failure: Handler) -> None:
        self.handlers.append(on_failure)
        self._add(Opcode.CALL, len(self.handlers), function, *arguments)

    def stop(self, handler: Handler) -> None:
        """Return to Python, which runs the handler and then resumes."""
        self.handlers.append(handler)
        self._add(Opcode.STOP, len(self.handlers))

    def jump_if_less(self, a: Value, b: Value, destination: Label | Operand) -> None:
        self._add(Opcode.JUMP_IF_LESS, 0, a, b, destination)

    def jump(self, destination: Label | Operand) -> None:
        self.jump_if_less(0, 1, destination)

    def place(self, label: Label) -> None:
        self._section = _Section()
        self._parts += label, self._section

    @contextlib.contextmanager
    def if_less(self, a: Value, b: Value) -> Iterator[None]:
        self.jump_if_less(b, a + 1, end := Label())
        yield
        self.place(end)

    @contextlib.contextmanager
    def loop(self, end: Value, step: Size = 1) -> Iterator[tuple[Operand, Label]]:
        """Count from 0, for at least one step. Yield the counter, and the label after the loop."""
        outside, top, after = self._preheader, Label(), Label()
        counter = self.assign(self.register(), 0)
        self._preheader = self._section if outside is None else outside
        self.place(top)
        yield counter, after
        self.assign(counter, counter + step)
        self.jump_if_less(counter, end, top)
        self.place(after)
        self._preheader = outside

    def subroutine(self, record: Callable[[], None]) -> Callable[[], None]:
        """Record some commands once, and return a function that records a call of them."""
        entry, end, link = Label(), Label(), self.register()
        self.jump(end)
        self.place(entry)
        record()
        self.jump(link)
        self.place(end)

        def call() -> None:
            self._add(Opcode.MULTIPLY_ADD, link.register, 0, 0, back := Label())
            self.jump(entry)
            self.place(back)

        return call

    def hoisted(self) -> contextlib.AbstractContextManager[None]:
        """Record commands that run once, before any loop that is being recorded."""
        return self._adding_to(self._section if self._preheader is None else self._preheader)

    @contextlib.contextmanager
    def _adding_to(self, section: _Section) -> Iterator[None]:
        current, self._section = self._section, section
        yield
        self._section = current

    def words(self, releases_gil: Size) -> list[Size]:
        """Return the finished list: its header, its data, and its commands."""
        header = {RELEASES_GIL: releases_gil, ARGUMENT_REGISTERS: len(self._data)}
        words: _Section = [*self._data, *self.arguments]
        header[FIRST_COMMAND] = len(words)
        for position, value in header.items():
            words[position] = value
        for part in self._parts:
            if isinstance(part, Label):
                part.position = len(words)
            else:
                words += part
        words += Opcode.END.value, 3, 0
        return [x.position if isinstance(x, Label) else x for x in words]
