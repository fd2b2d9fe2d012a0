"""Giving each of many independent runs of some steps to a GPU's work-group, or to one work-item."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import between, count_up
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.rewriting import redirected, rewrite_blocks
from graphc.backends.ir.program.steps import (
    Inlined,
    Launch,
    Program,
    Repeat,
    Steps,
    all_steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, View, row_at
from graphc.backends.ir.sizes import Size, SizeTable, ceil_div, larger, smaller
from graphc.backends.ir.strided import WIDEST_LOAD, Strided
from graphc.backends.lower.merging.groups import (
    GROUP,
    GroupMerger,
    can_embed_all,
    nanoseconds_in_one_group,
)
from graphc.backends.lower.merging.items import ItemMerger
from graphc.backends.lower.merging.merger import fits, nanoseconds, written_temporaries
from graphc.backends.lower.merging.relocation import on_device
from graphc.backends.lower.product_fusion import fuse_products
from graphc.backends.lower.scheduling import launch_loops
from graphc.backends.machine import LONGEST_LAUNCH, Machine, Machines, Place
from graphc.backends.schedule import gpu
from graphc.graph import Apply

_TASK = ir.Var("merged_task")
_WIDEST = np.dtype(f"V{WIDEST_LOAD}")


class Tasks(NamedTuple):
    """A run of the steps for each combination of the phases."""

    phases: Sequence[Phase]
    steps: Steps

    @property
    def total(self) -> Size:
        return math.prod(phase.period for phase in self.phases)

    def as_loop(self, node: Apply | None) -> Steps:
        steps = self.steps
        for phase in reversed(self.phases):
            steps = (Repeat(node, phase.counter, phase.period, steps),)
        return steps

    def taken_from(self, loop: Steps) -> Tasks:
        for _ in self.phases:
            (loop,) = loop[0].blocks
        return Tasks(self.phases, loop)


def launched(steps: Steps, shared: Set[Storage], machines: Machines) -> Steps:
    """Return the launches that some steps would become."""
    results = tuple(x for x in views_in(steps) if x.memory in shared)
    steps = fuse_products(Program((), steps, results, SizeTable()), machines)
    return rewrite_blocks(steps, functools.partial(launch_loops, machines))


def _bytes_touched(steps: Steps, storages: Set[Storage]) -> Size:
    total: Size = 0
    for step in steps:
        inside = sum(_bytes_touched(block, storages) for block in step.blocks)
        total += inside * step.count if isinstance(step, Repeat) else inside
        total += sum(x.nbytes for x in step.reads if x.memory in storages)
    return total


def _scratch(storage: Storage, slot: Phase) -> View:
    """Return a slot's own copy of a temporary, which starts where a vector may."""
    length = ceil_div(storage.nbytes, WIDEST_LOAD)
    memory = Storage(Kind.TEMPORARY, slot.period * length * WIDEST_LOAD, Place.DEVICE)
    return row_at(Strided(memory, _WIDEST, (slot.period, length), (length, 1)), slot)


def _in_kernel(
    whole: Repeat, tasks: Sequence[Tasks], shared: Set[Storage], machine: Machine, slots: Size
) -> Inlined:
    """``whole`` has a loop for each of the tasks. Each slot is a work-group, or a work-item."""
    launches = [x for x in all_steps(whole.body) if isinstance(x, Launch)]
    is_plain = len(tasks) == 1 and all(x.is_plain for x in launches)
    slot = Phase(whole.counter, slots)
    merger = (ItemMerger if is_plain else GroupMerger)((whole,), machine)
    own = {x: dtype for x, dtype in written_temporaries(whole.body).items() if x not in shared}
    if isinstance(merger, GroupMerger):
        merger.keep_in_local_memory(own)
    else:
        merger.keep_in_registers(own)
    others = dict.fromkeys(x.memory for x in views_in(whole.body))
    in_memory = written_by(whole.body) - shared - merger.private.keys()
    whole = redirected(whole, {x: _scratch(x, slot) for x in others if x in in_memory})
    merger.is_narrow &= gpu.is_narrow([*views_in(whole.body)], slots)
    tasks = [each.taken_from((loop,)) for each, loop in zip(tasks, whole.body)]
    ends, number = [*itertools.accumulate(x.total for x in tasks)], merger.counter(slot.counter)
    works = [
        (
            *merger.take_apart(_TASK - merger.size(end - each.total), each.phases),
            *merger.block(each.steps),
        )
        for each, end in zip(tasks, ends)
    ]
    work = merger.one_of(_TASK, ends, works)
    body = (between(_TASK, number, merger.size(ends[-1]), *work, by=merger.size(slots)),)
    if isinstance(merger, GroupMerger):
        each = nanoseconds_in_one_group(tasks[0].steps, machine)
        at_once = machine.busy_items // merger.size_of_group
        duration = each * ceil_div(ends[-1], smaller(slots, at_once))
        return merger.in_each_group((ir.Let(number, GROUP), *body), (whole,), slots, duration)
    groups, size = gpu.spread(slots, machine, gpu.SMALL_GROUP)
    each = nanoseconds(tasks[0].steps) * machine.costs.work_item_slowness
    duration = each * ceil_div(ends[-1], size * smaller(groups, machine.concurrent_groups))
    loop = count_up(number, merger.size(slots), body, ir.LoopKind.PARALLEL)
    return merger.finished((loop,), (whole,), groups, size, duration)


def distributed(
    node: Apply | None,
    tasks: Sequence[Tasks],
    shared: Set[Storage],
    machines: Machines,
    slots: Size,
) -> Steps | None:
    """Return some uploads and one launch that takes all tasks, ``slots`` at a time, if one can.

    Tasks write separate parts of the ``shared`` storages, and each has its own copy of any other.
    """
    machine = machines[Place.DEVICE]
    one_unit = {**machines, Place.DEVICE: dataclasses.replace(machine, units=1)}
    loops = launched(tuple(x for each in tasks for x in each.as_loop(node)), shared, one_unit)
    if not (moved := on_device(Repeat(node, Counter(), slots, loops), one_unit, shared)):
        return None
    uploads, whole = moved
    if not (isinstance(whole, Repeat) and can_embed_all(whole.body, machine)):
        return None
    launch = _in_kernel(whole, tasks, shared, machine, slots)
    streaming = _bytes_touched(whole.body, shared) / machine.costs.memory_bytes_per_nanosecond
    launch = dataclasses.replace(launch, nanoseconds=larger(launch.nanoseconds, streaming))
    rounds = larger(launch.groups // machine.concurrent_groups, 1)
    is_brief = launch.nanoseconds <= LONGEST_LAUNCH * rounds
    return (*uploads, launch) if is_brief and fits(launch, machine) else None
