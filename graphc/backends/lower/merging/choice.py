"""Choosing the steps that become one kernel, in stretches that leave room for Ctrl-C."""

from __future__ import annotations

import collections
import itertools

from graphc.backends.ir.program import durations
from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.rewriting import map_blocks
from graphc.backends.ir.program.steps import (
    Branch,
    Launch,
    Program,
    Read,
    Repeat,
    Step,
    Steps,
    all_steps,
    place_of,
    views_in,
)
from graphc.backends.ir.program.storage import Storage, View
from graphc.backends.ir.sizes import ceil_div, larger, smaller, truncated
from graphc.backends.lower.builder import Plan, copying
from graphc.backends.lower.launches import launch
from graphc.backends.lower.merging.groups import (
    can_embed_all,
    in_one_group,
    nanoseconds_in_one_group,
)
from graphc.backends.lower.merging.merger import fits, merged, nanoseconds
from graphc.backends.lower.merging.relocation import on_device
from graphc.backends.lower.merging.waves import in_waves
from graphc.backends.machine import LONGEST_LAUNCH, Machine, Machines, Place


def _can_merge(step: Step, machine: Machine, place: Place) -> bool:
    """Say whether one kernel can take a step, leaving out the steps within it."""
    if any(x.memory.is_placed and x.memory.place is not place for x in step.reads):
        return False
    if not isinstance(step, Launch):
        return isinstance(step, (Read, Repeat, Branch))
    can_invoke = place is Place.HOST and (machine.nests_threads or step.is_serial)
    return step.is_plain or can_invoke


class _Chooser:
    def __init__(self, program: Program, machines: Machines) -> None:
        self.machines, views = machines, (*views_in(program.steps), *program.results)
        self.uses = collections.Counter(view.memory for view in views)
        self.has_gpu = machines[Place.DEVICE].is_gpu

    def shared(self, steps: Steps) -> set[Storage]:
        inside = collections.Counter(view.memory for view in views_in(steps))
        return {storage for storage, count in inside.items() if count < self.uses[storage]}

    def progress(self, loop: Repeat, place: Place) -> tuple[Steps, View]:
        """Return a count of the steps that a loop has taken, and the steps that clear it."""
        plan = Plan(self.machines, loop.node, place)
        launch(plan, copying(count := plan.allocate((), "int64"), plan.size(0)))
        return tuple(plan.steps), count

    def in_stretches(self, loop: Repeat, machine: Machine, place: Place) -> Steps | None:
        each = nanoseconds(loop.body) * machine.costs.work_item_slowness
        if each > LONGEST_LAUNCH:
            return None
        start, progress = self.progress(loop, place)
        span = smaller(larger(truncated(LONGEST_LAUNCH / (each + 1)), 1), loop.count)
        shared = self.shared((loop,)) | ({loop.stop.memory} if loop.stop else set())
        kernel = merged((loop,), machine, shared, (progress, span))
        if not fits(kernel, machine):
            return None
        if span < loop.count:
            stretches = ceil_div(loop.count, span)
            return *start, Repeat(None, Counter(), stretches, (kernel,), loop.stop)
        return *start, kernel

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
        return (kernel,) if fits(kernel, machine) else None

    def on_gpu(self, step: Repeat | Branch) -> Steps | None:
        """Return what runs a loop or a branch in one work-group, if that beats its launches."""
        machine, shared = self.machines[Place.DEVICE], self.shared((step,))
        is_there = any(x.memory.place is Place.DEVICE for x in views_in((step,)))
        if not (is_there):
            return None
        if not (moved := on_device(step, self.machines, shared)):
            return None
        before, whole = moved
        if not (isinstance(whole, (Repeat, Branch)) and can_embed_all((whole,), machine)):
            return None
        body = whole.body if isinstance(whole, Repeat) else (whole,)
        each = nanoseconds_in_one_group(body, machine)
        if each > smaller(durations.nanoseconds(body, self.machines), LONGEST_LAUNCH):
            return None
        span = larger(truncated(LONGEST_LAUNCH / (each + 1)), 1)
        if isinstance(whole, Branch) or whole.count <= span:
            kernel = in_one_group(whole, machine, shared, None)
            return (*before, kernel) if fits(kernel, machine) else None
        start, progress = self.progress(whole, Place.DEVICE)
        shared |= {whole.stop.memory} if whole.stop else set()
        kernel = in_one_group(whole, machine, shared, (progress, span))
        stretches = Repeat(None, Counter(), ceil_div(whole.count, span), (kernel,), whole.stop)
        return (*before, *start, stretches) if fits(kernel, machine) else None

    def _merged(self, run: Steps) -> Steps | None:
        first = run[0]
        if not first.blocks:
            is_for_waves = (
                self.has_gpu and isinstance(first, Launch) and first.place is Place.DEVICE
            )
            return self.one(run) if len(run) > 1 and not is_for_waves else None
        if found := self.one(run):
            return found
        return self.on_gpu(first) if self.has_gpu and isinstance(first, (Repeat, Branch)) else None

    def block(self, steps: Steps) -> Steps:
        """Plain launches that follow one another are one kernel too, which builds sooner."""

        def side(step: Step) -> object:
            return step.place if isinstance(step, Launch) and step.is_plain else step

        runs = (tuple(group) for _, group in itertools.groupby(steps, side))
        made = tuple(
            step
            for run in runs
            for step in self._merged(run) or [map_blocks(x, self.block) for x in run]
        )
        return tuple(in_waves(made, self.machines[Place.DEVICE])) if self.has_gpu else made


def merge_steps(program: Program, machines: Machines) -> Steps:
    return _Chooser(program, machines).block(program.steps)
