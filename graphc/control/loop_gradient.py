"""The gradient of a loop: another loop, which runs backwards over the stored states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc import scalar
from graphc.control.loop import Loop, Scan
from graphc.control.residuals import worth_storing
from graphc.gradient.masked import zero_gradient
from graphc.gradient.reverse import backpropagate, is_discrete
from graphc.graph import NullType, disconnected
from graphc.graph.markers import is_disconnected
from graphc.graph.traversal import toposort
from graphc.tensor import TensorType, concatenate, set_subtensor
from graphc.tensor.shapes import size_at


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


def _element_of(stack: Any) -> Any:
    return TensorType(stack.dtype, stack.broadcastable[1:]).make_variable()


def _records(op: Scan, inputs: Sequence[Any], outputs: Sequence[Any], wanted: list[Any]) -> Any:
    """Return the stack of each emitted or wanted value. The optimizer merges the two loops."""
    emitted = Loop.of(op, inputs).emitted
    if missing := [y for y in dict.fromkeys(wanted) if y not in emitted]:
        outputs = op.also_emitting(missing)(*inputs, return_list=True)
    return dict(zip([*emitted, *missing], outputs[op.n_states :]))


def _step_gradients(
    loop: Loop, incoming: list[tuple[Any, Any]], carried: dict[Any, Any]
) -> dict[Any, Any]:
    """Differentiate one step. States that receive a gradient are added to ``carried``."""
    wrt = [*loop.sequences, *loop.initial, *loop.invariants]
    while True:
        seeds: dict[Any, Any] = {}
        for y, g in [*incoming, *[(loop.following[state], g) for state, g in carried.items()]]:
            seeds[y] = seeds[y] + g if y in seeds else g
        found = {x: g for x, g in zip(wrt, backpropagate(seeds, wrt)) if not is_disconnected(g)}
        reached = [
            s for s in loop.initial if s in found and s not in carried and not is_discrete(s)
        ]
        if not reached:
            return found
        carried.update({state: state.type.make_variable() for state in reached})


def loop_gradient(
    op: Scan, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
) -> list[Any]:
    """Return the gradient for each input of the loop's node."""
    loop = Loop.of(op, inputs)
    stored = worth_storing(loop) if loop.truncate_gradient < 0 else []
    records = _records(op, inputs, outputs, [*loop.following.values(), *stored])
    taken = loop.n_steps if loop.condition is None else size_at(next(iter(records.values())), 0)
    histories = {
        state: concatenate([first[None], records[loop.following[state]]])[:-1]
        for state, first in loop.initial.items()
    }
    count = taken if loop.truncate_gradient < 0 else scalar.minimum(taken, loop.truncate_gradient)
    window = slice(taken - count, taken) if loop.truncate_gradient >= 0 else slice(taken)

    def backwards(sequence: Any) -> Any:
        return sequence[window][::-1]

    back = Loop(count, invariants=dict(loop.invariants))
    back.sequences = {x: backwards(outer) for x, outer in {**loop.sequences, **histories}.items()}
    incoming = []
    for y, g in zip(loop.emitted, output_grads[len(loop.initial) :]):
        if not is_disconnected(g) and not is_discrete(y):
            incoming.append((y, _element_of(g)))
            back.sequences[incoming[-1][1]] = backwards(g)
    last = {
        s: g
        for s, g in zip(loop.initial, output_grads)
        if not is_disconnected(g) and not is_discrete(s)
    }
    carried = {state: state.type.make_variable() for state in last}
    found = _step_gradients(loop, incoming, carried)
    nulls = {x: g for x, g in found.items() if isinstance(g.type, NullType)}
    if poisoned := [nulls[state] for state in carried if state in nulls]:
        return [
            disconnected(),
            *[poisoned[0]] * (len(loop.sequences) + len(loop.initial) + len(loop.invariants)),
        ]

    for state, g in carried.items():
        back.initial[g] = last[state] if state in last else zero_gradient(loop.initial[state])
        back.following[g] = found[state] if state in found else zero_gradient(state)
    totals = {
        x: found[x].type.make_variable() for x in loop.invariants if x in found and x not in nulls
    }
    for x, total in totals.items():
        back.initial[total], back.following[total] = (
            _zero(loop.invariants[x], total),
            total + found[x],
        )
    scanned = [x for x in loop.sequences if x in found and x not in nulls]
    back.emitted = [found[x] for x in scanned]
    recalled = {y: y.type.make_variable() for y in stored}
    back.sequences.update({element: backwards(records[y]) for y, element in recalled.items()})
    back.replace(recalled)
    finals, stacks = back.build()

    gradients = {**nulls, **{x: finals[total] for x, total in totals.items()}}
    for state, g in carried.items():
        gradients[state] = (
            finals[g] if count is taken else scalar.switch(count < taken, 0, finals[g])
        )
    for x, stack in zip(scanned, stacks):
        gradients[x] = stack[::-1]
        if count is not taken or loop.condition is not None:
            gradients[x] = set_subtensor(zero_gradient(loop.sequences[x])[window], stack[::-1])
    given = {**loop.sequences, **loop.initial, **loop.invariants}
    return [
        disconnected(),
        *[gradients[x] if x in gradients else _zero(outer) for x, outer in given.items()],
    ]


def _zero(x: Any, like: Any = None) -> Any:
    if like is not None:
        return x.zeros_like(like.dtype) if isinstance(x.type, TensorType) else x.zeros_like()
    return zero_gradient(x) if isinstance(x.type, TensorType) else disconnected()
