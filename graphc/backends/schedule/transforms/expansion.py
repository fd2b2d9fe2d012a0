"""Spelling out totals and checks of indices, which renderers do not know."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.dtypes import UINT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import any_lane, bitcast, first_lane, select
from graphc.backends.ir.kernel.walk import rewrite
from graphc.backends.maths.scalar_ops import primitive
from graphc.backends.schedule.transforms.base import Transform


def _folded(var: ir.Var, fold: ir.ReduceLanes) -> Iterator[ir.Statement]:
    total, distance = fold.total, fold.total.type.lanes
    while (distance := distance // 2) >= var.type.lanes:
        combined = primitive(fold.combiner, total, ir.ShuffleXor(total, distance, total.type))
        yield ir.Let(total := ir.Var(f"{var.name}_by{distance}", total.type), combined)
    yield ir.Let(var, total if var.type == total.type else first_lane(total))


def _checked(var: ir.Var, index: ir.Expression, size: ir.Expression) -> Iterator[ir.Statement]:
    """Indices that are in range as they stand cost one comparison."""
    is_outside = bitcast(var, UINT64) >= bitcast(size, UINT64)
    mend = (
        ir.Assign(var, select(var < 0, var + size, var)),
        ir.If(any_lane(is_outside), (ir.Fault(), ir.Assign(var, select(is_outside, 0, var)))),
    )
    yield from (ir.Declare(var, index), ir.If(any_lane(is_outside), mend))


def _expanded(numbers: Iterator[int], statement: ir.Statement) -> Iterator[ir.Statement]:
    match statement:
        case ir.Let(var, ir.ReduceLanes() as fold):
            yield from _folded(var, fold)
        case ir.Let(var, ir.Operation("checked", (index, size))):
            yield from _checked(var, index, size)
        case ir.Accumulate(total, combiner, value):
            if not isinstance(value, ir.Var):
                yield ir.Let(term := ir.Var(f"term{next(numbers)}", value.type), value)
                value = term
            combined = primitive(combiner, total, value)
            yield (
                ir.Assign(total, combined)
                if isinstance(total, ir.Var)
                else ir.Store(total, combined)
            )
        case _:
            yield statement


@dataclass(frozen=True)
class Expand(Transform):
    """Replace each ``Accumulate``, ``ReduceLanes`` and ``checked`` by plain statements."""

    def rewritten(self, body: ir.Block) -> ir.Block:
        return rewrite(body, functools.partial(_expanded, itertools.count()))
