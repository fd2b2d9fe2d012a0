"""The CPU's schedule: a few tasks, each a long run of wide vectors through adjacent memory."""

from __future__ import annotations

import math

from graphc.backends.ir.kernel.nodes import Var
from graphc.backends.ir.sizes import Size, are_plain, ceil_div, is_less, larger, smaller
from graphc.backends.machine import LONGEST_LAUNCH, Machine
from graphc.backends.schedule.cpu_jamming import Jam, cached_span, jam_for
from graphc.backends.schedule.cpu_steps import (
    BAND_ROWS,
    HIDES_MASKS,
    ROWS_AHEAD,
    STREAMS,
    CpuSchedule,
    count_along,
    span_along,
)
from graphc.backends.schedule.cpu_tiles import (
    if_threaded,
    nanoseconds,
    task_count,
    tile_spans,
    traffic,
)
from graphc.backends.schedule.cpu_transposes import crossing_axes, transposed_operands
from graphc.backends.schedule.cpu_vectors import (
    LATENCY_BOUND,
    LONG_AXIS,
    is_long,
    is_reused,
    is_worth_packing,
    lanes_along,
    runs_far,
    scattered_axes,
    vector_axis,
)
from graphc.backends.schedule.nest import Nest, has_indices, widest_bytes
from graphc.backends.schedule.tiling import Tiling
from graphc.backends.schedule.transforms.transposing import SIDE

_ROWS_PER_UNIT = 2
"""With fewer rows than this, whole rows would leave cores idle."""
_CACHED_BYTES = 1 << 19
"""Operands up to this size may be read in any order."""
_NEAR_BYTES = 1 << 20
"""About what a core's own cache holds."""
_SHORT_RUN = 16
"""A loop of fewer steps costs more to set up than to run."""
_FLOODED_SHARE = 0.75
"""Past this share of the cache, what a kernel writes will be gone before it is read."""
_CACHE_PER_UNIT = 1 << 24
"""A server reports all of its cache, even to a guest that has few of its cores."""
_STREAMED_RUN = 512
_BAND_ELEMENTS = 4096
"""The rows of a band would evict each other if it held more."""
_FEWEST_BAND_ROWS, _MOST_BAND_ROWS = 4, 16
_MOST_CYCLIC_SUMS, _ELEMENTS_AHEAD = 4, 512
_BAND_TOTALS, _ROWS_PER_COPY = 1 << 14, 128
"""A task's copy of the totals stays in its cache, and is small beside its rows."""


def _suits_rows(nest: Nest, row: frozenset[int], machine: Machine) -> bool:
    """Say whether whole rows, one after another, keep all cores busy and read adjacent memory."""
    rows, duration = nest.loop.size // nest.extent(row), nanoseconds(nest, machine)
    has_few_rows = is_less(rows, _ROWS_PER_UNIT * machine.units)
    idles_cores = has_few_rows * is_less(machine.costs.threads_nanoseconds, duration)
    if idles_cores + is_less(rows * LONGEST_LAUNCH, duration):
        return nest.extent(row) <= LONG_AXIS
    return (
        vector_axis(nest, row, machine) in row
        or nest.extent(row) <= LONG_AXIS
        or all(x.nbytes <= _CACHED_BYTES or is_reused(nest, x) for x in nest.loop.operands)
        or has_indices(nest.loop.body)
    )


def _row(nest: Nest, machine: Machine) -> frozenset[int] | None:
    """Choose the axes that each task covers whole; ``None`` if the nest must first be split."""
    loop, folds = nest.loop, set(nest.folds)
    row = frozenset(loop.serial) if loop.carries else nest.row()
    if row is None:
        fitting = [fold for fold in folds if _suits_rows(nest, fold, machine)]
        row = min(fitting, key=lambda fold: (nest.extent(fold), sorted(fold)), default=frozenset())
    elif not loop.carries and not _suits_rows(nest, row, machine):
        return None
    others = folds - {row}
    if any(nest.extent(fold) <= _SHORT_RUN for fold in others) or (others and not machine.fp64):
        only_folds = len(folds) == 1 and len(loop.results) <= len(nest.folds)
        return folds.pop() if only_folds and nest.row() is None else None
    return row


def _fills_lines(nest: Nest, vector: int, lanes: int, machine: Machine) -> bool:
    """Say whether a kernel that waits for memory writes whole lines, each in one go."""
    loop = nest.loop
    return (
        not (nest.folds or loop.serial)
        and loop.body.cost < LATENCY_BOUND
        and all(
            loop.steps(y)[vector] == 1 and not lanes * y.dtype.itemsize % machine.line_bytes
            for y in loop.results
        )
    )


def _is_worth_fetching(nest: Nest, jam: Jam | None, machine: Machine) -> bool:
    """Asking ahead only costs if the operands are small for a whole class, or come ahead anyway."""
    loop = nest.loop
    if are_plain(nest.shape) and loop.size * widest_bytes(loop.body) <= _NEAR_BYTES:
        return False
    is_flat = len(nest.shape) == 1 and not nest.folds
    has_several_runs = jam or (is_flat and sum(all(loop.steps(x)) for x in loop.operands) > 1)
    return not (machine.follows_runs and has_several_runs)


def _schedule(nest: Nest, row: frozenset[int], machine: Machine) -> CpuSchedule:
    loop, vector = nest.loop, vector_axis(nest, row, machine)
    inner = tuple(sorted(row, key=lambda axis: (axis == vector, axis)))
    outer = [axis for axis in range(len(nest.shape)) if axis not in row]
    if apart := scattered_axes(nest).difference(loop.serial):
        outer.sort(key=lambda axis: axis not in apart)
    if vector is None:
        tiled = tuple(sorted(apart))
        return CpuSchedule(tuple(outer), inner, None, 1, machine.fp64, tiled, machine.line_bytes)
    # Short axes that lie inside the vector's in memory stay inside; long ones move out.
    if vector in outer and nest.extent(outer[outer.index(vector) + 1 :]) >= _SHORT_RUN:
        outer = [axis for axis in outer if axis != vector] + [vector]
    if transposed := transposed_operands(nest, vector, machine):
        outer.sort(key=lambda axis: (axis == vector, axis == transposed.axis))
    lanes = lanes_along(nest, vector, machine)
    # A repeated lane could read an index that has been overwritten, and report it as out of range.
    overwrites = any(map(loop.overwrites, loop.results))
    can_repeat = not overwrites and (
        not nest.folds or (vector in outer and set(nest.folds) == {row})
    )
    # Where masks are cheap, a tail that needs them anyway may as well suit any size.
    is_masked = machine.has_masks and not can_repeat and loop.body.cost <= HIDES_MASKS
    may_step_back = not (is_masked or (overwrites and has_indices(loop.body)))
    steps_back = may_step_back and nest.shape[vector] >= lanes
    is_innermost = not inner and outer[-1] == vector
    # Sums down columns then stay in registers for a band of rows.
    sums_columns = len(outer) > 1 and any(outer[-2] in f and vector not in f for f in nest.folds)
    jam = jam_for(nest, outer, vector, lanes, machine)
    is_banded = is_innermost and sums_columns
    is_plain = is_innermost and steps_back and not overwrites and not transposed
    return CpuSchedule(
        tuple(outer),
        inner,
        vector,
        lanes,
        machine.fp64,
        tuple(axis for axis in outer if axis not in loop.serial),
        machine.line_bytes,
        steps_back,
        banded=outer[-2] if is_banded else None,
        is_cyclic=is_banded and len(nest.folds) <= _MOST_CYCLIC_SUMS and is_long(nest, vector),
        fetch_runs=machine.fetch_runs,
        fetches=_is_worth_fetching(nest, jam, machine),
        may_stream=is_plain and _fills_lines(nest, vector, lanes, machine),
        jammed=jam,
        contracts=loop.contracts,
        transposed=transposed,
    )


def _band_rows(nest: Nest, schedule: CpuSchedule, vector: int) -> Size:
    if not schedule.is_cyclic:
        return _MOST_BAND_ROWS
    cached = is_less(traffic(nest), _NEAR_BYTES) * _BAND_ELEMENTS // nest.shape[vector]
    return smaller(larger(cached, _FEWEST_BAND_ROWS + len(nest.folds) - 1), _MOST_BAND_ROWS)


def _spans(
    nest: Nest, schedule: CpuSchedule, vector: int, tasks: Size, machine: Machine
) -> dict[int, Size]:
    grains, limits = dict[int, int](), dict[int, Size]()
    if jam := schedule.jammed:
        grains, limits = {jam.axis: jam.rows}, {vector: cached_span(nest, schedule, machine)}
    elif schedule.banded is not None:
        sums, units = len(nest.folds), machine.units
        limits = {vector: larger(_BAND_TOTALS // sums, schedule.lanes)}
        rounds = nest.shape[schedule.banded] // (_ROWS_PER_COPY * sums * units)
        tasks = smaller(tasks, larger(rounds, 1) * units)
    elif runs_far(nest):
        grains = {vector: schedule.lanes}
    elif schedule.transposed:
        grains = dict.fromkeys((schedule.transposed.axis, vector), SIDE)
    elif crossing := crossing_axes(nest, vector) - schedule.row:
        # Square tiles use all of each cache line before it is evicted.
        limits = dict.fromkeys((*crossing, vector), SIDE)
    return tile_spans(nest, schedule, tasks, grains, limits)


def tile(nest: Nest, machine: Machine) -> Tiling | None:
    """Schedule a nest, or return ``None`` if it must first be split into simpler ones."""
    if (row := _row(nest, machine)) is None:
        return None
    schedule = _schedule(nest, row, machine)
    duration = nanoseconds(nest, machine)
    if (vector := schedule.vector) is None:
        sizes = {k: nest.shape[k] for k in schedule.tiled}
        each: dict[Var, Size] = {span_along(k): 1 for k in sizes} | {
            count_along(k): sizes[k] for k in sizes
        }
        return Tiling(schedule, math.prod(sizes.values()), 1, each)
    spans = _spans(nest, schedule, vector, task_count(duration, machine), machine)
    # For its last vector to step back, the last tile must hold a whole one.
    spare = {vector: schedule.lanes - 1} if schedule.steps_back else {}
    counts = {k: ceil_div(nest.shape[k] - spare.get(k, 0), span) for k, span in spans.items()}
    scalars = {span_along(k): spans[k] for k in spans} | {count_along(k): counts[k] for k in spans}
    if schedule.may_stream:
        cache_bytes = min(machine.cache_bytes, _CACHE_PER_UNIT * machine.units)
        floods_cache = 0 < cache_bytes * _FLOODED_SHARE <= traffic(nest)
        scalars[STREAMS] = int(floods_cache and spans[vector] >= _STREAMED_RUN)
    if schedule.banded is not None:
        scalars[BAND_ROWS] = _band_rows(nest, schedule, vector)
        scalars[ROWS_AHEAD] = ceil_div(_ELEMENTS_AHEAD, spans[vector])
    packed = [k for k, x in enumerate(nest.loop.operands) if is_worth_packing(nest, x, vector)]
    tasks = if_threaded(duration, machine, math.prod(counts.values()))
    return Tiling(schedule, tasks, 1, scalars, counts, tuple(packed))
