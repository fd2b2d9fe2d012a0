"""The loop op: carried states, scanned sequences and stacked outputs, and nothing else."""

from __future__ import annotations

import collections
import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphc.control.inner import InnerGraph, InnerGraphOp, Program
from graphc.graph import Apply, Constant
from graphc.graph.cloning import substitute
from graphc.graph.op import Shapes, parametrized
from graphc.graph.traversal import ancestors, toposort
from graphc.pool import pooled_empty
from graphc.tensor import TensorType
from graphc.tensor.shapes import as_size


@parametrized
class Scan(InnerGraphOp):
    """Runs ``body`` for a number of steps.

    The inputs are the number of steps, the sequences (exactly that long), the states' first
    values, and the invariants. The body maps an element of each sequence, the states and the
    invariants to the next states, what it emits, and, if it ``stops``, whether to stop.
    The outputs are the last states and a stack of each emitted value, of which only the last
    ``keep[k]`` steps are stored, unless that is ``None``.
    """

    body: InnerGraph
    n_sequences: int
    n_states: int
    keep: tuple[int | None, ...]
    stops: bool = False
    truncate_gradient: int = -1
    borrows_outputs = True

    @property
    def graphs(self) -> Sequence[InnerGraph]:
        return (self.body,)

    def make_node(self, n_steps: Any, *inputs: Any) -> Apply:
        states = self.body.inputs[self.n_sequences :][: self.n_states]
        emitted = self.body.outputs[self.n_states :][: len(self.keep)]
        stacks = [TensorType(y.dtype, (False, *y.broadcastable)) for y in emitted]
        kinds = [*(x.type for x in states), *stacks]
        return Apply(self, [as_size(n_steps), *inputs], [kind.make_variable() for kind in kinds])

    def run(self, programs: Sequence[Program], node: Apply, values: Sequence[Any]) -> Sequence[Any]:
        (step,), n_steps, n_states = programs, int(values[0]), self.n_states
        if n_steps < 0:
            raise ValueError(f"a loop cannot run for {n_steps} steps")
        sequences, rest = values[1 : 1 + self.n_sequences], values[1 + self.n_sequences :]
        states, invariants = rest[:n_states], rest[n_states:]
        stacks = [_Stack(None if self.stops or keep else n_steps, keep) for keep in self.keep]
        for t in range(n_steps):
            results = step(*[sequence[t, ...] for sequence in sequences], *states, *invariants)
            states = results[:n_states]
            for stack, value in zip(stacks, results[n_states:]):
                stack.append(value)
            if self.stops and results[-1]:
                break
        following = self.body.outputs[:n_states]
        stacked = [
            stack.result(y, rest[following.index(y)].shape if y in following else None)
            for stack, y in zip(stacks, self.body.outputs[n_states:])
        ]
        return [*map(copy.deepcopy, states), *stacked]

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        from graphc.control.loop_gradient import loop_gradient

        return loop_gradient(self, inputs, outputs, output_grads)

    def also_emitting(self, values: Sequence[Any]) -> Scan:
        """Return this loop with more of its body's values stacked, after the others."""
        outputs, end = self.body.outputs, self.n_states + len(self.keep)
        body = InnerGraph(self.body.inputs, [*outputs[:end], *values, *outputs[end:]])
        return dataclasses.replace(self, body=body, keep=(*self.keep, *[None] * len(values)))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        from graphc.control.loop_gradient import connections

        return [[False] * node.nout, *connections(self)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        """Only the number of steps is known; an unknown size stands for itself."""
        if self.stops or any(self.keep):
            raise NotImplementedError
        return [
            (node.inputs[0], *[None] * (y.ndim - 1)) if y.index >= self.n_states else None
            for y in node.outputs
        ]


class _Stack:
    """Collects one value a step: straight into an array if the count is known, else in a queue."""

    def __init__(self, count: int | None, keep: int | None) -> None:
        self.count, self.filled = count, 0
        self.array: Any = None
        self.queue: collections.deque[Any] = collections.deque(maxlen=keep)

    def append(self, value: np.ndarray) -> None:
        if not self.filled:
            self.shape = value.shape
            self.array = self.count and pooled_empty((self.count, *value.shape), value.dtype)
        if value.shape != self.shape:
            raise ValueError(
                f"a loop's output changed its shape from {self.shape} to {value.shape}"
            )
        if self.count:
            self.array[self.filled] = value
        else:
            self.queue.append(value)
        self.filled += 1

    def result(self, variable: Any, shape: tuple[int, ...] | None) -> np.ndarray:
        if not self.filled:
            return np.empty((0, *(shape or map(int, variable.broadcastable))), variable.dtype)
        return self.array if self.count else np.stack(self.queue)


@dataclass
class Loop:
    """A loop laid open, so that it can be built or changed. Keys are the body's variables.

    The body may use variables from outside directly; ``build`` makes invariants of them.
    """

    n_steps: Any
    sequences: dict[Any, Any] = field(default_factory=dict)
    initial: dict[Any, Any] = field(default_factory=dict)
    following: dict[Any, Any] = field(default_factory=dict)
    invariants: dict[Any, Any] = field(default_factory=dict)
    emitted: list[Any] = field(default_factory=list)
    keep: list[int | None] | None = None
    condition: Any = None
    truncate_gradient: int = -1

    @classmethod
    def of(cls, op: Scan, inputs: Sequence[Any]) -> Loop:
        pairs = list(zip(op.body.inputs, inputs[1:]))
        first, last = op.n_sequences, op.n_sequences + op.n_states
        return cls(
            inputs[0],
            sequences=dict(pairs[:first]),
            initial=dict(pairs[first:last]),
            following=dict(zip(op.body.inputs[first:last], op.body.outputs)),
            invariants=dict(pairs[last:]),
            emitted=op.body.outputs[op.n_states :][: len(op.keep)],
            keep=list(op.keep),
            condition=op.body.outputs[-1] if op.stops else None,
            truncate_gradient=op.truncate_gradient,
        )

    def results(self) -> list[Any]:
        """List all that the body computes."""
        stop = [] if self.condition is None else [self.condition]
        return [*[self.following[state] for state in self.initial], *self.emitted, *stop]

    def replace(self, changes: dict[Any, Any]) -> None:
        """Substitute variables in the body."""
        results = iter(substitute(self.results(), changes))
        self.following = {state: next(results) for state in self.initial}
        self.emitted = [next(results) for _ in self.emitted]
        self.condition = next(results, None)

    def build(self) -> tuple[dict[Any, Any], list[Any]]:
        """Return each state's last value, and the stack of each emitted value."""
        results, varying = self.results(), [*self.sequences, *self.initial]
        outside = _invariant_frontier(results, [*varying, *self.invariants])
        used = set(ancestors(results, [*varying, *outside]))
        sequences = {x: outer for x, outer in self.sequences.items() if x in used}
        invariants = {x: outer for x, outer in self.invariants.items() if x in used}
        given = {**sequences, **self.initial, **invariants, **{x: x for x in outside}}
        fresh = {x: x.type.make_variable(x.name) for x in given}
        op = Scan(
            InnerGraph(list(fresh.values()), substitute(results, fresh)),
            len(sequences),
            len(self.initial),
            tuple(self.keep or [None] * len(self.emitted)),
            self.condition is not None,
            self.truncate_gradient,
        )
        outputs = op(self.n_steps, *given.values(), return_list=True)
        return dict(zip(self.initial, outputs)), outputs[len(self.initial) :]


def _invariant_frontier(results: Sequence[Any], own: Sequence[Any]) -> list[Any]:
    """List the last variables on the way to the results that depend on none of ``own``."""
    inside, read = set(own), list(results)
    for node in toposort(results, own):
        if not inside.isdisjoint(node.inputs):
            inside.update(node.outputs)
            read.extend(node.inputs)
    return [x for x in dict.fromkeys(read) if x not in inside and not isinstance(x, Constant)]
