"""Making loops do less: fewer values, and work moved outside."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.control import scan
from graphc.control.hoisting import hoist
from graphc.control.loop import OpenScan, Scan
from graphc.gradient import grad
from graphc.graph import Apply, Constant, Variable
from graphc.graph.traversal import ancestors, toposort
from graphc.opt.rule import rule
from graphc.tensor import (
    Subtensor,
    TensorVariable,
    dot,
)
from graphc.tensor.creation.filled import Extent
from graphc.tensor.indexing.slicing import Slice
from graphc.tensor.shaping.shapes import ShapeAt, sizes_of


def _rebuilt(loop: OpenScan, states: list[Any], emitted: list[int | None]) -> list[Any]:
    """Build the loop; return the outputs for the old states, and for each old emitted value."""
    finals, stacks = loop.build() if loop.results() else ({}, [])
    return [finals.get(state) for state in states] + [
        k if k is None else stacks[k] for k in emitted
    ]


def _steps_read(stack: TensorVariable) -> int | None:
    """How many of its last steps a stack's readers need; ``None`` means all."""
    counts = []
    for reader, position in stack.clients:
        if reader != "output" and isinstance(reader.op, ShapeAt) and reader.op.axis:
            continue
        if (
            reader == "output"
            or not isinstance(reader.op, Subtensor)
            or position
            or not reader.op.pattern
        ):
            return None
        first = reader.op.pattern[0]
        start = first.start if isinstance(first, Slice) and first[1:] == (None, None) else first
        if not isinstance(start, int) or start >= 0:
            return None
        counts.append(-start)
    return max(counts, default=1)


def _value_and_gradient(x: Any) -> Any:
    total = scan(lambda row, h: scalar.tanh(dot(dot(x, h), x) + row), x, x.sum(0))[0].sum()
    return total + grad(total, x)


@rule(Scan, tags=("fast_run", "fast_compile"), examples=[_value_and_gradient])
def merge_loops(node: Apply[Scan]) -> Any:
    """If a gradient has made a copy of a loop that stores more values, only that copy runs."""
    op, end = node.op, node.nout
    for twin, _ in node.inputs[0].clients:
        if twin == "output" or twin is node or not isinstance(twin.op, Scan):
            continue
        extra = twin.op.body.outputs[end : twin.nout]
        wider = op.also_emitting(extra)
        same_body = vars(wider.body) == vars(twin.op.body) and wider.keep == twin.op.keep
        if same_body and twin.inputs == node.inputs:
            return twin.outputs[:end]
    return None


def _running_sum(x: Any) -> Any:
    return scan(lambda row, total: [total + row, row * 2], x, [x.sum(0), None])[0][0]


@rule(
    Scan,
    stage="loops",
    tags=("fast_run", "fast_compile"),
    examples=[lambda x: _running_sum(x)[-2:]],
)
def prune_loop(node: Apply[Scan]) -> Any:
    """A loop drops the values that nothing needs, and stores only the steps that are read."""
    loop = OpenScan.of(node.op, node.inputs)
    states, stacks = list(loop.initial), node.outputs[node.op.n_states :]
    read = [k for k, stack in enumerate(stacks) if stack.clients]
    loop.emitted = [loop.emitted[k] for k in read]
    loop.keep = [_steps_read(stacks[k]) for k in read]
    needed = {state for state, final in zip(states, node.outputs) if final.clients}
    while True:
        roots = [
            *loop.emitted,
            *[loop.following[s] for s in needed],
            *loop.results()[len(states) + len(read) :],
        ]
        reached = needed | set(states).intersection(ancestors(roots))
        if reached == needed:
            break
        needed = reached
    if len(needed) == len(states) and tuple(loop.keep) == node.op.keep:
        return None
    loop.initial = {state: first for state, first in loop.initial.items() if state in needed}
    return _rebuilt(
        loop, states, [read.index(k) if k in read else None for k in range(len(stacks))]
    )


@rule(
    Scan,
    stage="loops",
    examples=[
        lambda x: sum(scan(lambda row, h: [h, row, *[row * h] * 2], x, [x.sum(0), *[None] * 3])[0])
    ],
)
def remove_repeats(node: Apply[Scan]) -> Any:
    """A loop stacks no value twice, nor a sequence's own elements, and carries no constant state."""
    loop = OpenScan.of(node.op, node.inputs)
    states, wanted = list(loop.initial), list(zip(loop.emitted, node.op.keep))
    known: dict[tuple[Variable, int | None], Variable]
    known = {(x, None): outer for x, outer in loop.sequences.items() if loop.condition is None}
    distinct = [pair for pair in dict.fromkeys(wanted) if pair not in known]
    fixed = {state: loop.initial[state] for state in states if loop.following[state] is state}
    if len(distinct) == len(wanted) and not fixed:
        return None
    loop.emitted, loop.keep = [y for y, _ in distinct], [keep for _, keep in distinct]
    loop.initial = {state: loop.initial[state] for state in states if state not in fixed}
    loop.invariants.update(fixed)
    finals, stacks = loop.build() if loop.results() else ({}, [])
    known.update(zip(distinct, stacks))
    return [{**fixed, **finals}[state] for state in states] + [known[pair] for pair in wanted]


def _unchanged_outputs(loop: OpenScan) -> list[Any]:
    return _rebuilt(loop, list(loop.initial), list(range(len(loop.emitted))))


@rule(
    Scan,
    stage="loops",
    examples=[lambda x, y: scan(lambda row: row * scalar.exp(y).sum() + scalar.exp(y).sum(), x)[0]],
)
def hoist_invariants(node: Apply[Scan]) -> Any:
    """Work that is the same at every step is done once, and constants move into the body."""
    loop = OpenScan.of(node.op, node.inputs)
    firsts = {outer: x for x, outer in reversed(loop.invariants.items())}
    changes = {
        x: outer.clone() if isinstance(outer, Constant) else firsts[outer]
        for x, outer in loop.invariants.items()
        if isinstance(outer, Constant) or firsts[outer] is not x
    }
    loop.replace(changes)
    return _unchanged_outputs(loop) if hoist(loop, speculates=True) or changes else None


def _read_for_values(loop: OpenScan) -> set[Variable]:
    found = set(loop.results())
    for node in reversed(toposort(loop.results())):
        if not isinstance(node.op, ShapeAt) and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


@rule(Scan, stage="loops", examples=[lambda x: scan(lambda row: row[1:].shape[0], x * x)[0]])
def forget_measured_sequences(node: Apply[Scan]) -> list[Variable] | None:
    """A sequence that is read only for its shape is not computed, nor stored by an earlier loop."""
    loop = OpenScan.of(node.op, node.inputs)
    read = _read_for_values(loop)
    measured = {
        x: outer
        for x, outer in loop.sequences.items()
        if x not in read and x.ndim and x.dtype != "bool"
    }
    if not measured:
        return None
    sizes, dependent, changes = loop.step_sizes(), set(measured), {}
    for inner in toposort(loop.results()):
        if isinstance(inner.op, ShapeAt) and inner.inputs[0] in dependent:
            changes[inner.out] = sizes[inner.inputs[0]][inner.op.axis]
        elif not dependent.isdisjoint(inner.inputs):
            dependent.update(inner.outputs)
    if not changes or not all(changes.values()):
        return None
    loop.replace(changes)
    blanks = {x: x.type.clone(dtype="bool", broadcastable=x.broadcastable)() for x in measured}
    for x, outer in measured.items():
        loop.sequences[blanks[x]] = Extent([False, *x.broadcastable])(*sizes_of(outer))
    loop.replace(
        {
            inner.out: inner.op(blanks[inner.inputs[0]])
            for inner in toposort(loop.results())
            if isinstance(inner.op, ShapeAt) and inner.inputs[0] in blanks
        }
    )
    return (
        _unchanged_outputs(loop) if measured.keys().isdisjoint(ancestors(loop.results())) else None
    )
