"""Running some loops one tile of rows after another."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.steps import Compute, Multiply, Repeat, Steps, views_in
from graphc.backends.ir.program.storage import Kind, Storage, View, moved
from graphc.backends.ir.sizes import Size, ceil_div, larger, smaller
from graphc.backends.ir.strided import Shape
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.merging.distribution import Tasks, distributed
from graphc.backends.lower.products import as_increment
from graphc.backends.lower.running_totals import running_totals
from graphc.backends.machine import Machines, Place

_GRAIN, _FEWEST_ROWS_PER_UNIT = 6, 48
_GPU_GRAIN = 64
_LEAST_SAVING = 8
"""Tiles that exceed the cache may still take one part in so many of the whole."""
_GROUP_EXPANSION = 2
"""One work-group's products are slower, so the tiles must save this many times the other traffic."""


class CannotTile(Exception):
    """Some step reads a tiled storage in a way that its tiles do not serve."""


@dataclass(frozen=True)
class Grid:
    """A dense stack of matrices, of ``size`` elements in all."""

    rows: Size
    columns: Size
    size: Size
    place: Place

    @property
    def matrices(self) -> Size:
        return self.size // (self.rows * self.columns)

    def is_like(self, other: Grid) -> bool:
        return (self.rows, self.columns, self.size) == (other.rows, other.columns, other.size)

    def fills(self, view: View) -> bool:
        is_temporary = view.memory.kind is Kind.TEMPORARY
        return is_temporary and view.size == self.size and view.nbytes == view.memory.nbytes

    def axes_in(self, view: View) -> tuple[tuple[int, ...], int]:
        """Return the axes along which a view of the whole stack meets its matrices, and its rows."""
        order = [axis for axis in view.order() if view.shape[axis] != 1]
        sizes = [view.shape[axis] for axis in order]
        is_whole = self.fills(view) and view.is_dense(view.order())
        if not is_whole or sizes[-2:] != [self.rows, self.columns]:
            raise CannotTile
        return tuple(order[:-2]), order[-2]


@dataclass(frozen=True)
class _TiledStep:
    """A step, with the axes of its domain that the tiles cut."""

    step: Compute
    batch: tuple[int, ...]
    row: int
    uncut: tuple[int, ...] = ()
    """The axes of the stack, if a tile takes rows from all matrices at once."""

    @classmethod
    def of(cls, step: Compute, grid: Grid, tiled: Set[Storage]) -> _TiledStep:
        loop = step.loop
        views = [x for x in (*loop.operands, *loop.results) if x.memory in tiled]
        if loop.serial or any(x.ndim != len(loop.shape) for x in views):
            raise CannotTile
        (batch, row), *others = dict.fromkeys(map(grid.axes_in, views))
        is_product = isinstance(step, Multiply)
        for folded in ({*node.op.axes} for node in reductions(loop.body)):
            is_total = not is_product and folded >= {*batch, row}
            if not (is_total or folded.isdisjoint(batch)):
                raise CannotTile
            if is_product and row in folded and loop.results[0].memory in tiled:
                raise CannotTile
        if others:
            raise CannotTile
        return cls(step, batch, row)

    def with_positions_in_memory(self, plan: Plan) -> _TiledStep:
        """A kernel is told where positions start, which cannot change from tile to tile."""
        loop, operands = self.step.loop, []
        for x in loop.operands:
            moves = any(loop.steps(x)[axis] for axis in (*self.batch, self.row))
            if moves and x.memory.kind is Kind.POSITIONS and x.size == loop.size:
                raise CannotTile
            operands.append(plan.copied(x) if moves and x.memory.kind is Kind.POSITIONS else x)
        return self.running(dataclasses.replace(loop, operands=tuple(operands)))

    def running(self, loop: Loop) -> _TiledStep:
        return dataclasses.replace(self, step=dataclasses.replace(self.step, loop=loop))

    @property
    def batch_shape(self) -> Shape:
        return tuple(self.step.loop.shape[axis] for axis in self.batch)

    @property
    def sums_rows(self) -> bool:
        return any(self.row in node.op.axes for node in reductions(self.step.loop.body))

    def cut(self, shape: Shape, rows: Size) -> Shape:
        lead = len(shape) - len(self.step.loop.shape)
        return tuple(
            1 if axis in self.batch else rows if axis == self.row and size != 1 else size
            for axis, size in enumerate(shape, -lead)
        )

    def in_matrix(self, view: View, matrix: Sequence[Phase]) -> View:
        steps = self.step.loop.steps(view)
        if not any(steps[axis] for axis in self.batch):
            return view
        across = view.view(self.batch_shape, [steps[axis] for axis in self.batch])
        if (split := across.reshaped([phase.period for phase in matrix])) is None:
            raise CannotTile
        for phase, stride in zip(matrix, split.strides):
            view = moved(view, phase, stride) if stride else view
        return view

    def on_tile(
        self,
        matrix: Sequence[Phase],
        first: Size | Phase,
        rows: Size,
        tiles: dict[Storage, Storage],
    ) -> Compute:
        """``first`` is the tile's first row, or the phase that counts whole tiles."""
        loop = self.step.loop

        def part(view: View) -> View:
            shape, down = self.cut(view.shape, rows), loop.steps(view)[self.row]
            if view.memory in tiles:
                strides = tuple(
                    stride // loop.shape[self.row] * rows if axis in self.uncut else stride
                    for axis, stride in enumerate(view.strides)
                )
                return dataclasses.replace(
                    view, memory=tiles[view.memory], shape=shape, strides=strides
                )
            view = self.in_matrix(view, matrix).view(shape, view.strides)
            if isinstance(first, Phase):
                return moved(view, first, rows * down) if down else view
            return view.view(shape, view.strides, first * down)

        views = tuple(map(part, loop.operands)), tuple(map(part, loop.results))
        return dataclasses.replace(
            self.step, loop=Loop(self.cut(loop.shape, rows), loop.body, *views)
        )


class _Tiles:
    """The steps on tiles of so many rows, which start with the whole ones and end with the rest."""

    def __init__(
        self, grid: Grid, steps: Sequence[_TiledStep], made: Mapping[Storage, int], rows: Size
    ) -> None:
        lines = rows * (grid.matrices if any(x.uncut for x in steps) else 1)
        tiles = {
            x: Storage(Kind.TEMPORARY, lines * grid.columns * size, grid.place)
            for x, size in made.items()
        }
        self.storages = set(tiles.values())
        self.matrix = [Phase(Counter(), n) for n in max((x.batch_shape for x in steps), key=len)]
        self.phase, rest = Phase(Counter(), grid.rows // rows), grid.rows % rows
        self.whole = tuple(x.on_tile(self.matrix, self.phase, rows, tiles) for x in steps)
        self.rest = tuple(
            x.on_tile(self.matrix, grid.rows - rest, rest, tiles) for x in steps if rest
        )

    def in_turn(self) -> Steps:
        whole = Repeat(None, self.phase.counter, self.phase.period, self.whole)
        return Tasks(self.matrix, (whole, *self.rest)).as_loop(None)

    def tasks(self) -> list[Tasks]:
        both = Tasks([*self.matrix, self.phase], self.whole), Tasks(self.matrix, self.rest)
        return [each for each in both if each.steps]


def _in_groups(
    machines: Machines, grid: Grid, steps: Sequence[_TiledStep], made: Mapping[Storage, int]
) -> Steps | None:
    """Give each tile to one of a GPU's work-groups, if there is room for enough to fill it."""
    machine = machines[grid.place]
    units, line = machine.units, grid.columns * sum(made.values())
    others = {x.memory for each in steps for x in views_in((each.step,))} - made.keys()
    if _GROUP_EXPANSION * sum(x.nbytes for x in others) > line * grid.rows * grid.matrices:
        return None
    usual = machine.tuning.tile_rows
    for rows in (n for n in (usual, usual // 2) if n <= grid.rows):
        room = smaller(
            machine.unit_cache_bytes * units // (rows * line), machine.heavy_groups_per_unit * units
        )
        count = grid.matrices * ceil_div(grid.rows, rows)
        slots = smaller(count, larger(room, smaller(count // _LEAST_SAVING, units)))
        if 4 * slots >= 3 * units:
            tiles = _Tiles(grid, steps, made, rows)
            return distributed(steps[-1].step.node, tiles.tasks(), others, machines, slots)
    return None


def tile_loop(
    machines: Machines, grid: Grid, steps: Sequence[Compute], tiled: Set[Storage]
) -> Steps:
    """Return the steps in a nest of loops, in which each of ``tiled`` is only a tile."""
    plan = Plan(machines, place=grid.place)
    tiled_steps = [_TiledStep.of(step, grid, tiled) for step in steps]
    made = {y.memory: y.dtype.itemsize for x in steps for y in x.writes if y.memory in tiled}
    is_on_gpu = grid.place is Place.DEVICE and plan.machine.is_gpu
    is_independent = is_on_gpu and not any(x.sums_rows for x in tiled_steps)
    if is_independent and (found := _in_groups(machines, grid, tiled_steps, made)):
        return found
    whole, tiled_steps, finish = tiled_steps, [], list[Compute]()
    for each in whole:
        each, plan.node = each.with_positions_in_memory(plan), each.step.node
        if not each.sums_rows:
            tiled_steps.append(each)
        elif isinstance(each.step, Multiply):
            tiled_steps.append(each.running(as_increment(plan, each.step.loop)))
        elif totals := running_totals(plan, each.step.loop, each.row, tiled):
            tiled_steps += map(each.running, totals.for_each_tile)
            finish += [dataclasses.replace(each.step, loop=loop) for loop in totals.at_the_end]
        else:
            raise CannotTile
    machine = plan.machine
    units, line = machine.units, grid.columns * sum(made.values())
    if not machine.is_gpu:
        per_unit = larger(
            machine.unit_cache_bytes // line // _GRAIN * _GRAIN, _FEWEST_ROWS_PER_UNIT
        )
        rows = smaller(per_unit * units, grid.rows)
        return *plan.steps, *_Tiles(grid, tiled_steps, made, rows).in_turn(), *finish
    rows = (
        larger(machine.unit_cache_bytes * units // (line * grid.matrices * _GPU_GRAIN), 1)
        * _GPU_GRAIN
    )
    if rows >= grid.rows:
        raise CannotTile
    together = [dataclasses.replace(x, batch=(), uncut=x.batch) for x in tiled_steps]
    return *plan.steps, *_Tiles(grid, together, made, rows).in_turn(), *finish
