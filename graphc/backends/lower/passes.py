"""The passes that finish a planned program. Each rewrites one list of steps."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.rewriting import map_parts, rewrite_blocks
from graphc.backends.ir.program.steps import (
    Compute,
    HandOver,
    Launch,
    Program,
    SourceLaunch,
    Step,
    Steps,
    all_steps,
)
from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.ir.program.verifier import verify_program
from graphc.backends.ir.strided import Strided
from graphc.backends.ir.verification import verify_after
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.launches import launch
from graphc.backends.lower.policy import LaunchPolicy
from graphc.graph.trace import add_node_context


def _could_be_made_in(destination: View, source: View) -> bool:
    is_whole = source.nbytes == source.memory.nbytes and source.is_dense(source.order())
    is_temporary = source.memory.kind is Kind.TEMPORARY
    return is_temporary and is_whole and source.steps == destination.steps


def elide_copies(policy: LaunchPolicy, steps: Steps) -> Iterator[Step]:
    """Compute a block's results straight in their destinations, where the layouts agree."""
    copies = [step for step in steps if isinstance(step, HandOver)]
    inside = [step for step in all_steps(steps) if not isinstance(step, HandOver)] if copies else []
    # A block overwrites nothing that it is given, so what it writes is its own.
    own = {view.memory for step in inside for view in step.writes}
    pinned = [(*step.reads, *step.writes) for step in inside if isinstance(step, SourceLaunch)]
    own -= {view.memory for views in pinned for view in views}
    moved: dict[Storage, HandOver] = {}
    for copy in copies:
        if copy.source.memory in own and _could_be_made_in(copy.destination, copy.source):
            moved.setdefault(copy.source.memory, copy)

    def redirected(x: object) -> object:
        if not isinstance(x, Strided) or x.memory not in moved:
            return x
        return moved[x.memory].destination.view(x.shape, x.strides, x.offset)

    kept = tuple(step for step in steps if step not in moved.values())
    for step in map_parts(kept, redirected) if moved else kept:
        if isinstance(step, HandOver):
            (plan := Plan(policy, step.node)).copy(step.destination, step.source)
            yield from plan.steps
        else:
            yield step


def _launched(
    policy: LaunchPolicy, steps: Steps, is_wanted: Callable[[Loop, float], bool]
) -> Iterator[Step]:
    """Turn some loops into launches, and likewise the loops that those bring with them."""
    pending = list(reversed(steps))
    while pending:
        step = pending.pop()
        if not (isinstance(step, Compute) and is_wanted(step.loop, step.saving)):
            yield step
            continue
        plan = Plan(policy, step.node, step.loop.results[0].memory.on_device)
        try:
            launch(plan, step.loop)
        except Exception as error:
            if step.node:
                add_node_context(error, step.node, step.loop.operands)
            raise
        pending += reversed(plan.steps)


def launch_large_loops(policy: LaunchPolicy, steps: Steps) -> Iterator[Step]:
    """Launch each loop that is on a device, or that is worth a launch of its own."""
    return _launched(policy, steps, policy.launches_alone)


def launch_neighbours(policy: LaunchPolicy, steps: Steps) -> Iterator[Step]:
    """Launch small loops that follow one another, if together they pay for the one command."""

    def could_share(step: Step) -> bool:
        if isinstance(step, Compute):
            return step.saving > 0 and not policy.pays(step.loop.size, step.saving)
        return isinstance(step, Launch) and step.can_share

    def gains(loop: Loop, saving: float) -> bool:
        return saving > 0 and policy.can_launch(loop)

    for is_run, group in itertools.groupby(steps, could_share):
        run = tuple(group)
        small = [step for step in run if isinstance(step, Compute)]
        if is_run and small:
            saving = sum(step.saving for step in small)
            if len(small) < len(run) or any(policy.pays(x.loop.size, saving) for x in small):
                run = tuple(_launched(policy, run, gains))
        yield from run


def use_libraries(policy: LaunchPolicy, steps: Steps) -> Iterator[Step]:
    """Give the loops that are left to NumPy's own functions for them, where there are any."""
    for step in steps:
        if isinstance(step, Compute) and step.library is not None:
            yield from step.library
        else:
            yield step


PASSES = (elide_copies, launch_large_loops, launch_neighbours, use_libraries)


def finished(program: Program, policy: LaunchPolicy) -> Program:
    verify_after("planning", verify_program, program)
    for rule in PASSES:
        steps = rewrite_blocks(program.steps, functools.partial(rule, policy))
        program = verify_after(
            rule.__name__, verify_program, dataclasses.replace(program, steps=steps)
        )
    return program
