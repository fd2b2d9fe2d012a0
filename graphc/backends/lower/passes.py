"""The passes that finish a planned program."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator

from graphc.backends.ir.program.rewriting import redirected, rewrite_blocks
from graphc.backends.ir.program.steps import (
    HandOver,
    Program,
    Repeat,
    Step,
    Steps,
    given_to_sources,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.ir.program.verifier import verify_program
from graphc.backends.ir.verification import verify_after
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.copy_fusion import fuse_copies
from graphc.backends.lower.merging.batches import distribute_batches
from graphc.backends.lower.merging.choice import merge_steps
from graphc.backends.lower.merging.pointwise import merge_pointwise
from graphc.backends.lower.narrowing import narrow_products
from graphc.backends.lower.product_fusion import fuse_products
from graphc.backends.lower.rematerializing import rematerialize
from graphc.backends.lower.reordering import reorder_products
from graphc.backends.lower.reshape_fusion import fuse_across_reshapes
from graphc.backends.lower.row_tiles import tile_rows
from graphc.backends.lower.scheduling import hoist_launches, launch_loops
from graphc.backends.lower.staging import stage_transfers
from graphc.backends.lower.transfers import needed_steps, without_repeated_uploads
from graphc.backends.machine import Machines


def _could_be_made_in(destination: View, source: View) -> bool:
    is_whole = source.nbytes == source.memory.nbytes and source.is_dense(source.order())
    is_temporary = source.memory.kind is Kind.TEMPORARY
    return is_temporary and is_whole and source.steps == destination.steps


def elide_copies(machines: Machines, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Compute a block's results straight in their destinations, where the layouts agree."""
    copies = [step for step in steps if isinstance(step, HandOver)]
    own = written_by(steps) - given_to_sources(steps) if copies else set()
    moved: dict[Storage, HandOver] = {}
    for copy in copies:
        if copy.source.memory in own and _could_be_made_in(copy.destination, copy.source):
            moved.setdefault(copy.source.memory, copy)
    kept = tuple(step for step in steps if step not in moved.values())
    for step in redirected(kept, {storage: copy.destination for storage, copy in moved.items()}):
        if isinstance(step, HandOver):
            plan = Plan(machines, step.node, step.destination.memory.place)
            plan.copy(step.destination, step.source)
            yield from plan.steps
        else:
            yield step


Pass = Callable[[Program, Machines], Steps]


def _in_each_block(rule: Callable[[Machines, Steps, Repeat | None], Iterator[Step]]) -> Pass:
    @functools.wraps(rule)
    def rewritten(program: Program, machines: Machines) -> Steps:
        return rewrite_blocks(program.steps, functools.partial(rule, machines))

    return rewritten


PASSES = (
    reorder_products,
    narrow_products,
    fuse_across_reshapes,
    rematerialize,
    tile_rows,
    _in_each_block(elide_copies),
    distribute_batches,
    fuse_products,
    fuse_copies,
    *map(_in_each_block, (merge_pointwise, launch_loops, hoist_launches)),
    merge_steps,
    without_repeated_uploads,
    stage_transfers,
)


def finished(program: Program, machines: Machines) -> Program:
    verify_after("planning", verify_program, program)
    program = dataclasses.replace(program, steps=needed_steps(program))
    for rule in PASSES:
        program = dataclasses.replace(program, steps=rule(program, machines))
        verify_after(rule.__name__, verify_program, program)
    return program
