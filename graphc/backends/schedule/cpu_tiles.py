"""Cutting a CPU's work into tasks."""

from __future__ import annotations

import math
from collections.abc import Mapping

from graphc.backends.ir.program.durations import threads_for
from graphc.backends.ir.sizes import (
    Real,
    Size,
    ceil_div,
    choose,
    is_less,
    larger,
    smaller,
    truncated,
)
from graphc.backends.machine import LONGEST_LAUNCH, Machine
from graphc.backends.schedule.nest import Nest, widest_bytes
from graphc.backends.schedule.tiling import Schedule

_TASKS_PER_THREAD, _MOST_TASKS = 8, 60_000
_LONGEST_TASK = LONGEST_LAUNCH // 4
_STEPS_PER_COPY = 32
"""A task adds at least so many rows into its own copy of a partial total."""
_VECTORS_PER_TILE = 4


def traffic(nest: Nest) -> Size:
    """Count the bytes that a nest touches. Views of one memory are taken to overlap."""
    sizes = {x.memory: smaller(x.size, nest.loop.size) * x.dtype.itemsize for x in nest.views}
    return sum(sizes.values())


def nanoseconds(nest: Nest, machine: Machine) -> Real:
    """Estimate the time that one core of a CPU takes, or a whole GPU."""
    loop, costs = nest.loop, machine.costs
    moved = sum(smaller(x.size, loop.size) * x.dtype.itemsize for x in nest.views)
    width = widest_bytes(loop.body)
    computed = loop.size * (
        (1 + loop.body.cost) * width * (costs.double_slowness if width > 4 else 1)
    )
    return (
        moved / costs.memory_bytes_per_nanosecond + computed / costs.arithmetic_bytes_per_nanosecond
    )


def if_threaded(duration: Real, machine: Machine, tasks: Size) -> Size:
    """Return ``tasks`` if work of this length is worth cutting up, and else 1; with no guard."""
    threshold = machine.costs.threads_nanoseconds if machine.units > 1 else LONGEST_LAUNCH
    return choose(is_less(threshold, duration), tasks, 1)


def task_count(duration: Real, machine: Machine) -> Size:
    """Return how many tasks keep its threads busy, and each of them short."""
    short = smaller(truncated(duration / _LONGEST_TASK), _MOST_TASKS)
    tasks = larger(_TASKS_PER_THREAD * threads_for(duration, machine), short)
    return if_threaded(duration, machine, tasks)


def _evened(size: Size, limit: Size, lanes: int) -> Size:
    """Return the span that makes as many tiles as a limit does, but about equal ones."""
    return ceil_div(size, ceil_div(size, limit) * lanes) * lanes


def tile_spans(
    nest: Nest,
    schedule: Schedule,
    tasks: Size,
    grains: Mapping[int, int],
    limits: Mapping[int, Size],
) -> dict[int, Size]:
    """Cut the outer axes that need not run in order, outermost first, into about so many tasks.

    Where the axis allows, a span is a multiple of its axis's grain and within its limit.
    """
    shape, serial, vector = nest.shape, set(nest.loop.serial), schedule.vector
    spans = {axis: shape[axis] for axis in schedule.outer if axis not in serial}
    partial = frozenset().union(*[fold for fold in nest.folds if fold != schedule.row])

    def count() -> Size:
        return math.prod(ceil_div(shape[axis], span) for axis, span in spans.items())

    if limits and partial.isdisjoint(limits) and spans.keys() >= limits.keys():
        spans |= {
            k: smaller(shape[k], _evened(shape[k], n, schedule.lanes)) for k, n in limits.items()
        }
        while count() > _MOST_TASKS:
            spans = {axis: smaller(2 * span, shape[axis]) for axis, span in spans.items()}
        tasks = larger(tasks // count(), 1)
    for axis, whole in spans.items():
        grain = _STEPS_PER_COPY if axis in partial else 1
        grain = _VECTORS_PER_TILE * schedule.lanes if axis == vector else grain
        grain = grains.get(axis, grain)
        spans[axis] = smaller(ceil_div(whole, tasks * grain) * grain, whole)
        tasks = ceil_div(tasks, ceil_div(whole, spans[axis]))
    return spans
