"""The CPU schedule: a few tasks, each a long run of wide vectors through adjacent memory."""

from __future__ import annotations

import math
from typing import Any

from graphc.backends.opencl.nest import Nest, Schedule, Tiling, has_indices, widest_bytes
from graphc.backends.plan.memory import Kind, Value
from graphc.scalar.fused import Lookup

_LONG = 64
"""All axes of at least this size count as equally long, so a new size builds no new kernel."""
_THREADED_NANOSECONDS = 100_000
_TASKS_PER_UNIT = 8
_MAX_TASKS = 60_000
_REUSE_WORTH_PACKING = 16
_LATENCY_BOUND = 16
_CACHE_LINE = 64
_STREAMED_RUN = 512
_BAND_ELEMENTS = 4096


def _traffic(nest: Nest) -> int:
    """Count the bytes that a nest touches. Views of one memory are taken to overlap."""
    sizes = {x.memory: min(x.size, nest.loop.size) * x.dtype.itemsize for x in nest.values}
    return sum(sizes.values())


def _nanoseconds(nest: Nest) -> float:
    work = nest.loop.size * (1 + nest.loop.body.cost) * widest_bytes(nest.loop.body)
    return (
        sum(min(x.size, nest.loop.size) * x.dtype.itemsize for x in nest.values) / 40 + work / 160
    )


def _lanes(nest: Nest, axis: int) -> int:
    """Two registers' worth, or four for long chains of doubles, whose latency that hides."""
    body, size = nest.loop.body, nest.shape[axis]
    widest = 64 // widest_bytes(body)
    if size >= _LONG and body.cost >= _LATENCY_BOUND and not has_indices(body):
        return 16
    return widest if size >= 3 * widest else min(widest, 8 if size >= 8 else 4 if size >= 4 else 2)


def worth_packing(nest: Nest, value: Value, axis: int) -> bool:
    """Say whether a small operand is read so often that a copy, dense along the axis, pays."""
    is_plain = value.ndim == len(nest.shape) and value.memory.kind is not Kind.POSITIONS
    return (
        is_plain
        and nest.loop.steps(value)[axis] not in (0, 1)
        and value.size * _REUSE_WORTH_PACKING <= nest.loop.size
    )


def _vector_cost(nest: Nest, axis: int, row: frozenset[int]) -> float:
    """Estimate the instructions for each element, if vectors run along this axis."""
    loop = nest.loop
    lanes = min(_lanes(nest, axis), 64 // widest_bytes(nest.loop.body))
    size = min(nest.shape[axis], _LONG)
    registers = max(lanes * widest_bytes(loop.body) / 32, 1)
    work = (1.0 + loop.body.cost) * registers
    for position, value in enumerate(nest.values):
        steps, is_operand = loop.steps(value), position < len(loop.operands)
        share = 1 / math.prod(
            min(n, _LONG)
            for k, n in enumerate(nest.shape)
            if k in row and k != axis and not steps[k]
        )
        is_dense = steps[axis] == 1 or (is_operand and worth_packing(nest, value, axis))
        work += share * (
            0 if not steps[axis] else registers if is_dense else (2 if is_operand else 3) * lanes
        )
    for node in loop.body.nodes:
        for index in node.inputs[1:] if isinstance(node.op, Lookup) else ():
            if (
                index in loop.body.inputs
                and loop.steps(loop.operands[loop.body.inputs.index(index)])[axis]
            ):
                work += 3 * lanes
    total = work * -(-size // lanes)
    if axis in row:
        total += 40 * len(nest.folds) * size / min(nest.extent(row), 4 * _LONG)
    return total / size


def vector_axis(nest: Nest, row: frozenset[int]) -> int:
    free = [axis for axis in range(len(nest.shape)) if axis not in nest.loop.serial]
    return min(reversed(free), key=lambda axis: _vector_cost(nest, axis, row))


def _suits_rows(nest: Nest, row: frozenset[int], units: int) -> bool:
    """Say whether whole rows, one after another, keep all cores busy and read adjacent memory."""
    rows, length = nest.loop.size // nest.extent(row), nest.extent(row)
    if length <= _LONG:
        return True
    if rows < 2 * units and _nanoseconds(nest) > _THREADED_NANOSECONDS:
        return False
    vector = vector_axis(nest, row)
    reads_little = max(value.nbytes for value in nest.loop.operands) <= 1 << 19
    return (
        vector in row
        or reads_little
        or any(isinstance(node.op, Lookup) for node in nest.loop.body.nodes)
    )


def _tiles(nest: Nest, schedule: Schedule, tasks: int) -> dict[int, int]:
    """Cut the outer axes, the outermost first, into about so many tasks."""
    shape, loop, vector = nest.shape, nest.loop, schedule.vector
    tiles = {axis: shape[axis] for axis in schedule.outer}
    partial = [fold for fold in nest.folds if fold != frozenset(schedule.inner)]
    crossing = {
        axis
        for value in nest.values
        for axis, step in enumerate(loop.steps(value))
        if step == 1
        and axis in tiles
        and abs(loop.steps(value)[vector]) >= 16
        and shape[axis] >= 16
    }
    if crossing and vector in tiles and not partial and not crossing & set(loop.serial):
        # A transpose: square tiles use all of each cache line before it is evicted.
        tiles.update({axis: min(shape[axis], 64) for axis in (*crossing, vector)})
        while math.prod(-(-shape[axis] // tile) for axis, tile in tiles.items()) > _MAX_TASKS:
            tiles = {axis: min(2 * tile, shape[axis]) for axis, tile in tiles.items()}
        tasks //= math.prod(-(-shape[axis] // tile) for axis, tile in tiles.items())
    for axis in schedule.outer:
        grain = 32 if any(axis in fold for fold in partial) else 1
        if axis == vector:
            grain = 4 * schedule.lanes
        if tasks > 1 and axis not in loop.serial:
            tile = min(-(-tiles[axis] // (tasks * grain)) * grain, tiles[axis])
            tasks, tiles[axis] = -(-tasks // -(-tiles[axis] // tile)), tile
    return tiles


def _row(nest: Nest, device: Any) -> frozenset[int] | None:
    """Choose the axes that each task covers whole; ``None`` if the nest must first be split."""
    loop, folds = nest.loop, set(nest.folds)
    row = frozenset(loop.serial) if loop.carries else nest.row()
    if row is None:
        fitting = [fold for fold in folds if _suits_rows(nest, fold, device.units)]
        row = min(fitting, key=lambda fold: (nest.extent(fold), sorted(fold)), default=frozenset())
    elif not loop.carries and not _suits_rows(nest, row, device.units):
        return None
    others = folds - {row}
    if any(nest.extent(fold) <= _LONG // 4 for fold in others) or (others and not device.info.fp64):
        only_folds = len(folds) == 1 and len(loop.results) <= len(nest.folds)
        return folds.pop() if only_folds and nest.row() is None else None
    return row


def _may_stream(nest: Nest, vector: int, lanes: int) -> bool:
    """Past the cache, a line is not read before it is written; but it must be filled in one go."""
    loop = nest.loop
    return (
        not (nest.folds or loop.serial)
        and loop.body.cost < _LATENCY_BOUND
        and all(
            loop.steps(y)[vector] == 1 and lanes * y.dtype.itemsize == _CACHE_LINE
            for y in loop.results
        )
    )


def _schedule(nest: Nest, row: frozenset[int]) -> Schedule:
    loop, vector, axes = nest.loop, vector_axis(nest, row), range(len(nest.shape))
    inner = sorted((axis for axis in axes if axis in row), key=lambda axis: axis == vector)
    outer = [axis for axis in axes if axis not in row]
    # Short axes that lie inside the vector's in memory stay inside; long ones move out.
    if vector in outer and nest.extent(outer[outer.index(vector) + 1 :]) >= 16:
        outer = [axis for axis in outer if axis != vector] + [vector]
    lanes = _lanes(nest, vector)
    # A repeated lane could read an index that has been overwritten, and report it as out of range.
    overwrites = not {x.memory for x in loop.operands}.isdisjoint(y.memory for y in loop.results)
    overlaps = nest.shape[vector] >= lanes and not (overwrites and has_indices(loop.body))
    is_innermost = not inner and outer[-1] == vector
    # Sums down columns then stay in registers for a band of rows.
    sums_columns = len(outer) > 1 and any(outer[-2] in f and vector not in f for f in nest.folds)
    return Schedule(
        tuple(outer),
        tuple(inner),
        vector,
        lanes,
        prefetch=True,
        overlaps=overlaps,
        banded=outer[-2] if is_innermost and sums_columns else None,
        may_stream=is_innermost
        and overlaps
        and not overwrites
        and _may_stream(nest, vector, lanes),
    )


def tile(nest: Nest, device: Any, beside_blas: bool) -> Tiling | None:
    """Schedule a nest, or return ``None`` if it must first be split into simpler ones."""
    if (row := _row(nest, device)) is None:
        return None
    schedule = _schedule(nest, row)
    # BLAS's threads spin for a while after a product, and would fight with the kernel's.
    threshold = _THREADED_NANOSECONDS * (10 if beside_blas else 1)
    threaded = device.units > 1 and _nanoseconds(nest) > threshold
    tiles = _tiles(nest, schedule, _TASKS_PER_UNIT * device.units if threaded else 1)
    floods_cache = 0 < device.cache_bytes * 3 // 4 <= _traffic(nest)
    streams = schedule.may_stream and floods_cache and tiles[schedule.vector] >= _STREAMED_RUN
    # Long rows would evict each other if a band had many.
    band_size = min(max(_BAND_ELEMENTS // nest.shape[schedule.vector], 4), 16)
    return Tiling(schedule, tiles, threaded, streams=streams, band_size=band_size)
