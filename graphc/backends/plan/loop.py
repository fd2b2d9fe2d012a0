"""The loop IR, which every elementwise op, reduction, copy, gather, scatter and scan lowers to."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphc.backends.plan.memory import Value
from graphc.graph import Apply, Constant
from graphc.graph.cloning import substitute
from graphc.graph.traversal import ancestors
from graphc.scalar import Composite, ScalarType
from graphc.scalar.fused import Reduce


@dataclass(frozen=True)
class Loop:
    """Evaluates ``body`` at each point of ``shape``, from ``operands`` into ``results``.

    Each value has the domain's axes, with size 1 where it does not vary; a table that ``Lookup``
    reads or ``Put`` writes has its indexed axes before those. A result may be the very memory of
    an operand, with the same layout. Reductions that the body reads all run over the same axes.

    The ``serial`` axes run in order. From each step along them to the next, every pair in
    ``carries`` replaces an input of the body by one of its outputs; such outputs come first, and
    have no result.
    """

    shape: tuple[int, ...]
    body: Composite
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    serial: tuple[int, ...] = ()
    carries: tuple[int, ...] = ()
    """For each of the body's first outputs, the input that it replaces."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored(self) -> list[Any]:
        """The body's outputs that have a result."""
        return self.body.outputs[len(self.carries) :]

    def extents(self, value: Value) -> tuple[int, ...]:
        return value.shape[value.ndim - len(self.shape) :]

    def steps(self, value: Value) -> tuple[int, ...]:
        """Return a value's stride along each axis of the domain."""
        return value.steps[value.ndim - len(self.shape) :]


def reductions(body: Composite) -> list[Apply]:
    return [node for node in body.nodes if isinstance(node.op, Reduce)]


def depths(body: Composite) -> dict[Any, int]:
    """Count the reductions on the longest path to each of the body's values."""
    depth = dict.fromkeys(body.inputs, 0)
    for node in body.nodes:
        deepest = max((depth.get(x, 0) for x in node.inputs), default=0)
        depth[node.out] = deepest + isinstance(node.op, Reduce)
    return depth


@functools.lru_cache(maxsize=4096)
def body_of(function: Callable[..., Any], *dtypes: Any) -> Composite:
    """Trace a function of scalars. It is the key of a cache, so pass the same object each time."""
    inputs = [ScalarType(dtype).make_variable() for dtype in dtypes]
    outputs = function(*inputs)
    return Composite(inputs, outputs if isinstance(outputs, list) else [outputs])


def part_of(
    loop: Loop, outputs: Sequence[Any], results: Sequence[Value], given: dict[Any, Value]
) -> Loop:
    """Return the loop that computes only these values of the body, from those in ``given``."""
    leaves = [x for x in ancestors(outputs, given) if x in given]
    fresh = {x: x.type.make_variable() for x in leaves}
    body = Composite(list(fresh.values()), substitute(outputs, fresh))
    extents = [loop.extents(value) for value in (*[given[x] for x in leaves], *results)]
    shape = [
        size if any(own[axis] != 1 for own in extents) else 1
        for axis, size in enumerate(loop.shape)
    ]
    return Loop(tuple(shape), body, tuple(given[x] for x in leaves), tuple(results))


def split(loop: Loop, allocate: Callable[[Sequence[int], str], Value]) -> list[Loop]:
    """Cut a loop into some that only reduce, each over one set of axes, and some that do not."""
    given = dict(zip(loop.body.inputs, loop.operands))
    pending, depth = list(zip(loop.stored, loop.results)), depths(loop.body)
    stages: dict[Any, list[Any]] = {}
    for node in sorted(reductions(loop.body), key=lambda node: depth[node.out]):
        stages.setdefault(
            (depth[node.out], node.op.axes, _shape_of(loop, node.inputs[0])), []
        ).append(node.out)
    parts = []
    for outputs in stages.values():
        results = []
        for y in outputs:
            final = next((pair for pair in pending if pair[0] is y), None)
            pending = [pair for pair in pending if pair is not final]
            results.append(final[1] if final else allocate(_shape_of(loop, y), y.dtype))
        parts.append(part_of(loop, outputs, results, given))
        given.update(zip(outputs, results))
    # Only results that span the domain can overwrite an operand, so they come last.
    for shape in sorted({value.shape for _, value in pending}, key=lambda s: -s.count(1)):
        outputs, results = map(list, zip(*[pair for pair in pending if pair[1].shape == shape]))
        parts.append(part_of(loop, outputs, results, given))
    return parts


def peel(loop: Loop, allocate: Callable[[Sequence[int], str], Value]) -> list[Loop]:
    """Cut off the work on finished reductions, if none of that goes over the whole domain again."""
    depth, shapes = depths(loop.body), value_shapes(loop)
    folded = [node.out for node in reductions(loop.body) if depth[node.out] == 1]
    pairs = list(zip(loop.stored, loop.results))
    late = [(y, result) for y, result in pairs if depth.get(y, 0) and y not in folded]
    revisits = any(depth[node.out] and shapes[node.out] == loop.shape for node in loop.body.nodes)
    if not late or revisits or any(result.shape == loop.shape for _, result in late):
        return []
    early = [pair for pair in pairs if not depth.get(pair[0], 0) or pair[0] in folded]
    early += [(y, allocate(shapes[y], y.dtype)) for y in folded if y not in loop.stored]
    given = dict(zip(loop.body.inputs, loop.operands))
    first = part_of(loop, [y for y, _ in early], [result for _, result in early], given)
    given.update({y: result for y, result in early if y in folded})
    return [first, *[part_of(loop, [y], [result], given) for y, result in late]]


def value_shapes(loop: Loop) -> dict[Any, tuple[int, ...]]:
    """Return the extents along which each of the body's values varies."""
    shapes = {x: loop.extents(value) for x, value in zip(loop.body.inputs, loop.operands)}
    for node in loop.body.nodes:
        known = [shapes[x] for x in node.inputs if not isinstance(x, Constant)]
        folded = node.op.axes if isinstance(node.op, Reduce) else ()
        shapes[node.out] = tuple(
            size if axis not in folded and any(own[axis] != 1 for own in known) else 1
            for axis, size in enumerate(loop.shape)
        )
    return shapes


def _shape_of(loop: Loop, x: Any) -> tuple[int, ...]:
    return value_shapes(loop).get(x, (1,) * len(loop.shape))
