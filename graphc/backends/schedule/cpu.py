"""The CPU's schedule: a few tasks, each a long run of wide vectors through adjacent memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel.nodes import LANE, Literal, Var
from graphc.backends.ir.sizes import Size, are_plain, ceil_div, is_less, larger, smaller
from graphc.backends.machine import LONGEST_LAUNCH, Machine
from graphc.backends.schedule.cpu_jamming import MOST_WIDENED, Jam, cached_span, jam_for
from graphc.backends.schedule.cpu_tiles import (
    if_threaded,
    nanoseconds,
    task_count,
    tile_spans,
    traffic,
)
from graphc.backends.schedule.cpu_transposes import Transposed, crossing_axes, transposed_operands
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
from graphc.backends.schedule.signature import Signature, index_along
from graphc.backends.schedule.tiling import Schedule, Tiling
from graphc.backends.schedule.transforms.base import Transform
from graphc.backends.schedule.transforms.caches import (
    FetchAhead,
    FetchInRuns,
    FetchLater,
    FetchNextBand,
    Stream,
)
from graphc.backends.schedule.transforms.interleaving import Interleave
from graphc.backends.schedule.transforms.loops import Parallelize, Reorder, Split, SplitCyclic
from graphc.backends.schedule.transforms.placement import Hoist
from graphc.backends.schedule.transforms.registers import FuseMultiplyAdd, UnrollAndJam, WidenOnce
from graphc.backends.schedule.transforms.totals import KeepInRegisters, Privatize
from graphc.backends.schedule.transforms.transposing import SIDE, TransposeViaPrivate
from graphc.backends.schedule.transforms.vectors import Tail, Vectorize

_ROWS_PER_UNIT = 2
"""With fewer rows than this, whole rows would leave cores idle."""
_CACHED_BYTES = 1 << 19
"""Operands up to this size may be read in any order."""
_NEAR_BYTES = 1 << 20
"""About what a core's own cache holds."""
_SHORT_RUN = 16
"""A loop of fewer steps costs more to set up than to run."""
_HIDES_MASKS = 150
"""Beside a body of this cost, masking every vector costs less than building it twice."""
_FLOODED_SHARE = 0.75
"""Past this share of the cache, what a kernel writes will be gone before it is read."""
_CACHE_PER_UNIT = 1 << 24
"""A server reports all of its cache, even to a guest that has few of its cores."""
_STREAMED_RUN = 512
_BAND_ELEMENTS = 4096
"""The rows of a band would evict each other if it held more."""
_FEWEST_BAND_ROWS, _MOST_BAND_ROWS = 4, 16
_MOST_CYCLIC_SUMS, _BAND_TOTALS, _ROWS_PER_COPY, _ELEMENTS_AHEAD = 4, 1 << 14, 128, 512
_FETCH_DISTANCE = 4096
_FETCH_BLOCK = 1 << 15
_STREAMS, _BAND, _BAND_ROWS = Var("streams"), Var("band"), Var("band_rows")
_ROWS_AHEAD = Var("rows_ahead")


def _tile(axis: int) -> Var:
    return Var(f"tile{axis}")


def _span(axis: int) -> Var:
    return Var(f"span{axis}")


def _count(axis: int) -> Var:
    return Var(f"tiles{axis}")


@dataclass(frozen=True)
class CpuSchedule(Schedule):
    """The ``tiled`` axes are cut up, one tile to a task, each with its own partial totals."""

    tiled: tuple[int, ...]
    line_bytes: int
    steps_back: bool = False
    """Whether the last vector ends with the axis, so that it too is whole."""
    banded: int | None = None
    """An outer axis that is taken a band at a time, with the steps of a band inside the vector's."""
    is_cyclic: bool = False
    """Whether a band's rows lie far apart, which is quicker from memory while they are few and long."""
    may_stream: bool = False
    fetch_runs: int = 1
    fetches: bool = True
    jammed: Jam | None = None
    contracts: bool = False
    transposed: Transposed | None = None

    def transforms(self, signature: Signature) -> list[Transform]:
        steps = [*self.first_steps(signature), *self._tasks(signature), Hoist()]
        if self.vector is not None:
            steps += self._vectors(signature, self.vector)
        if self.jammed:
            steps += [UnrollAndJam(index_along(self.jammed.axis), self.jammed.rows)]
            steps += [WidenOnce(MOST_WIDENED)] * self.jammed.widens_once
        steps += [KeepInRegisters()] * bool(signature.partial)
        return steps + [FuseMultiplyAdd()] * self.contracts + self.last_steps()

    def _tasks(self, signature: Signature) -> Iterator[Transform]:
        tiles, order = [_tile(axis) for axis in self.tiled], [*map(index_along, self.outer)]
        yield from (Split(index_along(k), _tile(k), _span(k), _count(k)) for k in self.tiled)
        if self.banded is not None:
            yield (SplitCyclic if self.is_cyclic else Split)(order[-2], _BAND, _BAND_ROWS)
            order[-2:] = _BAND, order[-1], order[-2]
        if len(order) > 1:
            yield Reorder((*tiles, *order))
        if list(self.inner) != sorted(self.inner):
            yield Reorder(tuple(map(index_along, self.inner)))
        for y, result in signature.stores:
            axes = signature.partial.get(y, frozenset())
            for axis in sorted(axes & set(self.tiled)):
                yield Privatize(result.pointer, _tile(axis), result.parameter("s", axis))
            if self.vector in axes:
                yield Privatize(result.pointer, LANE, Literal(1))
        if tiles:
            yield Parallelize(tuple(tiles))
        if self.transposed:
            pointers = tuple(signature.accesses[k].pointer for k in self.transposed.operands)
            yield TransposeViaPrivate(
                pointers, order[-2], order[-1], self.transposed.register_bytes
            )

    def _vectors(self, signature: Signature, vector: int) -> Iterator[Transform]:
        lanes_are_rows = vector in self.outer and not signature.partial
        can_repeat = not signature.overwrites and (not signature.folds or lanes_are_rows)
        masked = Tail.MERGED if signature.body.cost > _HIDES_MASKS else Tail.MASKED
        tail = Tail.REPEATED if can_repeat else masked
        yield Vectorize(index_along(vector), self.lanes, tail if self.steps_back else Tail.SHORT)
        for number in (number for number, axis in signature.pairs if axis == vector):
            yield Interleave(*[x.pointer for x in signature.accesses[number : number + 2]])
        if vector == (*self.outer, *self.inner)[-1] and self.fetches:
            yield from self._fetches(signature, vector)
        if self.may_stream:
            yield Stream(_STREAMS)

    def _fetches(self, signature: Signature, vector: int) -> Iterator[Transform]:
        """Fetch what the kernel passes through once. Results matter only between passes."""
        swept = [
            access
            for access in signature.accesses
            if len(access.axes) == signature.rank and access.strides[vector] == 1
        ]
        pointers = tuple(
            access.pointer
            for access in swept
            if access.number < signature.body.nin or (self.inner and not access.overwrites)
            if not access.jumps and not access.is_positions
        )
        if self.transposed:
            dense = tuple(x.pointer for x in swept if not x.is_positions)
            yield FetchLater(dense, self.line_bytes, index_along(vector), Literal(SIDE))
        elif pointers and self.banded is not None and not self.is_cyclic:
            axes = index_along(self.banded), index_along(vector)
            yield FetchNextBand(pointers, self.line_bytes, *axes, _BAND_ROWS, self.lanes)
        elif pointers and self.banded is not None:
            yield FetchLater(pointers, self.line_bytes, index_along(self.banded), _ROWS_AHEAD)
        elif pointers and len(swept) == 1 and not self.jammed and self.fetch_runs > 1:
            yield FetchInRuns(pointers, self.line_bytes, _FETCH_BLOCK, self.fetch_runs)
        elif pointers:
            runs = self.jammed.rows if self.jammed else 1
            yield FetchAhead(pointers, self.line_bytes, _FETCH_DISTANCE // runs)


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
    is_masked = machine.has_masks and not can_repeat and loop.body.cost <= _HIDES_MASKS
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
        # Each task has copies of the totals, which should be small beside its rows.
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
        each: dict[Var, Size] = {_span(k): 1 for k in sizes} | {_count(k): sizes[k] for k in sizes}
        return Tiling(schedule, math.prod(sizes.values()), 1, each)
    spans = _spans(nest, schedule, vector, task_count(duration, machine), machine)
    # For its last vector to step back, the last tile must hold a whole one.
    spare = {vector: schedule.lanes - 1} if schedule.steps_back else {}
    counts = {k: ceil_div(nest.shape[k] - spare.get(k, 0), span) for k, span in spans.items()}
    scalars = {_span(k): spans[k] for k in spans} | {_count(k): counts[k] for k in spans}
    if schedule.may_stream:
        cache_bytes = min(machine.cache_bytes, _CACHE_PER_UNIT * machine.units)
        floods_cache = 0 < cache_bytes * _FLOODED_SHARE <= traffic(nest)
        scalars[_STREAMS] = int(floods_cache and spans[vector] >= _STREAMED_RUN)
    if schedule.banded is not None:
        scalars[_BAND_ROWS] = _band_rows(nest, schedule, vector)
        scalars[_ROWS_AHEAD] = ceil_div(_ELEMENTS_AHEAD, spans[vector])
    packed = [k for k, x in enumerate(nest.loop.operands) if is_worth_packing(nest, x, vector)]
    tasks = if_threaded(duration, machine, math.prod(counts.values()))
    return Tiling(schedule, tasks, 1, scalars, counts, tuple(packed))
