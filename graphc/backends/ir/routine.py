"""A routine: a function as data from which native code can run it, with no Python.

A call brings a block of state, the free sizes, and a pointer for each argument and result.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.commands import FIRST_FREE, Symbol
from graphc.backends.ir.kernel.nodes import Kernel

STATE, ARENA, FIRST_POINTER = range(FIRST_FREE, FIRST_FREE + 3)
"""The registers that a call fills in."""
RUN_TASKS, COPY = "run_tasks", "copy_bytes"
"""The functions of the runtime's that commands call."""
SIZES, BLANK_WORDS = "sizes", "blank_words"
"""The pointers that a sizing kernel reads. All its others are the words that it writes."""


class Status(enum.IntEnum):
    """What a call returns. Each fault that its kernels can meet has a number after these."""

    OK = 0
    BAD_SIZE = 1
    BAD_STATE = 2
    NO_MEMORY = 3
    BAD_PROCESSOR = 4


@dataclass(frozen=True)
class Case:
    """The command list for those of the free sizes that pass its guards."""

    words: np.ndarray
    registers: int
    symbols: Mapping[int, Symbol]
    extents: int
    """The position of the word with the arena's bytes. The results' shapes follow it."""
    statuses: Sequence[Sequence[int]]
    """For each handler, the status of each fault."""
    sizing: Kernel | None
    """It faults if the sizes fail a guard, and else copies the words and fills the sizes in."""


@dataclass(frozen=True)
class Routine:
    cases: Sequence[Case]
    bounds: Sequence[tuple[int, int]]
    """The least and the greatest value of each free size."""
    pointers: int
    result_axes: int
    state_tag: int
    """The first word of a block of state, or 0 if it takes none."""
