"""Rebuilding a graph for a batch of examples, node by node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from graphc.control.demand import Demand
from graphc.control.loop import OpenScan
from graphc.graph import Apply, Constant, Op
from graphc.graph.op import apply_shape_rule
from graphc.graph.traversal import ancestors, toposort
from graphc.tensor import TensorType, TensorVariable, cast, patternbroadcast
from graphc.tensor.batch import Batch, is_mapped, repeated
from graphc.tensor.flow.branching import IfElse
from graphc.tensor.shaping.shapes import ShapeAt, as_size, sizes_of

Tensors = Sequence[TensorVariable]

GRAPH_RULES: dict[type[Op], Callable[..., None]] = {}
"""The rules of ops that hold or choose graphs. Each ``record``s or ``defer``s a node's outputs."""


class Batcher:
    """Maps variables to their batched twins, which have a new first axis of length ``size``.

    A value whose shape may differ between examples, such as ``x[x > 0]``, has no such twin. It is
    ``ragged``: the nodes from there on wait, and run in one loop once the shapes agree again.
    """

    def __init__(
        self, given: Mapping[TensorVariable, TensorVariable], size: TensorVariable
    ) -> None:
        self.size = size
        self.twins: dict[TensorVariable, TensorVariable] = {}
        self.ragged: dict[TensorVariable, set[int]] = {}
        """For each such value, the axes whose sizes may differ."""
        self.shortcuts: dict[tuple[Op, TensorVariable], TensorVariable] = {}
        """Twins of what some ops make of a ragged value, which need no loop."""
        self.outputs: Tensors = ()
        self.record(list(given), list(given.values()))
        self.given = list(given)

    def __call__(self, outputs: Tensors) -> list[TensorVariable]:
        """Return the outputs' twins. One that is common to all examples has no new axis."""
        self.visit(outputs)
        self._loop([y for y in dict.fromkeys(outputs) if y in self.ragged])
        return [self.twin(y) for y in outputs]

    def twin(self, x: TensorVariable) -> TensorVariable:
        return self.twins.get(x, x)

    def varies(self, x: TensorVariable) -> bool:
        return x in self.ragged or is_mapped(x, self.twin(x))

    def spread(self, x: TensorVariable) -> TensorVariable:
        """Return a twin with the new axis, even if it is common to all examples."""
        return self.twin(x) if self.varies(x) else repeated(self.twin(x), self.size)

    def is_done(self, x: TensorVariable) -> bool:
        return x.owner is None or x in self.twins or x in self.ragged

    @functools.cached_property
    def demand(self) -> Demand:
        return Demand(self.outputs, self.given)

    def visit(self, outputs: Tensors) -> None:
        self.outputs, stack = outputs, list(outputs)
        while stack:
            if self.is_done(stack[-1]) or (node := stack[-1].owner) is None:
                stack.pop()
            elif missing := [x for x in self._needs(node) if not self.is_done(x)]:
                stack += missing
            else:
                self._apply(node)

    def _needs(self, node: Apply) -> Tensors:
        """Where examples take different branches, each branch is batched by itself."""
        condition = node.inputs[0] if isinstance(node.op, IfElse) else None
        if condition is not None and not self.is_done(condition):
            return [condition]
        if condition is not None and self.varies(condition):
            return self.before_branches(node.inputs[1:])
        return node.inputs

    def before_branches(self, arms: Tensors) -> list[TensorVariable]:
        """List the last values on the way to the arms that are needed whichever is taken."""
        found, seen, stack = [], set(), list(arms)
        while stack:
            if (x := stack.pop()) not in seen:
                seen.add(x)
                if x.owner is None or (self.demand.is_certain(x) and x not in self.ragged):
                    found.append(x)
                else:
                    stack += x.owner.inputs
        return found

    def _apply(self, node: Apply) -> None:
        rule = next((GRAPH_RULES[k] for k in type(node.op).__mro__ if k in GRAPH_RULES), None)
        inputs = [self.twin(x) for x in node.inputs]
        if node.nin == 1 and (node.op, node.inputs[0]) in self.shortcuts:
            self.record(node.outputs, [self.shortcuts[node.op, node.inputs[0]]])
        elif not any(map(self.varies, node.inputs)):
            same = node if inputs == node.inputs else node.clone_with_new_inputs(inputs)
            self.record(node.outputs, same.outputs)
        elif isinstance(node.op, IfElse) and self.varies(node.inputs[0]) and rule:
            rule(self, node)
        elif any(x in self.ragged for x in node.inputs):
            self.defer(node)
        elif rule:
            rule(self, node)
        elif (outputs := node.op.batched(Batch(node, inputs, self.size))) is not None:
            self.record(node.outputs, outputs)
        else:
            self.defer(node)

    def record(self, outputs: Tensors, twins: Tensors) -> None:
        for old, new in zip(outputs, twins, strict=True):
            if old in self.twins:
                continue
            if new is not old and isinstance(old.type, TensorType):
                if new.ndim - old.ndim not in (0, 1):
                    raise TypeError(f"{new.type} is no batch of {old}, which is {old.type}")
                pattern = (False,) * (new.ndim - old.ndim) + old.broadcastable
                new = patternbroadcast(cast(new, old.dtype), pattern)
            self.twins[old] = new
            self.ragged.pop(old, None)

    def defer(self, node: Apply) -> None:
        """Leave a node to a loop over the examples."""
        waiting = {y: self._ragged_axes(node, y) for y in node.outputs if y not in self.twins}
        self.ragged.update(waiting)
        self._loop(
            [y for y, axes in waiting.items() if isinstance(y.type, TensorType) and not axes]
        )

    def _ragged_axes(self, node: Apply, y: TensorVariable) -> set[int]:
        if not isinstance(y.type, TensorType):
            return set()
        unfixed = {axis for axis, size in enumerate(y.type.shape) if size is None}
        shapes = [sizes_of(x) if isinstance(x.type, TensorType) else None for x in node.inputs]
        try:
            sizes = apply_shape_rule(node.op.infer_shape, node, shapes)[node.outputs.index(y)]
        except NotImplementedError:
            sizes = None
        if sizes is None:
            return unfixed if any(x in self.ragged for x in node.inputs) else set()
        return {k for k in unfixed if sizes[k] is None or self._size_varies(sizes[k], node)}

    def _size_varies(self, size: TensorVariable | int, node: Apply) -> bool:
        size, varying = as_size(size), set(filter(self.varies, node.inputs))
        for step in toposort([size], node.inputs):
            if isinstance(step.op, ShapeAt) and step.inputs[0] in node.inputs:
                is_varying = step.op.axis in self.ragged.get(step.inputs[0], ())
            else:
                is_varying = not varying.isdisjoint(step.inputs)
            varying.update(step.outputs if is_varying else ())
        return size in varying

    def _loop(self, outputs: Tensors) -> None:
        if not outputs:
            return
        ready = self.twins.keys()
        loop = OpenScan(self.size, emitted=list(outputs))
        for x in ancestors(outputs, ready):
            if x in ready or (x.owner is None and not isinstance(x, Constant)):
                (loop.sequences if self.varies(x) else loop.invariants)[x] = self.twin(x)
        self.record(outputs, loop.build()[1])
