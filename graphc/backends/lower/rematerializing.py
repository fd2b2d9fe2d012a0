"""Computing a large, cheap function of small arrays, such as a causal mask, where it is read."""

from __future__ import annotations

import dataclasses
import functools

from graphc.backends.ir.contraction import applied, inputs_like
from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.steps import Compute, Program, Step, Steps, views_in, written_by
from graphc.backends.ir.program.storage import Kind, View, motion
from graphc.backends.machine import Machines
from graphc.backends.schedule.nest import has_indices
from graphc.scalar import Composite

_WORTH_IT, _EXPANSION, _CHEAP = 1 << 21, 64, 4
_MOST_OPERANDS = 16


def _is_expansion(step: Step) -> bool:
    if type(step) is not Compute or step.loop.body.cost > _CHEAP or step.loop.serial:
        return False
    loop = step.loop
    if len(loop.shape) < 2 or reductions(loop.body) or has_indices(loop.body):
        return False
    if not all(sum(map(bool, x.steps)) <= 1 for x in loop.operands):
        return False
    is_large = loop.size > _WORTH_IT and all(
        _EXPANSION * x.size <= loop.size for x in loop.operands
    )
    return is_large and all(
        y.memory.kind is Kind.TEMPORARY and y.size == loop.size for y in loop.results
    )


def _operands_for(maker: Loop, made: View, read: View) -> list[View] | None:
    """Return the maker's operands along a reader's axes, if that reads all of the result."""
    if read.size != made.size or motion(read).key != motion(made).key or read.dtype != made.dtype:
        return None
    own = list(zip(made.shape, made.steps))
    if any(step and (n, step) not in own for n, step in zip(read.shape, read.steps)):
        return None
    axes = [own.index((n, step)) if step else None for n, step in zip(read.shape, read.steps)]
    if len(set(axes) - {None}) < sum(map(bool, read.steps)):  # as windows that overlap do
        return None

    def along(x: View) -> View:
        steps = [0 if axis is None else x.steps[axis] for axis in axes]
        return x.view([n if step else 1 for n, step in zip(read.shape, steps)], steps)

    return list(map(along, maker.operands))


@functools.lru_cache(maxsize=1024)
def _spliced(reader: Composite, position: int, maker: Composite, output: int) -> Composite:
    """Return the reader with the maker's inputs, at its end, in place of one of its own."""
    own, added = inputs_like(reader.inputs), inputs_like(maker.inputs)
    given = [*own[:position], applied(maker, added)[output], *own[position + 1 :]]
    return Composite([*own[:position], *own[position + 1 :], *added], applied(reader, given))


def with_maker(loop: Loop, maker: Loop) -> Loop | None:
    """Return a loop that computes the maker's results, instead of reading them."""
    made = {y.memory: k for k, y in enumerate(maker.results)}
    for position, x in reversed(list(enumerate(loop.operands))):
        if (output := made.get(x.memory)) is not None:
            if (added := _operands_for(maker, maker.results[output], x)) is None:
                return None
            operands = *loop.operands[:position], *loop.operands[position + 1 :], *added
            body = _spliced(loop.body, position, maker.body, output)
            loop = dataclasses.replace(loop, body=body, operands=operands)
    return loop if len(loop.operands) <= _MOST_OPERANDS else None


def _apart_from(step: Step, maker: Loop) -> Step | None:
    """Return a step that does not touch the maker's results."""
    made = {y.memory for y in maker.results}
    if made.isdisjoint(x.memory for x in views_in((step,))):
        return step
    if type(step) is not Compute or not made.isdisjoint(written_by((step,))):
        return None
    if step.loop.serial or has_indices(step.loop.body):
        return None
    loop = with_maker(step.loop, maker)
    return dataclasses.replace(step, loop=loop) if loop else None


def rematerialize(program: Program, machines: Machines) -> Steps:
    steps, kept = program.steps, {x.memory for x in program.results}
    for maker in program.steps:
        if not (isinstance(maker, Compute) and _is_expansion(maker) and maker in steps):
            continue
        before, after = steps[: (position := steps.index(maker))], steps[position + 1 :]
        used = kept | {x.memory for x in views_in(before)}
        is_own = used.isdisjoint(written_by((maker,)))
        if is_own and written_by(after).isdisjoint(x.memory for x in maker.reads):
            changed = [_apart_from(step, maker.loop) for step in after]
            steps = (*before, *filter(None, changed)) if all(changed) else steps
    return steps
