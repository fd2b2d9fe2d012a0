"""Walking a range of positions that several axes number together, a run of the last at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_most, equal, scoped
from graphc.backends.schedule.signature import extent_along, index_along

DONE, LENGTH = ir.Var("done"), ir.Var("length")
"""The positions before a run, and those in it."""
_ZERO = ir.Literal(0)


def indices_at(
    axes: Sequence[int], position: ir.Expression
) -> Iterator[tuple[ir.Var, ir.Expression]]:
    for axis in reversed(axes):
        extent = extent_along(axis)
        yield index_along(axis), position if axis == axes[0] else position % extent
        position /= extent


def _carry(axes: Sequence[int]) -> ir.Block:
    """Start the last axis again, and step along those before it."""
    block: ir.Block = ()
    for outer, inner in itertools.pairwise(axes):
        index = index_along(outer)
        wraps = [ir.If(equal(index, extent_along(outer)), block)] * bool(block)
        block = ir.Assign(index_along(inner), _ZERO), ir.Assign(index, index + 1), *wraps
    return block


def for_runs(
    axes: Sequence[int], first: ir.Expression, count: ir.Expression, *body: ir.Statement
) -> ir.Statement:
    """The body finds the indices of each run's start under their own names."""
    last = axes[-1]
    if len(axes) == 1:
        whole = ir.Let(index_along(last), first), ir.Let(DONE, _ZERO), ir.Let(LENGTH, count)
        return scoped((*whole, *body))
    start = [ir.Declare(*pair) for pair in (*indices_at(axes, first), (DONE, _ZERO))]
    measure = ir.Let(LENGTH, at_most(extent_along(last) - index_along(last), count - DONE))
    advance = ir.Assign(DONE, DONE + LENGTH), *_carry(axes)
    return scoped((*start, ir.While(count > DONE, (measure, *body, *advance))))
