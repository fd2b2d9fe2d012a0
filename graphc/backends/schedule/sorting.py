"""A pass of a stable merge sort, in which each element finds its own place.

An element's place among some sorted runs is the number of elements before it in each, which a binary
search counts. So no two work-items write to one place, and none waits for another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from graphc.backends.ir.dtypes import INT64, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_most,
    between,
    convert,
    count_up,
    equal,
    select,
    unequal,
)
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.transforms.accesses import Narrow
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.loops import Parallelize

SIZES = _COUNT, _ROWS, _LENGTH, _RUN, _MERGED = tuple(
    map(ir.Var, ("count", "rows", "length", "run", "merged"))
)
"""Along each row of a stack, runs of ``run`` elements become runs of ``merged``."""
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
def merge_kernel(dtype: DType, with_order: bool, is_first: bool, is_narrow: bool) -> ir.Kernel:
    """It moves ``keys`` to ``merged_keys``, and their first positions from ``order`` to ``merged_order``."""
    keys, merged_keys = (Matrices(name, dtype, _WHICH) for name in ("keys", "merged_keys"))
    order, merged_order = (Matrices(name, INT64, _WHICH) for name in ("order", "merged_order"))
    key = ir.Var("key", keys.at(_ROW, _I).type)
    first, start, low, place = map(ir.Var, ("first", "start", "low", "place"))

    def is_before(j: ir.Var) -> ir.Expression:
        other = keys.at(_ROW, j)
        return select(j < _I, ~_is_less(key, other), _is_less(other, key))

    in_run = (
        ir.Declare(low, start),
        *search(low, at_most(start + _RUN, _LENGTH), is_before),
        ir.Assign(place, place + (low - start)),
    )
    is_own = (start <= _I) & (start + _RUN > _I)
    one_run = ir.If(is_own, (ir.Assign(place, place + (_I - start)),), in_run)
    origin = convert(_I, INT64) if is_first else order.at(_ROW, _I)
    body: ir.Block = (
        ir.Let(key, keys.at(_ROW, _I)),
        ir.Let(first, _I - _I % _MERGED),
        ir.Declare(place, first),
        between(start, first, at_most(first + _MERGED, _LENGTH), one_run, by=_RUN),
        ir.Store(merged_keys.at(_ROW, place), key),
        *[ir.Store(merged_order.at(_ROW, place), origin)] * with_order,
    )
    for var, count in ((_I, _LENGTH), (_ROW, _ROWS), (_WHICH, _COUNT)):
        body = (count_up(var, count, body),)
    steps = [Parallelize((_WHICH, _ROW, _I)), *[Narrow()] * is_narrow]
    return apply_all(with_parameters(ir.Kernel((), (), body)), steps)
