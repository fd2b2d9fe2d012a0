"""Planning a loop as a ``Repeat``, and a choice as a ``Branch``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphc.backends.ir.dtypes import BOOL, DType
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.program.gates import is_queued
from graphc.backends.ir.program.rewriting import redirected
from graphc.backends.ir.program.steps import (
    Branch,
    HandOver,
    Repeat,
    Steps,
    all_steps,
    given_to_sources,
    written_by,
)
from graphc.backends.ir.program.storage import (
    Kind,
    Storage,
    View,
    is_same,
    known,
    known_ints,
    row_at,
)
from graphc.backends.ir.sizes import Size, are_plain, smaller
from graphc.backends.lower.builder import Plan, home_of, layout_order, settled
from graphc.backends.lower.coalescing import coalesced
from graphc.backends.lower.interchange import interchanged
from graphc.backends.lower.planners.views import moved_to
from graphc.backends.machine import Place
from graphc.control.blocks import ScanInBlocks
from graphc.control.loop import Scan
from graphc.graph import Apply

GraphPlanner = Callable[[Plan, Sequence[View]], list[View]]
"""Adds an inner graph's steps to a plan, and returns its outputs."""

_TINY = 64
_MOST_SKIPPED = 64
"""Beyond so many steps, waiting for a choice costs less than queueing both its sides."""


@dataclass(frozen=True)
class Stepping:
    """What a loop is to do. ``keep`` and ``stops`` are as in ``Scan``."""

    count: Size
    sequences: Sequence[View]
    initial: Sequence[View]
    invariants: Sequence[View]
    keep: Sequence[int | None]
    stops: bool = False


def _truth(plan: Plan, condition: View, may_stay: bool) -> View:
    """Return a new bool, which is on the device if the condition is there and ``may_stay``."""
    condition = condition if may_stay else moved_to(plan, condition, Place.HOST)
    with plan.located(condition.memory.place):
        return plan.truth(condition)


def _is_tiny(state: View) -> bool:
    return are_plain(state.shape) and state.size <= _TINY


class _Repetition:
    """Plans the body on ``states`` that stand still, and then finds each the cheapest home."""

    def __init__(self, plan: Plan, body: GraphPlanner, loop: Stepping) -> None:
        self.plan, self.loop, self.counter = plan, loop, Counter()
        self.states = [plan.allocate(settled(x).shape, x.dtype) for x in loop.initial]
        self.step = step = Phase(self.counter, loop.count)
        elements = [settled(row_at(x, step) if x.steps[0] else x[0]) for x in loop.sequences]
        self.inner, count = plan.inner(is_repeated=True), len(self.states)
        results = body(self.inner, [*elements, *self.states, *map(settled, loop.invariants)])
        self.inner.node, self.inner.place = plan.node, plan.place
        self.following, self.emitted = results[:count], results[count:][: len(loop.keep)]
        if any(y.shape != x.shape for y, x in zip(self.following, self.states)):
            raise NeedsHost("a state changes its shape")
        self.stop = None
        if loop.stops:
            self.stop = _truth(self.inner, results[-1], is_queued(tuple(self.inner.steps)))
        for position, state in enumerate(self.states):
            if not _is_tiny(state) and self.following[position].memory is not state.memory:
                self._update_in_place(position)
        self.homes: dict[Storage, View] = {}
        self.stacks: dict[int, View] = {}
        self.written = written_by(tuple(self.inner.steps))
        self.immovable = given_to_sources(tuple(self.inner.steps))

    def _update_in_place(self, position: int) -> None:
        state, others = self.states[position], [*self.following]
        following = others.pop(position)
        if found := coalesced(tuple(self.inner.steps), state, following, self.emitted, others):
            self.inner.steps[:], self.emitted = found
            self.following[position] = state

    def _rows_for(self, state: View, following: View) -> tuple[View, Size] | None:
        """Return the rows that a state moves along, if it does, and the last of those."""
        count = self.loop.count
        if (
            _is_tiny(state)
            or self.stop
            or state.memory in self.immovable
            or following.memory is state.memory
        ):
            return None
        for position, (y, keep) in enumerate(zip(self.emitted, self.loop.keep)):
            is_stack = not keep and position not in self.stacks and state.memory not in self.written
            if is_stack and (is_same(y, state) or is_same(y, following)):
                rows = self.plan.allocate([count + 1, *state.shape], state.dtype)
                self.stacks[position] = rows[:-1] if is_same(y, state) else rows[1:]
                return rows, count
        return self.plan.allocate([2, *state.shape], state.dtype), count % 2

    def _place_state(self, first: View, state: View, following: View) -> tuple[View, View]:
        """Return where a step leaves the state, and where the last one does."""
        if not (found := self._rows_for(state, following)):
            self.plan.copy(state, first)
            return state, state
        rows, last = found
        is_ring = last is not self.loop.count
        self.homes[state.memory], after = (
            row_at(rows, Phase(self.counter, rows.shape[0] - (not is_ring), shift, is_ring))
            for shift in (0, 1)
        )
        self.plan.copy(rows[0], first)
        return after, rows[last]

    def _stack(self, y: View, keep: int | None) -> View:
        count, length = self.loop.count, smaller(self.loop.count, keep) if keep else self.loop.count
        stack = self.plan.allocate([1 if keep == 1 else length, *y.shape], y.dtype)
        phase = Phase(self.counter, length, -count % length if keep else 0, bool(keep))
        row = stack[0] if keep == 1 else row_at(stack, phase)
        if any(y.memory is state.memory for state in self.states):  # which is not the step's own
            self.inner.copy(row, y)
        else:
            self.inner.steps.append(HandOver(self.plan.node, row, y))
        return stack

    def as_one_loop(self, are_read: Sequence[bool]) -> list[View] | None:
        loop = self.loop
        if self.stop or not self.states or set(loop.keep) - {None, 1}:
            return None
        lasts = [(y, False) for y, is_read in zip(self.following, are_read) if is_read]
        outputs = [*lasts, *[(y, not keep) for y, keep in zip(self.emitted, loop.keep)]]
        states = list(zip(loop.initial, self.states, self.following))
        if not (stacks := interchanged(self.plan, self.inner.steps, self.step, states, outputs)):
            return None
        finals = iter(stacks)
        return [
            *[next(finals)[0] if read else x for x, read in zip(self.states, are_read)],
            *finals,
        ]

    def finish(self, are_read: Sequence[bool]) -> list[View]:
        """``are_read`` says which last states are needed. No two results share memory."""
        plan, loop, inner = self.plan, self.loop, self.inner
        places = list(map(self._place_state, loop.initial, self.states, self.following))
        lasts = {}
        for position, (y, keep) in enumerate(zip(self.emitted, loop.keep)):
            same = [last for x, (_, last) in zip(self.following, places) if is_same(x, y)]
            if keep == 1 and same:
                lasts[position] = same[0][None]
            elif position not in self.stacks:
                self.stacks[position] = self._stack(y, keep)
        # A next value may lie in another state's memory, which is about to be overwritten.
        held = {x.memory for x, (after, _) in zip(self.states, places) if after is x}
        following = [
            inner.copied(y) if y.memory in held and y.memory is not x.memory else y
            for x, y in zip(self.states, self.following)
        ]
        for state, y, (after, _) in zip(self.states, following, places):
            if after is not state:
                inner.steps.append(HandOver(plan.node, after, y))
            elif not is_same(y, state):
                inner.copy(state, y)
        body = redirected(tuple(inner.steps), self.homes)
        plan.steps.append(Repeat(plan.node, self.counter, loop.count, body, self.stop))
        taken = {stack.memory for stack in self.stacks.values()}

        def own(x: View) -> View:
            is_taken = x.memory in taken
            taken.add(x.memory)
            return plan.copied(x) if is_taken else x

        finals = [own(last) if is_read else last for (_, last), is_read in zip(places, are_read)]
        stacks = self.stacks | {position: own(last) for position, last in lasts.items()}
        return [*finals, *[stacks[position] for position in range(len(self.emitted))]]


def repeat(plan: Plan, body: GraphPlanner, loop: Stepping, are_read: Sequence[bool]) -> list[View]:
    """Return the last states and the stacks."""
    repetition = _Repetition(plan, body, loop)
    return repetition.as_one_loop(are_read) or repetition.finish(are_read)


def stepping_of(plan: Plan, node: Apply[Scan | ScanInBlocks], inputs: Sequence[View]) -> Stepping:
    op, (count,) = node.op, known_ints(inputs[:1])
    first, last = 1 + op.n_sequences, 1 + op.n_sequences + op.n_states
    if count <= 0 or any(x.shape[0] < count for x in inputs[1:first]):
        raise NeedsHost("it has no steps")
    sequences = []
    for variable, x in zip(node.inputs[1:first], inputs[1:first]):
        with plan.located(home_of(variable)):
            sequences.append(plan.in_memory(x) if x.steps[0] else x)
    return Stepping(count, sequences, inputs[first:last], inputs[last:], op.keep, op.stops)


def plan_loop(
    plan: Plan, node: Apply[Scan], graphs: Sequence[GraphPlanner], *inputs: View
) -> list[View]:
    are_read = [bool(y.clients) for y in node.outputs]
    return repeat(plan, graphs[0], stepping_of(plan, node, inputs), are_read)


def plan_stretch(
    plan: Plan, node: Apply[Scan], graphs: Sequence[GraphPlanner], *inputs: View
) -> list[View]:
    plan.fill(taken := plan.allocate((), "int64"), 0)
    repetition = _Repetition(plan, graphs[0], stepping_of(plan, node, inputs))
    repetition.inner.add(taken, plan.size(1))
    results, stop = repetition.finish([True] * node.nout), repetition.stop
    assert stop is not None
    return [*results, taken, moved_to(plan, stop, plan.place)]


def _is_worth_skipping(steps: Steps) -> bool:
    every = list(all_steps(steps))
    is_short = len(every) <= _MOST_SKIPPED and not any(isinstance(x, Repeat) for x in every)
    return is_short and is_queued(steps)


def plan_choice(
    plan: Plan, node: Apply, graphs: Sequence[GraphPlanner], condition: View, *inputs: View
) -> list[View]:
    arms = [plan.inner(is_repeated=False) for _ in graphs]
    if condition.memory.kind is Kind.CONSTANT:
        made = graphs[not known(condition)](arms[0], inputs)
        plan.steps += arms[0].steps
        return list(map(plan.in_memory, made))
    if_true, if_false = (graph(arm, inputs) for graph, arm in zip(graphs, arms))
    if any(a.shape != b.shape for a, b in zip(if_true, if_false)):
        raise NeedsHost("the shapes of its two sides differ")
    results = [plan.allocate(y.shape, y.dtype, layout_order([y])) for y in if_true]
    blocks = [
        (*arm.steps, *[HandOver(node, *pair) for pair in zip(results, made)])
        for arm, made in zip(arms, (if_true, if_false))
    ]
    if condition.memory.place is Place.DEVICE or DType.of(condition.dtype) is not BOOL:
        condition = _truth(plan, condition, _is_worth_skipping((*blocks[0], *blocks[1])))
    plan.steps.append(Branch(node, condition, *blocks))
    return results
