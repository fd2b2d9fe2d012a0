"""Computing an elementwise result where it is copied or added to, as in ``x[1:-1] += f(y)``."""

from __future__ import annotations

import collections
import dataclasses

from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.rewriting import rewrite_blocks
from graphc.backends.ir.program.steps import (
    Compute,
    Program,
    Repeat,
    Step,
    Steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, is_same, may_overlap
from graphc.backends.lower.complex_numbers import is_complex
from graphc.backends.lower.rematerializing import with_maker
from graphc.backends.machine import Machines
from graphc.backends.schedule.nest import has_indices

_LONGEST_WAIT, _FEWEST_ELEMENTS = 8, 1 << 12


def _is_map(step: Step) -> bool:
    if type(step) is not Compute or len(step.loop.results) != 1 or step.loop.serial:
        return False
    body = step.loop.body
    return not (reductions(body) or has_indices(body) or is_complex(body))


def _fused(maker: Loop, copy: Loop) -> Loop | None:
    """The copy must write along the axis that the maker does, and spare what that still reads."""
    (made,), (result,) = maker.results, copy.results
    read = next(x for x in copy.operands if x.memory is made.memory)
    is_permuted = read.steps != made.steps
    if any(
        may_overlap(x, result) and (is_permuted or not is_same(x, result)) for x in maker.operands
    ):
        return None
    is_alike = [step == 1 for step in read.steps] == [step == 1 for step in result.steps]
    is_whole = made.size == maker.size == copy.size and made.size >= _FEWEST_ELEMENTS
    return with_maker(copy, maker) if is_whole and is_alike else None


def _with_its_maker(step: Compute, done: list[Step], uses: collections.Counter[Storage]) -> Compute:
    """Take the loop that makes an operand for this step alone out of those that are ``done``."""
    own = {x.memory for x in step.reads if x.memory.kind is Kind.TEMPORARY and uses[x.memory] == 2}
    written = set[Storage]()
    for maker in reversed(done[-_LONGEST_WAIT:]):
        if isinstance(maker, Compute) and maker.writes[0].memory in own and _is_map(maker):
            is_free = written.isdisjoint(x.memory for x in maker.reads)
            if is_free and (loop := _fused(maker.loop, step.loop)):
                done.remove(maker)
                return dataclasses.replace(maker, loop=loop)
        written |= written_by((maker,))
    return step


def fuse_copies(program: Program, machines: Machines) -> Steps:
    uses = collections.Counter(x.memory for x in (*views_in(program.steps), *program.results))

    def fused(steps: Steps, loop: Repeat | None) -> list[Step]:
        done = list[Step]()
        for step in steps:
            if isinstance(step, Compute) and len(step.loop.body.nodes) <= 1 and _is_map(step):
                step = _with_its_maker(step, done, uses)
            done.append(step)
        return done

    return rewrite_blocks(program.steps, fused)
