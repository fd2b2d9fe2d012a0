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
    views_in,
)
from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.ir.sizes import derived, larger, smaller
from graphc.backends.lower.builder import Plan, copying
from graphc.backends.lower.launches import launch
from graphc.backends.lower.merging import merged, nanoseconds
from graphc.backends.lower.policy import LaunchPolicy
from graphc.backends.machine import Machine
from graphc.backends.schedule.tiling import pieces

_LONGEST_LAUNCH = 50_000_000
"""Nanoseconds, by an estimate that is often some times too low."""
_GPU_SLOWNESS = 10
"""Of one work-item, against a core of the host."""
_POINTER_BYTES, _SPARE_POINTERS = 16, 4


def _can_merge(step: Step, machine: Machine, on_device: bool) -> bool:
    """Leaves out the steps within it."""
    if any(_is_placed(x) and x.memory.on_device != on_device for x in step.reads):
        return False
    if not isinstance(step, Launch):
        return isinstance(step, (Read, Repeat, Branch))
    return step.is_plain or (step.is_routine and (machine.nests_threads or not step.is_threaded))


def _is_placed(view: View) -> bool:
    return view.memory.kind in (Kind.ARGUMENT, Kind.TEMPORARY)


def _fits(launch: Merged, machine: Machine) -> bool:
    """On the host, temporaries share a buffer."""
    apart = [x for x in launch.views if launch.on_device or x.memory.kind is Kind.ARGUMENT]
    return (len(apart) + _SPARE_POINTERS) * _POINTER_BYTES <= machine.argument_bytes


class _Chooser:
    def __init__(self, program: Program, policy: LaunchPolicy) -> None:
        self.policy, views = policy, (*views_in(program.steps), *program.results)
        self.uses = collections.Counter(view.memory for view in views)

    def shared(self, steps: Steps) -> set[Storage]:
        inside = collections.Counter(view.memory for view in views_in(steps))
        return {storage for storage, count in inside.items() if count < self.uses[storage]}

    def in_stretches(self, loop: Repeat, machine: Machine, on_device: bool) -> Steps | None:
        each = nanoseconds(loop.body) * (_GPU_SLOWNESS if on_device and machine.is_gpu else 1)
        if each > _LONGEST_LAUNCH:
            return None
        plan = Plan(self.policy, loop.node, on_device)
        progress = plan.allocate((), "int64")
        launch(plan, copying(progress, plan.size(0)))
        span = smaller(larger(derived(int, _LONGEST_LAUNCH / (each + 1)), 1), loop.count)
        shared = self.shared((loop,)) | ({loop.stop.memory} if loop.stop else set())
        kernel = merged((loop,), machine, shared, (progress, span))
        if not _fits(kernel, machine):
            return None
        if span < loop.count:
            stretches = pieces(loop.count, span)
            return *plan.steps, Repeat(None, Counter(), stretches, (kernel,), loop.stop)
        return *plan.steps, kernel

    def one(self, steps: Steps) -> Steps | None:
        """Return what runs the steps as one kernel, if anything can."""
        on_device = any(view.memory.on_device for view in views_in(steps))
        machine = self.policy.machine(on_device)
        if not (machine and all(_can_merge(step, machine, on_device) for step in all_steps(steps))):
            return None
        if not any(isinstance(step, Launch) for step in all_steps(steps)):
            return None
        if isinstance(steps[0], Repeat):
            return self.in_stretches(steps[0], machine, on_device)
        if (
            any(isinstance(x, Repeat) for x in all_steps(steps))
            and nanoseconds(steps) > _LONGEST_LAUNCH
        ):
            return None
        kernel = merged(steps, machine, self.shared(steps))
        return (kernel,) if _fits(kernel, machine) else None

    def block(self, steps: Steps) -> Iterator[Step]:
        """Plain launches that follow one another are one kernel too, which builds sooner."""

        def side(step: Step) -> object:
            return step.on_device if isinstance(step, Launch) and step.is_plain else step

        for _, group in itertools.groupby(steps, side):
            run = tuple(group)
            if (len(run) > 1 or run[0].blocks) and (one := self.one(run)):
                yield from one
            else:
                yield from (map_blocks(step, lambda x: tuple(self.block(x))) for step in run)


def merge_steps(program: Program, policy: LaunchPolicy) -> Steps:
    return tuple(_Chooser(program, policy).block(program.steps))
