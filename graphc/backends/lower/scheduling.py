"""Turning the loops in a block into launches."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Set

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.program.steps import (
    Compute,
    Launch,
    Multiply,
    Read,
    Repeat,
    Step,
    Steps,
    all_steps,
    written_by,
)
from graphc.backends.ir.program.storage import Storage, View, motion
from graphc.backends.ir.sizes import hint, truncated
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.launches import launch
from graphc.backends.lower.products import launch_product
from graphc.backends.machine import Machines
from graphc.graph.trace import add_node_context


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
    if launches := [step for step in steps if isinstance(step, Launch)]:
        longest = max(launches, key=lambda launch: hint(truncated(launch.nanoseconds)))
        told = dataclasses.replace(
            longest, operations=2 * product.loop.size, absorbed=product.absorbed
        )
        steps[steps.index(longest)] = told


def launch_loops(machines: Machines, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Turn each loop into launches, and likewise the loops that those bring with them."""
    pending, changes = list(reversed(steps)), loop and _Changes(loop)
    every_time = set(loop.body if loop else ())
    while pending:
        if not isinstance(step := pending.pop(), Compute):
            yield step
            continue
        plan = Plan(machines, step.node, step.place)
        plan.error, plan.is_repeated = step.error, loop is not None
        try:
            if isinstance(step, Multiply):
                # Nothing is hoisted out of a branch.
                is_invariant = changes.spare if changes and step in every_time else lambda _: False
                launch_product(plan, Contraction.of(step.loop), is_invariant)
                _credit(plan.steps, step)
            else:
                launch(plan, step.loop)
        except Exception as error:
            if step.node:
                add_node_context(error, step.node, step.loop.operands)
            raise
        pending += reversed(plan.steps)


def hoist_launches(machines: Machines, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Launch before a loop what is the same at each step, as a factor that is packed may be."""
    carried = set[Storage]()
    for step in steps:
        if isinstance(step, Repeat):
            changes, staying = _Changes(step), []
            for inner in step.body:
                own = {view.memory for view in inner.writes}
                is_alone = all(changes.writers[x] == 1 for x in own) and carried.isdisjoint(own)
                is_invariant = is_alone and all(changes.spare(x, own) for x in inner.reads)
                if is_invariant and isinstance(inner, Launch) and not inner.is_plain:
                    changes.writers.subtract(own)
                    yield inner
                else:
                    staying.append(inner)
            step = dataclasses.replace(step, body=tuple(staying))
        carried |= written_by((step,))
        yield step
