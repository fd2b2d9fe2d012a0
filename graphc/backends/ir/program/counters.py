"""Offsets that move with the steps of a ``Repeat``."""

from __future__ import annotations

from dataclasses import dataclass

from graphc.backends.ir.sizes import Size


class Counter:
    """Counts one loop's steps from 0."""


@dataclass(frozen=True)
class Phase:
    """``(counter + shift) % period``: the row of a stack, or of a ring, that a step is at."""

    counter: Counter
    period: Size
    shift: Size = 0


@dataclass(frozen=True)
class Moving:
    """An offset: ``base``, and each phase times its stride. It stands where a ``Size`` does."""

    base: Size
    phases: tuple[Phase, ...]
    strides: tuple[Size, ...]

    def __add__(self, other: Size | Moving) -> Moving:
        if not isinstance(other, Moving):
            return Moving(self.base + other, self.phases, self.strides)
        return Moving(
            self.base + other.base, self.phases + other.phases, self.strides + other.strides
        )

    def __mul__(self, factor: int) -> Moving:
        return Moving(self.base * factor, self.phases, tuple(s * factor for s in self.strides))

    __radd__, __rmul__ = __add__, __mul__
