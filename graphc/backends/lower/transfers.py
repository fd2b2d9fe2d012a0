"""Leaving out the transfers that bring the host what it has already, or that nothing reads."""

from __future__ import annotations

import collections

from graphc.backends.ir.program.rewriting import redirected, rewrite_blocks
from graphc.backends.ir.program.steps import (
    Program,
    Repeat,
    Steps,
    Transfer,
    all_steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, View, motion
from graphc.backends.ir.sizes import identity
from graphc.backends.machine import Machines, Place


def _is_whole(x: View) -> bool:
    is_own = x.memory.kind is Kind.TEMPORARY and not motion(x).phases
    return is_own and x.nbytes == x.memory.nbytes


def _without_round_trips(program: Program) -> Steps:
    writers = collections.Counter(x.memory for y in all_steps(program.steps) for x in y.writes)
    leaving = {x.memory for x in program.results}
    twins, homes, kept = dict[Storage, View](), dict[Storage, View](), []
    for step in program.steps:
        for storage in written_by((step,)):
            twins.pop(storage, None)
        if isinstance(step, Transfer) and all(map(_is_whole, ends := [*step.reads, *step.writes])):
            here, there = sorted(ends, key=lambda x: x.memory.place is Place.DEVICE)
            if writers[here.memory] == 1 and here.memory not in leaving:
                if there.memory in twins:
                    homes[here.memory] = twins[there.memory]
                    continue
                twins[there.memory] = homes.get(here.memory, here)
        kept.append(step)
    return redirected(tuple(kept), homes)


def needed_steps(program: Program) -> Steps:
    """A download that nothing waits for could also land in memory that has gone to another use."""
    if not any(isinstance(step, Transfer) for step in all_steps(program.steps)):
        return program.steps
    steps = _without_round_trips(program)
    uses = collections.Counter(x.memory for x in (*views_in(steps), *program.results))

    def rule(block: Steps, loop: Repeat | None) -> Steps:
        return tuple(
            x for x in block if not isinstance(x, Transfer) or uses[x.writes[0].memory] > 1
        )

    return rewrite_blocks(steps, rule)


def without_repeated_uploads(program: Program, machines: Machines) -> Steps:
    """Upload an array that no step writes only once."""
    writers = collections.Counter(x.memory for y in all_steps(program.steps) for x in y.writes)
    writers.update(x.memory for x in program.results)
    firsts, homes, kept = dict[object, View](), dict[Storage, View](), []
    for step in program.steps:
        if isinstance(step, Transfer) and (source := step.source).memory.place is Place.HOST:
            copy = step.destination
            if _is_whole(copy) and writers[copy.memory] == 1 and not writers[source.memory]:
                key = (
                    source.memory,
                    identity(source.offset * source.dtype.itemsize),
                    identity(source.nbytes),
                )
                if (first := firsts.setdefault(key, copy)) is not copy:
                    homes[copy.memory] = first
                    continue
        kept.append(step)
    return redirected(tuple(kept), homes)
