"""The GPU's schedule: neighbouring work-items take neighbouring vectors, and teams share rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel.nodes import Literal, LoopKind, Var
from graphc.backends.ir.sizes import smaller
from graphc.backends.machine import Machine
from graphc.backends.schedule import transforms as do
from graphc.backends.schedule.nest import Nest
from graphc.backends.schedule.signature import Signature, index_along
from graphc.backends.schedule.tiling import Schedule, Tiling, pieces

_LANES = 4
_GROUP_SIZE = 64
_MOST_GROUPS = 16384
_TOTAL_BYTES = 16
"""The most local memory that a member needs for one reduction."""
_SHORT_ROW = 64
"""A row shorter than this is not worth a team."""
_BUSY_GROUPS = 64
"""So many work-groups keep a device busy enough."""
_TEAM_PIECE, _ITEM_PIECE = 4096, 256
"""How much of a long reduction a team, or a single work-item, takes in the first of two stages."""


@dataclass(frozen=True)
class GpuSchedule(Schedule):
    """A work-item takes a vector's span along the ``tiled`` axes, or a ``team`` takes a row."""

    serial: tuple[int, ...] = ()
    tiled: tuple[int, ...] = ()
    team: int = 0

    def transforms(self, signature: Signature) -> list[do.Transform]:
        steps = [*self.first_steps(signature), *self._tasks(), do.Hoist()]
        if self.vector is not None:
            steps.append(do.Vectorize(index_along(self.vector), self.lanes))
        steps += [do.Share(self.team)] * bool(self.team)
        return steps + self.last_steps()

    def _tasks(self) -> Iterator[do.Transform]:
        tiles = {axis: Var(f"tile{axis}") for axis in self.tiled}
        yield from (
            do.Split(index_along(k), tile, Literal(self.lanes)) for k, tile in tiles.items()
        )
        tasks = [tiles.get(k) or index_along(k) for k in self.outer if k not in self.serial]
        within = [index_along(k) for k in self.outer if k in self.serial or k in tiles]
        if tasks and len(self.outer) > 1 and within:
            yield do.Reorder((*tasks, *within))
        if tasks:
            yield do.Parallelize(tuple(tasks), LoopKind.GROUP if self.team else LoopKind.PARALLEL)


def _group_size(nest: Nest, machine: Machine) -> int:
    """A power of two within the device's limits, with room for each reduction in local memory."""
    room = machine.local_bytes // (_TOTAL_BYTES * max(len(nest.folds), 1))
    return 1 << (max(min(_GROUP_SIZE, machine.group_limit, room), 1).bit_length() - 1)


def _shares_rows(nest: Nest, row: frozenset[int]) -> bool:
    return len(nest.shape) - 1 in row and nest.extent(row) >= _SHORT_ROW


def first_stage(nest: Nest, machine: Machine) -> tuple[int, int] | None:
    """If there are too few rows, each of them long: an axis, and the pieces to cut it into."""
    if len(set(nest.folds)) != 1 or not machine.fp64 or not (row := nest.folds[0]):
        return None
    axis, rows = max(row, key=nest.shape.__getitem__), nest.loop.size // nest.extent(row)
    piece = _TEAM_PIECE if axis == len(nest.shape) - 1 else _ITEM_PIECE
    busy = _BUSY_GROUPS * (1 if _shares_rows(nest, row) else _GROUP_SIZE)
    return (axis, piece) if rows < busy and nest.shape[axis] >= 2 * piece else None


def tile(nest: Nest, machine: Machine) -> Tiling | None:
    """Schedule a nest, or return ``None`` if it must first be split into simpler ones."""
    loop, folds = nest.loop, set(nest.folds)
    if len(folds) > 1 or first_stage(nest, machine):
        return None
    row = frozenset(loop.serial) if loop.carries else folds.pop() if folds else frozenset()
    inner, group = tuple(sorted(row)), _group_size(nest, machine)
    outer = tuple(axis for axis in range(len(nest.shape)) if axis not in row)
    if row and not loop.carries and (not outer or _shares_rows(nest, row)):
        schedule = GpuSchedule(outer, inner, inner[-1], _LANES, machine.fp64, team=group)
        return Tiling(schedule, nest.extent(outer), group)
    if not (free := [axis for axis in outer if axis not in loop.serial]):
        return Tiling(GpuSchedule(outer, inner, None, 1, machine.fp64, loop.serial))
    # A transpose goes by square tiles, so that both sides move whole vectors.
    every, vector = [loop.steps(view) for view in nest.views], free[-1]
    tiled = [k for k in free if k == vector or any(s[k] == 1 and s[vector] for s in every)]
    tasks = math.prod(pieces(nest.shape[k], _LANES if k in tiled else 1) for k in free)
    schedule = GpuSchedule(outer, inner, vector, _LANES, machine.fp64, loop.serial, tuple(tiled))
    return Tiling(schedule, smaller(pieces(tasks, group), _MOST_GROUPS), group)
