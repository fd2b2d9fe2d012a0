"""The GPU's product: tiles in local memory, and a square block of sums in each work-item.

While a group multiplies one pair of tiles, the next pair is on its way through registers to the
other half of local memory. So each step has one barrier, and waits for no load. Any number of axes
may serve as rows, depth or columns, so a convolution's windows are read where they lie.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphc.backends.ir.dtypes import INDEX, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_most,
    between,
    count_up,
    equal,
    first_lane,
    load,
    scoped,
    select,
)
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.machine import ProductTile
from graphc.backends.maths.sums import add_product
from graphc.backends.schedule.gpu_tiles import lanes_of
from graphc.backends.schedule.product_accesses import ProductAccesses, Traced, stride
from graphc.backends.schedule.runs import indices_at
from graphc.backends.schedule.signature import Access
from graphc.backends.schedule.transforms.accesses import Align, Narrow
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.loops import Parallelize, Unroll
from graphc.backends.schedule.unscheduled import evaluated, read, write

SPLIT = _PARTS, _SPAN, _PART_STRIDE = tuple(map(ir.Var, ("parts", "span", "part_stride")))
"""The depth may be split into parts, each of which then has results of its own."""
_PART, _WHICH, _DOWN, _ACROSS = map(ir.Var, ("part", "which", "down", "across"))
_FIRST, _LAST, _START, _STAGE = map(ir.Var, ("first", "last", "start", "stage"))
_X, _Y, _K, _ROUND = map(ir.Var, ("x", "y", "k", "round"))


def _offsets(
    name: str, accesses: Sequence[Access], axes: Sequence[int], position: ir.Expression
) -> tuple[list[ir.Statement], list[ir.Expression]]:
    """Name the indices at a position that some axes number together, and return each offset there."""
    at = ir.Var(name)
    indices = {axis: ir.Var(f"{name}_{axis}") for axis in axes}
    values = (value for _, value in indices_at(axes, at))
    lets = [ir.Let(at, position), *map(ir.Let, reversed(indices.values()), values)]
    terms = [[indices[axis] * stride(x, axis) for axis in axes] for x in accesses]
    return [*lets], [sum(each, ir.Literal(0)) for each in terms]


def _base(access: Access) -> ir.Var:
    return access.parameter("base")


@dataclass(frozen=True)
class _Factor:
    """One factor's way into local memory. Its ``role`` is the rows or the columns.

    A work-item fetches elements at one depth, so it takes one position of the depth apart each step.
    """

    name: str
    schedule: ProductSchedule
    traced: Traced
    role: str
    origin: ir.Expression
    along_depth: bool

    @property
    def pitch(self) -> int:
        """The gap after each line spreads a column over the banks of local memory."""
        return self.schedule.tile.width + self.schedule.lanes

    @property
    def pointer(self) -> ir.Pointer:
        length = 2 * self.schedule.tile.depth * self.pitch
        return ir.Pointer(f"{self.name}_tiles", self.schedule.kind.dtype, ir.Space.LOCAL, length)

    def shared(self, depth: ir.Expression, place: ir.Expression, lanes: int = 1) -> ir.Load:
        spread = ir.Ramp(ir.Literal(1), None, ir.ValueType(INDEX, lanes))
        return load(
            self.pointer, (_STAGE + depth) * self.pitch + place, spread if lanes > 1 else None
        )

    def slots(self) -> list[tuple[ir.Expression, ir.Expression]]:
        """List the depth and the place in the tile of each element that a work-item fetches."""
        tile, own = self.schedule.tile, ir.LOCAL_ID
        depths = min(tile.depth, tile.side**2)
        places = tile.side**2 // depths
        if self.along_depth:
            depth, place = own & (depths - 1), own >> (depths.bit_length() - 1)
        else:
            depth, place = own >> (places.bit_length() - 1), own & (places - 1)
        steps = itertools.product(range(0, tile.depth, depths), range(0, tile.width, places))
        return [(depth + deeper, place + further) for deeper, further in steps]

    def registers(self, slot: int) -> list[ir.Var]:
        accesses = self.traced.accesses
        return [
            ir.Var(f"{self.name}_next{slot}_{x.number}", ir.ValueType(x.dtype.loaded))
            for x in accesses
        ]

    def prepare(self) -> Iterator[ir.Statement]:
        """Past the last row or column, that one is read again. Those sums are never stored."""
        product, accesses = self.schedule.product, self.traced.accesses
        for slot, (_, place) in enumerate(self.slots()):
            position = at_most(self.origin + place, product.size(self.role) - 1)
            axes = getattr(product.roles, self.role)
            lets, offsets = _offsets(f"{self.name}_at{slot}", accesses, axes, position)
            yield from lets
            for x, own, register in zip(accesses, offsets, self.registers(slot)):
                yield ir.Let(x.parameter("line", slot), _base(x) + own)
                yield ir.Declare(register, ir.literal(0, register.type))

    def fetch(self, start: ir.Expression) -> Iterator[ir.Statement]:
        accesses, axes = self.traced.accesses, self.schedule.product.roles.depth
        for depth, slots in itertools.groupby(enumerate(self.slots()), lambda x: x[1][0]):
            lets, offsets = _offsets("deep", accesses, axes, at_most(start + depth, _LAST - 1))
            loads = [
                ir.Assign(register, read(x, x.parameter("line", slot) + own))
                for slot, _ in slots
                for x, own, register in zip(accesses, offsets, self.registers(slot))
            ]
            yield scoped((*lets, *loads))

    def stage(self) -> Iterator[ir.Statement]:
        """Apply the prologue to what was fetched, and store it. Past the depth lie zeros."""
        for slot, (depth, place) in enumerate(self.slots()):
            work, (value,) = evaluated(self.traced.body, self.registers(slot))
            kept = select(_START + depth < _LAST, value, 0)
            yield scoped((*work, ir.Store(self.shared(depth, place), kept)))

    def values(self, own: ir.Var) -> Iterator[ir.Let]:
        """Read a work-item's share of one line, a vector at a time."""
        lanes = self.schedule.lanes
        for i in range(0, self.schedule.tile.block, lanes):
            given = self.shared(_K, self.schedule.place(own, i), lanes)
            yield ir.Let(vector := ir.Var(f"{self.name}_from{i}", given.type), given)
            for lane in range(lanes):
                value = first_lane(ir.ShuffleXor(vector, lane, vector.type) if lane else vector)
                yield ir.Let(ir.Var(f"{self.name}_value{i + lane}", value.type), value)


@dataclass(frozen=True)
class ProductSchedule:
    product: ProductAccesses
    tile: ProductTile
    along_depth: tuple[bool, bool]
    """For each factor, whether neighbouring work-items read along the depth."""
    is_narrow: bool

    @property
    def kind(self) -> ir.ValueType:
        return ir.ValueType(DType.of(self.product.epilogue.body.inputs[0].dtype))

    @property
    def lanes(self) -> int:
        return lanes_of(self.tile, self.kind.dtype)

    def place(self, own: ir.Expression, i: int | ir.Expression) -> ir.Expression:
        """Return the line of a work-item's ``i``-th sum. Neighbours own neighbouring vectors."""
        vector, lane = i >> (self.lanes.bit_length() - 1), i & (self.lanes - 1)
        return own * self.lanes + (vector * (self.lanes * self.tile.side) + lane)

    def _sum(self, i: int, j: int) -> ir.Var:
        return ir.Var(f"sum{i}_{j}", self.kind)

    def _finish_lines(self, staged: ir.Pointer, lines: int) -> Iterator[ir.Statement]:
        """Apply the epilogue to some lines of sums. All loads come first, so that they overlap."""
        tile, product, stores = self.tile, self.product, list[ir.Statement]()
        (body, operands), results = product.epilogue, product.results
        accesses, (rows, columns) = (*operands, *results), map(product.size, ("rows", "columns"))
        for k in range(lines * tile.block):
            element = ir.LOCAL_ID + k * tile.side**2
            line = element >> (tile.width.bit_length() - 1)
            i = _ROUND * lines + (line >> (tile.side.bit_length() - 1))
            row = _DOWN * tile.width + self.place(line & (tile.side - 1), i)
            column = _ACROSS * tile.width + (element & (tile.width - 1))
            down = _offsets(f"row{k}", accesses, product.roles.rows, row)
            across = _offsets(f"column{k}", accesses, product.roles.columns, column)
            places = [_base(x) + a + b for x, a, b in zip(accesses, down[1], across[1])]
            given = [ir.Var(f"given{k}_{x.number}", ir.ValueType(x.dtype.loaded)) for x in operands]
            yield from (
                *down[0],
                *across[0],
                *(ir.Declare(x, ir.literal(0, x.type)) for x in given),
            )
            is_inside = (row < rows) & (column < columns)
            if given:
                yield ir.If(is_inside, tuple(map(ir.Assign, given, map(read, operands, places))))
            work, values = evaluated(body, [load(staged, element), *given])
            work += map(write, results, places[len(operands) :], values)
            stores.append(ir.If(is_inside, tuple(work)))
        yield from stores

    def _finish(self, staged: ir.Pointer) -> ir.Statement:
        """The sums pass through local memory, so that neighbouring work-items store neighbours."""
        tile = self.tile
        lines = min(tile.block, 2 * tile.depth // tile.side)

        def staging(first: int) -> Iterator[ir.Store]:
            for i, j in itertools.product(range(lines), range(tile.block)):
                place = (_Y + i * tile.side) * tile.width + self.place(_X, j)
                yield ir.Store(load(staged, place), self._sum(first + i, j))

        rounds = range(tile.block // lines)
        choices = [ir.If(equal(_ROUND, k), tuple(staging(k * lines))) for k in rounds]
        body = ir.Barrier(), *choices, ir.Barrier(), *self._finish_lines(staged, lines)
        return count_up(_ROUND, len(rounds), body)

    def work(self) -> Iterator[ir.Statement]:
        tile, kind, product = self.tile, self.kind, self.product
        a = _Factor("a", self, product.left, "rows", _DOWN * tile.width, self.along_depth[0])
        b = _Factor("b", self, product.right, "columns", _ACROSS * tile.width, self.along_depth[1])
        sums = {(i, j): self._sum(i, j) for i in range(tile.block) for j in range(tile.block)}
        additions = [
            ir.Assign(
                total, add_product(total, ir.Var(f"a_value{i}", kind), ir.Var(f"b_value{j}", kind))
            )
            for (i, j), total in sums.items()
        ]
        lets, offsets = _offsets("matrix", product.every, product.roles.batch, _WHICH)
        yield from lets
        for x, own in zip(product.every, offsets):
            start = x.parameter("start") if x.is_positions else 0
            yield ir.Let(_base(x), own + (_PART * _PART_STRIDE if x in product.results else start))
        yield ir.Let(_X, ir.LOCAL_ID & (tile.side - 1))
        yield ir.Let(_Y, ir.LOCAL_ID >> (tile.side.bit_length() - 1))
        yield ir.Let(_FIRST, _PART * _SPAN)
        yield ir.Let(_LAST, at_most(_FIRST + _SPAN, product.size("depth")))
        yield from (ir.Declare(total, ir.literal(0, kind)) for total in sums.values())
        yield from (*a.prepare(), *b.prepare(), *a.fetch(_FIRST), *b.fetch(_FIRST))
        yield between(
            _START,
            _FIRST,
            _LAST,
            ir.Let(_STAGE, _START & tile.depth),
            *a.stage(),
            *b.stage(),
            ir.Barrier(),
            *a.fetch(_START + tile.depth),
            *b.fetch(_START + tile.depth),
            count_up(_K, tile.depth, (*a.values(_Y), *b.values(_X), *additions)),
            by=tile.depth,
        )
        yield self._finish(a.pointer)


@functools.lru_cache(maxsize=1024)
def product_kernel(schedule: ProductSchedule) -> ir.Kernel:
    """Return the kernel in which each work-group takes one tile of results, for one part of the depth."""
    body, width, size = tuple(schedule.work()), schedule.tile.width, schedule.product.size
    counts = {
        _ACROSS: (size("columns") + (width - 1)) / width,
        _DOWN: (size("rows") + (width - 1)) / width,
    }
    counts |= {_WHICH: size("batch"), _PART: _PARTS}
    for var, count in counts.items():
        body = (count_up(var, count, body),)
    steps = [Parallelize(tuple(reversed(counts)), ir.LoopKind.GROUP), Unroll(_K), Align()]
    nest = with_parameters(ir.Kernel((), (), body))
    return apply_all(nest, steps + [Narrow()] * schedule.is_narrow)
