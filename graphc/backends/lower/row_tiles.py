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
from graphc.backends.lower.policy import LaunchPolicy
from graphc.backends.lower.tile_loops import CannotTile, Grid, tile_loop

_WORTH_TILING, _WORTH_RECOMPUTING = 1 << 21, 1 << 24
_EXPANSION = 2


def _grid_of(step: Step) -> Grid | None:
    """Return the rows of a step's result, if that is worth never holding."""
    if not isinstance(step, Compute) or len(step.writes) != 1:
        return None
    (result,) = step.writes
    if result.memory.kind is not Kind.TEMPORARY or result.memory.on_device:
        return None
    sizes = [size for size in result.shape if size != 1]
    if len(sizes) < 2 or result.memory.nbytes <= _WORTH_TILING:
        return None
    given = sum(x.nbytes for x in step.reads if x.memory.kind is not Kind.POSITIONS)
    is_whole = result.nbytes == result.memory.nbytes and result.is_dense()
    return (
        Grid(*sizes[-2:], result.size) if is_whole and result.nbytes >= _EXPANSION * given else None
    )


def _reads(steps: Sequence[Step]) -> set[Storage]:
    return {view.memory for view in views_in(tuple(steps))}


class _Rearranger:
    """Each write to a tiled storage gets a new one, so that any of them can be made again."""

    def __init__(self, policy: LaunchPolicy, grid: Grid, kept: set[Storage]) -> None:
        self.policy, self.grid, self.kept = policy, grid, kept
        self.done, self.waiting = list[Step](), list[Compute]()
        self.latest: dict[Storage, View] = {}
        self.makers: dict[Storage, Compute] = {}
        self.stale, self.made = set[Compute](), set[Compute]()
        """The makers whose operands have since been overwritten, and those that have been run."""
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
            self.done += tile_loop(
                self.policy, self.grid, [*makers, *self.waiting], set(self.makers)
            )
            self.waiting = []

    def put_off(self, step: Compute) -> None:
        homes = {
            y.memory: dataclasses.replace(y, memory=dataclasses.replace(y.memory), offset=0)
            for y in step.writes
        }
        operands = redirected(step.loop.operands, self.latest)
        loop = dataclasses.replace(
            step.loop, operands=operands, results=redirected(step.loop.results, homes)
        )
        self.latest |= homes
        self.makers |= dict.fromkeys(
            [x.memory for x in homes.values()], dataclasses.replace(step, loop=loop)
        )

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
        if written & _reads(pending) or written_by(tuple(self.waiting)) & _reads(steps):
            self.flush()
        self.stale.update(x for x in self.makers.values() if written & _reads([x]))

    def take(self, step: Step, is_root: bool) -> None:
        if not is_root and self.latest.keys().isdisjoint(_reads([step])):
            self.make_way([step])
            self.done.append(step)
            return
        if not isinstance(step, Compute) or step.library is not None:
            raise CannotTile
        if all(self.grid.fills(y) and y.memory not in self.kept for y in step.writes):
            self.put_off(step)
        elif self.latest.keys().isdisjoint(written_by((step,))):
            self.wait(redirected(step, self.latest))
        else:
            raise CannotTile


def _tiled(policy: LaunchPolicy, steps: Steps, kept: set[Storage], root: Step, grid: Grid) -> Steps:
    """Other large temporaries with the same rows are tiled too, if they meet this one's."""
    family, roots = written_by((root,)), {root}
    for step in steps:
        if not family.isdisjoint(read := _reads([step])):
            family |= {y.memory for y in step.writes if grid.fills(y)} - kept
            earlier = [
                x for x in steps[: steps.index(step)] if written_by((x,)) & (read - family - kept)
            ]
            joining = [x for x in earlier if (own := _grid_of(x)) and own.is_like(grid)]
            family |= written_by(tuple(joining))
            roots.update(joining)
    rearranger = _Rearranger(policy, grid, kept)
    for step in steps:
        rearranger.take(step, step in roots)
    rearranger.flush()
    if rearranger.recomputes and root.writes[0].nbytes <= _WORTH_RECOMPUTING:
        raise CannotTile
    return tuple(rearranger.done)


def tile_rows(program: Program, policy: LaunchPolicy) -> Steps:
    steps, kept = program.steps, {view.memory for view in program.results}
    machine = policy.machine(False)
    for root in program.steps if machine and not machine.is_gpu and policy.is_forced else ():
        if (grid := _grid_of(root)) and root in steps and kept.isdisjoint(written_by((root,))):
            with contextlib.suppress(CannotTile):
                steps = _tiled(policy, steps, kept, root, grid)
    return steps
