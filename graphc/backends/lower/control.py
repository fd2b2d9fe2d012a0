"""Planning a loop as a ``Repeat``, and a choice as a ``Branch``."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.steps import Branch, HandOver, Repeat, Steps
from graphc.backends.ir.program.storage import Kind, View, known_ints, row_at
from graphc.backends.ir.sizes import smaller
from graphc.backends.lower.builder import Plan, layout_order
from graphc.graph import Apply

GraphPlanner = Callable[[Plan, Sequence[View]], list[View]]
"""Adds an inner graph's steps to a plan, and returns its outputs."""


class NeedsHost(Exception):
    """At these shapes, the node must run by itself: no one set of shapes describes its work."""

    def __init__(self, node: Apply) -> None:
        self.node = node


def _planned(
    plan: Plan, node: Apply, graph: GraphPlanner, inputs: Sequence[View]
) -> tuple[Steps, list[View]]:
    inner = Plan(plan.policy)
    try:
        outputs = graph(inner, inputs)
    except (AssertionError, IndexError, NeedsHost, ValueError):
        raise NeedsHost(node) from None  # which raises it too, if that graph is ever run
    return tuple(inner.steps), outputs


def plan_loop(plan: Plan, node: Apply, graphs: Sequence[GraphPlanner], *inputs: View) -> list[View]:
    """Each state has two rows, which the steps take turns to read and to write."""
    op, (count,), counter = node.op, known_ints(inputs[:1]), Counter()
    first, last = 1 + op.n_sequences, 1 + op.n_sequences + op.n_states
    if count <= 0 or any(x.shape[0] < count for x in inputs[1:first]):
        raise NeedsHost(node)
    # What is known while planning cannot move with the step.
    sequences = [
        x if x.memory.kind in (Kind.ARGUMENT, Kind.TEMPORARY) else plan.copied(x)
        for x in inputs[1:first]
    ]
    states = [plan.allocate([2, *x.shape], x.dtype) for x in inputs[first:last]]
    for state, x in zip(states, inputs[first:last]):
        plan.copy(state[0], x)
    elements = [row_at(x, Phase(counter, count)) for x in sequences]
    current, following = ([row_at(x, Phase(counter, 2, k)) for x in states] for k in (0, 1))
    body, results = _planned(plan, node, graphs[0], [*elements, *current, *inputs[last:]])
    if any(y.shape != x.shape for y, x in zip(results, current)):
        raise NeedsHost(node)
    stacks, rows = [], []
    for y, keep in zip(results[op.n_states :], op.keep):
        length = smaller(count, keep) if keep else count
        stacks.append(plan.allocate([length, *y.shape], y.dtype))
        rows.append(row_at(stacks[-1], Phase(counter, length, -count % length if keep else 0)))
    copies = [HandOver(node, place, y) for place, y in zip([*following, *rows], results)]
    plan.steps.append(Repeat(node, counter, count, (*body, *copies)))
    return [*[state[count % 2] for state in states], *stacks]


def plan_choice(
    plan: Plan, node: Apply, graphs: Sequence[GraphPlanner], condition: View, *inputs: View
) -> list[View]:
    arms = [_planned(plan, node, graph, inputs) for graph in graphs]
    (_, if_true), (_, if_false) = arms
    if any(a.shape != b.shape for a, b in zip(if_true, if_false)):
        raise NeedsHost(node)
    results = [plan.allocate(y.shape, y.dtype, layout_order([y])) for y in if_true]
    blocks = [
        (*steps, *[HandOver(node, *pair) for pair in zip(results, made)]) for steps, made in arms
    ]
    plan.steps.append(Branch(node, condition, *blocks))
    return results
