"""The gradient of a loop: another loop, which runs backwards over the stored states."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from graphc import scalar
from graphc.control.hoisting import hoist
from graphc.control.loop import OpenScan, Scan
from graphc.control.residuals import worth_storing
from graphc.control.sums import terms_of_sum
from graphc.gradient.masked import (
    Guard,
    KeepsMasks,
    Masked,
    under_one_guard,
    zero_gradient,
    zeros_of,
)
from graphc.gradient.reverse import backpropagate_masked, is_discrete
from graphc.graph import Apply, NullType, Variable, disconnected
from graphc.graph.markers import is_disconnected
from graphc.graph.trace import copy_trace
from graphc.graph.traversal import ancestors, toposort
from graphc.graph.variable import applies
from graphc.scalar.dtypes import gradient_dtype
from graphc.tensor import (
    DimShuffle,
    Elemwise,
    IncSubtensor,
    TensorType,
    TensorVariable,
    constant,
    reshape,
    set_subtensor,
)
from graphc.tensor.known import uniform_value
from graphc.tensor.shaping.shapes import constant_size, size_at, sizes_of
from graphc.tensor.shaping.views import pad_left

_FLAG = TensorType("bool", ())


def connections(op: Scan) -> list[list[bool]]:
    """Say which inputs of the body affect which outputs of the loop, in any number of steps."""
    body = op.body
    sources = {x: {k} for k, x in enumerate(body.inputs)}
    for node in toposort(body.outputs, body.inputs):
        rows = list(zip(node.inputs, node.op.connection_pattern(node)))
        for k, y in enumerate(node.outputs):
            sources[y] = set().union(*[sources.get(x, ()) for x, row in rows if row[k]])
    reach = [set(sources.get(y, ())) for y in body.outputs[: op.n_states + len(op.keep)]]
    for state in range(op.n_states):  # Warshall's closure, through each state in turn
        reach[state].add(op.n_sequences + state)
        for found in reach:
            if op.n_sequences + state in found:
                found |= reach[state]
    return [[k in found for found in reach] for k in range(len(body.inputs))]


def _takes_a_mask(x: Variable) -> bool:
    """Say whether a mask on a value's gradient would reach anything that could make a nan."""
    while x.owner is not None and isinstance(x.owner.op, DimShuffle):
        x = x.owner.inputs[0]
    return x.owner is not None and isinstance(x.owner.op, (Elemwise, KeepsMasks))


def _flag_like(x: TensorVariable) -> Variable:
    return x.type.clone(dtype="bool").make_variable()


def _adds_to_last_row(node: Apply[IncSubtensor]) -> bool:
    is_sum = not node.op.set_instead_of_inc
    return is_sum and node.op.pattern[:1] == (-1,) and uniform_value(node.inputs[0]) == 0


class _Reversal:
    """Builds ``back``, the loop that runs backwards. Its sequences are given to it last.

    Masks and guards pass from step to step, and out of the loop, as they would if it were unrolled.
    """

    def __init__(self, loop: OpenScan, gradients: Sequence[Masked | None]) -> None:
        self.loop, self.back = loop, OpenScan(None, invariants=dict(loop.invariants))
        outputs = [*loop.initial, *loop.emitted]
        given = [g.value if g and not is_discrete(y) else None for y, g in zip(outputs, gradients)]
        self.last = {x: g for x, g in zip(loop.initial, given) if g is not None}
        self.incoming = [
            (y, TensorType(rest.type.dtype, rest.type.broadcastable[1:]).make_variable(), rest)
            for y, g in zip(loop.emitted, given[len(loop.initial) :])
            if g is not None and (rest := self._without_last_step(y, g))
        ]
        self.carried = {state: Masked(state.type.make_variable()) for state in self.last}
        self.found = self._step_gradients()

    def _without_last_step(self, y: Variable, g: TensorVariable) -> TensorVariable | None:
        """Give a state the gradient for ``stack[-1]``, which spares a whole stack of zeros."""
        state = next((x for x in self.loop.initial if self.loop.following[x] is y), None)
        if state is None:
            return g
        others = []
        for term in terms_of_sum(g):
            if applies(node := term.owner, IncSubtensor) and _adds_to_last_row(node):
                total = self.last.get(state) or zero_gradient(self.loop.initial[state])
                add = IncSubtensor(node.op.pattern[1:])
                self.last[state] = add(state.type.filter_variable(total), *node.inputs[1:])
            else:
                others.append(term)
        return functools.reduce(scalar.add, others) if others else None

    def _step_gradients(self) -> dict[Variable, Masked]:
        """Differentiate one step. States that receive a gradient are added to ``carried``."""
        loop, direct = self.loop, [(y, Masked(element)) for y, element, _ in self.incoming]
        wrt = [*loop.sequences, *loop.initial, *loop.invariants]
        while True:
            seeds = [*direct, *[(loop.following[x], g) for x, g in self.carried.items()]]
            terms = zip(wrt, backpropagate_masked(seeds, wrt))
            found = {x: g for x, g in terms if not is_disconnected(g.raw)}
            reached = [
                x
                for x in loop.initial
                if x in found and x not in self.carried and not is_discrete(x)
            ]
            if not reached:
                return found
            for state in reached:
                # A state that only later steps read gets nothing from the last, not zero times inf.
                y = loop.following[state]
                is_hidden = all(y is not other for other, _ in direct)
                live = _flag_like(state) if is_hidden and _takes_a_mask(y) else None
                guard = ((_FLAG.make_variable(), True),) if is_hidden and found[state].guard else ()
                self.carried[state] = Masked(state.type.make_variable(), live, guard)

    def _state(self, state: Variable, first: Variable, following: Variable) -> None:
        self.back.initial[state], self.back.following[state] = first, following

    def carry_states(self) -> None:
        for state, g in self.carried.items():
            first = self.loop.initial[state]
            term = self.found.get(state) or Masked(
                zero_gradient(state), pad_left(constant(False), state.type.ndim)
            )
            self._state(g.raw, self.last.get(state) or zero_gradient(first), term.plain(state))
            unguarded, taken = term.unguarded(state)
            for flag, _ in g.guard:
                self._state(flag, constant(False), constant(True) if taken is None else taken)
            if g.live is not None:
                live = next(flag for flag in (unguarded.live, taken, True) if flag is not None)
                # Unlike a fill, this keeps an elementwise body elementwise.
                self._state(g.live, zeros_of(first, "bool"), (g.live & False) | live)

    def sum_over_steps(self, x: TensorVariable) -> Masked:
        """Return an invariant's gradient, in terms of the states that collect it."""
        term, outer = self.found[x], self.loop.invariants[x]
        total = term.raw.type.make_variable()
        self._state(total, zeros_of(outer, total.type.dtype), total + term.plain(x))
        (unguarded, taken), live = term.unguarded(x), None
        guard: Guard = ()
        if unguarded.live is not None:
            self._state(live := _flag_like(x), zeros_of(outer, "bool"), live | unguarded.live)
        if taken is not None:
            self._state(ever := _FLAG.make_variable(), constant(False), scalar.or_(ever, taken))
            guard = ((ever, True),)
        return Masked(total, live, guard, is_zeroed=True)

    def feed(
        self, op: Scan, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> tuple[Any, slice]:
        """Give ``back`` its sequences. Return how many steps the loop took, and which ``back`` visits."""
        loop, back, sizes = self.loop, self.back, self.loop.step_sizes()
        stored = worth_storing(loop, sizes) if loop.truncate_gradient < 0 else []
        recalled = {y: y.type.make_variable() for y in stored}
        back.replace(recalled)
        read = set(ancestors(back.results()))
        states = [x for x in loop.initial if x in read or None not in sizes[x]]
        wanted = [*states, *stored]
        records = _records(op, inputs, outputs, wanted or [loop.condition][: op.stops])
        taken = size_at(next(iter(records.values())), 0) if op.stops else loop.n_steps
        back.n_steps, window = taken, slice(taken)
        if loop.truncate_gradient >= 0:
            back.n_steps = scalar.minimum(taken, loop.truncate_gradient)
            window = slice(taken - back.n_steps, taken)
        forwards = {
            **loop.sequences,
            **{x: records[x] for x in states},
            **{element: stack for _, element, stack in self.incoming},
            **{element: records[y] for y, element in recalled.items()},
        }
        back.sequences = {x: sequence[window][::-1] for x, sequence in forwards.items()}
        return taken, window


def _records(op: Scan, inputs: Sequence[Any], outputs: Sequence[Any], wanted: list[Any]) -> Any:
    """Return the stack of each emitted or wanted value. The optimizer merges the two loops."""
    emitted = OpenScan.of(op, inputs).emitted
    if missing := [y for y in dict.fromkeys(wanted) if y not in emitted]:
        forward, outputs = outputs[0], op.also_emitting(missing)(*inputs, return_list=True)
        copy_trace(forward, outputs)
    return dict(zip([*emitted, *missing], outputs[op.n_states :]))


def loop_gradient(
    op: Scan,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    output_gradients: Sequence[Masked | None],
) -> list[Masked]:
    """Return the gradient for each input of the loop's node."""
    guard, output_gradients = under_one_guard(outputs, output_gradients)
    reversal = _Reversal(loop := OpenScan.of(op, inputs), output_gradients)
    found, back = reversal.found, reversal.back
    gradients = {x: g for x, g in found.items() if isinstance(g.raw.type, NullType)}
    if poisoned := [gradients[state] for state in reversal.carried if state in gradients]:
        return [Masked(disconnected()), *[poisoned[0]] * (len(inputs) - 1)]

    reversal.carry_states()
    totals = {
        x: reversal.sum_over_steps(x) for x in loop.invariants if x in found and x not in gradients
    }
    scanned = [x for x in loop.sequences if x in found and x not in gradients]
    back.emitted = [found[x].plain(x) for x in scanned]
    taken, window = reversal.feed(op, inputs, outputs)
    hoist(back)
    finals, stacks = back.build()

    count = back.n_steps
    for x, g in (totals | reversal.carried).items():
        gradients[x] = g = g.with_variables([finals[state] for state in g.variables])
        if x in reversal.carried and count is not taken:
            gradients[x] = dataclasses.replace(g, raw=scalar.switch(count < taken, 0, g.raw))
        elif x in totals and g.live is None and not constant_size(count):
            gradients[x] = dataclasses.replace(g, live=pad_left(count > 0, x.type.ndim))
    for x, stack in zip(scanned, stacks):
        # With no steps, the stack may not know the sizes of its elements.
        whole = reshape(stack, [count, *sizes_of(loop.sequences[x])[1:]])[::-1]
        if count is not taken or op.stops:
            whole = set_subtensor(zero_gradient(loop.sequences[x])[window], whole)
        gradients[x] = Masked(whole)
    given = {**loop.sequences, **loop.initial, **loop.invariants}
    terms = [gradients.get(x) or _no_gradient(outer) for x, outer in given.items()]
    return [Masked(disconnected()), *[term.within(guard) for term in terms]]


def _no_gradient(x: Variable) -> Masked:
    if not isinstance(x.type, TensorType):
        return Masked(disconnected())
    return Masked(zeros_of(x, gradient_dtype(x.type.dtype)))
