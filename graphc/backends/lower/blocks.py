"""Planning a loop whose work before and after is done a block of steps at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from graphc.backends.ir.program.steps import views_in
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import Size, larger
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.control import GraphPlanner, repeat, stepping_of
from graphc.control.blocks import ScanInBlocks
from graphc.graph import Apply

_SPARE_BYTES = 1 << 24
"""Beside twice its inputs and outputs, a block may hold this much."""


def _span(count: Size, trial: Plan, inputs: Sequence[View], outputs: Sequence[View]) -> Size | None:
    """Return how many steps fit in a block, or ``None`` if all do."""
    ends = {x.memory for x in (*inputs, *outputs)}
    used = dict.fromkeys(x.memory for x in views_in(tuple(trial.steps)))
    held = sum(x.nbytes for x in used if x.kind is Kind.TEMPORARY and x not in ends)
    room = _SPARE_BYTES + 2 * sum(x.nbytes for x in (*inputs, *outputs))
    return larger(count * room // held, 1) if held > room and count > 1 else None


def plan_blocks(
    plan: Plan, node: Apply[ScanInBlocks], graphs: Sequence[GraphPlanner], *inputs: View
) -> list[View]:
    """The last block takes the steps that are left, and is never empty."""
    (graph,), loop, trial = graphs, stepping_of(plan, node, inputs), plan.inner(is_repeated=False)
    outputs = graph(trial, inputs)
    if (span := _span(loop.count, trial, inputs, outputs)) is None:
        plan.steps += trial.steps
        return list(map(plan.in_memory, outputs))
    blocks, n_states = (loop.count - 1) // span, len(loop.initial)
    cut = [
        x.view([blocks, span, *x.shape[1:]], [span * x.strides[0], *x.strides])
        for x in loop.sequences
    ]
    earlier = repeat(
        plan,
        lambda inner, given: graph(inner, [inner.size(span), *given]),
        dataclasses.replace(loop, count=blocks, sequences=cut),
        [True] * n_states,
    )
    done, last = blocks * span, plan.inner(is_repeated=False)
    rest = [x[done : loop.count] for x in loop.sequences]
    outputs = graph(
        last, [plan.size(loop.count - done), *rest, *earlier[:n_states], *loop.invariants]
    )
    plan.steps += last.steps
    for position, keep in enumerate(loop.keep, n_states):
        if not keep:
            head, tail = earlier[position], outputs[position]
            stack = outputs[position] = plan.allocate([loop.count, *tail.shape[1:]], tail.dtype)
            plan.copy(stack.view(head.shape, [span * stack.strides[0], *stack.strides]), head)
            plan.copy(stack[done:], tail)
    return list(map(plan.in_memory, outputs))
