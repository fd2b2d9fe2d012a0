"""Transposing on a CPU: squares are turned over in registers, so each line is read once and whole."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphc.backends.ir.dtypes import INDEX, INT32
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_least,
    at_most,
    between,
    convert,
    count_up,
    equal,
    load,
    select,
)
from graphc.backends.ir.kernel.walk import rewrite_expressions, rewrite_loops, substitute, walk
from graphc.backends.schedule.transforms.base import Transform

SIDE = 64
_PITCH = 2 * SIDE + 16
"""The last block of a row takes all that is left of it."""
_ONE = ir.Literal(1)
_TOP, _BOTTOM, _BLOCK, _BLOCKS, _LEFT, _RIGHT, _ROW, _COLUMN = map(
    ir.Var, ("top", "bottom", "block", "blocks", "left", "right", "square_row", "square_column")
)


def transposed(lines: Sequence[ir.Var]) -> tuple[list[ir.Statement], Sequence[ir.Var]]:
    """Swap ever larger blocks of a square across its diagonal. Return the work, and the new lines."""
    kind, work = lines[0].type, list[ir.Statement]()
    lane = convert(ir.Ramp(_ONE, None, kind.of(INDEX)), INT32)
    for distance in (1 << bit for bit in range(kind.lanes.bit_length() - 1)):
        is_low = equal(lane & distance, 0)
        swapped = [ir.Var(f"line{n}_by{distance}", kind) for n in range(kind.lanes)]
        for n, line in enumerate(swapped):
            sides = lines[n], ir.ShuffleXor(lines[n ^ distance], distance, kind)
            work.append(ir.Let(line, select(is_low, *(sides[::-1] if n & distance else sides))))
        lines = swapped
    return work, lines


@dataclass(frozen=True)
class TransposeViaPrivate(Transform):
    """Take two nested loops in blocks, and first copy each block of some operands to private memory.

    Those are dense along ``rows``, and their copies along ``columns``.
    """

    pointers: tuple[ir.Pointer, ...]
    rows: ir.Var
    columns: ir.Var
    register_bytes: int

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        arrays = *kernel.arrays, *map(_copy_of, self.pointers)
        return dataclasses.replace(super().__call__(kernel), arrays=arrays)

    def rewritten(self, body: ir.Block) -> ir.Block:
        return rewrite_loops(body, self.rows, self._in_blocks)

    def _from_copy(self, x: ir.Expression) -> ir.Expression:
        if not (isinstance(x, ir.Load) and x.pointer in self.pointers):
            return x
        return load(_copy_of(x.pointer), self.columns + ((self.rows - _TOP) * _PITCH - _LEFT))

    def _in_blocks(self, outer: ir.For) -> Iterator[ir.Statement]:
        (inner,) = outer.body
        assert isinstance(inner, ir.For)
        reads = {x.pointer: x for x in walk(inner) if isinstance(x, ir.Load)}
        row = dataclasses.replace(
            rewrite_expressions(inner, self._from_copy), start=_LEFT, stop=_RIGHT
        )
        block = (
            ir.Let(_LEFT, inner.start + _BLOCK * SIDE),
            ir.Let(_RIGHT, select(_BLOCK + 1 < _BLOCKS, _LEFT + SIDE, inner.stop)),
            *[self._copying(reads[x]) for x in self.pointers if x in reads],
            between(self.rows, _TOP, _BOTTOM, row),
        )
        band = ir.Let(_BOTTOM, at_most(_TOP + SIDE, outer.stop)), count_up(_BLOCK, _BLOCKS, block)
        yield ir.Let(_BLOCKS, at_least((inner.stop - inner.start) / SIDE, 1))
        yield between(_TOP, outer.start, outer.stop, *band, by=SIDE)

    def _copying(self, x: ir.Load) -> ir.Statement:
        """Rows and columns past the end repeat the last."""
        lanes = min(self.register_bytes // max(x.type.dtype.itemsize, 4), 16)
        kind, work = ir.ValueType(x.type.dtype, lanes), list[ir.Statement]()
        lines = [ir.Var(f"line{n}", kind) for n in range(lanes)]
        for n, line in enumerate(lines):
            start = substitute(
                x.index, {self.rows: _ROW, self.columns: at_most(_COLUMN + n, _RIGHT - 1)}
            )
            ramp = ir.Ramp(_ONE, at_most(_BOTTOM - _ROW, lanes), kind.of(INDEX))
            work.append(ir.Let(line, load(x.pointer, start, ramp)))
        swaps, turned = transposed(lines)
        work += swaps
        for n, line in enumerate(turned):
            place = (_ROW - _TOP + n) * _PITCH + (_COLUMN - _LEFT)
            whole = ir.Ramp(_ONE, None, kind.of(INDEX))
            work.append(ir.Store(load(_copy_of(x.pointer), place, whole), line))
        squares = between(_ROW, _TOP, _BOTTOM, *work, by=lanes)
        return between(_COLUMN, _LEFT, _RIGHT, squares, by=lanes)


def _copy_of(x: ir.Pointer) -> ir.Pointer:
    return ir.Pointer(f"{x.name}_block", x.dtype.loaded, ir.Space.PRIVATE, SIDE * _PITCH)
