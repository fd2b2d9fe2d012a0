"""Loops that run a block of steps at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphc.control.inner import Evaluator, InnerGraph, InnerGraphOp
from graphc.control.loop import Scan
from graphc.graph import Apply, Variable
from graphc.graph.op import parametrized
from graphc.graph.trace import copy_trace
from graphc.tensor import TensorType, TensorVariable

_PYTHON_BLOCK = 32
_FIRST_STRETCH, _GROWTH = 16, 4
_LONGEST_STRETCH_BYTES = 1 << 26


class _Blocks:
    """Gives each block its part of a loop's inputs, and gathers the results."""

    def __init__(self, op: Scan | ScanInBlocks, values: Sequence[np.ndarray]) -> None:
        first, last = 1 + op.n_sequences, 1 + op.n_sequences + op.n_states
        self.keep, self.count, self.done = op.keep, int(values[0]), 0
        self.sequences, self.states, self.invariants = (
            values[1:first],
            values[first:last],
            values[last:],
        )
        self.parts: list[list[np.ndarray]] = [[] for _ in op.keep]

    def run(self, block: Evaluator, span: int) -> Sequence[np.ndarray]:
        span = min(span, self.count - self.done)
        sequences = [x[self.done : self.done + span] for x in self.sequences]
        results = block(np.array(span, "int64"), *sequences, *self.states, *self.invariants)
        self.states, self.done = results[: len(self.states)], self.done + span
        return results[len(self.states) :]

    def add(self, stacks: Iterable[np.ndarray]) -> None:
        for parts, stack, keep in zip(self.parts, stacks, self.keep):
            if parts and stack.shape[1:] != parts[0].shape[1:]:
                shapes = f"from {parts[0].shape[1:]} to {stack.shape[1:]}"
                raise ValueError(f"a loop's output changed its shape {shapes}")
            parts[:] = [np.concatenate([*parts, stack])[-keep:]] if keep else [*parts, stack]

    def results(self) -> list[np.ndarray]:
        return [*self.states, *[x[0] if len(x) == 1 else np.concatenate(x) for x in self.parts]]


@parametrized
class ScanInBlocks(InnerGraphOp):
    """A ``Scan`` with work before or after it that spans many steps, and so takes memory for each.

    ``block`` has the inputs and the outputs of the loop, and is applied to a part of the steps at
    a time. Each of ``keep`` is ``None`` or 1.
    """

    block: InnerGraph
    n_sequences: int
    n_states: int
    keep: tuple[int | None, ...]
    stops = has_open_length = False

    @classmethod
    def around(
        cls, node: Apply[Scan], rewrite: Callable[[Apply[Scan]], Sequence[Variable] | None]
    ) -> list[TensorVariable] | None:
        """Apply a rewrite to a block of a loop's steps, if it changes anything."""
        op, inputs = node.op, [x.type.make_variable(x.name) for x in node.inputs]
        for position in range(1, 1 + op.n_sequences):
            kind = inputs[position].type
            inputs[position] = kind.clone(shape=(None, *kind.shape[1:])).make_variable()
        if op.stops or set(op.keep) - {None, 1} or not (outputs := rewrite(op.make_node(*inputs))):
            return None
        outputs = [y.type.filter_variable(new) for y, new in zip(node.outputs, outputs)]
        copy_trace(node.outputs[0], [y for y in outputs if not getattr(y.tag, "trace", None)])
        wrapped = cls(InnerGraph(inputs, outputs), op.n_sequences, op.n_states, op.keep)
        return wrapped.make_node(*node.inputs).outputs

    @property
    def graphs(self) -> Sequence[InnerGraph]:
        return (self.block,)

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [y.type.make_variable() for y in self.block.outputs])

    def run(
        self, evaluators: Sequence[Evaluator], node: Apply, values: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        blocks = _Blocks(self, values)
        while True:
            blocks.add(blocks.run(evaluators[0], _PYTHON_BLOCK))
            if blocks.done == blocks.count:
                return blocks.results()


class Stretch(Scan):
    """A part of a loop that stops. It also gives the number of steps taken, and whether it stopped.

    Its stacks may go on past those steps, with any values, so that their shapes can be planned.
    """

    has_open_length = False

    @classmethod
    def of(cls, op: Scan) -> Stretch:
        keep = tuple(1 if keep == 1 else None for keep in op.keep)
        return cls(op.body, op.n_sequences, op.n_states, keep, stops=True)

    def make_node(self, n_steps: Variable, *inputs: Variable) -> Apply[Scan]:
        node = super().make_node(n_steps, *inputs)
        kinds = [*(y.type for y in node.outputs), TensorType("int64", ()), TensorType("bool", ())]
        return Apply(self, node.inputs, [kind.make_variable() for kind in kinds])

    def run(
        self, evaluators: Sequence[Evaluator], node: Apply, values: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        outputs, taken, has_stopped = self.take_steps(evaluators[0], node, values)
        return [*outputs, np.array(taken, "int64"), np.array(has_stopped)]


def run_in_stretches(
    stretch: Evaluator, node: Apply[Scan], values: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Run a loop that stops. Stretches grow, so memory follows the steps taken and not their limit."""
    blocks, span = _Blocks(node.op, values), _FIRST_STRETCH
    while True:
        *stacks, taken, has_stopped = blocks.run(stretch, span)
        blocks.add(stack[:taken] for stack in stacks)
        if has_stopped or blocks.done == blocks.count:
            return blocks.results()
        if sum(stack.nbytes for stack in stacks) * _GROWTH <= _LONGEST_STRETCH_BYTES:
            span *= _GROWTH
