"""Choosing rows that a CPU reduces together, so that an operand which they share is loaded once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import reductions
from graphc.backends.ir.sizes import Size, is_less, larger
from graphc.backends.machine import Machine
from graphc.backends.schedule.cpu_vectors import LATENCY_BOUND, LONG_AXIS
from graphc.backends.schedule.nest import Nest, has_indices, widest_bytes
from graphc.backends.schedule.tiling import Schedule

_MOST_STREAMS = 4
"""Where vectors run along the rows, each row is a stream through memory."""
_WORTH_BUILDING = 1 << 13
MOST_WIDENED = 1024


class Jam(NamedTuple):
    axis: int
    rows: int
    widens_once: bool


def jam_for(
    nest: Nest, outer: Sequence[int], vector: int, lanes: int, machine: Machine
) -> Jam | None:
    """Take as many rows as have registers for their totals, and as many again for their terms."""
    loop, axis = nest.loop, next((k for k in reversed(outer) if k != vector), None)
    is_light = loop.body.cost < LATENCY_BOUND and not (loop.serial or has_indices(loop.body))
    if axis is None or not is_light or len(nest.folds) != 1 or nest.folds[0].intersection(outer):
        return None
    (row,), (fold,) = nest.folds, reductions(loop.body)
    if any(loop.overwrites(y) or any(loop.steps(y)[k] for k in row) for y in loop.results):
        return None
    steps = map(loop.steps, loop.operands)
    if not any(own[vector] and not own[axis] and any(own[k] for k in row) for own in steps):
        return None
    total_bytes = lanes * DType.of(fold.op.acc_dtype).loaded.itemsize
    rows = machine.registers * 3 // 8 // -(-total_bytes // machine.register_bytes)
    is_large = is_less(_WORTH_BUILDING, loop.size) * is_less(LONG_AXIS - 1, nest.shape[axis])
    if rows < 2 or not is_large:
        return None
    is_mixed = widest_bytes(loop.body) > min(x.dtype.itemsize for x in loop.operands)
    widens = is_mixed and vector in outer and len(row) == 1 and nest.extent(row) <= MOST_WIDENED
    return Jam(axis, rows if vector in outer else min(rows, _MOST_STREAMS), widens)


def cached_span(nest: Nest, schedule: Schedule, machine: Machine) -> Size:
    """Return how much of the vectors' axis keeps the shared operand in a core's cache."""
    vector_bytes = schedule.lanes * widest_bytes(nest.loop.body) * nest.extent(schedule.row)
    return larger(machine.unit_cache_bytes // 2 // vector_bytes, 1) * schedule.lanes
