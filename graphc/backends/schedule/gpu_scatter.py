"""Kernels that write to a table at sorted places, so that one work-item owns each element.

``places`` holds where each pick's row starts in the table, in rising order, and ``order`` the row of
``amounts`` that goes there.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from graphc.backends.ir.dtypes import INDEX, INT64, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_least,
    at_most,
    convert,
    count_up,
    equal,
    load,
    scoped,
    unequal,
)
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.maths.scalar_ops import cast
from graphc.backends.schedule.sorting import search
from graphc.backends.schedule.transforms.accesses import Narrow
from graphc.backends.schedule.transforms.base import Transform, apply_all
from graphc.backends.schedule.transforms.compensation import Compensate
from graphc.backends.schedule.transforms.expansion import Expand
from graphc.backends.schedule.transforms.loops import Parallelize

FAN = 32
"""Each row of a level of ``sums`` is the sum of so many below it. The amounts are the lowest level."""
SIZES = _PICKS, _WIDTH, _TABLE_STEP, _AMOUNTS_DOWN, _AMOUNTS_STEP = tuple(
    map(ir.Var, ("picks", "width", "table_across", "amounts_down", "amounts_across"))
)
_PICK, _COLUMN, _LOW, _HIGH = map(ir.Var, ("pick", "column", "low", "end"))
_PLACES, _ORDER = ir.Pointer("places", INT64), ir.Pointer("order", INT64)
_PLACE = ir.Var("place", ir.ValueType(INT64))


def _element(dtype: DType) -> ir.Load:
    return load(ir.Pointer("table", dtype), convert(_PLACE, INDEX) + _COLUMN * _TABLE_STEP)


def _amount(dtype: DType, pick: ir.Expression) -> ir.Load:
    row = convert(load(_ORDER, pick), INDEX)
    return load(ir.Pointer("amounts", dtype), row * _AMOUNTS_DOWN + _COLUMN * _AMOUNTS_STEP)


def _kernel(is_owner: ir.Expression, work: ir.Block, steps: list[Transform]) -> ir.Kernel:
    body = ir.Let(_PLACE, load(_PLACES, _PICK)), ir.If(is_owner, work)
    nest = ir.Kernel((), (), (count_up(_PICK, _PICKS, (count_up(_COLUMN, _WIDTH, body),)),))
    return apply_all(with_parameters(nest), [Parallelize((_PICK, _COLUMN)), *steps])


@functools.cache
def put_kernel(dtype: DType, is_narrow: bool) -> ir.Kernel:
    """Of the picks for one place, the last stays."""
    following = load(_PLACES, at_most(_PICK + 1, _PICKS - 1))
    is_last = equal(_PICK, _PICKS - 1) | unequal(following, _PLACE)
    store = ir.Store(_element(dtype), _amount(dtype, _PICK))
    return _kernel(is_last, (store,), [Narrow()] * is_narrow)


def _ragged_ends(
    total: ir.Var, combiner: str, term: Callable[[ir.Expression], ir.Expression]
) -> Iterator[ir.Statement]:
    """Add the rows of a range that fill no row of the next level, and go up to that."""
    is_left, add = _LOW < _HIGH, functools.partial(ir.Accumulate, total, combiner)
    yield ir.While(
        is_left & unequal(_LOW & (FAN - 1), 0), (add(term(_LOW)), ir.Assign(_LOW, _LOW + 1))
    )
    yield ir.While(
        is_left & unequal(_HIGH & (FAN - 1), 0), (ir.Assign(_HIGH, _HIGH - 1), add(term(_HIGH)))
    )
    yield from (ir.Assign(end, end / FAN) for end in (_LOW, _HIGH))


@functools.cache
def add_kernel(dtype: DType, wide: DType, combiner: str, fp64: bool, is_narrow: bool) -> ir.Kernel:
    """The first pick for a place adds all of them, in the dtype ``wide``, from the fewest rows."""
    total = ir.Var("total", ir.ValueType(wide))
    result = ir.Var("result", ir.ValueType(dtype.loaded))
    level, rows, sums = ir.Var("level"), ir.Var("rows"), ir.Pointer("sums", wide)
    lowest = _ragged_ends(total, combiner, lambda k: convert(_amount(dtype, k), wide))
    higher = _ragged_ends(total, combiner, lambda k: load(sums, (level + k) * _WIDTH + _COLUMN))
    climb = *higher, ir.Assign(level, level + rows), ir.Assign(rows, rows / FAN)
    # Most places have few picks, which a search of the next few finds.
    reach, nearby = ir.Var("reach"), at_most(_PICK + FAN, _PICKS)
    work = (
        ir.Declare(_LOW, _PICK),
        ir.Declare(_HIGH, _PICK + 1),
        ir.Declare(reach, nearby),
        ir.If(equal(load(_PLACES, nearby - 1), _PLACE), (ir.Assign(reach, _PICKS),)),
        scoped(search(_HIGH, reach, lambda k: equal(load(_PLACES, k), _PLACE))),
        ir.Declare(total, convert(_element(dtype), wide)),
        *lowest,
        ir.Declare(level, ir.Literal(0)),
        ir.Declare(rows, _PICKS / FAN),
        ir.While(_LOW < _HIGH, climb),
        ir.Let(result, cast(total, wide, result.type.dtype)),
        ir.Store(_element(dtype), result),
    )
    is_first = equal(_PICK, 0) | unequal(load(_PLACES, at_least(_PICK - 1, 0)), _PLACE)
    steps = [Expand(), *[Compensate()] * (not fp64), *[Narrow()] * is_narrow]
    return _kernel(is_first, work, steps)
