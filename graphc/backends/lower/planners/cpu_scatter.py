"""Scatters that take one pick after another, on one of a CPU's cores or in parts on several."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from graphc import scalar
from graphc.backends.ir.dtypes import FLOAT32, FLOAT64, DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, is_less, larger, smaller
from graphc.backends.ir.strided import dense_strides
from graphc.backends.lower.builder import Plan
from graphc.scalar.fused import Put, Reduce
from graphc.scalar.type import ScalarVariable

_FEWEST_AMOUNTS, _AMOUNTS_PER_PLACE, _FEWEST_PICKS = 1 << 15, 4, 8
"""Of a part, which must pay for its own table."""
_COLUMNS_PER_CORE = 64
"""Wider rows are shared out by their columns."""


def aligned(table: View, indices: Sequence[View]) -> tuple[View, list[View]]:
    """Reshape a table and its indices to the axes of the result, as ``Lookup`` and ``Put`` need."""
    count, rank = len(indices), indices[0].ndim
    trailing = (..., *[None] * (table.ndim - count))
    return table[(*[slice(None)] * count, *[None] * rank)], [index[trailing] for index in indices]


def update(
    plan: Plan,
    put: Callable[..., ScalarVariable],
    x: View,
    y: View,
    indices: Sequence[View],
    shape: tuple[Size, ...],
) -> None:
    """Apply a function of the table, a value and its indices, to one pick after another."""
    table, subscripts = aligned(x, indices)
    body = body_of(put, *[v.dtype for v in (x, y, *indices)])
    plan.run(Loop(shape, body, (table, y, *subscripts), (table,), tuple(range(indices[0].ndim))))


def widened_add(table: ScalarVariable, y: ScalarVariable, *at: ScalarVariable) -> ScalarVariable:
    return Put(False)(table, scalar.cast(y, table.dtype), *at)


def parts_for(plan: Plan, x: View, shape: tuple[Size, ...], rank: int) -> Size:
    """Return among how many of a CPU's cores to share out the amounts for a small table, or 0."""
    machine, dtype, size = plan.machine, DType.of(x.dtype), math.prod(shape)
    is_summable = dtype.wraps or (dtype in (FLOAT32, FLOAT64) and machine.fp64)
    if machine.is_gpu or machine.units < 2 or not is_summable or not rank:
        return 0
    paid_for = size // larger(_AMOUNTS_PER_PLACE * x.size, _FEWEST_AMOUNTS)
    parts = smaller(smaller(paid_for, shape[0] // _FEWEST_PICKS), machine.units)
    is_narrow = is_less(math.prod(shape[rank:]), _COLUMNS_PER_CORE * machine.units)
    return parts if is_narrow * is_less(1, parts) else 0


@functools.cache
def _total_as(dtype: str) -> Callable[[ScalarVariable], ScalarVariable]:
    """A sum starts from 0.0, so it would lose the sign of a -0.0 that nothing was added to."""

    def total(part: ScalarVariable) -> ScalarVariable:
        plain = Reduce(scalar.add, (0,), dtype, part.dtype)(part)
        if not DType.of(dtype).is_float:
            return plain
        highest = Reduce(scalar.maximum, (0,), part.dtype, part.dtype)(1 / part)
        return scalar.switch(scalar.eq(plain, 0) & (highest < -1e308), -plain, plain)

    return total


def scatter_in_parts(
    plan: Plan, parts: Size, x: View, y: View, indices: Sequence[View], shape: tuple[Size, ...]
) -> None:
    """Add each part of the amounts to a table of its own, and then those tables to ``x``, in order."""
    rank, wide = indices[0].ndim, "float64" if DType.of(x.dtype).is_float else x.dtype.name
    # No line of the cache holds the totals of two parts.
    room = plan.allocate([parts, x.size + plan.machine.line_bytes], wide)
    tables = room.view([parts, *x.shape], [room.strides[0], *dense_strides(x.shape)])
    plan.fill(tables[1:], -0.0)
    plan.cast(tables[0], x)
    span = (shape[0] - 1) // parts
    done = parts * span

    def cut(v: View) -> View:
        if v.shape[0] == 1:
            return v[None]
        return v.view([parts, span, *v.shape[1:]], [span * v.strides[0], *v.strides])

    owners = plan.positions([parts])[(slice(None), *[None] * rank)]
    table, subscripts = aligned(tables, [owners, *map(cut, indices)])
    body = body_of(widened_add, table.dtype, y.dtype, *[v.dtype for v in subscripts])
    serial, domain = tuple(range(1, rank + 1)), (parts, span, *shape[1:])
    plan.run(Loop(domain, body, (table, cut(y), *subscripts), (table,), serial))
    rest, *at = (v if v.shape[0] == 1 else v[done:] for v in (y, *indices))
    update(plan, widened_add, tables[0], rest, at, (shape[0] - done, *shape[1:]))
    plan.run(Loop(tables.shape, body_of(_total_as(x.dtype.name), wide), (tables,), (x[None],)))
