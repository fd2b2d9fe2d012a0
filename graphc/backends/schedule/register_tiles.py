"""The two kernels that all of a CPU's products call, and which are built once for each dtype.

One sums a tile in registers, and the other transposes a strip. Both work on their caller's arrays.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.dtypes import INDEX, INT32, INT64, DType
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

TALL, SHORT = 6, 2
"""The rows of a tile."""
ROWS_AHEAD = TALL + 8
"""So many entries of the table of rows are read, from a tile's first."""

_DEPTH, _WIDTH, _HEIGHT, _ADDS = map(ir.Var, ("depth", "width", "height", "adds"))
_PITCH, _K, _ONE = ir.Var("pitch"), ir.Var("k"), ir.Literal(1)
_ROWS, _STEPS = (ir.Pointer(name, INT64, ir.Space.PRIVATE) for name in ("rows", "steps"))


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

    @classmethod
    def of(cls, dtype: np.dtype, machine: Machine) -> RegisterTiles:
        lanes = min(machine.register_bytes // dtype.itemsize, machine.lane_limit)
        return cls(DType.of(dtype), lanes, machine.registers // (TALL + 2))

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def array(self, name: str, length: int = 0) -> ir.Pointer:
        return ir.Pointer(name, self.dtype, ir.Space.PRIVATE, length)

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
        kernel = _tile_kernel(self, arrays["left"].pointer.space)
        return _invoke(kernel, arrays, height, depth, width, adds)

    def transpose(
        self, strip: ir.Address, panel: ir.Address, depth: ir.Expression, pitch: int
    ) -> ir.Invoke:
        """Move one line for each lane into a panel's columns, up to a whole number of vectors."""
        return _invoke(_transposing_kernel(self), {"strip": strip, "panel": panel}, depth, pitch)


def _tile(
    tiles: RegisterTiles, left: ir.Pointer, rows: int, vectors: int, fetches: bool
) -> Iterator[ir.Statement]:
    kind, offset = ir.ValueType(tiles.dtype, tiles.lanes), ir.Var("offset")
    places = itertools.product(range(rows), range(vectors))
    sums = {(i, j): ir.Var(f"sum{i}_{j}", kind) for i, j in places}
    right = [ir.Var(f"right{j}", kind) for j in range(vectors)]
    step: list[ir.Statement] = [ir.Let(offset, entry(_STEPS, _K))]
    step += [
        ir.Let(x, tiles.vector(tiles.array("panel"), _K * tiles.width + j * tiles.lanes))
        for j, x in enumerate(right)
    ]
    for i in range(rows):
        line, factor = ir.Var(f"line{i}"), ir.Var(f"left{i}", kind)
        yield ir.Let(line, entry(_ROWS, i))
        step.append(ir.Let(factor, broadcast(load(left, line + offset), tiles.lanes)))
        step += [
            ir.Assign(sums[i, j], add_product(sums[i, j], factor, x)) for j, x in enumerate(right)
        ]
    if fetches:  # the next tile's rows, each in turn
        later = entry(_ROWS, TALL + (_K & (ROWS_AHEAD - TALL - 1)))
        # Backward, as rows a power of two apart would evict those in use from their set.
        step.append(ir.Prefetch(ir.Address(left, later + entry(_STEPS, _DEPTH - 1 - _K))))
    yield from (ir.Declare(total, ir.literal(0, kind)) for total in sums.values())
    yield count_up(_K, _DEPTH, tuple(step))
    kept = {
        total: tiles.vector(tiles.array("sums"), i * tiles.width + j * tiles.lanes)
        for (i, j), total in sums.items()
    }
    yield ir.If(_ADDS > 0, tuple(ir.Assign(total, total + at) for total, at in kept.items()))
    yield from (ir.Store(at, total) for total, at in kept.items())


@functools.cache
def _tile_kernel(tiles: RegisterTiles, space: ir.Space) -> ir.Kernel:
    left = ir.Pointer("left", tiles.dtype, space)

    def narrowest(rows: int) -> ir.Block:
        fetches = rows == TALL and space is ir.Space.GLOBAL
        block = tuple(_tile(tiles, left, rows, 1, fetches))
        for vectors in range(2, tiles.vectors + 1):
            is_needed = (vectors - 1) * tiles.lanes < _WIDTH
            block = (ir.If(is_needed, tuple(_tile(tiles, left, rows, vectors, fetches)), block),)
        if fetches:  # only in the last panel, as fetching in each costs a tenth of the time
            inner = tuple(_tile(tiles, left, rows, tiles.vectors, fetches=False))
            block = (ir.If(tiles.width < _WIDTH, inner, block),)
        return block

    body = ir.If(equal(rows_taken(_HEIGHT), TALL), narrowest(TALL), narrowest(SHORT))
    pointers = left, _ROWS, _STEPS, tiles.array("panel"), tiles.array("sums")
    kernel = ir.Kernel(pointers, (_HEIGHT, _DEPTH, _WIDTH, _ADDS), (body,))
    return verify_after("tracing", verify_kernel, kernel)


def _transposed_square(tiles: RegisterTiles) -> Iterator[ir.Statement]:
    """Swap ever larger blocks across the diagonal, in registers."""
    lanes, kind = tiles.lanes, ir.ValueType(tiles.dtype, tiles.lanes)
    lines = [ir.Var(f"line{n}", kind) for n in range(lanes)]
    for n, line in enumerate(lines):
        yield ir.Let(line, tiles.vector(tiles.array("strip"), n * _PITCH + _K))
    lane = convert(ir.Ramp(_ONE, None, ir.ValueType(INDEX, lanes)), INT32)
    for distance in (1 << bit for bit in range(lanes.bit_length() - 1)):
        is_low = equal(lane & distance, 0)
        swapped = [ir.Var(f"line{n}_by{distance}", kind) for n in range(lanes)]
        for n, line in enumerate(swapped):
            sides = lines[n], ir.ShuffleXor(lines[n ^ distance], distance, kind)
            yield ir.Let(line, select(is_low, *(sides[::-1] if n & distance else sides)))
        lines = swapped
    for n, line in enumerate(lines):
        yield ir.Store(tiles.vector(tiles.array("panel"), (_K + n) * tiles.width), line)


@functools.cache
def _transposing_kernel(tiles: RegisterTiles) -> ir.Kernel:
    squares = between(_K, 0, _DEPTH, *_transposed_square(tiles), by=tiles.lanes)
    kernel = ir.Kernel((tiles.array("strip"), tiles.array("panel")), (_DEPTH, _PITCH), (squares,))
    return verify_after("tracing", verify_kernel, kernel)
