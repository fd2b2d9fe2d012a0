"""Reducing across tiles of rows: each tile's totals join running ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Set
from typing import NamedTuple

from graphc import scalar
from graphc.backends.ir.loop import Loop, body_of, fold_of, reductions, value_shapes
from graphc.backends.ir.program.storage import Storage
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.fission import part_of
from graphc.graph.traversal import ancestors
from graphc.scalar import Composite
from graphc.scalar.fused import identity_of


class Totals(NamedTuple):
    for_each_tile: list[Loop]
    at_the_end: list[Loop]


def running_totals(plan: Plan, loop: Loop, row: int, tiled: Set[Storage]) -> Totals | None:
    """Start off the totals of a loop that reduces along ``row``, and cut it into what is left to do.

    Return ``None`` if it needs a total before the last tile.
    """
    across = {node.out: node.inputs[0] for node in reductions(loop.body) if row in node.op.axes}
    is_widened = any(fold_of(y).acc_dtype != y.dtype for y in across)
    lacks_doubles = not (plan.machine.fp64 and plan.machine.has_fast_fp64)
    if (is_widened and lacks_doubles) or any(map(loop.overwrites, loop.results)):
        return None
    if not across.keys().isdisjoint(ancestors(list(across.values()))):
        return None
    stored, shapes = list(zip(loop.stored, loop.results)), value_shapes(loop)
    early = [(y, view) for y, view in stored if across.keys().isdisjoint(ancestors([y]))]
    late = [(y, view) for y, view in stored if not across.keys().isdisjoint(ancestors([y]))]
    given, joins, ends = dict(zip(loop.body.inputs, loop.operands)), [], []
    for y, terms in across.items():
        fold, shape = fold_of(y), shapes[y]
        wide = fold.acc_dtype
        part, total, given[y] = (plan.allocate(shape, dtype) for dtype in (wide, wide, y.dtype))
        plan.fill(total, identity_of(fold.scalar_op, wide))
        early.append((dataclasses.replace(fold, dtype=wide)(terms), part))
        joins.append(Loop(shape, body_of(fold.scalar_op, wide, wide), (total, part), (total,)))
        ends.append(Loop(shape, body_of(scalar.Cast(y.dtype), wide), (total,), (given[y],)))
    ends += [part_of(loop, [y], [view], given) for y, view in late]
    for end in ends:
        if reductions(end.body) or any(x.memory in tiled for x in (*end.operands, *end.results)):
            return None
    outputs, results = zip(*early)
    first = Loop(loop.shape, Composite(loop.body.inputs, outputs), loop.operands, results)
    return Totals([first, *joins], ends)
