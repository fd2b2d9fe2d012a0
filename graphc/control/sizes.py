"""Working out the sizes inside an inner graph without running it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphc.control.demand import is_choice, sides
from graphc.graph import Apply, Constant, Variable
from graphc.graph.cloning import substitute
from graphc.graph.op import apply_shape_rule
from graphc.graph.traversal import ancestors, toposort
from graphc.tensor import Assert, TensorType
from graphc.tensor.flow.checks import Print
from graphc.tensor.shaping.shapes import SIZE, MakeVector, Shape, ShapeAt, as_size, sizes_of

Sizes = tuple[Variable | None, ...]
"""A symbolic size for each axis, or ``None`` where it is not known."""


def own_sizes(x: Variable) -> Sizes:
    return sizes_of(x) if isinstance(x.type, TensorType) else ()


class _Inference:
    def __init__(
        self, sizes: Mapping[Variable, Sizes], values: Mapping[Variable, Variable], guess: bool
    ) -> None:
        self.sizes, self.values, self.guess = dict(sizes), dict(values), guess

    def sizes_of(self, x: Variable) -> Sizes:
        return own_sizes(x) if isinstance(x, Constant) else self.sizes[x]

    def is_known(self, x: Variable) -> bool:
        return isinstance(x, Constant) or x in self.values

    def note_values(self, node: Apply) -> None:
        """Follow the arithmetic that sizes are made of."""
        if isinstance(node.op, (Shape, ShapeAt)):
            sizes = self.sizes_of(node.inputs[0])
            if isinstance(node.op, ShapeAt) and (size := sizes[node.op.axis]) is not None:
                self.values[node.out] = size
            elif isinstance(node.op, Shape) and sizes and None not in sizes:
                self.values[node.out] = MakeVector()(*sizes)
        elif node.op.keeps_small and all(map(self.is_known, node.inputs)):
            twin = node.clone_with_new_inputs([self.values.get(x, x) for x in node.inputs])
            self.values.update(zip(node.outputs, twin.outputs))

    def of_choice(self, choice: Variable) -> Sizes:
        pairs = zip(*map(self.sizes_of, sides(choice)[1:]))
        return tuple(a if a is b else (a or b) if self.guess else None for a, b in pairs)

    def of_outputs(self, node: Apply) -> Sequence[Sequence[Variable | None] | None]:
        if is_choice(node.outputs[0]):
            return [self.of_choice(y) for y in node.outputs]
        if isinstance(node.op, (Assert, Print)):
            return [self.sizes_of(node.inputs[0])]
        known = [size for x in node.inputs for size in self.sizes_of(x) if size is not None]
        shapes = [
            tuple(size or SIZE.make_variable() for size in self.sizes_of(x))
            if isinstance(x.type, TensorType)
            else None
            for x in node.inputs
        ]

        def resolved(given: Variable | int | None) -> Variable | None:
            if given is None:
                return None
            size = as_size(given)
            own, settled = set(node.inputs), set(known)
            for x in ancestors([size], own | settled):
                if (x.owner is None or x in own) and not (x in settled or self.is_known(x)):
                    return None
            inputs = {x: self.values[x] for x in node.inputs if x in self.values}
            return substitute([size], inputs, blockers=known)[0]

        try:
            inferred = apply_shape_rule(node.op.infer_shape, node, shapes)
        except NotImplementedError:
            return [None] * node.nout
        return [None if shape is None else [resolved(size) for size in shape] for shape in inferred]


def inferred_sizes(
    outputs: Sequence[Variable],
    sizes: Mapping[Variable, Sizes],
    values: Mapping[Variable, Variable],
    guess: bool = False,
) -> dict[Variable, Sizes]:
    """Return the sizes of the outputs and of all they are computed from.

    They are in terms of the ``sizes`` of the graph's inputs, and of the ``values`` given for some
    of those. With ``guess``, an ``ifelse`` has the sizes of either branch.
    """
    inference = _Inference(sizes, values, guess)
    for node in toposort(outputs, sizes):
        inference.note_values(node)
        for y, found in zip(node.outputs, inference.of_outputs(node)):
            fixed = y.type.shape if isinstance(y.type, TensorType) else ()
            inference.sizes[y] = tuple(
                (found[axis] if found else None) if size is None else as_size(size)
                for axis, size in enumerate(fixed)
            )
    return inference.sizes | {
        y: own_sizes(y) for y in ancestors(outputs, sizes) if isinstance(y, Constant)
    }
