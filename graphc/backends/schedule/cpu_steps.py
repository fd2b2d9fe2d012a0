"""The choices in a CPU's schedule, and the transforms that carry them out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel.nodes import LANE, Literal, Var
from graphc.backends.schedule.cpu_jamming import MOST_WIDENED, Jam
from graphc.backends.schedule.cpu_transposes import Transposed
from graphc.backends.schedule.signature import Signature, index_along
from graphc.backends.schedule.tiling import Schedule
from graphc.backends.schedule.transforms.base import Transform
from graphc.backends.schedule.transforms.caches import (
    FetchAhead,
    FetchInRuns,
    FetchLater,
    FetchNextBand,
    Stream,
)
from graphc.backends.schedule.transforms.interleaving import Interleave
from graphc.backends.schedule.transforms.loops import Parallelize, Reorder, Split, SplitCyclic
from graphc.backends.schedule.transforms.placement import Hoist
from graphc.backends.schedule.transforms.registers import FuseMultiplyAdd, UnrollAndJam, WidenOnce
from graphc.backends.schedule.transforms.totals import KeepInRegisters, Privatize
from graphc.backends.schedule.transforms.transposing import SIDE, TransposeViaPrivate
from graphc.backends.schedule.transforms.vectors import Tail, Vectorize

HIDES_MASKS = 150
"""Beside a body of this cost, masking every vector costs less than building it twice."""
_FETCH_DISTANCE = 4096
_FETCH_BLOCK = 1 << 15
STREAMS, _BAND, BAND_ROWS = Var("streams"), Var("band"), Var("band_rows")
ROWS_AHEAD = Var("rows_ahead")


def _tile(axis: int) -> Var:
    return Var(f"tile{axis}")


def span_along(axis: int) -> Var:
    return Var(f"span{axis}")


def count_along(axis: int) -> Var:
    return Var(f"tiles{axis}")


@dataclass(frozen=True)
class CpuSchedule(Schedule):
    """The ``tiled`` axes are cut up, one tile to a task, each with its own partial totals."""

    tiled: tuple[int, ...]
    line_bytes: int
    steps_back: bool = False
    """Whether the last vector ends with the axis, so that it too is whole."""
    banded: int | None = None
    """An outer axis that is taken a band at a time, with the steps of a band inside the vector's."""
    is_cyclic: bool = False
    """Whether a band's rows lie far apart, which is quicker from memory while they are few and long."""
    may_stream: bool = False
    fetch_runs: int = 1
    fetches: bool = True
    jammed: Jam | None = None
    contracts: bool = False
    transposed: Transposed | None = None

    def transforms(self, signature: Signature) -> list[Transform]:
        steps = [*self.first_steps(signature), *self._tasks(signature), Hoist()]
        if self.vector is not None:
            steps += self._vectors(signature, self.vector)
        if self.jammed:
            steps += [UnrollAndJam(index_along(self.jammed.axis), self.jammed.rows)]
            steps += [WidenOnce(MOST_WIDENED)] * self.jammed.widens_once
        steps += [KeepInRegisters()] * bool(signature.partial)
        return steps + [FuseMultiplyAdd()] * self.contracts + self.last_steps()

    def _tasks(self, signature: Signature) -> Iterator[Transform]:
        tiles, order = [_tile(axis) for axis in self.tiled], [*map(index_along, self.outer)]
        yield from (
            Split(index_along(k), _tile(k), span_along(k), count_along(k)) for k in self.tiled
        )
        if self.banded is not None:
            yield (SplitCyclic if self.is_cyclic else Split)(order[-2], _BAND, BAND_ROWS)
            order[-2:] = _BAND, order[-1], order[-2]
        if len(order) > 1:
            yield Reorder((*tiles, *order))
        if list(self.inner) != sorted(self.inner):
            yield Reorder(tuple(map(index_along, self.inner)))
        for y, result in signature.stores:
            axes = signature.partial.get(y, frozenset())
            for axis in sorted(axes & set(self.tiled)):
                yield Privatize(result.pointer, _tile(axis), result.parameter("s", axis))
            if self.vector in axes:
                yield Privatize(result.pointer, LANE, Literal(1))
        if tiles:
            yield Parallelize(tuple(tiles))
        if self.transposed:
            pointers = tuple(signature.accesses[k].pointer for k in self.transposed.operands)
            yield TransposeViaPrivate(
                pointers, order[-2], order[-1], self.transposed.register_bytes
            )

    def _vectors(self, signature: Signature, vector: int) -> Iterator[Transform]:
        lanes_are_rows = vector in self.outer and not signature.partial
        can_repeat = not signature.overwrites and (not signature.folds or lanes_are_rows)
        masked = Tail.MERGED if signature.body.cost > HIDES_MASKS else Tail.MASKED
        tail = Tail.REPEATED if can_repeat else masked
        yield Vectorize(index_along(vector), self.lanes, tail if self.steps_back else Tail.SHORT)
        for number in (number for number, axis in signature.pairs if axis == vector):
            yield Interleave(*[x.pointer for x in signature.accesses[number : number + 2]])
        if vector == (*self.outer, *self.inner)[-1] and self.fetches:
            yield from self._fetches(signature, vector)
        if self.may_stream:
            yield Stream(STREAMS)

    def _fetches(self, signature: Signature, vector: int) -> Iterator[Transform]:
        """Fetch what the kernel passes through once. Results matter only between passes."""
        swept = [
            access
            for access in signature.accesses
            if len(access.axes) == signature.rank and access.strides[vector] == 1
        ]
        pointers = tuple(
            access.pointer
            for access in swept
            if access.number < signature.body.nin or (self.inner and not access.overwrites)
            if not access.jumps and not access.is_positions
        )
        if self.transposed:
            dense = tuple(x.pointer for x in swept if not x.is_positions)
            yield FetchLater(dense, self.line_bytes, index_along(vector), Literal(SIDE))
        elif pointers and self.banded is not None and not self.is_cyclic:
            axes = index_along(self.banded), index_along(vector)
            yield FetchNextBand(pointers, self.line_bytes, *axes, BAND_ROWS, self.lanes)
        elif pointers and self.banded is not None:
            yield FetchLater(pointers, self.line_bytes, index_along(self.banded), ROWS_AHEAD)
        elif pointers and len(swept) == 1 and not self.jammed and self.fetch_runs > 1:
            yield FetchInRuns(pointers, self.line_bytes, _FETCH_BLOCK, self.fetch_runs)
        elif pointers:
            runs = self.jammed.rows if self.jammed else 1
            yield FetchAhead(pointers, self.line_bytes, _FETCH_DISTANCE // runs)
