"""The loop op: carried states, scanned sequences and stacked outputs, and nothing else."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphc.config import change_flags
from graphc.control.inner import Evaluator, InnerGraph, InnerGraphOp
from graphc.control.sizes import Sizes, inferred_sizes, own_sizes
from graphc.gradient.masked import KeepsMasks, Masked
from graphc.graph import Apply, FunctionGraph, Variable
from graphc.graph.cloning import substitute
from graphc.graph.op import Shapes, parametrized
from graphc.graph.traversal import ancestors
from graphc.pool import pooled_empty
from graphc.tensor import TensorType
from graphc.tensor.shaping.shapes import SIZE, as_size


@parametrized
class Scan(KeepsMasks, InnerGraphOp):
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

    @property
    def graphs(self) -> Sequence[InnerGraph]:
        return (self.body,)

    # Where Theano's libraries find the body.
    inputs = property(lambda self: self.body.inputs)
    outputs = property(lambda self: self.body.outputs)

    @property
    def has_open_length(self) -> bool:
        """Whether the shape of a stack depends on when it stops."""
        return self.stops and any(keep != 1 for keep in self.keep)

    def set_ownership(self, fgraph: FunctionGraph) -> None:
        fgraph.updates = {state: self.n_sequences + state for state in range(self.n_states)}
        fgraph.borrowed = set(range(self.n_states, len(fgraph.outputs)))

    def make_node(self, n_steps: Any, *inputs: Any) -> Apply[Scan]:
        states = self.body.inputs[self.n_sequences :][: self.n_states]
        emitted = self.body.outputs[self.n_states :][: len(self.keep)]
        stacks = [TensorType(y.dtype, shape=(None, *y.type.shape)) for y in emitted]
        kinds = [*(x.type for x in states), *stacks]
        return Apply(self, [as_size(n_steps), *inputs], [kind.make_variable() for kind in kinds])

    def run(
        self, evaluators: Sequence[Evaluator], node: Apply, values: Sequence[Any]
    ) -> Sequence[Any]:
        return self.take_steps(evaluators[0], node, values)[0]

    def take_steps(
        self, step: Evaluator, node: Apply, values: Sequence[Any]
    ) -> tuple[list[Any], int, bool]:
        """Return the outputs, the number of steps that were taken, and whether the last stopped."""
        n_steps, n_states = int(values[0]), self.n_states
        if n_steps < 0:
            raise ValueError(f"a loop cannot run for {n_steps} steps")
        sequences, rest = values[1 : 1 + self.n_sequences], values[1 + self.n_sequences :]
        states: Sequence[Any] = list(map(copy.deepcopy, rest[:n_states]))
        if not n_steps:
            return [*states, *self._empty_stacks(node, values)], 0, False
        stacks = [_Stack(None if self.stops or keep else n_steps, keep) for keep in self.keep]
        for t in range(n_steps):
            results = step(*[sequence[t, ...] for sequence in sequences], *states, *rest[n_states:])
            states = results[:n_states]
            for stack, value in zip(stacks, results[n_states:]):
                stack.append(value)
            if has_stopped := bool(self.stops and results[-1]):
                break
        return [*states, *[stack.result() for stack in stacks]], t + 1, has_stopped

    def _emitted_sizes(
        self, inputs: Sequence[Variable], shapes: Shapes, guess: bool
    ) -> list[Sizes]:
        """What a loop emits cannot change its shape, so that of the first step holds for all."""
        loop = OpenScan.of(self, inputs)
        given = {
            x: tuple(shape or ())[x in loop.sequences :]
            for x, shape in zip(self.body.inputs, shapes[1:])
        }
        sizes = inferred_sizes(loop.emitted, given, loop.initial | loop.invariants, guess)
        states = {y: given[state] for state, y in loop.following.items()}
        return [
            tuple(a or b for a, b in zip(sizes[y], states.get(y, sizes[y]))) for y in loop.emitted
        ]

    @functools.cached_property
    def _sizes_of_no_steps(self) -> InnerGraph:
        """The graph from the node's inputs to the sizes of each element in turn; 0 if unknown."""
        inputs = [SIZE.make_variable(), *[x.type.make_variable() for x in self.body.inputs]]
        for k, x in enumerate(self.body.inputs[: self.n_sequences], 1):
            inputs[k] = TensorType(x.dtype, shape=(None, *x.type.shape)).make_variable()
        with change_flags(compute_test_value="off"):
            shapes = self._emitted_sizes(inputs, [own_sizes(x) for x in inputs], guess=True)
        return InnerGraph(inputs, [size or as_size(0) for shape in shapes for size in shape])

    def _empty_stacks(self, node: Apply, values: Sequence[Any]) -> list[np.ndarray]:
        sizes = iter(self._sizes_of_no_steps.interpret(*values))
        return [
            np.empty([0, *[int(next(sizes)) for _ in range(y.ndim - 1)]], y.dtype)
            for y in node.outputs[self.n_states :][: len(self.keep)]
        ]

    def masked_L_op(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        gradients: Sequence[Masked | None],
    ) -> list[Masked]:
        from graphc.control.loop_gradient import loop_gradient

        return loop_gradient(self, inputs, outputs, gradients)

    def also_emitting(self, values: Sequence[Any]) -> Scan:
        """Return this loop with more of its body's values stacked, after the others."""
        outputs, end = self.body.outputs, self.n_states + len(self.keep)
        body = InnerGraph(self.body.inputs, [*outputs[:end], *values, *outputs[end:]])
        return dataclasses.replace(self, body=body, keep=(*self.keep, *[None] * len(values)))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        from graphc.control.loop_gradient import connections

        return [[False] * node.nout, *connections(self)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        emitted = self._emitted_sizes(node.inputs, shapes, guess=False)
        lengths = [None if self.stops or keep else node.inputs[0] for keep in self.keep]
        return [*[None] * self.n_states, *[(n, *sizes) for n, sizes in zip(lengths, emitted)]]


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
            # The next step may overwrite it, which does not matter if only the last is kept.
            self.queue.append(value if self.queue.maxlen == 1 else value.copy())
        self.filled += 1

    def result(self) -> np.ndarray:
        return self.array if self.count else np.stack(self.queue)


@dataclass
class OpenScan:
    """A loop laid open, so that it can be built or changed. Keys are the body's variables.

    Each leaf of the body is a key or a constant. A key that has an owner is cut off from it.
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
    def of(cls, op: Scan, inputs: Sequence[Any]) -> OpenScan:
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

    def set_results(self, results: Sequence[Variable], n_emitted: int) -> None:
        supply = iter(results)
        self.following = {state: next(supply) for state in self.initial}
        self.emitted = [next(supply) for _ in range(n_emitted)]
        self.condition = next(supply, None)

    def replace(self, changes: dict[Any, Any]) -> None:
        """Substitute variables in the body."""
        self.set_results(
            substitute(self.results(), changes, blockers=self.invariants), len(self.emitted)
        )

    def step_sizes(self) -> dict[Variable, Sizes]:
        """Infer each size in the body, and give ``None`` for one that may change from step to step."""
        results, invariants = self.results(), {x: x for x in self.invariants}
        given = {x: own_sizes(x) for x in (*self.sequences, *self.initial, *self.invariants)}
        carried = {size for state in self.initial for size in given[state] if size and size.owner}

        def settles(size: Variable | None) -> bool:
            return size is not None and (size in carried or carried.isdisjoint(ancestors([size])))

        while True:
            sizes = inferred_sizes(results, given, invariants)
            changing = [
                state
                for state in self.initial
                if any(given[state])
                and self.following[state] not in self.emitted  # which is checked at each step
                and not all(map(settles, sizes[self.following[state]]))
            ]
            if not changing:
                return sizes
            given.update({state: (None,) * len(given[state]) for state in changing})

    def build(self) -> tuple[dict[Any, Any], list[Any]]:
        """Return each state's last value, and the stack of each emitted value."""
        results = self.results()
        used = set(ancestors(results, [*self.sequences, *self.initial, *self.invariants]))
        sequences = {x: outer for x, outer in self.sequences.items() if x in used}
        invariants = {x: outer for x, outer in self.invariants.items() if x in used}
        given = {**sequences, **self.initial, **invariants}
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
