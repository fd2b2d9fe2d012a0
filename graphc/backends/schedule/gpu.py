"""The GPU's schedule: neighbouring work-items take neighbouring elements, and work-groups share rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from graphc.backends.ir.kernel.nodes import Literal, LoopKind, Var
from graphc.backends.ir.program.storage import Kind, View, motion
from graphc.backends.ir.sizes import Size, ceil_div, smaller
from graphc.backends.ir.strided import WIDEST_LOAD
from graphc.backends.machine import Machine, Place
from graphc.backends.schedule.nest import Nest, has_indices
from graphc.backends.schedule.signature import Signature, index_along
from graphc.backends.schedule.tiling import Schedule, Tiling
from graphc.backends.schedule.transforms.accesses import Align, Narrow
from graphc.backends.schedule.transforms.base import Transform
from graphc.backends.schedule.transforms.groups import GroupReduce, TransposeViaLocal
from graphc.backends.schedule.transforms.loops import Parallelize, Reorder, Split
from graphc.backends.schedule.transforms.placement import Hoist
from graphc.backends.schedule.transforms.totals import Cut
from graphc.backends.schedule.transforms.vectors import Vectorize

_MOST_LANES = 4
_MOST_VECTOR_COST = 150
"""A heavier body is not held up by memory, and needs its registers."""
_WORTH_VECTORS = 1 << 16
"""Nor is a smaller loop, for which one program should serve all alignments."""
SMALL_GROUP, LARGE_GROUP, _MOST_GROUPS = 64, 256, 1 << 16
_TOTAL_BYTES = 16
"""The most local memory that a work-item needs for one reduction."""
_SHORT_ROW, _SHORT_LINE = 48, 16
"""A shorter row is not worth a work-group, nor one of shorter runs of adjacent elements."""
_ROW_GROUP, _MEDIUM_ROW, _LONG_ROW = 32, 512, 8192
"""The smallest work-group that takes a row, and the lengths from which rows get larger ones."""
_LONG_SERIES, _LARGE_LOOP = 256, 1 << 19
_GROUP_SERIES, _ITEM_SERIES = 8, 32
"""The fewest terms that a work-item of a group, or a lone one, adds up for one part."""
_TILE_SIDES = (32, 16, 8)
_NARROW_LIMIT = 1 << 30


def cut_along(axis: int) -> tuple[Var, Var, Var]:
    """Name the part of an axis, its span, and how many there are."""
    return Var(f"part{axis}"), Var(f"span{axis}"), Var(f"parts{axis}")


@dataclass(frozen=True)
class GpuSchedule(Schedule):
    """A work-item takes a point of the outer axes, a vector wide. Or a group of ``group_size`` takes it together."""

    serial: tuple[int, ...] = ()
    group_size: int = 0
    sub_group_size: int | None = None
    shared: int | None = None
    """The axis of a row that the work-group shares out."""
    cut: tuple[int, ...] = ()
    """The axes of a row that are cut into parts, each with a total of its own."""
    transposed: tuple[int, ...] = ()
    """The operands that a work-group reads into tiles of local memory, along the axis ``down``."""
    down: int = 0
    side: int = 0
    is_narrow: bool = False

    def transforms(self, signature: Signature) -> list[Transform]:
        steps = [*self.first_steps(signature), *self._tasks(signature)]
        if self.transposed:
            pointers = tuple(signature.accesses[k].pointer for k in self.transposed)
            axes = index_along(self.down), index_along(self.outer[-1])
            steps.append(TransposeViaLocal(pointers, *axes, self.side, self.group_size))
        steps += [] if self.transposed else [Hoist()]
        if self.vector is not None:
            steps += [Vectorize(index_along(self.vector), self.lanes), Align()]
        if self.shared is not None:
            steps.append(
                GroupReduce(self.group_size, index_along(self.shared), self.sub_group_size)
            )
        return steps + self.last_steps() + [Narrow()] * self.is_narrow

    def _spans(self) -> dict[int, int]:
        if self.transposed:
            return dict.fromkeys((self.down, self.outer[-1]), self.side)
        return {k: self.lanes for k in self.outer if k == self.vector}

    def _tasks(self, signature: Signature) -> Iterator[Transform]:
        tiles = {axis: Var(f"tile{axis}") for axis in self._spans()}
        for axis, span in self._spans().items():
            yield Split(index_along(axis), tiles[axis], Literal(span))
        tasks = [tiles.get(k) or index_along(k) for k in self.outer if k not in self.serial]
        within = [index_along(k) for k in self.outer if k in self.serial or k in tiles]
        if tasks and len(self.outer) > 1 and within:
            yield Reorder((*tasks, *within))
        for axis in reversed(self.cut):
            strides = tuple(result.parameter("apart", axis) for _, result in signature.stores)
            totals = tuple(result.pointer for _, result in signature.stores)
            yield Cut(index_along(axis), *cut_along(axis), totals, strides)
            tasks.insert(0, cut_along(axis)[0])
        if tasks:
            yield Parallelize(
                tuple(tasks), LoopKind.GROUP if self.group_size else LoopKind.PARALLEL
            )


def is_narrow(views: Sequence[View], count: Size) -> bool:
    """Say whether 32 bits hold each index into the views, and a count of steps, with room to spare."""
    lengths = (x.memory.nbytes // x.dtype.itemsize for x in views)
    return count < _NARROW_LIMIT and all(length < _NARROW_LIMIT for length in lengths)


def power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def spread(tasks: Size, machine: Machine, most: int = LARGE_GROUP) -> tuple[Size, int]:
    """Return how many groups take some independent tasks, and their size."""
    is_many = tasks >= machine.busy_items
    size = power_of_two(min(most if is_many else SMALL_GROUP, machine.group_limit))
    return smaller(ceil_div(tasks, size), _MOST_GROUPS), size


def is_too_serial(tasks: Size, steps: Size, machine: Machine) -> bool:
    """Say whether some tasks of so many steps each had better be cut into more."""
    if tasks < machine.busy_items and steps > _LONG_SERIES:
        return True
    is_large = tasks * steps >= _LARGE_LOOP and steps >= _ITEM_SERIES
    return is_large and tasks < 2 * machine.units * SMALL_GROUP


def _suits_vectors(
    view: View, steps: Sequence[Size], axis: int, lanes: int, machine: Machine
) -> bool:
    storage, at = view.memory, motion(view)
    if steps[axis] == 0:
        return True
    is_hosts = storage.kind is Kind.CONSTANT and machine.shares_memory
    if steps[axis] != 1 or storage.kind is Kind.POSITIONS or is_hosts or not storage.is_aligned:
        return False
    distances = (at.base, *at.strides, *steps[:axis], *steps[axis + 1 :])
    return all(distance % lanes == 0 for distance in distances)


def _lanes(nest: Nest, axis: int, machine: Machine) -> int:
    """A vector pays only as one access to memory, so all must be known to be aligned."""
    loop, body = nest.loop, nest.loop.body
    if (
        has_indices(body)
        or body.cost > _MOST_VECTOR_COST
        or loop.results[0].memory.place is Place.HOST
    ):
        return 1
    widest = max(x.dtype.itemsize for x in nest.views if loop.steps(x)[axis])
    lanes = min(WIDEST_LOAD // widest, _MOST_LANES)
    suits = all(_suits_vectors(x, loop.steps(x), axis, lanes, machine) for x in nest.views)
    return lanes if suits else 1


def _with_vectors(schedule: GpuSchedule, nest: Nest, axis: int, machine: Machine) -> GpuSchedule:
    is_dense = any(nest.loop.steps(x)[axis] == 1 for x in nest.views)
    lanes = _lanes(nest, axis, machine) if is_dense and nest.loop.size >= _WORTH_VECTORS else 1
    return replace(schedule, vector=axis, lanes=lanes) if lanes > 1 else schedule


def _transposing(schedule: GpuSchedule, nest: Nest, machine: Machine) -> Tiling | None:
    """Square tiles let neighbouring work-items touch neighbouring elements on both sides."""
    loop, across = nest.loop, len(nest.shape) - 1
    if across < 1 or schedule.inner or loop.serial or has_indices(loop.body):
        return None
    every = [loop.steps(x) if x.memory.kind is not Kind.POSITIONS else () for x in loop.operands]
    crossing = {k: s for k, s in enumerate(every) if s and s[across] not in (0, 1)}
    down = next((a for s in crossing.values() for a in range(across) if s[a] == 1), None)
    if down is None or nest.shape[down] < _TILE_SIDES[1] or nest.shape[across] < _TILE_SIDES[1]:
        return None
    transposed = tuple(k for k, s in crossing.items() if s[down] == 1)
    each = sum(max(loop.operands[k].dtype.itemsize, 4) for k in transposed)
    for side in _TILE_SIDES:
        if side <= machine.group_limit and 2 * side * (side + 1) * each <= machine.local_bytes:
            group_size = power_of_two(min(LARGE_GROUP, machine.group_limit, side * side))
            sizes = [
                ceil_div(n, side) if k in (down, across) else n for k, n in enumerate(nest.shape)
            ]
            transposing = replace(
                schedule, group_size=group_size, transposed=transposed, down=down, side=side
            )
            return Tiling(transposing, math.prod(sizes), group_size)
    return None


def _by_items(schedule: GpuSchedule, nest: Nest, machine: Machine) -> tuple[GpuSchedule, Size]:
    """Return the schedule that needs no work-groups, and its number of tasks."""
    free = [axis for axis in schedule.outer if axis not in schedule.serial]
    # A series of steps for each element leaves few tasks, and vectors would leave fewer.
    is_series = schedule.inner or schedule.serial
    if free and not (is_series and nest.loop.size < _ITEM_SERIES * machine.busy_items):
        schedule = _with_vectors(schedule, nest, free[-1], machine)
    spans = [schedule.lanes if axis == schedule.vector else 1 for axis in free]
    return schedule, math.prod(ceil_div(nest.shape[k], span) for k, span in zip(free, spans))


def _by_groups(schedule: GpuSchedule, nest: Nest, machine: Machine) -> GpuSchedule | None:
    """A work-group shares out the axis along which memory is dense, or any if there are very few rows."""
    long = [axis for axis in schedule.inner if nest.shape[axis] >= _SHORT_ROW]
    is_along = (last := len(nest.shape) - 1) in schedule.inner
    if is_along and nest.shape[last] >= _SHORT_LINE and nest.extent(schedule.inner) >= _SHORT_ROW:
        long.append(last)
    if not long or not (is_along or nest.extent(schedule.outer) < _ROW_GROUP // 4):
        return None
    axis, room = long[-1], machine.local_bytes // (_TOTAL_BYTES * len(nest.folds))
    sizes = (_MEDIUM_ROW, _ROW_GROUP), (_LONG_ROW, machine.tuning.row_group)
    wanted = next((size for length, size in sizes if nest.shape[axis] < length), LARGE_GROUP)
    size = power_of_two(min(wanted, machine.group_limit, room))
    lanes = machine.sub_group_size if 0 < machine.sub_group_size <= size else None
    schedule = replace(schedule, group_size=size, sub_group_size=lanes, shared=axis)
    return _with_vectors(schedule, nest, axis, machine)


def _parts_of_rows(
    schedule: GpuSchedule, nest: Nest, tasks: Size, machine: Machine
) -> dict[int, Size]:
    """If a reduction's rows are too few and long to fill the device: the axes to cut, with spans."""
    size, busy = schedule.group_size or 1, machine.busy_items
    length, items = nest.extent(schedule.inner), tasks * size
    groups = tasks if schedule.group_size else ceil_div(tasks, SMALL_GROUP)
    is_long = items < busy and length > _LONG_SERIES * size
    # Cutting a loop that reads its totals would also take its other work apart.
    is_large = nest.loop.size >= _LARGE_LOOP and (nest.only_reduces or schedule.group_size)
    if not (is_long or (is_large and groups < 2 * machine.units)):
        return {}
    series = _GROUP_SERIES * size if schedule.group_size else _ITEM_SERIES
    wanted, spans = smaller(ceil_div(busy, items), ceil_div(length, series)), dict[int, Size]()
    for axis in sorted(schedule.inner, key=lambda axis: axis == schedule.shared):
        grain = size * schedule.lanes if axis == schedule.shared else 1
        if (span := ceil_div(nest.shape[axis], wanted * grain) * grain) < nest.shape[axis]:
            spans[axis] = span
        if nest.shape[axis] >= wanted:
            break
        wanted = ceil_div(wanted, nest.shape[axis])
    return spans


def tile(nest: Nest, machine: Machine) -> Tiling | None:
    """Schedule a nest, or return ``None`` if it must first be split into simpler ones."""
    loop, folds = nest.loop, set(nest.folds)
    if len(folds) > 1:
        return None
    row = frozenset(loop.serial) if loop.carries else folds.pop() if folds else frozenset()
    outer = tuple(axis for axis in range(len(nest.shape)) if axis not in row)
    schedule = GpuSchedule(outer, tuple(sorted(row)), None, 1, machine.fp64, loop.serial)
    schedule = replace(schedule, is_narrow=is_narrow(nest.views, loop.size))
    if tiling := _transposing(schedule, nest, machine):
        return tiling
    is_reduction = bool(row) and not loop.carries
    grouped = _by_groups(schedule, nest, machine) if is_reduction else None
    schedule, tasks = (
        (grouped, nest.extent(outer)) if grouped else _by_items(schedule, nest, machine)
    )
    scalars: dict[Var, Size] = {}
    for axis, span in (
        _parts_of_rows(schedule, nest, tasks, machine).items() if is_reduction else ()
    ):
        if not nest.only_reduces:
            return None
        schedule, count = (
            replace(schedule, cut=(*schedule.cut, axis)),
            ceil_div(nest.shape[axis], span),
        )
        scalars.update(zip(cut_along(axis)[1:], (span, count)))
        tasks *= count
    if schedule.group_size:
        return Tiling(schedule, tasks, schedule.group_size, scalars)
    if not scalars and all(axis in loop.serial for axis in outer):
        return Tiling(schedule)
    return Tiling(
        schedule, *spread(tasks, machine, SMALL_GROUP if row else machine.tuning.map_group), scalars
    )
