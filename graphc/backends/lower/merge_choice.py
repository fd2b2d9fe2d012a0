"""Choosing the steps that become one kernel, in stretches that leave room for Ctrl-C."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator

from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.rewriting import map_blocks
from graphc.backends.ir.program.steps import (
    Branch,
    Launch,
    Merged,
    Program,
    Read,
    Repeat,
    Step,
    Steps,
    all_steps,
    place_of,
    views_in,
)
from graphc.backends.ir.program.storage import Storage
from graphc.backends.ir.sizes import ceil_div, larger, smaller, truncated
from graphc.backends.lower.builder import Plan, copying
from graphc.backends.lower.launches import launch
from graphc.backends.lower.merging import merged, nanoseconds
from graphc.backends.machine import LONGEST_LAUNCH, Machine, Machines, Place

_POINTER_BYTES, _SPARE_POINTERS = 16, 4


def _can_merge(step: Step, machine: Machine, place: Place) -> bool:
    """Say whether one kernel can take a step, leaving out the steps within it."""
    if any(x.memory.is_placed and x.memory.place is not place for x in step.reads):
        return False
    if not isinstance(step, Launch):
        return isinstance(step, (Read, Repeat, Branch))
    can_invoke = place is Place.HOST and (machine.nests_threads or step.is_serial)
    return step.is_plain or can_invoke


def _fits(launch: Merged, machine: Machine) -> bool:
    return (len(launch.views) + _SPARE_POINTERS) * _POINTER_BYTES <= machine.argument_bytes


class _Chooser:
    def __init__(self, program: Program, machines: Machines) -> None:
        self.machines, views = machines, (*views_in(program.steps), *program.results)
        self.uses = collections.Counter(view.memory for view in views)

    def shared(self, steps: Steps) -> set[Storage]:
        inside = collections.Counter(view.memory for view in views_in(steps))
        return {storage for storage, count in inside.items() if count < self.uses[storage]}

    def in_stretches(self, loop: Repeat, machine: Machine, place: Place) -> Steps | None:
        each = nanoseconds(loop.body) * machine.costs.work_item_slowness
        if each > LONGEST_LAUNCH:
            return None
        plan = Plan(self.machines, loop.node, place)
        progress = plan.allocate((), "int64")
        launch(plan, copying(progress, plan.size(0)))
        span = smaller(larger(truncated(LONGEST_LAUNCH / (each + 1)), 1), loop.count)
        shared = self.shared((loop,)) | ({loop.stop.memory} if loop.stop else set())
        kernel = merged((loop,), machine, shared, (progress, span))
        if not _fits(kernel, machine):
            return None
        if span < loop.count:
            stretches = ceil_div(loop.count, span)
            return *plan.steps, Repeat(None, Counter(), stretches, (kernel,), loop.stop)
        return *plan.steps, kernel

    def one(self, steps: Steps) -> Steps | None:
        """Return what runs the steps as one kernel, if anything can."""
        machine = self.machines[place := place_of(views_in(steps))]
        if not all(_can_merge(step, machine, place) for step in all_steps(steps)):
            return None
        if not any(isinstance(step, Launch) for step in all_steps(steps)):
            return None
        if isinstance(steps[0], Repeat):
            return self.in_stretches(steps[0], machine, place)
        if (
            any(isinstance(x, Repeat) for x in all_steps(steps))
            and nanoseconds(steps) > LONGEST_LAUNCH
        ):
            return None
        kernel = merged(steps, machine, self.shared(steps))
        return (kernel,) if _fits(kernel, machine) else None

    def block(self, steps: Steps) -> Iterator[Step]:
        """Plain launches that follow one another are one kernel too, which builds sooner."""

        def side(step: Step) -> object:
            return step.place if isinstance(step, Launch) and step.is_plain else step

        for _, group in itertools.groupby(steps, side):
            run = tuple(group)
            if (len(run) > 1 or run[0].blocks) and (one := self.one(run)):
                yield from one
            else:
                yield from (map_blocks(step, lambda x: tuple(self.block(x))) for step in run)


def merge_steps(program: Program, machines: Machines) -> Steps:
    return tuple(_Chooser(program, machines).block(program.steps))
