"""The exponential of a small float64 matrix, by scaling, a Taylor polynomial, and squaring.

The result is held as ``E + D``, where ``D`` is diagonal with ones for as long as the sum is not
small there. So a part of the matrix that scaling made tiny is never rounded away against 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from graphc.backends.ir.dtypes import BOOL, FLOAT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_least, between, equal, select
from graphc.backends.maths.exponentials import exp
from graphc.backends.maths.floats import absolute, like
from graphc.backends.schedule.factorizations import ORDER
from graphc.backends.schedule.matrices import Matrices

SQUARES = 4
"""So many squares, side by side, make the room that is needed."""
_I, _J, _K = map(ir.Var, ("i", "j", "k"))
_TOTAL, _NORM, _SCALE = (ir.Var(name, ir.ValueType(FLOAT64)) for name in ("total", "norm", "scale"))
_LARGEST_NORM, _DEGREE = 0.25, 12
"""Up to this norm, the terms past this degree are less than a rounding error of the first."""

_Square = Callable[[ir.Operand, ir.Operand], ir.Load]


def _each(*body: ir.Statement) -> ir.For:
    return between(_I, 0, ORDER, between(_J, 0, ORDER, *body))


def _product(result: _Square, x: _Square, y: _Square, start: ir.Expression) -> ir.For:
    terms = between(_K, 0, ORDER, ir.Assign(_TOTAL, _TOTAL + x(_I, _K) * y(_K, _J)))
    return _each(ir.Declare(_TOTAL, start), terms, ir.Store(result(_I, _J), _TOTAL))


def _taylor(a: _Square, room: list[_Square]) -> Iterator[ir.Statement]:
    """Leave ``exp(a) - I`` in ``a``, by Horner's rule in the cube (Paterson and Stockmeyer)."""
    square, cube, inner, outer = room

    def terms(past: int) -> ir.Expression:
        powers = enumerate((a, square, cube), past + 1)
        first, second, third = (x(_I, _J) * (1 / math.factorial(k)) for k, x in powers)
        return third + second + first

    yield _product(square, a, a, like(_TOTAL, 0))
    yield _product(cube, square, a, like(_TOTAL, 0))
    yield _each(ir.Store(inner(_I, _J), terms(_DEGREE - 3)))
    for past in range(_DEGREE - 6, -1, -3):
        yield _product(outer if past else a, cube, inner, terms(past))
        inner, outer = outer, inner


def _squared(a: _Square, copy: _Square, ones: _Square) -> Iterator[ir.Statement]:
    element, one = a(_I, _I), ones(0, _I)
    moves = ir.Store(element, element + one), ir.Store(one, like(one, 0))
    yield between(_I, 0, ORDER, ir.If(element < -0.5, moves))
    yield _each(ir.Store(copy(_I, _J), a(_I, _J)))
    yield _product(a, copy, copy, (one + ones(0, _J)) * copy(_I, _J))


def expm(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave the exponential in ``a``, working in ``b``. A diagonal matrix need not be finite."""

    def square_at(k: int) -> _Square:
        return lambda row, column: b.at(row, k * ORDER + column)

    room, element = [square_at(k) for k in range(SQUARES)], a.at(_I, _J)
    is_diagonal, one = ir.Var("is_diagonal", ir.ValueType(BOOL)), room[1](0, _I)
    note = ir.Assign(is_diagonal, is_diagonal & (equal(_I, _J) | equal(element, 0)))
    row = between(_J, 0, ORDER, ir.Assign(_TOTAL, _TOTAL + absolute(element)), note)
    larger = ir.Assign(_NORM, at_least(select(math.inf > _TOTAL, _TOTAL, math.inf), _NORM))
    yield ir.Declare(is_diagonal, like(is_diagonal, True))
    yield ir.Declare(_NORM, like(_NORM, 0))
    yield between(_I, 0, ORDER, ir.Declare(_TOTAL, like(_TOTAL, 0)), row, larger)
    usual = (
        ir.Declare(_SCALE, select(math.inf > _NORM, like(_SCALE, 1), math.nan)),
        ir.While(_NORM * _SCALE > _LARGEST_NORM, (ir.Assign(_SCALE, _SCALE * 0.5),)),
        _each(ir.Store(element, element * _SCALE)),
        *_taylor(a.at, room),
        between(_I, 0, ORDER, ir.Store(one, like(one, 1))),
        ir.While(
            (_SCALE < 1) & (_SCALE > 0), (*_squared(a.at, *room[:2]), ir.Assign(_SCALE, _SCALE * 2))
        ),
        between(_I, 0, ORDER, ir.Store(a.at(_I, _I), a.at(_I, _I) + one)),
    )
    each_alone = between(_I, 0, ORDER, ir.Store(a.at(_I, _I), exp(a.at(_I, _I))))
    yield ir.If(is_diagonal, (each_alone,), usual)
