"""Offsets that move while a program runs."""

from __future__ import annotations

from dataclasses import dataclass

from graphc.backends.ir.sizes import Size, identity


class Counter:
    """Counts one loop's steps from 0, or holds the index that a ``Read`` has found."""


@dataclass(frozen=True)
class Phase:
    """The row ``counter + shift``. The counter stays below ``period``, or in a ring wraps there."""

    counter: Counter
    period: Size
    shift: Size = 0
    is_ring: bool = False

    @property
    def key(self) -> object:
        return self.counter, identity(self.period), identity(self.shift), self.is_ring


@dataclass(frozen=True)
class Moving:
    """An offset: ``base``, and each phase times its stride. It stands where a ``Size`` does."""

    base: Size
    phases: tuple[Phase, ...]
    strides: tuple[Size, ...]

    @property
    def key(self) -> tuple[object, ...]:
        return identity(self.base), *[x.key for x in self.phases], *map(identity, self.strides)

    def __add__(self, other: Size | Moving) -> Moving:
        if not isinstance(other, Moving):
            return Moving(self.base + other, self.phases, self.strides)
        return Moving(
            self.base + other.base, self.phases + other.phases, self.strides + other.strides
        )

    def __mul__(self, factor: int) -> Moving:
        return Moving(self.base * factor, self.phases, tuple(s * factor for s in self.strides))

    __radd__, __rmul__ = __add__, __mul__
