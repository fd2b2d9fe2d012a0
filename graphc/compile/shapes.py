"""The shapes of a graph's values, from those of its inputs, worked out without running it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from graphc.control.blocks import ScanInBlocks
from graphc.control.checkpointing import Barrier
from graphc.control.inner import InnerGraph, InnerGraphOp
from graphc.control.loop import Scan
from graphc.graph import Apply, Constant, FunctionGraph, Variable
from graphc.graph.interpreter import perform_purely
from graphc.graph.op import apply_shape_rule
from graphc.graph.traversal import toposort
from graphc.tensor import Elemwise, Region, Shape, TensorType
from graphc.tensor.shaping.shapes import SIZE, ShapeAt, as_size

Sizes = tuple[int | None, ...]
"""``None`` stands for a size that depends on data, or on an argument that was never given."""

_LARGEST_FOLLOWED = 32


def _widest(sizes: Iterable[int | None]) -> int | None:
    return max((size for size in sizes if size is not None), default=None)


class Shapes:
    def __init__(self, given: Mapping[Variable, Sizes]) -> None:
        self.sizes = dict(given)
        self.values: dict[Variable, np.ndarray] = {}
        """Of the small tensors that sizes are computed from."""

    def __getitem__(self, x: Variable) -> Sizes:
        if not isinstance(x.type, TensorType):
            return ()
        return np.shape(x.data) if isinstance(x, Constant) else self.sizes.get(x, x.type.shape)

    def type_text(self, x: Variable) -> str:
        if not isinstance(x.type, TensorType):
            return str(x.type)
        sizes = ", ".join("?" if size is None else str(size) for size in self[x])
        return f"{x.type.dtype}[{sizes}]" if sizes else x.type.dtype

    def _value(self, x: Variable) -> np.ndarray | None:
        is_tensor = isinstance(x, Constant) and isinstance(x.type, TensorType)
        if isinstance(x, Constant) and is_tensor and np.size(x.data) <= _LARGEST_FOLLOWED:
            return x.data
        return self.values.get(x)

    def _size(self, x: Variable) -> int | None:
        return None if (value := self._value(x)) is None else int(value)

    def infer(self, nodes: Iterable[Apply]) -> None:
        """Take in nodes, each after those that it reads."""
        for node in nodes if self.sizes else ():
            if node.outputs[0] in self.sizes:
                continue
            try:
                self._follow_values(node)
                found = self._of_outputs(node)
            except (NotImplementedError, IndexError, ValueError):
                found = [None] * node.nout  # it has no rule, or is in a branch that was not taken
            for y, sizes in zip(node.outputs, found):
                pairs = zip(self[y], sizes or self[y])
                self.sizes[y] = tuple(size if fixed is None else fixed for fixed, size in pairs)

    def _follow_values(self, node: Apply) -> None:
        if isinstance(node.op, (Shape, ShapeAt)) and isinstance(node.inputs[0].type, TensorType):
            sizes = np.array(self[node.inputs[0]], object)
            read = sizes[node.op.axis, ...] if isinstance(node.op, ShapeAt) else sizes
            if None not in read.flat:
                self.values[node.out] = read.astype("int64")
        elif node.op.keeps_small:
            values = [*map(self._value, node.inputs)]
            if all(value is not None for value in values):
                self.values.update(zip(node.outputs, perform_purely(node, values)))

    def _of_outputs(self, node: Apply) -> Sequence[Sizes | None]:
        match op := node.op:
            case _ if node.outputs[0] in self.values:
                return [np.shape(self.values[y]) for y in node.outputs]
            case Barrier():
                return [self[node.inputs[0]]]
            case Elemwise():
                return self._spread(node, [range(x.ndim) for x in (*node.inputs, *node.outputs)])
            case Region():
                return self._spread(node, [*op.input_axes, *op.output_axes])
            case Scan() | ScanInBlocks():
                return self._of_loop(node, op)
            case InnerGraphOp():
                arms = [[*map(self.inside(node, g).__getitem__, g.outputs)] for g in op.graphs]
                return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*arms)]
        return self._by_rule(node)

    def _spread(self, node: Apply, axes: Sequence[Sequence[int | None]]) -> list[Sizes]:
        """``axes`` maps each input's axes, and then each output's, to those of a common domain."""
        domain: dict[int | None, int | None] = {}
        for x, own in zip(node.inputs, axes):
            for axis, size, stretches in zip(own, self[x], x.broadcastable):
                if not stretches:
                    domain[axis] = _widest([domain.get(axis), size])
        return [tuple(map(domain.get, own)) for own in axes[node.nin :]]

    def _by_rule(self, node: Apply) -> list[Sizes | None]:
        given = [
            tuple(SIZE.make_variable() if size is None else as_size(size) for size in self[x])
            if isinstance(x.type, TensorType)
            else None
            for x in node.inputs
        ]

        def worked_out(size: Variable | int | None) -> int | None:
            if not isinstance(size, Variable):
                return None if size is None else int(size)
            for step in toposort([size], node.inputs):
                self._follow_values(step)
            return self._size(size)

        inferred = apply_shape_rule(node.op.infer_shape, node, given)
        return [None if sizes is None else tuple(map(worked_out, sizes)) for sizes in inferred]

    def _of_loop(self, node: Apply, op: Scan | ScanInBlocks) -> list[Sizes]:
        (body,) = op.graphs
        inside, steps = self.inside(node, body), None if op.stops else self._size(node.inputs[0])
        states = [inside[x] for x in loop_inputs(node, body.inputs)[1]]
        stacks = [
            (steps and min(steps, keep or steps), *inside[y][isinstance(op, ScanInBlocks) :])
            for y, keep in zip(body.outputs[op.n_states :], op.keep)
        ]
        return [*states, *stacks]

    def inside(self, node: Apply, graph: InnerGraph | FunctionGraph) -> Shapes:
        """Return the shapes within one of a node's graphs."""
        pairs = list(zip(graph.inputs[::-1], node.inputs[::-1]))[::-1]
        sequences, states = loop_inputs(node, graph.inputs)
        given = {x: self[outer] for x, outer in pairs if self.sizes}
        for x in given.keys() & sequences:
            given[x] = (None,) * isinstance(node.op, ScanInBlocks) + given[x][1:]
        varying = {*sequences, *states, *graph.inputs[: isinstance(node.op, ScanInBlocks)]}
        values = {x: self._value(outer) for x, outer in pairs if x not in varying}
        while True:
            inner = Shapes(given)
            inner.values = {x: value for x, value in values.items() if value is not None}
            inner.infer(toposort(graph.outputs))
            unsteady = [
                x for x, y in zip(states, graph.outputs) if x in given and inner[x] != inner[y]
            ]
            if not unsteady:
                return inner
            given = {x: sizes for x, sizes in given.items() if x not in unsteady}


def loop_inputs(
    node: Apply, inputs: Sequence[Variable]
) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """Among the inputs of a node's graph, find those that stand for sequences and for states."""
    if not isinstance(op := node.op, (Scan, ScanInBlocks)):
        return (), ()
    inputs = inputs[isinstance(op, ScanInBlocks) :]
    return inputs[: op.n_sequences], inputs[op.n_sequences :][: op.n_states]
