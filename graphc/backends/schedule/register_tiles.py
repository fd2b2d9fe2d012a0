"""The two kernels that all of a CPU's products call, and which are built once for each dtype.

One sums a tile in registers, and the other transposes a strip. Both work on their caller's arrays.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.dtypes import FLOAT32, INDEX, INT64, UINT32, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    between,
    broadcast,
    convert,
    count_up,
    equal,
    load,
    select,
)
from graphc.backends.ir.kernel.verifier import verify_kernel
from graphc.backends.ir.verification import verify_after
from graphc.backends.machine import Machine
from graphc.backends.maths.sums import add_product
from graphc.backends.schedule.transforms.transposing import transposed

TALL, SHORT = 6, 2
"""The rows of a tile."""
ROWS_AHEAD = TALL + 8
"""So many entries of the table of rows are read, from a tile's first."""

_DEPTH, _WIDTH, _HEIGHT, _ADDS, _LAST = map(ir.Var, ("depth", "width", "height", "adds", "last"))
_PITCH, _K, _ONE = ir.Var("pitch"), ir.Var("k"), ir.Literal(1)
_ROWS, _STEPS, _LINES = (ir.Pointer(x, INT64, ir.Space.PRIVATE) for x in ("rows", "steps", "lines"))


def entry(table: ir.Pointer, position: ir.Operand) -> ir.Expression:
    return convert(load(table, position), INDEX)


def rows_taken(height: ir.Expression) -> ir.Expression:
    """Return the rows of the next tile, when so many are left."""
    return select(height > 2 * SHORT, TALL, SHORT)


def _invoke(kernel: ir.Kernel, arrays: Mapping[str, ir.Address], *sizes: ir.Operand) -> ir.Invoke:
    addresses = tuple(arrays[x.name] for x in kernel.pointers)
    return ir.Invoke(kernel, addresses, ir.alike(*sizes), _ONE, _ONE, 0)


@dataclass(frozen=True)
class RegisterTiles:
    """A panel holds ``width`` columns of the right factor, one line after another. So do sums."""

    dtype: DType
    lanes: int
    vectors: int
    """How many span a panel."""
    factor: DType
    """That of the sums, or uint32 for pairs of bfloat16."""

    @classmethod
    def of(cls, factor: np.dtype, machine: Machine) -> RegisterTiles:
        lanes = min(machine.register_bytes // factor.itemsize, machine.lane_limit)
        dtype = FLOAT32 if DType.of(factor) is UINT32 else DType.of(factor)
        return cls(dtype, lanes, machine.registers // (TALL + 2), DType.of(factor))

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def array(self, name: str, length: int = 0) -> ir.Pointer:
        return ir.Pointer(name, self.factor, ir.Space.PRIVATE, length)

    def sums(self, length: int = 0) -> ir.Pointer:
        return ir.Pointer("sums", self.dtype, ir.Space.PRIVATE, length)

    def add_product(self, total: ir.Var, a: ir.Var, b: ir.Var) -> ir.Expression:
        if self.factor is self.dtype:
            return add_product(total, a, b)
        return ir.Operation("dot_pairs", (total, a, b), total.type)

    def vector(self, array: ir.Pointer, index: ir.Operand) -> ir.Load:
        return load(array, index, ir.Ramp(_ONE, None, ir.ValueType(INDEX, self.lanes)))

    def sum_tile(
        self,
        arrays: Mapping[str, ir.Address],
        height: ir.Expression,
        depth: ir.Expression,
        width: ir.Expression,
        adds: ir.Expression,
    ) -> ir.Invoke:
        """Set ``sums`` to the product of ``left[rows[i] + steps[k]]`` and ``panel``, or add that.

        ``height`` and ``width`` are what is left of the block, from this tile on.
        """
        kernel = _tile_kernel(self, arrays["left"].pointer.space, arrays["panel"].pointer.space)
        return _invoke(kernel, arrays, height, depth, width, adds)

    def sum_unpacked(self, arrays: Mapping[str, ir.Address], *sizes: ir.Expression) -> ir.Invoke:
        """Like ``sum_tile``, but line ``k`` of the panel starts at ``lines[k]``.

        The sizes are the height, depth and width, and where the last vector starts.
        """
        return _invoke(_unpacked_kernel(self), arrays, *sizes)

    def transpose(
        self, strip: ir.Address, panel: ir.Address, depth: ir.Expression, pitch: int
    ) -> ir.Invoke:
        """Move one line for each lane into a panel's columns, up to a whole number of vectors."""
        kernel = _transposing_kernel(self, panel.pointer.space)
        return _invoke(kernel, {"strip": strip, "panel": panel}, depth, pitch)


def _tile(
    tiles: RegisterTiles,
    left: ir.Pointer,
    right: Sequence[ir.Load],
    places: Sequence[ir.Operand],
    rows: int,
    *fetches: ir.Address,
) -> tuple[list[ir.Statement], dict[ir.Var, ir.Load]]:
    """Return the work, and where each sum belongs. ``right`` are one step's vectors, at ``places``."""
    kind, offset = ir.ValueType(tiles.dtype, tiles.lanes), ir.Var("offset")
    vectors = [ir.Var(f"right{j}", x.type) for j, x in enumerate(right)]
    step: list[ir.Statement] = [ir.Let(offset, entry(_STEPS, _K)), *map(ir.Let, vectors, right)]
    work, kept = list[ir.Statement](), dict[ir.Var, ir.Load]()
    for i in range(rows):
        line, factor = ir.Var(f"line{i}"), ir.Var(f"left{i}", kind.of(tiles.factor))
        work.append(ir.Let(line, entry(_ROWS, i)))
        step.append(ir.Let(factor, broadcast(load(left, line + offset), tiles.lanes)))
        for j, (x, place) in enumerate(zip(vectors, places)):
            total = ir.Var(f"sum{i}_{j}", kind)
            work.append(ir.Declare(total, ir.literal(0, kind)))
            step.append(ir.Assign(total, tiles.add_product(total, factor, x)))
            kept[total] = tiles.vector(tiles.sums(), place + i * tiles.width)
    return [*work, count_up(_K, _DEPTH, (*step, *map(ir.Prefetch, fetches)))], kept


def _narrowest(tiles: RegisterTiles, tile: Callable[[int], ir.Block]) -> ir.Block:
    """Choose among the tiles of each number of vectors."""
    block = tile(1)
    for vectors in range(2, tiles.vectors + 1):
        block = (ir.If((vectors - 1) * tiles.lanes < _WIDTH, tile(vectors), block),)
    return block


def _by_height(
    of_rows: Callable[[int], ir.Block], pointers: tuple[ir.Pointer, ...], *scalars: ir.Var
) -> ir.Kernel:
    body = ir.If(equal(rows_taken(_HEIGHT), TALL), of_rows(TALL), of_rows(SHORT))
    kernel = ir.Kernel(pointers, (_HEIGHT, _DEPTH, _WIDTH, *scalars), (body,))
    return verify_after("tracing", verify_kernel, kernel)


@functools.cache
def _tile_kernel(tiles: RegisterTiles, space: ir.Space, panel_space: ir.Space) -> ir.Kernel:
    left = ir.Pointer("left", tiles.factor, space)
    panel = ir.Pointer("panel", tiles.factor, panel_space)
    # The next tile's rows in turn; backward, as rows a power of two apart would evict those in use.
    later = entry(_ROWS, TALL + (_K & (ROWS_AHEAD - TALL - 1))) + entry(_STEPS, _DEPTH - 1 - _K)

    def tile(rows: int, vectors: int, *fetches: ir.Address) -> ir.Block:
        places = range(0, vectors * tiles.lanes, tiles.lanes)
        right = [tiles.vector(panel, _K * tiles.width + place) for place in places]
        work, kept = _tile(tiles, left, right, places, rows, *fetches)
        adding = ir.If(_ADDS > 0, tuple(ir.Assign(x, x + at) for x, at in kept.items()))
        return *work, adding, *map(ir.Store, kept.values(), kept)

    def of_rows(rows: int) -> ir.Block:
        if rows != TALL or space is not ir.Space.GLOBAL:
            return _narrowest(tiles, functools.partial(tile, rows))
        # Only the last panel fetches, as doing so in each costs a tenth of the time.
        last = _narrowest(tiles, lambda vectors: tile(rows, vectors, ir.Address(left, later)))
        return (ir.If(tiles.width < _WIDTH, tile(rows, tiles.vectors), last),)

    return _by_height(of_rows, (left, _ROWS, _STEPS, panel, tiles.sums()), _ADDS)


@functools.cache
def _unpacked_kernel(tiles: RegisterTiles) -> ir.Kernel:
    left, panel = (ir.Pointer(name, tiles.factor) for name in ("left", "panel"))
    line = entry(_LINES, _K)

    def tile(rows: int, vectors: int) -> ir.Block:
        places: list[ir.Operand] = [*range(0, (vectors - 1) * tiles.lanes, tiles.lanes), _LAST]
        right = [tiles.vector(panel, line + place) for place in places]
        work, kept = _tile(tiles, left, right, places, rows)
        return *work, *map(ir.Store, kept.values(), kept)

    def of_rows(rows: int) -> ir.Block:
        return _narrowest(tiles, functools.partial(tile, rows))

    return _by_height(of_rows, (left, _ROWS, _STEPS, panel, _LINES, tiles.sums()), _LAST)


def _transposed_square(tiles: RegisterTiles, panel: ir.Pointer) -> Iterator[ir.Statement]:
    lanes, kind = tiles.lanes, ir.ValueType(tiles.factor, tiles.lanes)
    lines = [ir.Var(f"line{n}", kind) for n in range(lanes)]
    for n, line in enumerate(lines):
        yield ir.Let(line, tiles.vector(tiles.array("strip"), n * _PITCH + _K))
    swaps, turned = transposed(lines)
    yield from swaps
    for n, line in enumerate(turned):
        yield ir.Store(tiles.vector(panel, (_K + n) * tiles.width), line)


@functools.cache
def _transposing_kernel(tiles: RegisterTiles, space: ir.Space) -> ir.Kernel:
    panel = ir.Pointer("panel", tiles.factor, space)
    squares = between(_K, 0, _DEPTH, *_transposed_square(tiles, panel), by=tiles.lanes)
    kernel = ir.Kernel((tiles.array("strip"), panel), (_DEPTH, _PITCH), (squares,))
    return verify_after("tracing", verify_kernel, kernel)
