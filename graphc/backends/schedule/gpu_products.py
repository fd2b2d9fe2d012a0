"""The GPU's matrix product: tiles in local memory, and a square block of sums in each work-item.

While a group multiplies one pair of tiles, the next pair is on its way through registers to the
other half of local memory. So each step has one barrier, and waits for no load.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_most, between, count_up, first_lane, load
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.ir.sizes import Size, ceil_div, smaller
from graphc.backends.ir.strided import WIDEST_LOAD
from graphc.backends.machine import Machine, ProductTile
from graphc.backends.maths.sums import add_product
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.transforms.accesses import Align, Narrow
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.loops import Parallelize, Unroll

_USUAL_TILES = {"float32": ProductTile(16, 8, 8), "float64": ProductTile(16, 4, 8)}
_SMALLER_TILES = [ProductTile(16, 4, 16), ProductTile(16, 2, 16)]
_LAST_RESORTS = [ProductTile(8, 4, 8), *[ProductTile(side, 2, 4) for side in (8, 4, 2, 1)]]
_THIN = 4
"""Up to this size along any axis, a plain loop does better."""
_GROUPS_PER_UNIT = 2
"""So many work-groups keep a unit busy, and should fit in its local memory."""
_DEEP, _LARGE_FACTOR, _SHALLOWEST_PART = 256, 1 << 19, 32

SIZES = _COUNT, _ROWS, _INNER, _COLUMNS = tuple(map(ir.Var, ("count", "rows", "inner", "columns")))
PARTS, SPAN, PART_STRIDE = map(ir.Var, ("parts", "span", "c_part"))
_PART, _WHICH, _DOWN, _ACROSS = map(ir.Var, ("part", "which", "down", "across"))
_FIRST, _LAST, _START, _HALF = map(ir.Var, ("first", "last", "start", "stage"))
_X, _Y, _K = map(ir.Var, "xyk")


def _lanes(tile: ProductTile, dtype: str) -> int:
    return min(tile.block, WIDEST_LOAD // np.dtype(dtype).itemsize)


@dataclass(frozen=True)
class _Factor:
    """One factor's way into local memory, where ``place`` runs along the rows of ``a`` or the columns of ``b``."""

    name: str
    schedule: ProductSchedule
    origin: ir.Expression
    size: ir.Var
    along_inner: bool

    @property
    def line(self) -> int:
        """The gap after each line spreads a column over the banks of local memory."""
        return self.schedule.tile.width + self.schedule.lanes

    def shared(self, depth: ir.Expression, place: ir.Expression, lanes: int = 1) -> ir.Load:
        length = 2 * self.schedule.tile.depth * self.line
        pointer = ir.Pointer(f"{self.name}_tiles", self.schedule.dtype, ir.Space.LOCAL, length)
        spread = ir.Ramp(ir.Literal(1), None, ir.ValueType("index", lanes)) if lanes > 1 else None
        return load(pointer, (_HALF + depth) * self.line + place, spread)

    def turns(self) -> Iterator[tuple[ir.Var, ir.Expression, ir.Expression]]:
        """Yield each register in which a work-item carries an element, with its depth and place."""
        tile = self.schedule.tile
        run = tile.depth if self.along_inner else tile.width
        for turn in range(tile.depth * tile.block // tile.side):
            number = ir.LOCAL_ID + turn * tile.side**2
            near, far = number & (run - 1), number >> (run.bit_length() - 1)
            depth, place = (near, far) if self.along_inner else (far, near)
            yield ir.Var(f"{self.name}_next{turn}", self.schedule.kind), depth, place

    def fetch(self, start: ir.Expression) -> Iterator[ir.Statement]:
        """Beyond the factor's edges lie zeros."""
        for register, depth, place in self.turns():
            outer, inner = self.origin + place, start + depth
            indices = (outer, inner) if self.name == "a" else (inner, outer)
            element = self.schedule.matrices(self.name).at(*indices)
            yield ir.Assign(register, ir.literal(0, register.type))
            yield ir.If((outer < self.size) & (inner < _LAST), (ir.Assign(register, element),))

    def values(self, own: ir.Var) -> Iterator[ir.Let]:
        """Read a work-item's share of one line, a vector at a time."""
        lanes = self.schedule.lanes
        for i in range(0, self.schedule.tile.block, lanes):
            given = self.shared(_K, self.schedule.place(own, i), lanes)
            yield ir.Let(vector := ir.Var(f"{self.name}_from{i}", given.type), given)
            for lane in range(lanes):
                value = first_lane(ir.Swap(vector, lane, vector.type) if lane else vector)
                yield ir.Let(ir.Var(f"{self.name}{i + lane}", value.type), value)


@dataclass(frozen=True)
class ProductSchedule:
    dtype: str
    tile: ProductTile
    along_inner: tuple[bool, bool]
    """For each factor, whether neighbouring work-items read along the inner axis."""
    blends: bool
    """Whether it stores ``beta * z + alpha * a @ b``."""
    is_narrow: bool

    @property
    def kind(self) -> ir.ValueType:
        return ir.ValueType(self.dtype)

    @property
    def lanes(self) -> int:
        return _lanes(self.tile, self.dtype)

    def matrices(self, name: str) -> Matrices:
        return Matrices(name, self.dtype, _WHICH)

    def place(self, own: ir.Var, i: int) -> ir.Expression:
        """Neighbouring work-items own neighbouring vectors of a tile's line."""
        return own * self.lanes + (i // self.lanes * self.lanes * self.tile.side + i % self.lanes)

    def store(self, row: ir.Expression, column: ir.Expression, total: ir.Expression) -> ir.If:
        if self.blends:
            z, alpha, beta = (self.matrices(x).at(row, column) for x in ("z", "alpha", "beta"))
            alpha, beta = load(alpha.pointer, 0), load(beta.pointer, 0)
            total = beta * z + alpha * total
        c = self.matrices("c").at(row, column)
        store = ir.Store(load(c.pointer, c.index + _PART * PART_STRIDE), total)
        return ir.If((row < _ROWS) & (column < _COLUMNS), (store,))

    def work(self) -> Iterator[ir.Statement]:
        tile, kind, block = self.tile, self.kind, range(self.tile.block)
        a = _Factor("a", self, _DOWN * tile.width, _ROWS, self.along_inner[0])
        b = _Factor("b", self, _ACROSS * tile.width, _COLUMNS, self.along_inner[1])
        sums = {(i, j): ir.Var(f"sum{i}_{j}", kind) for i, j in itertools.product(block, block)}
        carried = [(own, x.shared(k, at)) for x in (a, b) for own, k, at in x.turns()]
        additions = [
            ir.Assign(total, add_product(total, ir.Var(f"a{i}", kind), ir.Var(f"b{j}", kind)))
            for (i, j), total in sums.items()
        ]
        step = (
            ir.Let(_HALF, _START & tile.depth),
            *[ir.Store(place, register) for register, place in carried],
            ir.Barrier(),
            *a.fetch(_START + tile.depth),
            *b.fetch(_START + tile.depth),
            count_up(_K, tile.depth, (*a.values(_Y), *b.values(_X), *additions)),
        )
        yield ir.Let(_X, ir.LOCAL_ID & (tile.side - 1))
        yield ir.Let(_Y, ir.LOCAL_ID >> (tile.side.bit_length() - 1))
        yield ir.Let(_FIRST, _PART * SPAN)
        yield ir.Let(_LAST, at_most(_FIRST + SPAN, _INNER))
        for var in (*sums.values(), *dict(carried)):
            yield ir.Declare(var, ir.literal(0, kind))
        yield from (*a.fetch(_FIRST), *b.fetch(_FIRST))
        yield between(_START, _FIRST, _LAST, *step, by=tile.depth)
        for (i, j), total in sums.items():
            yield self.store(a.origin + self.place(_Y, i), b.origin + self.place(_X, j), total)


@functools.cache
def product_kernel(schedule: ProductSchedule) -> ir.Kernel:
    """Return the kernel of ``c = a @ b`` for stacks of matrices, with a ``c`` for each part of the depth."""
    body, width = tuple(schedule.work()), schedule.tile.width
    counts = {_ACROSS: (_COLUMNS + (width - 1)) / width, _DOWN: (_ROWS + (width - 1)) / width}
    counts |= {_WHICH: _COUNT, _PART: PARTS}
    for var, count in counts.items():
        body = (count_up(var, count, body),)
    steps = [Parallelize(tuple(reversed(counts)), ir.LoopKind.GROUP), Unroll(_K), Align()]
    nest = with_parameters(ir.Kernel((), (), body))
    return apply_all(nest, steps + [Narrow()] * schedule.is_narrow)


def fits(tile: ProductTile, dtype: str, machine: Machine) -> bool:
    nbytes = 4 * tile.depth * (tile.width + _lanes(tile, dtype)) * np.dtype(dtype).itemsize
    return tile.side**2 <= machine.group_limit and _GROUPS_PER_UNIT * nbytes <= machine.local_bytes


def tiles_for(shape: tuple[Size, ...], dtype: str, machine: Machine) -> list[ProductTile]:
    """List those that suit ``(count, rows, depth, columns)``, from the largest; none if a loop does better."""
    if not machine.is_gpu or dtype not in _USUAL_TILES or any(n <= _THIN for n in shape[1:]):
        return []
    best = dict(machine.product_tiles).get(dtype, _USUAL_TILES[dtype])
    tiles = [best, *[tile for tile in _SMALLER_TILES if tile.width < best.width]]
    usable = [tile for tile in tiles if fits(tile, dtype, machine)]
    return usable or [tile for tile in _LAST_RESORTS if fits(tile, dtype, machine)][:2]


def groups_for(shape: tuple[Size, ...], tile: ProductTile) -> Size:
    count, rows, _, columns = shape
    return count * ceil_div(rows, tile.width) * ceil_div(columns, tile.width)


def choose(shape: tuple[Size, ...], dtype: str, machine: Machine) -> tuple[ProductTile, Size]:
    """Return the largest tile that fills the device, and the span of each part of the depth."""
    count, rows, depth, columns = shape
    busy, tiles = _GROUPS_PER_UNIT * machine.units, tiles_for(shape, dtype, machine)
    may_split = depth >= _DEEP or any(count * n * depth >= _LARGE_FACTOR for n in (rows, columns))
    for tile in tiles:
        groups, is_last = groups_for(shape, tile), tile is tiles[-1]
        if not is_last and (2 * rows <= tile.width or 2 * columns <= tile.width):
            continue
        if groups >= busy:
            break
        # Each part's sums cross memory twice, which a larger tile must have the depth to pay for.
        most = ceil_div(depth, _SHALLOWEST_PART if is_last else 4 * tile.width)
        if may_split and (is_last or groups * most >= 2 * busy):
            parts = smaller(ceil_div(2 * busy, groups), most)
            return tile, ceil_div(depth, parts * tile.depth) * tile.depth
    return tile, depth
