"""Bitonic networks, which sort and merge a few vectors in registers with no branch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from graphc.backends.ir.dtypes import INDEX
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import convert, equal, select, unequal

Records = tuple[ir.Expression, ...]
"""A vector of integer keys, and perhaps one of positions, which decide between equal keys."""


def lane_numbers(kind: ir.ValueType) -> ir.Expression:
    return convert(ir.Ramp(ir.Literal(1), None, kind.of(INDEX)), kind.dtype)


def is_before(a: Records, b: Records) -> ir.Expression:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | (equal(a[0], b[0]) & (a[1] < b[1]))


def shuffled(x: Records, distance: int) -> Records:
    return tuple(ir.ShuffleXor(part, distance, part.type) for part in x) if distance else x


class Network:
    """Collects the ``statements`` that reorder the elements of some ``vectors``."""

    def __init__(self, vectors: Sequence[Records]) -> None:
        self.statements: list[ir.Statement] = []
        self._numbers = itertools.count()
        self.vectors = [self._named(x) for x in vectors]
        self._kind = vectors[0][0].type
        self._size = len(vectors) * self._kind.lanes

    def _named(self, values: Iterable[ir.Expression]) -> Records:
        lets = [ir.Let(ir.Var(f"wire{next(self._numbers)}", x.type), x) for x in values]
        self.statements += lets
        return tuple(let.var for let in lets)

    def _chosen(self, condition: ir.Expression, a: Records, b: Records) -> Records:
        return self._named(select(condition, *sides) for sides in zip(a, b))

    def _ordered(self, a: Records, b: Records) -> tuple[Records, Records]:
        (swaps,) = self._named([is_before(b, a)])
        return self._chosen(swaps, b, a), self._chosen(swaps, a, b)

    def _within(self, own: Records, distance: int) -> Records:
        other = self._named(shuffled(own, distance))
        is_upper = unequal(lane_numbers(self._kind) & 1 << distance.bit_length() - 1, 0)
        if len(own) == 1:  # a minimum and a maximum are an instruction each
            return self._chosen(is_upper, *reversed(self._ordered(own, other)))
        (swaps,) = self._named([is_before(other, own) ^ is_upper])
        return self._chosen(swaps, other, own)

    def _compare(self, distance: int) -> None:
        """Put each element ``k`` in order with the element ``k ^ distance``.

        A vector whose lanes are reversed for this stays so, which the later stages do not mind.
        """
        vectors, (across, within) = self.vectors, divmod(distance, self._kind.lanes)
        for k in range(len(vectors)):
            if not across:
                vectors[k] = self._within(vectors[k], within)
            elif k < k ^ across:
                other = self._named(shuffled(vectors[k ^ across], within))
                vectors[k], vectors[k ^ across] = self._ordered(vectors[k], other)

    def _merge_into(self, size: int) -> None:
        self._compare(size - 1)
        for power in reversed(range(size.bit_length() - 2)):
            self._compare(1 << power)

    def merge(self) -> Network:
        """Sort the elements, given that each half of them is sorted."""
        self._merge_into(self._size)
        return self

    def sort(self) -> Network:
        for power in range(1, self._size.bit_length()):
            self._merge_into(1 << power)
        return self
