"""The CPU's product: it packs a block of the right factor, and finishes each tile of sums.

The formulas of the factors and of the results are in this kernel, which is short. The sums are made
by one that all products share. Tables of offsets let any number of axes serve as rows or as depth.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from graphc.backends.ir.dtypes import INT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_most, between, convert, count_up, equal, load, select
from graphc.backends.ir.kernel.walk import substitute, with_parameters
from graphc.backends.machine import Machine
from graphc.backends.schedule.cpu_vectors import LATENCY_BOUND
from graphc.backends.schedule.product_accesses import ProductAccesses, Traced, offset, stride
from graphc.backends.schedule.product_axes import Axes, Stack
from graphc.backends.schedule.product_blocks import (
    MOST_COLUMNS,
    MOST_DEPTH,
    MOST_ROWS,
    MOST_UNPACKED_DEPTH,
    blocking_for,
)
from graphc.backends.schedule.register_tiles import (
    ROWS_AHEAD,
    TALL,
    RegisterTiles,
    entry,
    rows_taken,
)
from graphc.backends.schedule.runs import DONE, LENGTH, for_runs, indices_at
from graphc.backends.schedule.signature import Access, extent_along, index_along
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.loops import Parallelize
from graphc.backends.schedule.transforms.placement import Hoist
from graphc.backends.schedule.transforms.vectors import Vectorize
from graphc.backends.schedule.unscheduled import evaluated, read, write

BLOCKS = tuple(map(ir.Var, ("block_rows", "block_depth", "block_columns")))
SHARING = tuple(map(ir.Var, ("parts", "part_depth", "part_stride")))
"""The depth may be shared out among tasks, each of which then has results of its own."""
PANELS, PANEL_SIZES = "all_panels", tuple(map(ir.Var, ("packed_columns", "packed_depth")))
"""A right factor that is packed beforehand has whole panels, each of whole vectors of depth."""
_BLOCK_ROWS, _BLOCK_DEPTH, _BLOCK_COLUMNS = BLOCKS
_PARTS, _PART_DEPTH, _PART_STRIDE = SHARING
_WHICH, _PART, _DOWN, _ACROSS = map(ir.Var, ("which", "part", "down", "across"))
_TOP, _HEIGHT, _SIDE, _SPAN = map(ir.Var, ("top", "height", "side", "span"))
_FRONT, _BACK, _START, _DEPTH = map(ir.Var, ("front", "back", "start", "depth"))
_ROW, _TAKEN, _LEFT, _WIDTH, _KEPT = map(ir.Var, ("row", "taken", "left", "width", "kept"))
_LINE, _N, _PACKED, _WRITTEN = map(ir.Var, ("line", "n", "packed", "written"))
_CORNER, _REST, _LAST = map(ir.Var, ("corner", "rest", "last"))
_PITCH = MOST_DEPTH + 16
"""Lines of a strip start in different sets of the cache."""
_TABLE_LENGTHS = {
    "rows": MOST_ROWS + ROWS_AHEAD,
    "depth": MOST_UNPACKED_DEPTH,
    "columns": MOST_COLUMNS,
}
_SHORTEST_RUN, _LINE_BYTES = 8, 64


class Packing(enum.Enum):
    """How the right factor reaches the tiles."""

    BY_TASKS = "each task packs the blocks that it needs"
    SHARED = "``packing_kernel`` has packed it for all tasks"
    NONE = "it is read where it lies"


@dataclass(frozen=True)
class ProductSignature:
    tiles: RegisterTiles
    product: ProductAccesses
    is_transposed: bool
    """Whether the right factor is read along the depth."""
    finishing_lanes: int
    packing: Packing = Packing.BY_TASKS

    @classmethod
    def of(cls, stack: Stack, machine: Machine, packing: Packing) -> ProductSignature:
        product, roles = stack.product, stack.roles
        tiles = RegisterTiles.of(product.factor_dtype, machine)
        across, down, right = roles.columns[-1], roles.depth[-1], product.right.fullest.steps
        has_long_runs = len(roles.depth) == 1 or product.shape[down] >= _SHORTEST_RUN
        is_transposed = right[across] != 1 and right[down] == 1 and has_long_runs
        axes = None if product.left.is_identity else down, down if is_transposed else across
        is_chain = product.epilogue.body.cost >= LATENCY_BOUND
        lanes = min(tiles.lanes * (1 + is_chain), machine.lane_limit)
        return cls(tiles, ProductAccesses.of(stack, *axes), is_transposed, lanes, packing)


def _table(role: str, access: Access | None = None) -> ir.Pointer:
    name = f"{role}_of_{access.pointer.name if access else 'strip'}"
    return ir.Pointer(name, INT64, ir.Space.PRIVATE, _TABLE_LENGTHS[role])


def _set(table: ir.Pointer, position: ir.Operand, value: ir.Expression) -> ir.Store:
    return ir.Store(load(table, position), convert(value, INT64))


class _Task:
    """Each of a block's rows, columns and steps of depth is numbered from the block's first."""

    def __init__(self, signature: ProductSignature) -> None:
        self.signature, self.product, self.tiles = signature, signature.product, signature.tiles
        self.roles = self.product.roles
        blocking, array = blocking_for(self.tiles), self.tiles.array
        self.block, self.sums = (
            array("panels", blocking.capacity),
            self.tiles.sums(blocking.waiting),
        )
        self.strip = array("strip", max(self.tiles.lanes, TALL) * _PITCH)
        (first, *_), body = self.product.left.accesses, self.product.left.body
        self.in_place = first if body.outputs == body.inputs and not first.is_positions else None
        """The left factor, if it is read where it lies."""

    def base(self, access: Access) -> ir.Expression:
        start = access.parameter("start") if access.is_positions else 0
        is_result = access in self.product.results
        return offset(access, self.roles.batch) + (_PART * _PART_STRIDE if is_result else start)

    def panel(self) -> ir.Address:
        if self.signature.packing is Packing.BY_TASKS:
            return ir.Address(self.block, _LEFT * _BLOCK_DEPTH)
        columns, depth = PANEL_SIZES
        first = (_WHICH * columns + _SIDE + _LEFT) * depth + _START * self.tiles.width
        return ir.Address(ir.Pointer(PANELS, self.tiles.factor), first)

    def tabulate(
        self, role: str, accesses: Sequence[Access], first: ir.Var, count: ir.Var
    ) -> ir.Block:
        axes = getattr(self.roles, role)
        entries = tuple(_set(_table(role, x), DONE + _N, offset(x, axes, _N)) for x in accesses)
        return (for_runs(axes, first, count, count_up(_N, LENGTH, entries)),) if entries else ()

    def line_starts(
        self, accesses: Sequence[Access], role: str, line: ir.Expression, axes: Axes, along: ir.Var
    ) -> tuple[list[ir.Statement], list[ir.Expression]]:
        """Name where a run starts in a line that a role's tables list, and place its elements."""
        starts, places = list[ir.Statement](), list[ir.Expression]()
        for x in accesses:
            start = self.base(x) + entry(_table(role, x), line) + offset(x, axes)
            starts.append(ir.Let(var := x.parameter("run"), start))
            places.append(var + along * stride(x, axes[-1]))
        return starts, places

    def copy_run(
        self, factor: Traced, role: str, line: ir.Expression, axes: Axes, target: ir.Load
    ) -> ir.Block:
        starts, places = self.line_starts(factor.accesses, role, line, axes, _PACKED)
        work, (value,) = evaluated(factor.body, [*map(read, factor.accesses, places)])
        store = ir.Store(load(target.pointer, target.index + DONE + _PACKED), value)
        return *starts, count_up(_PACKED, LENGTH, (*work, store))

    def fill_strip(
        self, factor: Traced, role: str, first: ir.Expression, lines: int, end: ir.Var
    ) -> ir.Statement:
        """Copy lines along the depth. Those past the end repeat the last."""
        line, axes = at_most(first + _LINE, end - 1), self.roles.depth
        copy = self.copy_run(factor, role, line, axes, load(self.strip, _LINE * _PITCH))
        return for_runs(axes, _START, _DEPTH, count_up(_LINE, lines, copy))

    def pack_panel(self) -> Iterator[ir.Statement]:
        """No lane of a vector keeps a stray number, which could slow the sums."""
        tiles, right, at = self.tiles, self.product.right, self.panel()
        block, panel = at.pointer, at.index
        if self.signature.is_transposed:
            strip, lanes = ir.Address(self.strip, ir.Literal(0)), tiles.lanes
            fill = self.fill_strip(right, "columns", _LEFT + _N, lanes, _SPAN)
            transpose = tiles.transpose(strip, ir.Address(block, panel + _N), _DEPTH, _PITCH)
            yield between(_N, 0, _WIDTH, fill, transpose, by=lanes)
            return
        line, ragged = panel + _LINE * tiles.width, _WIDTH & (tiles.lanes - 1)
        last = tiles.vector(block, line + _WIDTH - ragged)
        clear = count_up(_LINE, _DEPTH, (ir.Store(last, ir.literal(0, last.type)),))
        yield ir.If(ragged > 0, (clear,))
        axes = self.roles.columns
        copy = self.copy_run(right, "depth", _LINE, axes, load(block, line))
        copy += tuple(self.fetch_next_panel(right.accesses))
        yield for_runs(axes, _SIDE + _LEFT, _WIDTH, count_up(_LINE, _DEPTH, copy))

    def for_panels(self, *body: ir.Statement) -> ir.Statement:
        measure = ir.Let(_WIDTH, at_most(_SPAN - _LEFT, self.tiles.width))
        return between(_LEFT, 0, _SPAN, measure, *body, by=self.tiles.width)

    def fetch_next_panel(self, accesses: Sequence[Access]) -> Iterator[ir.Statement]:
        """A tile's runs are too short for the processor to see that they go on."""
        for x in accesses:
            if x.strides[self.roles.columns[-1]] == 1 and not x.is_positions:
                width, line = self.tiles.width, _LINE_BYTES // x.dtype.itemsize
                for ahead in range(width, 2 * width, line):
                    yield ir.Prefetch(ir.Address(x.pointer, x.parameter("run") + ahead))

    def finish_tile(self) -> ir.Statement:
        """All is read before anything is stored, as a result may overwrite an operand."""
        (body, operands), results = self.product.epilogue, self.product.results
        axes, line = self.roles.columns, _ROW + _LINE
        starts, places = self.line_starts((*operands, *results), "rows", line, axes, _WRITTEN)
        total = load(self.sums, _KEPT + _LINE * self.tiles.width + DONE + _WRITTEN)
        work, values = evaluated(body, [total, *map(read, operands, places)])
        work += map(write, results, places[len(operands) :], values)
        fetches = self.fetch_next_panel((*operands, *results))
        run = *starts, count_up(_WRITTEN, LENGTH, tuple(work)), *fetches
        lines = count_up(_LINE, at_most(_TAKEN, _HEIGHT - _ROW), run)
        return for_runs(axes, _SIDE + _LEFT, _WIDTH, lines)

    def row_of_tiles(self) -> Iterator[ir.Statement]:
        zero, in_place = ir.Literal(0), self.in_place
        yield ir.Let(_TAKEN, rows_taken(_HEIGHT - _ROW))
        if not in_place:
            yield self.fill_strip(self.product.left, "rows", _ROW, TALL, _HEIGHT)
        left = (in_place.pointer, self.base(in_place)) if in_place else (self.strip, zero)
        arrays = {
            "left": ir.Address(*left),
            "rows": ir.Address(_table("rows", in_place), _ROW if in_place else zero),
            "steps": ir.Address(_table("depth", in_place), zero),
            "panel": self.panel(),
            "sums": ir.Address(self.sums, _KEPT),
        }
        own_place = _LEFT * _BLOCK_ROWS + _ROW * self.tiles.width
        yield self.for_panels(
            ir.Let(_KEPT, select(_BACK - _FRONT > _BLOCK_DEPTH, own_place, 0)),
            self.tiles.sum_tile(arrays, _HEIGHT - _ROW, _DEPTH, _SPAN - _LEFT, _START - _FRONT),
            ir.If(equal(_START + _DEPTH, _BACK), (self.finish_tile(),)),
        )
        yield ir.Assign(_ROW, _ROW + _TAKEN)

    def tables(self) -> Iterator[ir.Statement]:
        rows = _table("rows", self.in_place)
        by_rows = (
            *self.product.left.accesses,
            *self.product.epilogue.accesses,
            *self.product.results,
        )
        yield ir.Let(_TOP, _DOWN * _BLOCK_ROWS)
        yield ir.Let(_HEIGHT, at_most(self.product.size("rows") - _TOP, _BLOCK_ROWS))
        yield from self.tabulate("rows", by_rows, _TOP, _HEIGHT)
        if self.in_place:
            yield count_up(_N, ROWS_AHEAD, (_set(rows, _HEIGHT + _N, entry(rows, _HEIGHT - 1)),))
        else:
            yield count_up(_N, TALL, (_set(rows, _N, _N * _PITCH),))
            yield count_up(_N, _BLOCK_DEPTH, (_set(_table("depth"), _N, _N),))

    def columns(self) -> Iterator[ir.Statement]:
        """Name the task's part of the right factor."""
        yield from (ir.Let(*pair) for pair in indices_at(self.roles.batch, _WHICH))
        yield ir.Let(_SIDE, _ACROSS * _BLOCK_COLUMNS)
        yield ir.Let(_SPAN, at_most(self.product.size("columns") - _SIDE, _BLOCK_COLUMNS))
        yield ir.Let(_FRONT, _PART * _PART_DEPTH)
        yield ir.Let(_BACK, at_most(_FRONT + _PART_DEPTH, self.product.size("depth")))

    def for_layers(self, packs: bool, *body: ir.Statement) -> Iterator[ir.Statement]:
        right, packing = self.product.right.accesses, list[ir.Statement]()
        if packs and self.signature.is_transposed:
            yield from self.tabulate("columns", right, _SIDE, _SPAN)
        elif packs:
            packing += self.tabulate("depth", right, _START, _DEPTH)
        packing += [self.for_panels(*self.pack_panel())] * packs
        measure = ir.Let(_DEPTH, at_most(_BACK - _START, _BLOCK_DEPTH))
        yield between(_START, _FRONT, _BACK, measure, *packing, *body, by=_BLOCK_DEPTH)

    def multiply(self) -> Iterator[ir.Statement]:
        yield from self.tables()
        yield from self.for_layers(
            self.signature.packing is Packing.BY_TASKS,
            *self.tabulate("depth", [self.in_place] if self.in_place else [], _START, _DEPTH),
            ir.Declare(_ROW, ir.Literal(0)),
            ir.While(_ROW < _HEIGHT, tuple(self.row_of_tiles())),
        )

    def multiply_unpacked(self) -> Iterator[ir.Statement]:
        """A panel ends with its run of columns, and its last vector steps back to end there too."""
        tiles, left, (right,) = self.tiles, self.in_place, self.product.right.accesses
        assert left is not None
        zero, columns = ir.Literal(0), self.roles.columns
        indices = dict(indices_at(columns, _SIDE + _LEFT))
        arrays = {
            "left": ir.Address(left.pointer, self.base(left)),
            "rows": ir.Address(_table("rows", left), _ROW),
            "steps": ir.Address(_table("depth", left), zero),
            "panel": ir.Address(right.pointer, _CORNER),
            "lines": ir.Address(_table("depth", right), zero),
            "sums": ir.Address(self.sums, _KEPT),
        }
        tile = (
            ir.Let(_TAKEN, rows_taken(_HEIGHT - _ROW)),
            tiles.sum_unpacked(arrays, _HEIGHT - _ROW, _BACK, _WIDTH, _LAST),
            self.finish_tile(),
            ir.Assign(_ROW, _ROW + _TAKEN),
        )
        panel = (
            ir.Let(_CORNER, self.base(right) + substitute(offset(right, columns), indices)),
            ir.Let(_REST, extent_along(columns[-1]) - indices[index_along(columns[-1])]),
            ir.Let(_WIDTH, at_most(at_most(_SPAN - _LEFT, _REST), tiles.width)),
            ir.Let(_LAST, at_most((_WIDTH - 1) & -tiles.lanes, _REST - tiles.lanes)),
            ir.Declare(_ROW, zero),
            ir.While(_ROW < _HEIGHT, tile),
            ir.Assign(_LEFT, _LEFT + _WIDTH),
        )
        yield from self.tables()
        yield from self.tabulate("depth", [left, right], _FRONT, _BACK)
        yield ir.Let(_KEPT, ir.Literal(tiles.lanes))  # a lone vector may start before its panel
        yield from (ir.Declare(_LEFT, zero), ir.While(_LEFT < _SPAN, panel))

    def kernel(self, loops: Sequence[ir.Var], work: Iterable[ir.Statement]) -> ir.Kernel:
        counts = {
            _WHICH: self.product.size("batch"),
            _PART: _PARTS,
            _DOWN: (self.product.size("rows") + _BLOCK_ROWS - 1) / _BLOCK_ROWS,
            _ACROSS: (self.product.size("columns") + _BLOCK_COLUMNS - 1) / _BLOCK_COLUMNS,
        }
        body: ir.Block = *self.columns(), *work
        for var in reversed(loops):
            body = (count_up(var, counts[var], body),)
        steps = [
            Parallelize(tuple(loops)),
            Hoist(),
            Vectorize(_PACKED, self.tiles.lanes),
            Vectorize(_WRITTEN, self.signature.finishing_lanes),
        ]
        return apply_all(with_parameters(ir.Kernel((), (), body)), steps)


@functools.lru_cache(maxsize=1024)
def product_kernel(signature: ProductSignature) -> ir.Kernel:
    task = _Task(signature)
    work = task.multiply_unpacked() if signature.packing is Packing.NONE else task.multiply()
    return task.kernel((_WHICH, _PART, _DOWN, _ACROSS), work)


@functools.lru_cache(maxsize=1024)
def packing_kernel(signature: ProductSignature) -> ir.Kernel:
    task = _Task(signature)
    return task.kernel((_WHICH, _PART, _ACROSS), task.for_layers(packs=True))
