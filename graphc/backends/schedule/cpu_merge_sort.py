"""A merge sort of long rows, in a CPU's vectors and on all of its cores.

A row is padded to whole blocks of a few vectors. A network sorts each block, and each pass then merges
neighbouring runs, a block at a time. A task owns a piece of the row in every pass. Once runs are longer
than a piece, a pass is a launch, and a task finds what belongs in its piece along the merge path.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphc.backends.ir.dtypes import INDEX, INT32, INT64, UINT32, UINT64, DType, DTypeKind
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    any_lane,
    at_least,
    at_most,
    between,
    bitcast,
    broadcast,
    convert,
    equal,
    load,
    scoped,
    select,
)
from graphc.backends.schedule.bitonic import Network, Records, is_before, lane_numbers, shuffled
from graphc.backends.schedule.cpu_sorting import (
    LENGTH,
    PIECE,
    PIECES,
    ROOM,
    ROW,
    TILE,
    WHICH,
    for_pieces,
    key_dtype,
    key_of,
)
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.sorting import search

SIZES = _PIECE_LENGTH, _FIRST_RUN, _LAST_RUN = tuple(
    map(ir.Var, ("piece_length", "first_run", "last_run"))
)
"""A launch makes runs of ``last_run`` from runs of ``first_run``, which is 0 for the unsorted row.

A piece is a whole row, or else a power of two in length.
"""
_HOME, _FIRST, _LAST, _RUN, _SORTED, _I = map(
    ir.Var, ("home", "first", "last", "run", "sorted", "i")
)
_START, _MIDDLE, _STOP, _LOW, _HIGH = map(
    ir.Var, ("start", "boundary", "stop", "in_low", "in_high")
)
_OWN_PIECE = (
    ir.Let(_FIRST, PIECE * _PIECE_LENGTH),
    ir.Let(_LAST, at_most(_FIRST + _PIECE_LENGTH, ROOM)),
)
_TREND, _TRENDS = ir.Var("trend"), Matrices("trends", INT32, WHICH)
_FALLS, _RISES = 1, 2
"""The bits of a trend. Equal neighbours count as rising."""
_NEGATIVE_NANS = {32: (1 << 23) - 1, 64: (1 << 52) - 1}


def _vector(at: ir.Load, lanes: int, count: ir.Expression | None) -> ir.Load:
    return load(at.pointer, at.index, ir.Ramp(ir.Literal(1), count, ir.ValueType(INDEX, lanes)))


def _flipped(x: ir.Expression) -> ir.Expression:
    """Reverse the order of the negative numbers."""
    bits = x.type.dtype.bits
    return x ^ (x >> bits - 1) & (1 << bits - 1) - 1


def _wrapped_sum(x: ir.Expression, amount: int) -> ir.Expression:
    dtype = x.type.dtype
    unsigned = bitcast(x, UINT64 if dtype.bits == 64 else UINT32)
    return bitcast(unsigned + amount % (1 << dtype.bits), dtype)


def _encoded(x: ir.Expression) -> ir.Expression:
    """Return a key that keeps every bit. The nans with a sign wrap around to the end."""
    if not (own := x.type.dtype).is_float:
        return key_of(x)
    return _wrapped_sum(_flipped(bitcast(x, key_dtype(own))), -_NEGATIVE_NANS[own.bits])


def _decoded(key: ir.Expression, own: DType) -> ir.Expression:
    if own.is_float:
        return bitcast(_flipped(_wrapped_sum(key, _NEGATIVE_NANS[own.bits])), own)
    if own.kind is DTypeKind.UNSIGNED and own.bits == key.type.dtype.bits:
        return bitcast(key, own) ^ 1 << own.bits - 1
    return convert(key, own)


@dataclass(frozen=True)
class MergeSort:
    """Writes the code that sorts elements of ``dtype``, perhaps together with their positions."""

    dtype: DType
    gives_order: bool
    keys: ir.ValueType
    """A vector of keys, and also one of positions."""
    vectors: int
    """In a block."""

    @property
    def block(self) -> int:
        return self.vectors * self.keys.lanes

    def _vector(self, at: ir.Load, count: ir.Expression | None = None) -> ir.Load:
        return _vector(at, self.keys.lanes, count)

    def _positions(self, i: ir.Expression) -> ir.Expression:
        return broadcast(convert(i, self.keys.dtype), self.keys.lanes) + lane_numbers(self.keys)

    def _key(self, i: ir.Expression, name: str = "keys") -> ir.Load:
        return load(ir.Pointer(name, self.keys.dtype), _HOME + i)

    def _records(self, i: ir.Expression) -> tuple[ir.Load, ...]:
        names = ("keys", "order")[: 1 + self.gives_order]
        return tuple(self._vector(self._key(i, name)) for name in names)

    def _block(self, i: ir.Expression) -> list[tuple[ir.Load, ...]]:
        return [self._records(i + k * self.keys.lanes) for k in range(self.vectors)]

    def _store(self, i: ir.Expression, block: Sequence[Records]) -> ir.Block:
        pairs = zip(self._block(i), block)
        return tuple(ir.Store(*pair) for at, x in pairs for pair in zip(at, x))

    def _sorted_blocks(self) -> Iterator[ir.Statement]:
        """Fill the piece's first half. The padding has the largest key and the last positions."""
        x, lanes = Matrices("x", self.dtype, WHICH), self.keys.lanes
        largest = ir.literal((1 << self.keys.dtype.bits - 1) - 1, self.keys)
        target, element = (
            self._vector(self._key(_I)),
            ir.Var("element", self.keys.of(self.dtype.loaded)),
        )
        key = convert(key_of(element) if self.gives_order else _encoded(element), self.keys.dtype)

        def fill(count: ir.Expression | None, value: ir.Expression) -> ir.Block:
            return ir.Let(element, self._vector(x.in_row(ROW, _I), count)), ir.Store(target, value)

        whole = at_most(LENGTH & -lanes, _LAST)
        is_inside = self._positions(_I) < broadcast(convert(LENGTH, self.keys.dtype), lanes)
        yield between(_I, _FIRST, whole, *fill(None, key), by=lanes)
        tail = fill(LENGTH - _I, select(is_inside, key, largest))
        yield between(
            _I, whole, _LAST, ir.If(_I < LENGTH, tail, (ir.Store(target, largest),)), by=lanes
        )
        starts = [_I + k * lanes for k in range(self.vectors)]
        block = [
            (self._vector(self._key(i)), *[self._positions(i)] * self.gives_order) for i in starts
        ]
        network = Network(block).sort()
        stores = self._store(_I, network.vectors)
        yield between(_I, _FIRST, _LAST, *network.statements, *stores, by=self.block)

    def _merge_path(self, begin: ir.Expression) -> Iterator[ir.Statement]:
        """Go to the last block of each run that a merge has taken when it writes at ``begin``."""
        block, taken, lows = self.block, ir.Var("taken"), ir.Var("lows")

        def is_taken(k: ir.Expression) -> ir.Expression:
            rival = self._key(_SORTED + _MIDDLE + (taken - 1 - k) * block)
            return self._key(_SORTED + _START + k * block) <= rival

        yield ir.Let(taken, (begin - _START) / block + 1)
        yield ir.Declare(lows, at_least(taken - (_STOP - _MIDDLE) / block, 0))
        yield scoped(search(lows, at_most(taken, (_MIDDLE - _START) / block), is_taken))
        yield ir.Assign(_LOW, _START + at_least(lows - 1, 0) * block)
        yield ir.Assign(_HIGH, _MIDDLE + at_least(taken - lows - 1, 0) * block)

    def _take(self, source: ir.Var) -> Iterator[ir.Statement]:
        """Take the next block of the run whose next key is the smaller."""
        step = ir.Var(f"{source.name}_step")
        low, high = (self._key(_SORTED + at_most(i, _STOP - 1)) for i in (_LOW, _HIGH))
        is_high = (_HIGH < _STOP) & ((_LOW >= _MIDDLE) | (high < low))
        yield ir.Let(step, select(is_high, ir.Literal(-1), 0))
        yield ir.Let(source, _SORTED + _LOW + ((_HIGH - _LOW) & step))
        yield ir.Assign(_LOW, _LOW + (~step & self.block))
        yield ir.Assign(_HIGH, _HIGH + (step & self.block))

    def _merged(self, begin: ir.Var) -> Iterator[ir.Statement]:
        """Write the merge of two runs to the other half, from ``begin`` to at most the piece's end.

        Each step merges the next block with the one that is held, and holds on to the larger half.
        """
        block, goal = self.block, ROOM - _SORTED
        opening, source, end = map(ir.Var, ("opening", "source", "end"))
        held = [
            tuple(ir.Var(f"held{k}_{j}", self.keys) for j in range(1 + self.gives_order))
            for k in range(self.vectors)
        ]
        following = self._block(source)

        def step(vectors: Sequence[Records]) -> ir.Block:
            # A merge that begins midway first writes a block that is not whole, and then writes over it.
            written = self._store(goal + at_least(_I, begin), vectors[: self.vectors])
            pairs = zip(held, vectors[self.vectors :])
            return *written, *[ir.Assign(*pair) for own, x in pairs for pair in zip(own, x)]

        yield ir.Let(_START, begin & -2 * _RUN)
        yield ir.Let(_MIDDLE, at_most(_START + _RUN, ROOM))
        yield ir.Let(_STOP, at_most(_MIDDLE + _RUN, ROOM))
        yield from (ir.Declare(_LOW, _START), ir.Declare(_HIGH, _MIDDLE))
        yield ir.If(begin > _START, tuple(self._merge_path(begin)))
        yield ir.Let(end, _LOW + _HIGH - _MIDDLE)
        yield from self._take(opening)
        for own, x in zip(held, self._block(opening)):
            yield from map(ir.Declare, own, x)
        network = Network([*held, *following]).merge()
        overlaps = any_lane(is_before(shuffled(following[0], self.keys.lanes - 1), held[-1]))
        merge = *network.statements, *step(network.vectors)
        either = ir.If(overlaps, merge, step([*held, *following]))
        stop = at_most(_STOP - block, _LAST)
        yield between(_I, end, stop, *self._take(source), either, by=block)
        yield ir.If(_STOP <= _LAST, self._store(goal + _STOP - block, held))

    def _results(self, value: ir.Expression) -> ir.Block:
        result = Matrices("result", INT64 if self.gives_order else self.dtype, WHICH)
        found, lanes = ir.Var("found", self.keys), self.keys.lanes
        final = convert(found, INT64) if self.gives_order else _decoded(found, self.dtype.loaded)

        def write(count: ir.Expression | None) -> ir.Block:
            return ir.Let(found, value), ir.Store(
                self._vector(result.in_row(ROW, _I), count), final
            )

        whole = at_most(LENGTH & -lanes, _LAST)
        loops = (
            between(_I, _FIRST, whole, *write(None), by=lanes),
            between(_I, whole, at_most(LENGTH, _LAST), *write(LENGTH - _I), by=lanes),
        )
        return (ir.If(_LAST_RUN >= ROOM, loops),)

    def passes(self) -> ir.Block:
        begin = ir.Var("begin")
        merges = between(begin, _FIRST, _LAST, *self._merged(begin), by=2 * _RUN)
        advance = ir.Assign(_SORTED, ROOM - _SORTED), ir.Assign(_RUN, 2 * _RUN)
        return (
            ir.Let(_HOME, TILE / PIECES * 2 * ROOM),
            ir.If(equal(_FIRST_RUN, 0), tuple(self._sorted_blocks())),
            ir.Declare(_SORTED, ir.Literal(0)),
            ir.Declare(_RUN, ir.Literal(self.block)),
            ir.While(_RUN < _LAST_RUN, (ir.If(_RUN >= _FIRST_RUN, (merges,)), *advance)),
            *self._results(self._records(_SORTED + _I)[-1]),
        )

    def unless_monotonic(self, passes: ir.Block) -> ir.Block:
        """The positions of a row that never falls, or always does, need no sorting."""
        rising, seen = self._positions(_I), convert(_TRENDS.at(ROW, _I), INDEX)
        falling = broadcast(convert(LENGTH - 1, self.keys.dtype), self.keys.lanes) - rising
        falls = broadcast(convert(_TREND, self.keys.dtype), self.keys.lanes)
        known = self._results(select(equal(falls, _FALLS), falling, rising))
        return (
            *_trend_between(ir.Literal(0), PIECES, 1, seen),
            ir.If(equal(_TREND, _FALLS | _RISES), passes, known),
        )


def _trend_between(
    start: ir.Expression, stop: ir.Expression, by: int, seen: ir.Expression
) -> ir.Block:
    """Gather what is ``seen`` at each step in ``trend``, until it both falls and rises."""
    step = ir.Assign(_TREND, _TREND | seen), ir.Assign(_I, _I + by)
    steps = ir.While((stop > _I) & (_TREND < _FALLS | _RISES), step)
    return ir.Declare(_TREND, ir.Literal(0)), scoped((ir.Declare(_I, start), steps))


@functools.cache
def trend_kernel(sorter: MergeSort) -> ir.Kernel:
    """It writes to ``trends`` whether each piece, up to the start of the next, ever falls or rises."""
    x, lanes, stop = (
        Matrices("x", sorter.dtype, WHICH),
        sorter.keys.lanes,
        at_most(LENGTH - 1, _LAST),
    )
    own, following = (
        key_of(_vector(x.in_row(ROW, i), lanes, at_most(stop - _I, lanes))) for i in (_I, _I + 1)
    )
    seen = select(any_lane(following < own), ir.Literal(_FALLS), 0) | select(
        any_lane(following >= own), ir.Literal(_RISES), 0
    )
    store = ir.Store(_TRENDS.at(ROW, PIECE), convert(_TREND, _TRENDS.dtype))
    return for_pieces(*_OWN_PIECE, *_trend_between(_FIRST, stop, lanes, seen), store)


@functools.cache
def merge_kernel(sorter: MergeSort) -> ir.Kernel:
    """It writes the dense rows of ``x`` in order to ``result``, or else their elements' positions.

    ``keys`` and ``order`` have two halves of ``room`` for each task, or each row that is cut up.
    """
    passes = sorter.passes()
    return for_pieces(
        *_OWN_PIECE, *(sorter.unless_monotonic(passes) if sorter.gives_order else passes)
    )
