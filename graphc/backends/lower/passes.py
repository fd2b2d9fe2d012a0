"""The passes that finish a planned program."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Set

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.rewriting import redirected, rewrite_blocks
from graphc.backends.ir.program.steps import (
    Compute,
    HandOver,
    Launch,
    Multiply,
    Program,
    Read,
    Repeat,
    Step,
    Steps,
    all_steps,
    pinned_by,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, View, motion
from graphc.backends.ir.program.verifier import verify_program
from graphc.backends.ir.sizes import Size
from graphc.backends.ir.verification import verify_after
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.launches import launch
from graphc.backends.lower.merge_choice import merge_steps
from graphc.backends.lower.narrowing import narrow_products
from graphc.backends.lower.policy import LaunchPolicy
from graphc.backends.lower.product_fusion import fuse_products
from graphc.backends.lower.products import launch_product, use_blas
from graphc.backends.lower.row_tiles import tile_rows
from graphc.backends.lower.transfers import needed_steps
from graphc.graph.trace import add_node_context

_WORTH_BUILDING = 30_000
"""Python takes longer over so many steps than building their kernels does, even for one call."""


def _could_be_made_in(destination: View, source: View) -> bool:
    is_whole = source.nbytes == source.memory.nbytes and source.is_dense(source.order())
    is_temporary = source.memory.kind is Kind.TEMPORARY
    return is_temporary and is_whole and source.steps == destination.steps


def elide_copies(policy: LaunchPolicy, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Compute a block's results straight in their destinations, where the layouts agree."""
    copies = [step for step in steps if isinstance(step, HandOver)]
    own = written_by(steps) - pinned_by(steps) if copies else set()
    moved: dict[Storage, HandOver] = {}
    for copy in copies:
        if copy.source.memory in own and _could_be_made_in(copy.destination, copy.source):
            moved.setdefault(copy.source.memory, copy)
    kept = tuple(step for step in steps if step not in moved.values())
    for step in redirected(kept, {storage: copy.destination for storage, copy in moved.items()}):
        if isinstance(step, HandOver):
            plan = Plan(policy, step.node, step.destination.memory.on_device)
            plan.copy(step.destination, step.source)
            yield from plan.steps
        else:
            yield step


class _Changes:
    """What differs from one of a loop's steps to the next."""

    def __init__(self, loop: Repeat) -> None:
        self.writers = collections.Counter(x for step in loop.body for x in written_by((step,)))
        self.counters = {x.counter for x in all_steps((loop,)) if isinstance(x, (Read, Repeat))}

    def spare(self, view: View, apart_from: Set[Storage] = frozenset()) -> bool:
        is_written = self.writers[view.memory] and view.memory not in apart_from
        return not is_written and self.counters.isdisjoint(x.counter for x in motion(view).phases)


def _credit(steps: list[Step], product: Multiply) -> None:
    """Tell the launch that makes the sums what a profile wants to know."""
    for position, step in enumerate(steps):
        if isinstance(step, Launch):
            work = 2 * product.loop.size
            steps[position] = dataclasses.replace(step, operations=work, absorbed=product.absorbed)
            return


def _launched(
    policy: LaunchPolicy,
    steps: Steps,
    loop: Repeat | None,
    is_wanted: Callable[[Loop, float], bool],
) -> Iterator[Step]:
    """Turn some loops into launches, and likewise the loops that those bring with them."""
    pending = list(reversed(steps))
    while pending:
        step = pending.pop()
        if not (isinstance(step, Compute) and is_wanted(step.loop, step.saving)):
            yield step
            continue
        plan = Plan(policy, step.node, step.loop.results[0].memory.on_device)
        plan.error, plan.is_repeated = step.error, loop is not None
        try:
            if isinstance(step, Multiply):
                product = Contraction.of(step.loop)
                is_steady = loop is not None and _Changes(loop).spare(product.right.operands[0])
                launch_product(plan, product, is_steady)
                _credit(plan.steps, step)
            else:
                launch(plan, step.loop)
        except Exception as error:
            if step.node:
                add_node_context(error, step.node, step.loop.operands)
            raise
        pending += reversed(plan.steps)


def launch_large_loops(policy: LaunchPolicy, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Launch each loop that is on a device, or that is worth a launch of its own."""
    return _launched(policy, steps, loop, policy.launches_alone)


def launch_neighbours(policy: LaunchPolicy, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Launch small loops that follow one another, if together they pay for the one command."""

    def could_share(step: Step) -> bool:
        if isinstance(step, Compute):
            return step.saving > 0 and not policy.pays(step.loop.size, step.saving)
        return isinstance(step, Launch) and not step.is_threaded

    def gains(work: Loop, saving: float) -> bool:
        return saving > 0 and policy.can_launch(work)

    if not any(isinstance(step, Compute) for step in steps):
        yield from steps
        return
    for is_run, group in itertools.groupby(steps, could_share):
        run = tuple(group)
        small = [step for step in run if isinstance(step, Compute)]
        if is_run and small:
            saving = sum(step.saving for step in small)
            if len(small) < len(run) or any(policy.pays(x.loop.size, saving) for x in small):
                run = tuple(_launched(policy, run, loop, gains))
        yield from run


def use_libraries(policy: LaunchPolicy, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Give the loops that are left to NumPy's own functions for them, where there are any."""
    for step in steps:
        if isinstance(step, Multiply):
            use_blas(plan := Plan(policy, step.node), Contraction.of(step.loop))
            yield from use_libraries(policy, tuple(plan.steps), loop)
        elif isinstance(step, Compute) and step.library is not None:
            yield from step.library
        else:
            yield step


def hoist_launches(policy: LaunchPolicy, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Launch before a loop what is the same at each step, as a factor that is packed may be."""
    carried = set[Storage]()
    for step in steps:
        if isinstance(step, Repeat):
            changes, staying = _Changes(step), []
            for inner in step.body:
                own = {view.memory for view in inner.writes}
                is_alone = all(changes.writers[x] == 1 for x in own) and carried.isdisjoint(own)
                is_steady = is_alone and all(changes.spare(x, own) for x in inner.reads)
                if is_steady and isinstance(inner, Launch) and not inner.is_plain:
                    changes.writers.subtract(own)
                    yield inner
                else:
                    staying.append(inner)
            step = dataclasses.replace(step, body=tuple(staying))
        carried |= written_by((step,))
        yield step


Pass = Callable[[Program, LaunchPolicy], Steps]


def _in_each_block(rule: Callable[[LaunchPolicy, Steps, Repeat | None], Iterator[Step]]) -> Pass:
    @functools.wraps(rule)
    def rewritten(program: Program, policy: LaunchPolicy) -> Steps:
        return rewrite_blocks(program.steps, functools.partial(rule, policy))

    return rewritten


PASSES = (
    narrow_products,
    tile_rows,
    _in_each_block(elide_copies),
    fuse_products,
    *map(_in_each_block, (launch_large_loops, launch_neighbours, use_libraries, hoist_launches)),
    merge_steps,
)


def _trips(steps: Steps) -> Size:
    inside = [_trips(block) * getattr(x, "count", 1) for x in steps for block in x.blocks]
    return sum(inside, len(steps))


def finished(program: Program, policy: LaunchPolicy) -> Program:
    verify_after("planning", verify_program, program)
    program = dataclasses.replace(program, steps=needed_steps(program))
    if policy.is_one_off and _trips(program.steps) > _WORTH_BUILDING:
        policy = dataclasses.replace(policy, is_forced=True)
    for rule in PASSES:
        program = dataclasses.replace(program, steps=rule(program, policy))
        verify_after(rule.__name__, verify_program, program)
    return program
