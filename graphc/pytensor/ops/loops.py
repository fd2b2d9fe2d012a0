"""``Scan`` and ``ScalarLoop``, as graphc's loop of states, sequences and stacks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import graphc.tensor as T
from graphc import scalar
from graphc.control.loop import OpenScan
from graphc.control.scanning import element_of
from graphc.graph import Constant, Variable
from graphc.pytensor.ops.elementwise import stretched
from graphc.pytensor.rewrites import rewritten_body
from graphc.pytensor.translation import Node, translate, translates
from graphc.tensor import TensorType, TensorVariable as Tensor
from graphc.tensor.shaping.shapes import as_size, constant_size, size_at, sizes_of

Item = TypeVar("Item")
Finals = dict[Variable, Tensor]
Stacks = list[Tensor]


def _take(supply: Iterator[Item], count: int) -> list[Item]:
    return list(itertools.islice(supply, count))


def _add_state(loop: OpenScan, first: Variable) -> Variable:
    kind = first.type
    state = (
        kind.clone(broadcastable=kind.broadcastable) if isinstance(kind, TensorType) else kind
    )()
    loop.initial[state] = first
    return state


def _add_sequence(loop: OpenScan, sequence: Tensor) -> Tensor:
    check = T.Assert("a sequence is shorter than the number of steps", "ValueError")
    element = element_of(sequence)
    loop.sequences[element] = check(sequence, size_at(sequence, 0) >= loop.n_steps)[: loop.n_steps]
    return element


def _add_invariant(loop: OpenScan, value: Variable) -> Variable:
    if isinstance(value, Constant):
        return value
    inner = value.type()
    loop.invariants[inner] = value
    return inner


def _follow(loop: OpenScan, state: Variable, value: Variable) -> Variable:
    """Make a value the next of a state, and return it in the state's type."""
    if isinstance(state.type, TensorType):
        value = T.patternbroadcast(T.cast(value, state.type.dtype), state.type.broadcastable)
    loop.following[state] = value
    return value


def _emit(loop: OpenScan, value: Variable) -> int:
    loop.emitted.append(value)
    return len(loop.emitted) - 1


def _buffer(loop: OpenScan, parts: Sequence[Tensor], n_before: int, length: Tensor) -> Tensor:
    """Return what a buffer of this length holds: the last rows of the parts, or them and zeros."""
    *before, stack = parts
    steps, rows = constant_size(loop.n_steps), constant_size(length)
    if steps is not None and rows == steps + n_before:
        return T.concatenate(parts)
    if rows is None or steps is None or rows < steps:
        stack = stack[-(rows or length) :]
    spare = scalar.maximum(length - n_before - loop.n_steps, 0)
    padding = (
        [] if loop.condition is not None else [T.zeros([spare, *sizes_of(stack)[1:]], stack.dtype)]
    )
    return T.concatenate([*before, stack, *padding])[-(rows or length) :]


class _Window:
    """A buffer that each step reads and writes at offsets from its own row, as gradients do.

    The rows within reach are states, and the loop emits each row as it leaves them.
    """

    def __init__(
        self, loop: OpenScan, buffer: Tensor, reads: Sequence[int], writes: Sequence[int]
    ) -> None:
        reads, writes = ([k - min(reads) for k in offsets] for offsets in (reads, writes))
        self.loop, self.buffer, self.writes, reach = loop, buffer, writes, max(*reads, *writes)
        self.states = [_add_state(loop, buffer[k]) for k in range(reach)]
        self.rows = [*self.states, _add_sequence(loop, buffer[reach:])]
        self.inputs = [self.rows[k] for k in reads]

    def connect(self, results: Iterator[Variable]) -> None:
        for k in self.writes:
            self.rows[k] = T.cast(next(results), self.buffer.dtype)
        for state, row in zip(self.states, self.rows[1:]):
            _follow(self.loop, state, row)
        self.position = _emit(self.loop, self.rows[0])

    def output(self, finals: Finals, stacks: Stacks) -> Tensor:
        last = [finals[state][None] for state in self.states]
        untouched = self.buffer[self.loop.n_steps + len(last) :]
        return T.concatenate([stacks[self.position], *last, untouched])


class _History:
    """An output that later steps read back. Its buffer starts with the values before the first."""

    def __init__(self, loop: OpenScan, buffer: Tensor, taps: Sequence[int]) -> None:
        self.loop, self.buffer = loop, buffer
        self.states = [_add_state(loop, buffer[k]) for k in range(-min(taps))]
        self.inputs = [self.states[tap] for tap in taps]
        loop.following.update(itertools.pairwise(self.states))

    def connect(self, results: Iterator[Variable]) -> None:
        self.position = _emit(self.loop, _follow(self.loop, self.states[-1], next(results)))

    def output(self, finals: Finals, stacks: Stacks) -> Tensor:
        parts = [self.buffer[: len(self.states)], stacks[self.position]]
        return _buffer(self.loop, parts, len(self.states), size_at(self.buffer, 0))


class _Trace:
    """An output that no step reads."""

    def __init__(self, loop: OpenScan, length: Tensor) -> None:
        self.loop, self.length = loop, as_size(length)

    def connect(self, results: Iterator[Variable]) -> None:
        self.position = _emit(self.loop, next(results))

    def output(self, finals: Finals, stacks: Stacks) -> Tensor:
        return _buffer(self.loop, [stacks[self.position]], 0, self.length)


class _Carried:
    """A state of which only the last value is wanted, such as a random generator."""

    def __init__(self, loop: OpenScan, first: Variable) -> None:
        self.loop, self.inputs = loop, [_add_state(loop, first)]

    def connect(self, results: Iterator[Variable]) -> None:
        _follow(self.loop, self.inputs[0], next(results))

    def output(self, finals: Finals, stacks: Stacks) -> Tensor:
        return finals[self.inputs[0]]


@translates("Scan", any_type=True)
def scan(node: Node, n_steps: Tensor, *inputs: Tensor) -> list[Tensor]:
    info, supply, loop = node.op.info, iter(inputs), OpenScan(as_size(n_steps))
    elements = [_add_sequence(loop, x) for x in _take(supply, info.n_seqs)]
    offsets = zip(info.mit_mot_in_slices, info.mit_mot_out_slices)
    windows = [_Window(loop, next(supply), reads, writes) for reads, writes in offsets]
    taps = (*info.mit_sot_in_slices, *info.sit_sot_in_slices)
    histories = [_History(loop, next(supply), each) for each in taps]
    carried = [_Carried(loop, x) for x in _take(supply, info.n_untraced_sit_sot)]
    traces = [_Trace(loop, x) for x in _take(supply, info.n_nit_sot)]
    invariants = [_add_invariant(loop, x) for x in supply]

    body = rewritten_body(node.op)
    read: list[_Window | _History | _Carried] = [*windows, *histories, *carried]
    parts: list[_Window | _History | _Trace | _Carried] = [*windows, *histories, *traces, *carried]
    fed_back = [x for part in read for x in part.inputs]
    given = dict(zip(body.inputs, [*elements, *fed_back, *invariants], strict=True))
    results = iter(translate(body.outputs, given))
    for part in parts:
        part.connect(results)
    loop.condition = next(results, None)
    finals, stacks = loop.build()
    return [part.output(finals, stacks) for part in parts]


@translates("ScalarLoop", props="fgraph")
def scalar_loop(node: Node, *operands: Tensor) -> list[Tensor]:
    """All elements step together, and each keeps its states from the step at which it is done."""
    body, (counts, *inputs) = node.op.fgraph, operands
    n_states = node.nout - node.op.is_while
    loop = OpenScan(scalar.maximum(as_size(T.max(T.append(counts, 0))), 0))
    states = [_add_state(loop, stretched(x, operands)) for x in inputs[:n_states]]
    given = [*states, *[_add_invariant(loop, x) for x in inputs[n_states:]]]
    results = translate(body.outputs, dict(zip(body.inputs, given, strict=True)))

    left = T.as_tensor_variable(_add_state(loop, stretched(T.cast(counts, "int64"), operands)))
    if node.op.is_while:
        states.append(_add_state(loop, stretched(T.constant(False), operands)))
    for state, result in zip(states, results):
        _follow(loop, state, scalar.switch(left > 0, result, state))
    _follow(loop, left, scalar.switch(results[-1], 0, left - 1) if node.op.is_while else left - 1)
    if node.op.is_while:
        loop.condition = T.all(loop.following[left] <= 0)
    finals, _ = loop.build()
    return [finals[state] for state in states]
