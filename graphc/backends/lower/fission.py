"""Cutting a loop that no schedule takes whole into simpler ones."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphc.backends.ir.loop import Loop, body_of, depths, fold_of, reductions, value_shapes
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.strided import Shape
from graphc.graph.cloning import substitute
from graphc.graph.traversal import ancestors
from graphc.scalar import Composite
from graphc.scalar.fused import Reduce
from graphc.scalar.type import ScalarVariable

Allocator = Callable[[Shape, str], View]

_COSTLY, _CACHED_ELEMENTS = 10, 1 << 15


def _shape_of(loop: Loop, x: ScalarVariable) -> Shape:
    return value_shapes(loop).get(x, (1,) * len(loop.shape))


def _spanned(shape: Shape) -> tuple[bool, ...]:
    """Say which axes a shape spans. As a key, the shape itself would fix its sizes."""
    return tuple([size != 1 for size in shape])


def part_of(
    loop: Loop,
    outputs: Sequence[ScalarVariable],
    results: Sequence[View],
    given: dict[ScalarVariable, View],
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


def _worth_keeping(loop: Loop, stages: Sequence[Sequence[ScalarVariable]]) -> set[ScalarVariable]:
    """Find the costly values that several stages need, if they would stay in the cache."""
    folded, needs = (
        {node.out for node in reductions(loop.body)},
        collections.Counter[ScalarVariable](),
    )
    for outputs in stages:
        own = [y for y in outputs if y not in folded or outputs is not stages[-1]]
        needs.update(set(ancestors(own, folded - set(own))) - folded)
    costly = {
        x for x, count in needs.items() if count > 1 and x.owner and x.owner.op.cost >= _COSTLY
    }
    return costly if costly and 0 < loop.size <= _CACHED_ELEMENTS else set()


def split(loop: Loop, allocate: Allocator) -> list[Loop]:
    """Cut a loop into some that only reduce, each over one set of axes, and some that do not."""
    given = dict(zip(loop.body.inputs, loop.operands))
    pending, depth = list(zip(loop.stored, loop.results)), depths(loop.body)
    stages: dict[object, list[ScalarVariable]] = {}
    for node in sorted(reductions(loop.body), key=lambda node: depth[node.out]):
        stages.setdefault(
            (depth[node.out], node.op.axes, _spanned(_shape_of(loop, node.inputs[0]))), []
        ).append(node.out)
    parts, shared = [], _worth_keeping(loop, [*stages.values(), [y for y, _ in pending]])
    for outputs in stages.values():
        for x in [x for x in ancestors(outputs, given) if x in shared and x not in given]:
            parts.append(part_of(loop, [x], [kept := allocate(_shape_of(loop, x), x.dtype)], given))
            given[x] = kept
        results = []
        for y in outputs:
            final = next((pair for pair in pending if pair[0] is y), None)
            pending = [pair for pair in pending if pair is not final]
            results.append(final[1] if final else allocate(_shape_of(loop, y), y.dtype))
        parts.append(part_of(loop, outputs, results, given))
        given.update(zip(outputs, results))
    # Only results that span the domain can overwrite an operand, so they come last.
    for axes in sorted({_spanned(view.shape) for _, view in pending}, key=sum):
        alike = [(y, view) for y, view in pending if _spanned(view.shape) == axes]
        outputs, results = map(list, zip(*alike))
        parts.append(part_of(loop, outputs, results, given))
    return parts


def peel(loop: Loop, allocate: Allocator) -> list[Loop]:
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


def _is_across_rows(y: ScalarVariable, row: tuple[int, ...]) -> bool:
    return y.owner is not None and isinstance(y.owner.op, Reduce) and y.owner.op.axes != row


@functools.lru_cache(maxsize=1024)
def _with_rows_only(body: Composite, row: tuple[int, ...]) -> Composite:
    """Replace each other reduction by that of each row, if it covers those, or else by its terms."""

    def first_stage(y: ScalarVariable) -> ScalarVariable:
        if not (y.owner and _is_across_rows(y, row)):
            return y
        (x,), fold = y.owner.inputs, fold_of(y)
        return replace(fold, axes=row, dtype=fold.acc_dtype)(x) if {*row} < {*fold.axes} else x

    return Composite(body.inputs, [*map(first_stage, body.outputs)])


def by_rows(loop: Loop, allocate: Allocator) -> tuple[Loop, list[Loop]] | None:
    """Cut a loop that reads its rows' reductions into one without any others, and a loop for each of those.

    Return ``None`` if that would take more memory than some view has.
    """
    read = {x for node in loop.body.nodes for x in node.inputs}
    row = next((node.op.axes for node in reductions(loop.body) if node.out in read), None)
    if row is None or not any(x.size == loop.size for x in (*loop.operands, *loop.results)):
        return None
    body, results, totals = _with_rows_only(loop.body, row), list[View](), list[Loop]()
    for y, part, result in zip(loop.body.outputs, body.outputs, loop.results):
        if _is_across_rows(y, row):
            fold = fold_of(y)
            is_summed = {*row} < {*fold.axes}
            shape = tuple(1 if k in row and is_summed else n for k, n in enumerate(loop.shape))
            terms = allocate(shape, part.dtype)
            totals.append(Loop(shape, body_of(fold, part.dtype), (terms,), (result,)))
        results.append(terms if _is_across_rows(y, row) else result)
    return (Loop(loop.shape, body, loop.operands, tuple(results)), totals) if totals else None
