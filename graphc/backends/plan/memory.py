"""Values as a plan sees them: a layout in a storage that will exist when the plan runs."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.backends.strided import Strided

CHEAPER_TO_COPY = 1 << 14
"""Up to so many bytes, copying an array is quicker than showing it to OpenCL."""


class Kind(enum.Enum):
    ARGUMENT = "comes with each call"
    CONSTANT = "is known now"
    TEMPORARY = "is made by the plan"
    POSITIONS = "holds, at each position, that position; kernels compute it"


@dataclass(eq=False)
class Storage:
    kind: Kind
    nbytes: int
    on_device: bool = False
    source: Any = None
    """An argument's name, or a constant's flat array."""
    whole: Any = None
    """The value that an argument arrives as."""
    is_written: bool = False
    needs_own_buffer: bool = False
    """Whether OpenCL gets it without an offset."""

    @property
    def is_tiny(self) -> bool:
        """Whether kernels find it in the block of memory that the plan keeps for itself."""
        if self.on_device or self.needs_own_buffer or not 0 < self.nbytes <= CHEAPER_TO_COPY:
            return False
        if self.kind is Kind.ARGUMENT:
            return not self.is_written and self.whole.is_dense(self.whole.order())
        return self.kind is not Kind.POSITIONS


Value = Strided[Storage]


def known(value: Value) -> np.ndarray | None:
    """Return a value's elements, if they are known while planning."""
    return value.array_in(value.memory.source) if value.memory.kind is Kind.CONSTANT else None


def known_ints(values: Any) -> list[int]:
    return [int(value.array_in(value.memory.source)) for value in values]
