"""Computing a large temporary a tile of rows at a time, where it is read, and never whole.

That covers the scores of an attention, a kernel matrix and a wide layer alike. Such a temporary is
far larger than what it is made from. Steps that only write it, or others like it, are put off. The
steps that read it run together in a loop over tiles, with all that they need of those.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

from graphc.backends.ir.program.rewriting import redirected
from graphc.backends.ir.program.steps import Compute, Program, Step, Steps, views_in, written_by
from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.lower.tile_loops import CannotTile, Grid, tile_loop
from graphc.backends.machine import Machines
from graphc.scalar import Composite

_WORTH_TILING, _WORTH_RECOMPUTING = 1 << 21, 1 << 24
_EXPANSION = 2


def _grid_of(step: Step) -> Grid | None:
    """Return the rows of a step's result, if that is worth never holding."""
    if not isinstance(step, Compute) or len(step.writes) != 1:
        return None
    (result,) = step.writes
    if result.memory.kind is not Kind.TEMPORARY:
        return None
    sizes = [size for size in result.shape if size != 1]
    if len(sizes) < 2 or result.memory.nbytes <= _WORTH_TILING:
        return None
    # A product converts narrow weights as it reads them, so those count as wide.
    item, read = (
        result.dtype.itemsize,
        [x for x in step.reads if x.memory.kind is not Kind.POSITIONS],
    )
    given = sum(x.size * max(x.dtype.itemsize, item) for x in read)
    is_whole = result.nbytes == result.memory.nbytes and result.is_dense()
    return (
        Grid(sizes[-2], sizes[-1], result.size, result.memory.place)
        if is_whole and result.nbytes >= _EXPANSION * given
        else None
    )


def _reads(steps: Sequence[Step]) -> set[Storage]:
    return {view.memory for view in views_in(tuple(steps))}


def _writing_only(step: Compute, storages: Sequence[Storage]) -> Compute:
    loop = step.loop
    outputs, results = zip(*[x for x in zip(loop.stored, loop.results) if x[1].memory in storages])
    body = Composite(loop.body.inputs, outputs)
    return dataclasses.replace(step, loop=dataclasses.replace(loop, body=body, results=results))


class _Rearranger:
    """Each write to a tiled storage gets a new one, so that any of them can be made again."""

    def __init__(self, machines: Machines, grid: Grid, kept: set[Storage]) -> None:
        self.machines, self.grid, self.kept = machines, grid, kept
        self.done, self.waiting = list[Step](), list[Compute]()
        self.latest: dict[Storage, View] = {}
        self.makers: dict[Storage, Compute] = {}
        self.stale, self.made = set[Compute](), set[Compute]()
        """The makers whose operands have since been overwritten, and those that have been run."""
        self.first_runs: dict[Compute, Compute] = {}
        """For a maker, the waiting step that also gives small results, such as each row's sum."""
        self.recomputes = False

    def needs(self, readers: Sequence[Compute]) -> list[Compute]:
        wanted = _reads(readers)
        found: list[Compute] = []
        for storage, maker in reversed(self.makers.items()):
            if storage in wanted and maker not in found:
                found.append(maker)
                wanted |= _reads([maker])
        return found[::-1]

    def flush(self) -> None:
        if self.waiting:
            makers = self.needs(self.waiting)
            self.recomputes |= not self.made.isdisjoint(makers)
            self.made.update(makers)
            steps = dict.fromkeys([*(self.first_runs.pop(x, x) for x in makers), *self.waiting])
            self.done += tile_loop(self.machines, self.grid, list(steps), set(self.makers))
            self.waiting = []

    def put_off(self, step: Compute, large: Sequence[View]) -> None:
        homes = {
            y.memory: dataclasses.replace(y, memory=dataclasses.replace(y.memory), offset=0)
            for y in large
        }
        operands = redirected(step.loop.operands, self.latest)
        loop = dataclasses.replace(
            step.loop, operands=operands, results=redirected(step.loop.results, homes)
        )
        maker, tiled = dataclasses.replace(step, loop=loop), [x.memory for x in homes.values()]
        if len(large) < len(step.writes):
            if any(map(loop.overwrites, loop.results)):
                raise CannotTile
            self.wait(whole := maker)
            self.first_runs[maker := _writing_only(whole, tiled)] = whole
        self.latest |= homes
        self.makers |= dict.fromkeys(tiled, maker)

    def wait(self, reader: Compute) -> None:
        makers = self.needs([reader])
        if not self.stale.isdisjoint(makers) or not written_by((reader,)).isdisjoint(
            _reads(makers)
        ):
            raise CannotTile
        self.make_way([*makers, reader])
        self.waiting.append(reader)

    def make_way(self, steps: Sequence[Step]) -> None:
        written = written_by(tuple(steps)) - self.makers.keys()
        pending = [*self.needs(self.waiting), *self.waiting]
        awaited = written_by(tuple(self.waiting)) - self.makers.keys()
        if written & _reads(pending) or awaited & _reads(steps):
            self.flush()
        self.stale.update(x for x in self.makers.values() if written & _reads([x]))

    def take(self, step: Step, is_root: bool) -> None:
        if not is_root and self.latest.keys().isdisjoint(_reads([step])):
            self.make_way([step])
            self.done.append(step)
            return
        if not isinstance(step, Compute) or step.loop.serial:
            raise CannotTile
        large = [y for y in step.writes if self.grid.fills(y) and y.memory not in self.kept]
        if any(y.memory in self.latest for y in step.writes if y not in large):
            raise CannotTile
        if large:
            self.put_off(step, large)
        else:
            self.wait(redirected(step, self.latest))


def _tiled(machines: Machines, steps: Steps, kept: set[Storage], root: Step, grid: Grid) -> Steps:
    """Other large temporaries with the same rows are tiled too, if they meet this one's."""
    family, roots = written_by((root,)), {root}
    for step in steps:
        if not family.isdisjoint(read := _reads([step])):
            earlier = [
                x for x in steps[: steps.index(step)] if written_by((x,)) & (read - family - kept)
            ]
            joining = [x for x in earlier if (own := _grid_of(x)) and own.is_like(grid)]
            family |= {y.memory for x in (*joining, step) for y in x.writes if grid.fills(y)} - kept
            roots.update(joining)
    rearranger = _Rearranger(machines, grid, kept)
    for step in steps:
        rearranger.take(step, step in roots)
    rearranger.flush()
    if rearranger.recomputes and root.writes[0].nbytes <= _WORTH_RECOMPUTING:
        raise CannotTile
    return tuple(rearranger.done)


def tile_rows(program: Program, machines: Machines) -> Steps:
    steps, kept = program.steps, {view.memory for view in program.results}
    for root in program.steps:
        if (grid := _grid_of(root)) and root in steps and kept.isdisjoint(written_by((root,))):
            with contextlib.suppress(CannotTile):
                steps = _tiled(machines, steps, kept, root, grid)
    return steps
