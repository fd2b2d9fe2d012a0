"""Binary searches, and a pass of a GPU's stable merge sort, which is made of them.

An element's place among some sorted runs is the number of elements before it in each, which a binary
search counts. So no two work-items write to one place, and none waits for another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from graphc.backends.ir.dtypes import INDEX, INT64, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    any_lane,
    at_most,
    between,
    convert,
    count_up,
    equal,
    scoped,
    select,
    unequal,
)
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.maths.scalar_ops import cast
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.transforms.accesses import Narrow
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.loops import Parallelize, Split

SIZES = _COUNT, _ROWS, _LENGTH, _RUN, _MERGED, _KEPT = tuple(
    map(ir.Var, ("count", "rows", "length", "run", "merged", "kept"))
)
"""Along each row of a stack, runs of ``run`` elements become runs of ``merged``.

A selection keeps only the first ``kept`` of each.
"""
SEARCH_SIZES = _POINTS, _KNOTS, _SPAN = tuple(map(ir.Var, ("points", "knots", "span")))
_WHICH, _ROW, _I = map(ir.Var, ("which", "row", "i"))


def search(
    low: ir.Var, stop: ir.Expression, is_before: Callable[[ir.Var], ir.Expression]
) -> ir.Block:
    """Advance ``low`` to the first position below ``stop`` for which a condition fails."""
    high, middle = ir.Var("high"), ir.Var("middle")
    halve = (
        ir.Let(middle, low + ((high - low) >> 1)),
        ir.If(is_before(middle), (ir.Assign(low, middle + 1),), (ir.Assign(high, middle),)),
    )
    return ir.Declare(high, stop), ir.While(low < high, halve)


def _is_less(a: ir.Expression, b: ir.Expression) -> ir.Expression:
    """As in NumPy, nan comes last."""
    return (a < b) | (unequal(b, b) & equal(a, a)) if a.type.dtype.is_float else a < b


@functools.cache
def merge_kernel(
    dtype: DType, with_order: bool, is_first: bool, is_narrow: bool, selects: bool, falls: bool
) -> ir.Kernel:
    """It moves ``keys`` to ``merged_keys``, and their first positions from ``order`` to ``merged_order``."""
    keys, merged_keys = (Matrices(name, dtype, _WHICH) for name in ("keys", "merged_keys"))
    order, merged_order = (Matrices(name, INT64, _WHICH) for name in ("order", "merged_order"))
    key = ir.Var("key", keys.at(_ROW, _I).type)
    first, start, low, place = map(ir.Var, ("first", "start", "low", "place"))

    def is_before(j: ir.Var) -> ir.Expression:
        other = keys.at(_ROW, j)
        a, b = (other, key) if falls else (key, other)
        return select(j < _I, ~_is_less(a, b), _is_less(b, a))

    in_run = (
        ir.Declare(low, start),
        *search(low, at_most(start + _RUN, _LENGTH), is_before),
        ir.Assign(place, place + (low - start)),
    )
    is_own = (start <= _I) & (start + _RUN > _I)
    one_run = ir.If(is_own, (ir.Assign(place, place + (_I - start)),), in_run)
    origin = convert(_I, INT64) if is_first else order.at(_ROW, _I)
    target = _I / _MERGED * _KEPT + (place - first) if selects else place
    stores = (
        ir.Store(merged_keys.at(_ROW, target), key),
        *[ir.Store(merged_order.at(_ROW, target), origin)] * with_order,
    )
    body: ir.Block = (
        ir.Let(key, keys.at(_ROW, _I)),
        ir.Let(first, _I - _I % _MERGED),
        ir.Declare(place, first),
        between(start, first, at_most(first + _MERGED, _LENGTH), one_run, by=_RUN),
        *([ir.If(place - first < _KEPT, stores)] if selects else stores),
    )
    for var, count in ((_I, _LENGTH), (_ROW, _ROWS), (_WHICH, _COUNT)):
        body = (count_up(var, count, body),)
    steps = [Parallelize((_WHICH, _ROW, _I)), *[Narrow()] * is_narrow]
    return apply_all(with_parameters(ir.Kernel((), (), body)), steps)


@functools.cache
def search_kernel(
    dtypes: tuple[DType, ...], common: DType, is_right: bool, together: int
) -> ir.Kernel:
    """It writes to ``result`` where each of ``v`` belongs in ``x``, perhaps ordered by ``sorter``.

    Each is the first row of a stack, and ``dtypes`` are those of ``x``, ``v`` and any sorter. Every
    search takes the same steps, so several run ``together`` and wait for their loads at once.
    """
    x, v, *sorter = (
        Matrices(name, dtype.stored, ir.Literal(0))
        for name, dtype in zip(("x", "v", "sorter"), dtypes)
    )
    result, kind = Matrices("result", INT64, ir.Literal(0)), ir.ValueType(common.stored.loaded)
    rest, skipped, given, knot = *map(ir.Var, ("rest", "skipped", "given")), ir.Var("knot", kind)
    lows = [ir.Var(f"low{k}") for k in range(together)]
    points = [ir.Var(f"point{k}", kind) for k in range(together)]
    places = [at_most(_I + k, _POINTS - 1) for k in range(together)]

    def advance(low: ir.Var, point: ir.Var) -> Iterator[ir.Statement]:
        at = low + skipped - 1
        for order in sorter:
            is_outside = (given < 0) | (given >= _KNOTS)
            yield ir.Let(given, convert(order.at(0, at), INDEX))
            yield ir.If(any_lane(is_outside), (ir.Fault(),))
            at = select(is_outside, 0, given)
        yield ir.Let(knot, cast(x.at(0, at), x.dtype, common.stored))
        is_before = ~_is_less(point, knot) if is_right else _is_less(knot, point)
        yield ir.Assign(low, low + skipped * select(is_before, ir.Literal(1), 0))

    halve = (
        ir.Let(skipped, rest >> 1),
        *[scoped(tuple(advance(*search))) for search in zip(lows, points)],
        ir.Assign(rest, rest - skipped),
    )
    body = (
        *[ir.Let(p, cast(v.at(0, i), v.dtype, common.stored)) for p, i in zip(points, places)],
        *[ir.Declare(low, ir.Literal(0)) for low in lows],
        ir.Declare(rest, _KNOTS + 1),
        ir.While(rest > 1, halve),
        *[ir.Store(result.at(0, i), convert(low, INT64)) for low, i in zip(lows, places)],
    )
    groups = count_up(
        _ROW, (_POINTS + together - 1) / together, (ir.Let(_I, _ROW * together), *body)
    )
    tasks = Split(_ROW, _WHICH, _SPAN), Parallelize((_WHICH,))
    return apply_all(with_parameters(ir.Kernel((), (), (groups,))), tasks)
