"""Where a program's storages lie when its caller owns the arguments, the results and the state."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.backends.driver.allocation import Allocation
from graphc.backends.ir.commands import WORD, CommandList, Operand
from graphc.backends.ir.program.steps import Program
from graphc.backends.ir.program.storage import Kind, Storage, Symbolic
from graphc.backends.ir.routine import ARENA, FIRST_POINTER, STATE
from graphc.backends.ir.sizes import Size, ceil_div
from graphc.backends.machine import Machines, Place

_CACHE_LINE = 64


class CallersMemory:
    """The program's last arguments are its states, and its first results are its ``outputs``."""

    def __init__(
        self, program: Program, machines: Machines, state_starts: Sequence[int], outputs: int
    ) -> None:
        self.commands, self.allocation = CommandList(), Allocation(program, machines)
        self.inputs = len(program.arguments) - len(state_starts)
        self.commands.registers = FIRST_POINTER + self.inputs + outputs
        given = *program.arguments[: self.inputs], *program.results[:outputs]
        self.places = {x.memory: Operand(FIRST_POINTER + k) for k, x in enumerate(given)}
        self.arguments = [Operand(FIRST_POINTER + k) for k in range(self.inputs)]
        self.arguments += [Operand(STATE, start) for start in state_starts]
        pairs = zip(program.arguments, self.arguments)
        self.places |= {x.memory: place for x, place in pairs if x.memory.kind is Kind.ARGUMENT}
        self.arena_bytes: Size = self.allocation.arenas[Place.HOST].nbytes
        self.symbolic: dict[int, Symbolic] = {}
        """The constants that follow from sizes, by the byte of the words at which each starts."""

    def _new_place(self, storage: Storage) -> Operand:
        if isinstance(storage.elements, np.ndarray):
            return self.commands.symbol(storage.elements)
        if storage.elements is not None:
            nbytes = len(storage.elements.values) * storage.elements.dtype.itemsize
            place = self.commands.data([0] * -(-nbytes // WORD))
            self.symbolic[int(place.constant)] = storage.elements
            return place
        if (start := self.allocation.start(storage)) is None:
            start = self.arena_bytes
            self.arena_bytes += ceil_div(storage.nbytes, _CACHE_LINE) * _CACHE_LINE
        return Operand(ARENA, start)

    def address(self, storage: Storage) -> Operand:
        if storage not in self.places:
            self.places[storage] = self._new_place(storage)
        return self.places[storage]
