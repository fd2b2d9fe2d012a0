"""Kernels that factor small matrices and solve with them, in place, one matrix to a work-item."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

from graphc.backends.ir.dtypes import BOOL, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import any_lane, between, count_up, equal, scoped, select
from graphc.backends.ir.kernel.walk import with_parameters
from graphc.backends.maths.floats import absolute, sqrt
from graphc.backends.schedule.matrices import Matrices
from graphc.backends.schedule.transforms.accesses import Narrow
from graphc.backends.schedule.transforms.base import apply_all
from graphc.backends.schedule.transforms.loops import Parallelize, Split

SIZES = COUNT, ORDER, COLUMNS, SPAN = tuple(map(ir.Var, ("matrices", "order", "columns", "span")))
WIDTH = ir.Var("width")
"""The columns of ``a``, for the algorithms that take one which is not square."""
_WHICH, _TILE, _I, _J, _K = map(ir.Var, ("which", "tile", "i", "j", "k"))

Algorithm = Callable[[Matrices, Matrices], Iterator[ir.Statement]]
"""From a matrix ``a``, and a matrix ``b`` of as many rows."""


def checked_factor(
    a: Matrices, work: Callable[[ir.Var], ir.Statement], raises: bool
) -> Iterator[ir.Statement]:
    """Fault, or leave nan, unless the lower triangle is finite and the work leaves its flag set."""
    is_sound, element = ir.Var("is_sound", ir.ValueType(BOOL)), a.at(_I, _J)

    def from_row(start: ir.Operand, statement: ir.Statement) -> ir.Statement:
        return between(_J, 0, ORDER, between(_I, start, ORDER, statement))

    yield ir.Declare(is_sound, ir.literal(True, is_sound.type))
    yield from_row(_J, ir.Assign(is_sound, is_sound & (absolute(element) < math.inf)))
    yield work(is_sound)
    spoil = from_row(0, ir.Store(element, ir.literal(math.nan, element.type)))
    yield ir.If(any_lane(~is_sound), (ir.Fault() if raises else spoil,))


def _factor(a: Matrices, is_sound: ir.Var) -> ir.Statement:
    kind = ir.ValueType(a.dtype)
    rest, root = ir.Var("rest", kind), ir.Var("root", kind)

    def reduced(row: ir.Var) -> ir.Block:
        subtract = ir.Assign(rest, rest - a.at(row, _K) * a.at(_J, _K))
        return ir.Declare(rest, a.at(row, _J)), between(_K, 0, _J, subtract)

    check = ir.Assign(is_sound, is_sound & (rest > 0))
    diagonal = scoped((*reduced(_J), check, ir.Store(a.at(_J, _J), sqrt(rest))))
    below = ir.Store(a.at(_I, _J), rest / root), ir.Store(a.at(_J, _I), ir.literal(0, kind))
    column = ir.Let(root, a.at(_J, _J)), between(_I, _J + 1, ORDER, *reduced(_I), *below)
    return between(_J, 0, ORDER, diagonal, *column)


def cholesky(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave the lower factor in ``a``, and fault unless that is finite and positive definite."""
    return checked_factor(a, functools.partial(_factor, a), raises=True)


def cholesky_or_nan(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    return checked_factor(a, functools.partial(_factor, a), raises=False)


def _eliminate(a: Matrices, b: Matrices, *on_swap: ir.Statement) -> Iterator[ir.Statement]:
    """Gauss's elimination with partial pivoting, whose swaps need no index that depends on data."""
    held, ratio = (ir.Var(name, ir.ValueType(a.dtype)) for name in ("held", "ratio"))
    parts = (a, _K, ORDER), (b, 0, COLUMNS)
    swaps = [
        between(
            _J,
            start,
            stop,
            ir.Let(held, x.at(_K, _J)),
            ir.Store(x.at(_K, _J), x.at(_I, _J)),
            ir.Store(x.at(_I, _J), held),
        )
        for x, start, stop in parts
    ]
    subtractions = [
        between(_J, start, stop, ir.Store(x.at(_I, _J), x.at(_I, _J) - ratio * x.at(_K, _J)))
        for x, start, stop in ((a, _K + 1, ORDER), parts[1])
    ]
    pivot, entry = a.at(_K, _K), a.at(_I, _K)
    choose = ir.If(absolute(entry) > absolute(pivot), (*swaps, *on_swap))
    clear = ir.Let(ratio, entry / select(equal(pivot, 0), 1, pivot)), *subtractions
    yield between(
        _K, 0, ORDER, between(_I, _K + 1, ORDER, choose), between(_I, _K + 1, ORDER, *clear)
    )


def triangulate(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave the determinant's factors on the diagonal of ``a``, and its sign in ``b[0, 0]``."""
    sign = b.at(0, 0)
    yield ir.Store(sign, ir.literal(1, sign.type))
    yield from _eliminate(a, b, ir.Store(sign, -sign))


def _unknown(a: Matrices, b: Matrices, is_lower: bool) -> tuple[ir.Statement, ir.Block]:
    """Return the check of the pivot at step ``i``, and the solution for column ``j`` there."""
    row, known = (_I, _K) if is_lower else (ORDER - 1 - _I, ORDER - 1 - _K)
    rest, pivot = ir.Var("rest", ir.ValueType(a.dtype)), a.at(row, row)
    return ir.If(any_lane(equal(pivot, 0)), (ir.Fault(),)), (
        ir.Declare(rest, b.at(row, _J)),
        between(_K, 0, _I, ir.Assign(rest, rest - a.at(row, known) * b.at(known, _J))),
        ir.Store(b.at(row, _J), rest / pivot),
    )


def _substitute(a: Matrices, b: Matrices, is_lower: bool) -> Iterator[ir.Statement]:
    check, unknown = _unknown(a, b, is_lower)
    yield between(_I, 0, ORDER, check, between(_J, 0, COLUMNS, *unknown))


def solve_lower(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave the solution in ``b``, and fault if there is none; so do the next two."""
    return _substitute(a, b, is_lower=True)


def solve_upper(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    return _substitute(a, b, is_lower=False)


def solve(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    yield from _eliminate(a, b)
    yield from solve_upper(a, b)


def solve_symmetric(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave in ``b`` the symmetric ``x`` for which ``a @ x`` has the lower triangle of ``b``."""
    rest = ir.Var("rest", ir.ValueType(a.dtype))
    unknown = (
        ir.Declare(rest, b.at(_I, _J)),
        between(_K, 0, _I, ir.Assign(rest, rest - a.at(_I, _K) * b.at(_K, _J))),
        ir.Store(b.at(_I, _J), rest / a.at(_I, _I)),
        ir.Store(b.at(_J, _I), b.at(_I, _J)),
    )
    yield between(_I, 0, ORDER, between(_J, 0, _I + 1, *unknown))


@functools.cache
def factorization_kernel(
    algorithm: Algorithm, dtype: DType, is_plain: bool, is_narrow: bool
) -> ir.Kernel:
    work = tuple(algorithm(*(Matrices(name, dtype, _WHICH) for name in "ab")))
    nest = with_parameters(ir.Kernel((), (), (count_up(_WHICH, COUNT, work),)))
    tasks = [Split(_WHICH, _TILE, SPAN), Parallelize((_TILE,)), *[Narrow()] * is_narrow]
    return apply_all(nest, [] if is_plain else tasks)


@functools.cache
def substitution_kernel(dtype: DType, may_fault: bool, is_narrow: bool) -> ir.Kernel:
    """Return ``solve_lower`` with a task for each column."""
    check, unknown = _unknown(Matrices("a", dtype, _WHICH), Matrices("b", dtype, _WHICH), True)
    column = between(_I, 0, ORDER, *[check] * may_fault, *unknown)
    nest = ir.Kernel((), (), (between(_WHICH, 0, COUNT, between(_J, 0, COLUMNS, column)),))
    return apply_all(with_parameters(nest), [Parallelize((_WHICH, _J)), *[Narrow()] * is_narrow])
