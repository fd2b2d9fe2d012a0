"""Making loops do less: fewer values, work moved outside, and elementwise bodies as one kernel."""

from __future__ import annotations

import collections
import functools
from typing import Any

from graphc import scalar
from graphc.control import scan
from graphc.control.demand import Demand
from graphc.control.hoisting import hoist
from graphc.control.loop import OpenScan, Scan
from graphc.control.recurrence import Recurrence
from graphc.gradient import grad
from graphc.graph import Apply, Constant
from graphc.graph.traversal import ancestors, toposort
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.scalar import Composite, ScalarType
from graphc.tensor import (
    CAReduce,
    DimShuffle,
    Dot,
    Elemwise,
    Subtensor,
    dot,
    shape_padleft,
    tensordot,
    unbroadcast,
)
from graphc.tensor.creation.filled import Extent
from graphc.tensor.known import uniform_value
from graphc.tensor.slicing import Slice


def _rebuilt(loop: OpenScan, states: list[Any], emitted: list[int | None]) -> list[Any]:
    """Build the loop; return the outputs for the old states, and for each old emitted value."""
    finals, stacks = loop.build() if loop.results() else ({}, [])
    return [finals.get(state) for state in states] + [
        k if k is None else stacks[k] for k in emitted
    ]


def _steps_read(stack: Any) -> int | None:
    """How many of its last steps a stack's readers need; ``None`` means all."""
    counts = []
    for reader, position in stack.clients:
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
    return max(counts)


def _value_and_gradient(x: Any) -> Any:
    total = scan(lambda row, h: scalar.tanh(dot(dot(x, h), x) + row), x, x.sum(0))[0].sum()
    return total + grad(total, x)


@rule(Scan, tags=("fast_run", "fast_compile"), examples=[_value_and_gradient])
def merge_loops(node: Apply) -> Any:
    """A loop gives way to its twin, which a gradient made to store more of the same steps."""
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
def prune_loop(node: Apply) -> Any:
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
def remove_repeats(node: Apply) -> Any:
    """A loop stacks no value twice, nor a sequence's own elements, and carries no constant state."""
    loop = OpenScan.of(node.op, node.inputs)
    states, wanted = list(loop.initial), list(zip(loop.emitted, node.op.keep))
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
def hoist_invariants(node: Apply) -> Any:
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


def _for_all_steps(node: Apply, operands: list[Any], stepped: list[bool]) -> Any:
    """Apply a node to whole sequences, if that is possible; ``stepped`` says which inputs are."""
    op, x = node.op, operands[0]
    if isinstance(op, Elemwise) and node.nout == 1:
        return op(*[v if flag else v[None] for v, flag in zip(operands, stepped)])
    if stepped != [True] + [False] * (node.nin - 1):
        return None
    if isinstance(op, DimShuffle):
        return x.dimshuffle(
            [0, *[axis if isinstance(axis, str) else axis + 1 for axis in op.new_order]]
        )
    if isinstance(op, CAReduce) and op.pre_scalar_op is None:
        return CAReduce(op.scalar_op, [axis + 1 for axis in op.axis], op.dtype, op.acc_dtype)(x)
    return tensordot(x, operands[1], 1) if isinstance(op, Dot) else None


@rule(
    Scan,
    stage="loops",
    examples=[lambda x, y: scan(lambda row, h: h * dot(row, y.T), x, x.sum(1))[0]],
)
def hoist_sequence_work(node: Apply) -> Any:
    """Products of a sequence's elements with an invariant become one product before the loop."""
    loop = OpenScan.of(node.op, node.inputs)
    whole = {x: unbroadcast(outer, 0) for x, outer in loop.sequences.items()}
    products, demand = {}, Demand(loop.results())
    for inner in toposort(loop.results()) if loop.condition is None else ():
        stepped = [x in whole for x in inner.inputs]
        operands = [
            whole.get(x, loop.invariants.get(x, x if isinstance(x, Constant) else None))
            for x in inner.inputs
        ]
        if (
            any(stepped)
            and demand.is_certain(inner.outputs[0])
            and None not in operands
            and (made := _for_all_steps(inner, operands, stepped)) is not None
        ):
            whole[inner.out] = made
            if isinstance(inner.op, Dot):
                products[inner.out] = inner.out.type.make_variable()
    if not products:
        return None
    loop.sequences.update({element: whole[x] for x, element in products.items()})
    loop.replace(products)
    return _unchanged_outputs(loop)


def _terms(x: Any) -> list[Any]:
    terms, stack = [], [x]
    while stack:
        pair = operands_of(current := stack.pop(), scalar.add)
        if pair and all(operand.type == x.type for operand in pair):
            stack += pair
        else:
            terms.append(current)
    return terms


def _transposed(x: Any) -> Any:
    op = x.owner and x.owner.op
    return x.owner.inputs[0] if isinstance(op, DimShuffle) and op.new_order == (1, 0) else x.T


def _weight_gradient(x: Any) -> Any:
    weights = dot(x.T, x)
    return grad(scan(lambda row, h: dot(h, weights) + row, x, x.sum(0))[0].sum(), weights)


@rule(Scan, stage="loops", examples=[_weight_gradient])
def multiply_after_loop(node: Apply) -> Any:
    """A state that only sums a product at each step becomes one product after the loop."""
    loop = OpenScan.of(node.op, node.inputs)
    results, count = loop.results(), len(loop.emitted)
    reads = collections.Counter(
        [*results, *(x for inner in toposort(results) for x in inner.inputs)]
    )
    moved: dict[Any, list[int]] = {}
    sizes = functools.cache(OpenScan.of(node.op, node.inputs).step_sizes)
    for state, following in list(loop.following.items()):
        terms = _terms(following)
        if reads[state] != 1 or reads[following] != 1 or state not in terms or state.ndim != 2:
            continue
        products = [
            x
            for x in terms
            if x.owner
            and isinstance(x.owner.op, Dot)
            and all(None not in sizes()[factor] for factor in x.owner.inputs)
        ]
        if products and all(reads[x] == 1 for x in ancestors([following], terms) if x not in terms):
            loop.following[state] = functools.reduce(
                scalar.add, [x for x in terms if x not in products]
            )
            moved[state] = list(range(len(loop.emitted), len(loop.emitted) + 2 * len(products), 2))
            for left, right in (x.owner.inputs for x in products):
                loop.emitted += [_transposed(left), right]
    if not moved:
        return None
    loop.keep = [*node.op.keep, *[None] * (len(loop.emitted) - count)]
    finals, stacks = loop.build()
    for state, starts in moved.items():
        # The sizes come from the state, as the stacks of a loop of no steps have none.
        for k in starts:
            length = stacks[k].shape[0] * stacks[k].shape[1]
            left, right = (
                stacks[k + side].reshape([length, loop.initial[state].shape[side]])
                for side in (0, 1)
            )
            is_first = k == starts[0] and loop.following[state] is state
            is_zero = is_first and uniform_value(loop.initial[state]) == 0
            finals[state] = dot(left.T, right) if is_zero else finals[state] + dot(left.T, right)
    return [*finals.values(), *stacks[:count]]


@rule(
    Scan,
    stage="lower",
    examples=[lambda x, s: scan(lambda row, h: scalar.tanh(h * s + row), x, x.sum(0))[0]],
)
def loop_as_recurrence(node: Apply) -> Any:
    """A loop of elementwise ops becomes one kernel with the loop inside."""
    loop = OpenScan.of(node.op, node.inputs)
    results, states = loop.results(), list(loop.initial)
    steps = toposort(results)
    if loop.condition is not None or not loop.emitted or len(steps) > 100 or node.nin > 24:
        return None
    if any(final.clients for final in node.outputs[: len(states)]) or set(node.op.keep) - {None, 1}:
        return None
    if (
        not all(isinstance(step.op, Elemwise) for step in steps)
        or len({y.broadcastable for y in results}) > 1
    ):
        return None
    if not _has_one_shape(results, steps, loop):
        return None
    given = {**{x: first[None] for x, first in loop.initial.items()}, **loop.sequences}
    given.update({x: outer[None] for x, outer in loop.invariants.items()})
    given.update(
        {
            x: shape_padleft(x)
            for x in ancestors(results)
            if isinstance(x, Constant) and x.data.size != 1
        }
    )
    values = {x: ScalarType(x.dtype).make_variable() for x in given}
    inputs = [ScalarType("bool").make_variable(), *values.values()]
    for x in ancestors(results):
        if isinstance(x, Constant) and x not in values:
            values[x] = ScalarType(x.type.dtype).make_constant(x.data.flat[0])
    for step in steps:
        outputs = [ScalarType(y.dtype).make_variable() for y in step.outputs]
        values.update(
            zip(
                step.outputs,
                Apply(step.op.scalar_op, [values[x] for x in step.inputs], outputs).outputs,
            )
        )
    op = Recurrence(
        Composite(inputs, [values[y] for y in results]), len(states), tuple(map(bool, node.op.keep))
    )
    clock = Extent([False, *[True] * results[0].ndim])(loop.n_steps, *[1] * results[0].ndim)
    return [None] * len(states) + op(clock, *given.values(), return_list=True)


def _has_one_shape(results: list[Any], steps: list[Apply], loop: OpenScan) -> bool:
    """Say whether the results must all be equally shaped, as one of them depends on every input."""
    inputs = {
        x for x in (*loop.sequences, *loop.initial, *loop.invariants) if not all(x.broadcastable)
    }
    pattern = results[0].broadcastable
    linked = [{x for x in ancestors([y]) if x in inputs} for y in results]
    widest = max(linked, key=len)
    return widest == inputs and (
        all(pattern) or all(any(x.broadcastable == pattern for x in own) for own in linked)
    )
