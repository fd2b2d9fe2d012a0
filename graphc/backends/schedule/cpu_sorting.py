"""Sorting short rows on a CPU, and selecting the smallest or largest elements of any row.

Both work on integer keys that are ordered as the elements are. Short runs are sorted by counting, in
vectors, the keys before each key, and are then merged. Hardly a branch depends on the data.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.dtypes import INDEX, INT32, INT64, DType, DTypeKind
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    any_lane,
    at_most,
    between,
    bitcast,
    broadcast,
    convert,
    count_up,
    equal,
    load,
    scoped,
    select,
)
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.machine import Machine
from graphc.backends.maths.floats import Constants, bits, like
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.loops import Parallelize

SIZES = _COUNT, _ROWS, LENGTH, PIECES, _SPAN, ROOM = tuple(
    map(ir.Var, ("count", "rows", "length", "pieces", "span", "room"))
)
"""Each row is cut into ``pieces``, and a task takes ``span`` of them.

It has two halves of ``room`` elements in ``keys`` and in ``order``.
"""
KEPT, BUCKETS = ir.Var("kept"), ir.Var("buckets")
TILE, WHICH, ROW, PIECE, _I, _J = map(ir.Var, ("tile", "which", "row", "piece", "i", "j"))
_SORTED, _START, _STOP = map(ir.Var, ("sorted", "start", "stop"))
_RUN = 64


def key_dtype(dtype: DType) -> DType:
    return INT64 if dtype.bits > 32 else INT32


def key_lanes(dtype: DType, machine: Machine) -> int:
    return min(machine.register_bytes // key_dtype(dtype).itemsize, machine.lane_limit)


def key_of(x: ir.Expression) -> ir.Expression:
    """Both zeros have one key, and every nan has the largest."""
    dtype = key_dtype(own := x.type.dtype)
    if own.is_float:
        size = bitcast(bits(x) & Constants(x).MAGNITUDE, dtype)
        signed = select(bitcast(x, dtype) < 0, -size, size)
        return select(equal(x, x), signed, Constants(x).MAGNITUDE)
    if own.kind is DTypeKind.UNSIGNED and own.bits == dtype.bits:
        return bitcast(x ^ 1 << dtype.bits - 1, dtype)
    return convert(x, dtype)


def _one_if(condition: ir.Expression, kind: ir.ValueType = ir.INDEX) -> ir.Expression:
    return select(condition, ir.literal(1, kind), 0)


@dataclass(frozen=True)
class _Sorter:
    """Writes the code that sorts a task's keys, together with their positions in the row."""

    dtype: DType
    """Of the keys."""
    lanes: int

    def vector(self, at: ir.Load) -> ir.Load:
        ramp = ir.Ramp(ir.Literal(1), None, ir.ValueType(INDEX, self.lanes))
        return load(at.pointer, at.index, ramp)

    def key(self, i: ir.Operand) -> ir.Load:
        return load(ir.Pointer("keys", self.dtype), TILE * 2 * ROOM + i)

    def position(self, i: ir.Operand) -> ir.Load:
        return load(ir.Pointer("order", INT64), TILE * 2 * ROOM + i)

    def _move(self, target: ir.Expression, source: ir.Expression) -> ir.Block:
        return tuple(ir.Store(at(target), at(source)) for at in (self.key, self.position))

    def _ranked(self) -> ir.Statement:
        """Sort a run from the first half into the second. Lanes past its end are not used."""
        kind = ir.ValueType(self.dtype, self.lanes)
        ranks = ir.Pointer("ranks", self.dtype, ir.Space.PRIVATE, self.lanes)
        own, rank, last = ir.Var("own", kind), ir.Var("rank", kind), ir.Var("last")
        other = broadcast(self.key(_J), self.lanes)
        numbers = convert(ir.Ramp(ir.Literal(1), None, kind.of(INDEX)), self.dtype)
        is_earlier = broadcast(convert(_J - _I, self.dtype), self.lanes) < numbers

        def counting(start: ir.Expression, stop: ir.Expression, test: ir.Expression) -> ir.For:
            return between(_J, start, stop, ir.Assign(rank, rank + _one_if(test, kind)))

        place = ir.Var("place")
        found = ROOM + _START + convert(load(ranks, _J - _I), INDEX)
        return between(
            _I,
            _START,
            _STOP,
            ir.Let(own, self.vector(self.key(_I))),
            ir.Let(last, at_most(_I + self.lanes, _STOP)),
            ir.Declare(rank, ir.literal(0, kind)),
            counting(_START, _I, other <= own),
            counting(_I, last, (other < own) | (equal(other, own) & is_earlier)),
            counting(last, _STOP, other < own),
            ir.Store(self.vector(load(ranks, 0)), rank),
            between(_J, _I, last, ir.Let(place, found), *self._move(place, _J)),
            by=self.lanes,
        )

    def _merged(self, middle: ir.Var) -> Iterator[ir.Statement]:
        """Merge two neighbouring runs into the other half.

        One merge goes up from the smallest keys and one down from the largest, so that neither
        waits for the other's loads. Neither can run out within the length of the shorter run.
        """
        low, high, low_end, high_end, goal = map(
            ir.Var, ("low", "high", "low_end", "high_end", "goal")
        )
        taken, source = ir.Var("taken"), ir.Var("source")

        def upward(target: ir.Expression, is_high: ir.Expression) -> ir.Statement:
            choice = ir.Let(taken, _one_if(is_high)), ir.Let(source, low + ((high - low) & -taken))
            advance = ir.Assign(low, low + 1 - taken), ir.Assign(high, high + taken)
            return scoped((*choice, *self._move(target, source), *advance))

        downward = (
            ir.Let(taken, _one_if(self.key(high_end) < self.key(low_end))),
            ir.Let(source, high_end + ((low_end - high_end) & -taken)),
            *self._move(goal + _STOP - 1 - _I, source),
            ir.Assign(low_end, low_end - taken),
            ir.Assign(high_end, high_end - 1 + taken),
        )
        ends = {low: _START, high: middle, low_end: middle - 1, high_end: _STOP - 1}
        yield from (ir.Declare(var, _SORTED + at) for var, at in ends.items())
        yield ir.Let(goal, ROOM - _SORTED)
        shorter, is_less = _STOP - middle, self.key(high) < self.key(low)
        yield between(_I, 0, shorter, upward(goal + _START + _I, is_less), scoped(downward))
        is_high = (high <= high_end) & ((low > low_end) | is_less)
        yield between(_I, _START + shorter, middle, upward(goal + _I, is_high))

    def sort(self, length: ir.Expression) -> ir.Statement:
        """Sort the start of the first half. ``sorted`` then says in which half the result lies."""
        run, middle = ir.Var("run"), ir.Var("middle")

        def runs(size: ir.Operand, *body: ir.Statement) -> ir.For:
            stop = ir.Let(_STOP, at_most(_START + size, length))
            return between(_START, 0, length, stop, *body, by=size)

        merges = runs(2 * run, ir.Let(middle, at_most(_START + run, _STOP)), *self._merged(middle))
        advance = ir.Assign(_SORTED, ROOM - _SORTED), ir.Assign(run, 2 * run)
        start = ir.Assign(_SORTED, ROOM), ir.Declare(run, ir.Literal(_RUN))
        passes = ir.While(run < length, (merges, *advance))
        return scoped((runs(_RUN, self._ranked()), *start, passes))


def for_pieces(*body: ir.Statement) -> ir.Kernel:
    """Make the kernel whose tasks run ``body`` for each of their pieces."""
    number, line = ir.Var("number"), ir.Var("line")
    start = (
        ir.Let(line, number / PIECES),
        ir.Let(PIECE, number - line * PIECES),
        ir.Let(WHICH, line / _ROWS),
        ir.Let(ROW, line - WHICH * _ROWS),
    )
    first, total = TILE * _SPAN, _COUNT * _ROWS * PIECES
    pieces = between(number, first, at_most(first + _SPAN, total), *start, *body)
    tasks = count_up(TILE, (total + _SPAN - 1) / _SPAN, (pieces,))
    return apply_all(with_parameters(ir.Kernel((), (), (tasks,))), [Parallelize((TILE,))])


@functools.cache
def sort_kernel(dtype: DType, lanes: int, gives_order: bool) -> ir.Kernel:
    """It writes the rows of ``x`` in order to ``result``, or else their elements' positions."""
    sorter, x = _Sorter(key_dtype(dtype), lanes), Matrices("x", dtype, WHICH)
    result, found = Matrices("result", INT64 if gives_order else dtype, WHICH), ir.Var("found")
    fill = (
        ir.Store(sorter.key(_I), key_of(x.at(ROW, _I))),
        ir.Store(sorter.position(_I), convert(_I, INT64)),
    )
    write = (
        ir.Let(found, convert(sorter.position(_SORTED + _I), INDEX)),
        ir.Store(result.at(ROW, _I), convert(found, INT64) if gives_order else x.at(ROW, found)),
    )
    return for_pieces(
        ir.Declare(_SORTED, ROOM),
        count_up(_I, LENGTH, fill),
        sorter.sort(LENGTH),
        count_up(_I, LENGTH, write),
    )


@functools.cache
def selection_kernel(dtype: DType, lanes: int, is_largest: bool, has_origins: bool) -> ir.Kernel:
    """It finds the ``kept`` first or last elements of each piece of each dense row, once sorted.

    They go to ``values``, and their positions, or what ``origins`` has there, go to ``result``.

    A piece is dealt out to ``buckets``, a multiple of ``lanes``, and each bucket's best key is found.
    The ``kept``-th best of those bounds the keys that are wanted, and few others pass that bound.
    The largest are the smallest by inverted keys, of the piece read backwards.
    """
    sorter, x = _Sorter(key_dtype(dtype), lanes), Matrices("x", dtype, WHICH)
    kind, result = ir.ValueType(sorter.dtype), Matrices("result", INT64, WHICH)
    key, bound = ir.Var("key", kind), ir.Var("bound", kind)
    keys = ir.Var("some_keys", ir.ValueType(sorter.dtype, lanes))
    first, length, found, ties, place = map(
        ir.Var, ("first", "own_length", "found", "ties", "place")
    )

    def key_at(at: ir.Load) -> ir.Expression:
        return ~key_of(at) if is_largest else key_of(at)

    def scanned(i: ir.Expression, width: int) -> ir.Expression:
        return first + (length - width - i if is_largest else i)

    best = sorter.vector(sorter.key(_J))
    worst = like(keys, (1 << sorter.dtype.bits - 1) - 1)
    dealt = ir.Let(keys, key_at(sorter.vector(x.in_row(ROW, first + _I + _J))))
    deal = between(_J, 0, BUCKETS, dealt, ir.Store(best, at_most(keys, best)), by=lanes)
    # Of the keys that equal the bound, only the first ``kept`` can be wanted.
    consider = (
        ir.Let(key, key_at(x.in_row(ROW, scanned(_J, 1)))),
        ir.Store(sorter.key(found), key),
        ir.Store(sorter.position(found), convert(scanned(_J, 1), INT64)),
        ir.Assign(found, found + _one_if((key < bound) | (equal(key, bound) & (ties < KEPT)))),
        ir.Assign(ties, ties + _one_if(equal(key, bound))),
    )
    limit, whole = broadcast(bound, lanes), length & -lanes
    sift = (
        ir.Let(keys, key_at(sorter.vector(x.in_row(ROW, scanned(_I, lanes))))),
        ir.If(any_lane(keys <= limit), (between(_J, _I, _I + lanes, *consider),)),
    )
    target = PIECE * KEPT + (KEPT - 1 - _I if is_largest else _I)
    origin = (
        Matrices("origins", INT64, WHICH).at(ROW, place) if has_origins else convert(place, INT64)
    )
    write = (
        ir.Let(place, convert(sorter.position(_SORTED + _I), INDEX)),
        ir.Store(result.at(ROW, target), origin),
        ir.Store(Matrices("values", dtype, WHICH).at(ROW, target), x.in_row(ROW, place)),
    )
    return for_pieces(
        ir.Let(first, PIECE * LENGTH / PIECES),
        ir.Let(length, (PIECE + 1) * LENGTH / PIECES - first),
        ir.Declare(_SORTED, ROOM),
        between(_J, 0, BUCKETS, ir.Store(best, worst), by=lanes),
        between(_I, 0, length - BUCKETS + 1, deal, by=BUCKETS),
        sorter.sort(BUCKETS),
        ir.Let(bound, sorter.key(_SORTED + KEPT - 1)),
        *[ir.Declare(var, ir.Literal(0)) for var in (found, ties)],
        between(_I, 0, whole, *sift, by=lanes),
        between(_J, whole, length, *consider),
        sorter.sort(found),
        between(_I, 0, KEPT, *write),
    )
