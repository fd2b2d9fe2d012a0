"""The memory that a call works in on the host: a frame for its command list, and an arena."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from graphc.backends.ir.commands import SCRATCH_BYTES, WORD
from graphc.pool import pooled_empty, reserved

KEPT_BYTES = 1 << 18
"""A larger arena comes from the pool at each call."""
_ROUNDED_BYTES, _FEWEST_REGISTERS = 1 << 23, 1 << 12
_BYTE = np.dtype("uint8")


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def pooled_arena(nbytes: int) -> np.ndarray:
    """With few different sizes, a new shape seldom meets pages that were never touched."""
    return pooled_empty((_power_of_two(nbytes) if nbytes < _ROUNDED_BYTES else nbytes,), _BYTE)


class Workspaces(NamedTuple):
    """A call takes an idle pair of a frame and an arena, or makes one, so it needs no lock."""

    registers: int
    idle: list[tuple[np.ndarray, np.ndarray]]

    def new(self) -> tuple[np.ndarray, np.ndarray]:
        memory = reserved(SCRATCH_BYTES + WORD * self.registers + KEPT_BYTES)
        return memory[SCRATCH_BYTES:-KEPT_BYTES].view("int64"), memory[-KEPT_BYTES:]


@functools.cache
def _workspaces(registers: int) -> Workspaces:
    return Workspaces(registers, [])


def workspaces(registers: int) -> Workspaces:
    """Return those that all programs with up to about so many registers share."""
    return _workspaces(max(_power_of_two(registers), _FEWEST_REGISTERS))
