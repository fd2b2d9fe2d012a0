"""The CPU's matrix product: a packed panel of the right factor, and a tile of sums in registers.

One kernel serves all sizes and strides. A task takes a block of rows across one panel of columns.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_most,
    between,
    broadcast,
    convert,
    count_up,
    equal,
    load,
    select,
)
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.ir.sizes import Size, derived, larger, smaller
from graphc.backends.machine import Machine
from graphc.backends.maths.sums import add_product
from graphc.backends.schedule import transforms as do
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.tiling import pieces

_TILE_ROWS, _FEW_ROWS = 6, 2
_PANEL_BYTES = 1 << 17
_BLOCK_BYTES = 1 << 20
"""So much of the left factor stays in the cache from one panel to the next."""
_FEWEST_BLOCK_ROWS = 192
"""With fewer, packing a panel would not be a small part of a task."""
_FEWEST_OWN_ROWS = 48
_TASKS_PER_UNIT = 4

SIZES = tuple(
    map(ir.Var, ("matrices", "rows", "inner", "columns", "block_rows", "block_depth", "blends"))
)
COUNT, ROWS, INNER, COLUMNS, BLOCK_ROWS, BLOCK_DEPTH, BLENDS = SIZES
_WHICH, _DOWN, _ACROSS, _START = map(ir.Var, ("which", "down", "across", "start"))
_LEFT, _WIDTH, _DEPTH, _ROW, _BOTTOM = map(ir.Var, ("left", "width", "depth", "row", "bottom"))
_I, _J, _K, _TAKEN, _COLUMN = map(ir.Var, ("i", "j", "k", "taken", "column"))
_ONE = ir.Literal(1)


@dataclass(frozen=True)
class ProductSchedule:
    """``c = alpha * a @ b``, plus ``beta * z`` if it blends. The rows of ``c`` and ``z`` are dense.

    So are the rows of ``b``, or else its columns.
    """

    dtype: str
    lanes: int
    vectors: int
    """How many span a panel."""

    @classmethod
    def of(cls, dtype: np.dtype, machine: Machine) -> ProductSchedule:
        lanes = min(machine.register_bytes // dtype.itemsize, machine.lane_limit)
        return cls(dtype.name, lanes, machine.registers // (_TILE_ROWS + 2))

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def most_depth(self) -> int:
        return min(_PANEL_BYTES // (self.width * np.dtype(self.dtype).itemsize), 512)

    def matrix(self, name: str) -> Matrices:
        return Matrices(name, self.dtype, _WHICH)

    def vector(self, at: ir.Load, count: ir.Expression | None = None) -> ir.Load:
        return load(at.pointer, at.index, ir.Ramp(_ONE, count, ir.ValueType("index", self.lanes)))

    def panel(self, depth: ir.Expression, column: ir.Operand) -> ir.Load:
        array = ir.Pointer("panel", self.dtype, ir.Space.PRIVATE, self.most_depth * self.width)
        return load(array, depth * self.width + column)

    def tile(self, row: ir.Operand, column: ir.Operand) -> ir.Load:
        array = ir.Pointer("tile", self.dtype, ir.Space.PRIVATE, _TILE_ROWS * self.width)
        return load(array, row * self.width + column)

    def pack_rows(self) -> ir.Statement:
        """Lanes past the last column repeat it, so that no stray number slows the sums."""
        b, whole = self.matrix("b"), _WIDTH - (_WIDTH & (self.lanes - 1))

        def copy(column: ir.Operand, count: ir.Expression | None = None) -> ir.Store:
            source = self.vector(b.in_row(_START + _K, _LEFT + column), count)
            return ir.Store(self.vector(self.panel(_K, column)), source)

        full = tuple(copy(column) for column in range(0, self.width, self.lanes))
        ragged = (
            between(_J, 0, whole, copy(_J), by=self.lanes),
            ir.If(whole < _WIDTH, (copy(whole, _WIDTH - whole),)),
        )
        loops = [(count_up(_K, _DEPTH, body),) for body in (full, ragged)]
        return ir.If(equal(_WIDTH, self.width), *loops)

    def transposed_square(self) -> Iterator[ir.Statement]:
        """Swap ever larger blocks across the diagonal, in registers."""
        b, lanes, kind = self.matrix("b"), self.lanes, ir.ValueType(self.dtype, self.lanes)
        lines = [ir.Var(f"line{n}", kind) for n in range(lanes)]
        for n, line in enumerate(lines):
            column = _LEFT + at_most(_J + n, _WIDTH - 1)
            yield ir.Let(line, self.vector(b.in_column(_START + _K, column)))
        lane = convert(ir.Ramp(_ONE, None, ir.ValueType("index", lanes)), "int32")
        for distance in (1 << bit for bit in range(lanes.bit_length() - 1)):
            is_low = equal(lane & distance, 0)
            swapped = [ir.Var(f"line{n}_by{distance}", kind) for n in range(lanes)]
            for n, line in enumerate(swapped):
                sides = lines[n], ir.Swap(lines[n ^ distance], distance, kind)
                yield ir.Let(line, select(is_low, *(sides[::-1] if n & distance else sides)))
            lines = swapped
        yield from (ir.Store(self.vector(self.panel(_K + n, _J)), x) for n, x in enumerate(lines))

    def pack_columns(self) -> ir.Statement:
        whole = _DEPTH - (_DEPTH & (self.lanes - 1))
        element = self.matrix("b").in_column(_START + _K, _LEFT + at_most(_I, _WIDTH - 1))
        one_by_one = between(_I, _J, _J + self.lanes, ir.Store(self.panel(_K, _I), element))
        squares = between(_K, 0, whole, *self.transposed_square(), by=self.lanes)
        return between(
            _J, 0, _WIDTH, squares, between(_K, whole, _DEPTH, one_by_one), by=self.lanes
        )

    def fetches(self) -> list[ir.Statement]:
        """While a tile is summed, fetch a line of the next panel, and one of some later rows."""
        line = ((_ROW >> 1) & (self.vectors - 1)) * self.lanes
        later = (
            self.matrix("b").at(_START + _K, _LEFT + self.width + line),
            self.matrix("a").at(_ROW + 3 * _TILE_ROWS, _START + _K),
        )
        return [ir.Prefetch(ir.Address(x.pointer, x.index)) for x in later]

    def sum_tile(self, rows: int, vectors: int) -> Iterator[ir.Statement]:
        """Rows past the block's last repeat it."""
        a, kind = self.matrix("a"), ir.ValueType(self.dtype, self.lanes)
        places = itertools.product(range(rows), range(vectors))
        sums = {(i, j): ir.Var(f"sum{i}_{j}", kind) for i, j in places}
        right = [ir.Var(f"right{j}", kind) for j in range(vectors)]
        step: list[ir.Statement] = [
            ir.Let(x, self.vector(self.panel(_K, j * self.lanes))) for j, x in enumerate(right)
        ]
        for i in range(rows):
            line, left = ir.Var(f"line{i}"), ir.Var(f"left{i}", kind)
            yield ir.Let(line, a.at(at_most(_ROW + i, _BOTTOM - 1), _START).index)
            step.append(ir.Let(left, broadcast(load(a.pointer, line + _K * a.across), self.lanes)))
            step += [
                ir.Assign(sums[i, j], add_product(sums[i, j], left, x)) for j, x in enumerate(right)
            ]
        step += self.fetches() if rows == _TILE_ROWS else ()
        yield from (ir.Declare(total, ir.literal(0, kind)) for total in sums.values())
        yield count_up(_K, _DEPTH, tuple(step))
        for (i, j), total in sums.items():
            yield ir.Store(self.vector(self.tile(i, j * self.lanes)), total)

    def narrowest_tile(self, rows: int) -> ir.Block:
        block = tuple(self.sum_tile(rows, 1))
        for vectors in range(2, self.vectors + 1):
            is_needed = (vectors - 1) * self.lanes < _WIDTH
            block = (ir.If(is_needed, tuple(self.sum_tile(rows, vectors)), block),)
        return block

    def write_tile(self) -> ir.Statement:
        c, z = (self.matrix(name).in_row(_ROW + _I, _COLUMN) for name in "cz")
        alpha, beta = (ir.Var(name, c.type) for name in ("scale", "weight"))
        scaled = alpha * self.tile(_I, _COLUMN + (0 - _LEFT))

        def store(value: ir.Expression) -> ir.Block:
            line = between(_COLUMN, _LEFT, _LEFT + _WIDTH, ir.Store(c, value))
            return (count_up(_I, at_most(_TAKEN, _BOTTOM - _ROW), (line,)),)

        first = ir.If(BLENDS > 0, store(beta * z + scaled), store(scaled))
        return ir.If(_START > 0, store(c + scaled), (first,))

    def task(self) -> Iterator[ir.Statement]:
        top, kind = _DOWN * BLOCK_ROWS, ir.ValueType(self.dtype)
        for name, given in (("scale", "alpha"), ("weight", "beta")):
            yield ir.Let(ir.Var(name, kind), load(ir.Pointer(given, self.dtype), 0))
        yield ir.Let(_LEFT, _ACROSS * self.width)
        yield ir.Let(_WIDTH, at_most(COLUMNS - _LEFT, self.width))
        yield ir.Let(_BOTTOM, at_most(top + BLOCK_ROWS, ROWS))
        is_tall = _BOTTOM - _ROW > 2 * _FEW_ROWS
        one_tile = (
            ir.Let(_TAKEN, select(is_tall, _TILE_ROWS, _FEW_ROWS)),
            ir.If(is_tall, self.narrowest_tile(_TILE_ROWS), self.narrowest_tile(_FEW_ROWS)),
            self.write_tile(),
            ir.Assign(_ROW, _ROW + _TAKEN),
        )
        yield between(
            _START,
            0,
            INNER,
            ir.Let(_DEPTH, at_most(INNER - _START, BLOCK_DEPTH)),
            ir.If(equal(self.matrix("b").across, 1), (self.pack_rows(),), (self.pack_columns(),)),
            ir.Declare(_ROW, top),
            ir.While(_ROW < _BOTTOM, one_tile),
            by=BLOCK_DEPTH,
        )

    def blocks(self, shape: tuple[Size, ...], threads: Size) -> tuple[Size, Size, Size]:
        """Return a block's rows and its depth, and the number of tasks."""
        count, rows, inner, columns = shape
        panels = count * pieces(columns, self.width)
        cached = larger(_BLOCK_BYTES // (inner * np.dtype(self.dtype).itemsize), _FEWEST_BLOCK_ROWS)
        cuts = larger(pieces(rows, cached), derived(_cuts_for, threads, count, panels, rows))
        block_rows = pieces(rows, cuts * _TILE_ROWS) * _TILE_ROWS
        depth = pieces(inner, pieces(inner, self.most_depth) * self.lanes) * self.lanes
        return block_rows, smaller(depth, self.most_depth), panels * pieces(rows, block_rows)


def _cuts_for(threads: int, count: int, panels: int, rows: int) -> int:
    """Cut the rows so that each thread has some tasks; few rows only so that it has any."""
    if threads == 1 or count >= _TASKS_PER_UNIT * threads:
        return 1
    if rows >= threads * _FEWEST_OWN_ROWS:  # each thread then keeps its rows from step to step
        return threads
    if panels % threads and panels < _TASKS_PER_UNIT * threads:
        return max(threads // math.gcd(threads, panels), 1)
    return 1


@functools.cache
def product_kernel(schedule: ProductSchedule) -> ir.Kernel:
    body = tuple(schedule.task())
    for var, size, span in ((_ACROSS, COLUMNS, schedule.width), (_DOWN, ROWS, BLOCK_ROWS)):
        body = (count_up(var, (size + (span - 1)) / span, body),)
    nest = with_parameters(ir.Kernel((), (), (count_up(_WHICH, COUNT, body),)))
    vectorize = do.Vectorize(_COLUMN, schedule.lanes)
    return do.apply_all(nest, [do.Parallelize((_WHICH, _DOWN, _ACROSS)), vectorize])
