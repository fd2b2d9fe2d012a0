"""Algorithms for small float64 matrices: QR by reflections, and ``eigh`` and SVD by Jacobi's rotations.

Each first scales by a power of two, which is exact, so that no square overflows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from graphc.backends.ir.dtypes import BOOL, FLOAT64, UINT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    any_lane,
    at_least,
    at_most,
    between,
    equal,
    scoped,
    select,
    unequal,
)
from graphc.backends.ir.kernel.walk import substitute
from graphc.backends.maths.floats import absolute, bits, from_bits, like, sqrt, with_sign
from graphc.backends.schedule.factorizations import COLUMNS, ORDER, WIDTH
from graphc.backends.schedule.matrices import Matrices

_REAL = ir.ValueType(FLOAT64)
_ZERO, _ONE, _NAN = (ir.literal(x, _REAL) for x in (0, 1, math.nan))
_I, _J, _K, _P, _Q = map(ir.Var, ("i", "j", "k", "p", "q"))
_LARGEST, _SCALE = ir.Var("largest", ir.ValueType(UINT64)), ir.Var("scale", _REAL)
_MOST_SWEEPS = 60
"""They converge quadratically, and seldom take ten."""
_NEGLIGIBLE = 2.0**-1000
"""The square of an element that is nothing beside one of size 1, and is not yet subnormal."""

_Rotation = Sequence[ir.Var]
"""A cosine and a sine."""


def _reals(*names: str) -> list[ir.Var]:
    return [ir.Var(name, _REAL) for name in names]


def _each(*body: ir.Statement) -> ir.Statement:
    return between(_I, 0, ORDER, between(_J, 0, ORDER, *body))


def _noted(x: ir.Expression) -> ir.Statement:
    """Sizes are ordered as their bits are, and so nan is the largest."""
    return ir.Assign(_LARGEST, at_least(bits(absolute(x)), _LARGEST))


def _scaling() -> ir.Statement:
    """Find the power of two that brings the largest element near 1."""
    exponent = at_most(at_least(_LARGEST >> 52, 1), 2045)
    return ir.Let(_SCALE, from_bits(2046 - exponent << 52))


def _reflect(a: Matrices, x: Matrices, weight: ir.Var, start: ir.Operand, stop: ir.Var) -> ir.For:
    """Reflect columns of ``x`` in the vector that is 1 at row ``k``, and then column ``k`` of ``a``."""
    (along,) = _reals("along")
    return between(
        _J,
        start,
        stop,
        ir.Declare(along, x.at(_K, _J)),
        between(_I, _K + 1, ORDER, ir.Assign(along, along + a.at(_I, _K) * x.at(_I, _J))),
        ir.Assign(along, along * weight),
        ir.Store(x.at(_K, _J), x.at(_K, _J) - along),
        between(_I, _K + 1, ORDER, ir.Store(x.at(_I, _J), x.at(_I, _J) - along * a.at(_I, _K))),
    )


def _householder(a: Matrices, *keep: Callable[[ir.Var], ir.Statement]) -> ir.For:
    """Leave R in ``a``, with the reflections' vectors below it. The signs are those of LAPACK."""
    head, squares, length, weight, ratio = _reals("head", "squares", "length", "weight", "ratio")
    entry, below = a.at(_I, _K), (_I, _K + 1, ORDER)
    reflection = (
        _noted(a.at(_K, _K)),
        _scaling(),
        ir.Let(head, a.at(_K, _K) * _SCALE),
        ir.Declare(squares, head * head),
        between(*below, ir.Assign(squares, squares + (entry * _SCALE) * (entry * _SCALE))),
        ir.Let(length, with_sign(absolute(sqrt(squares)), head)),
        ir.Let(weight, (head + length) / length),
        ir.Let(ratio, 1 / (head + length)),
        between(*below, ir.Store(entry, entry * _SCALE * ratio)),
        ir.Store(a.at(_K, _K), -length / _SCALE),
        _reflect(a, a, weight, _K + 1, WIDTH),
        *[store(weight) for store in keep],
    )
    start = ir.Declare(_LARGEST, like(_LARGEST, 0)), between(*below, _noted(entry))
    return between(_K, 0, at_most(ORDER, WIDTH), *start, ir.If(unequal(_LARGEST, 0), reflection))


def _clear_below(a: Matrices) -> ir.For:
    return between(_J, 0, WIDTH, between(_I, _J + 1, ORDER, ir.Store(a.at(_I, _J), _ZERO)))


def upper_factor(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave the R of a QR factorization in ``a``."""
    yield _householder(a)
    yield _clear_below(a)


def qr(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave R in ``a``, and the first columns of Q in ``b``, whose diagonal first holds the weights."""
    (weight,), rank = _reals("weight"), at_most(ORDER, WIDTH)
    blank = select(equal(_I, _J) & (rank <= _J), _ONE, 0)
    yield between(_I, 0, ORDER, between(_J, 0, COLUMNS, ir.Store(b.at(_I, _J), blank)))
    yield _householder(a, lambda found: ir.Store(b.at(_K, _K), found))
    steps = (
        ir.Let(weight, b.at(_K, _K)),
        ir.Store(b.at(_K, _K), _ONE),
        ir.If(unequal(weight, 0), (_reflect(a, b, weight, _K, COLUMNS),)),
    )
    yield between(_P, 0, rank, *[substitute(x, {_K: rank - 1 - _P}) for x in steps])
    yield _clear_below(a)


def _rotate(first: ir.Load, second: ir.Load, rotation: _Rotation) -> ir.Block:
    (x, y), (cosine, sine) = _reals("one", "other"), rotation
    turned = ir.Store(first, cosine * x - sine * y), ir.Store(second, sine * x + cosine * y)
    return ir.Let(x, first), ir.Let(y, second), *turned


def _rotate_rows(x: Matrices, start: ir.Operand, stop: ir.Operand, rotation: _Rotation) -> ir.For:
    return between(_J, start, stop, *_rotate(x.at(_P, _J), x.at(_Q, _J), rotation))


def _diagonalized(
    a: Matrices, block: list[ir.Var], rotation: _Rotation, *turn: ir.Statement
) -> ir.Block:
    """Find the rotation that makes a symmetric block of rows ``p`` and ``q`` diagonal, and ``turn``."""
    (top, corner, bottom), (cosine, sine) = block, rotation
    gap, tangent = _reals("gap", "tangent")
    span = absolute(gap) + sqrt(gap * gap + corner * corner + _NEGLIGIBLE)
    return (
        ir.Let(gap, (bottom - top) * 0.5),
        ir.Let(tangent, corner / with_sign(span, gap)),
        ir.Let(cosine, 1 / sqrt(1 + tangent * tangent)),
        ir.Let(sine, tangent * cosine),
        *turn,
        ir.Store(a.at(_P, _P), top - tangent * corner),
        ir.Store(a.at(_Q, _Q), bottom + tangent * corner),
        ir.Store(a.at(_P, _Q), _ZERO),
        ir.Store(a.at(_Q, _P), _ZERO),
    )


def _sweeps(a: Matrices, *step: ir.Statement) -> ir.Block:
    """Take a step on each pair of rows until what is off the diagonal is lost beside it."""
    goes_on, sweep = ir.Var("goes_on", ir.ValueType(BOOL)), ir.Var("sweep")
    off = a.at(_P, _Q) * a.at(_P, _Q) + a.at(_Q, _P) * a.at(_Q, _P)
    matters = off > absolute(a.at(_P, _P) * a.at(_Q, _Q)) * 2.0**-106 + 2**20 * _NEGLIGIBLE
    pair = ir.If(matters, (*step, ir.Assign(goes_on, like(goes_on, True))))
    body = (
        ir.Assign(goes_on, like(goes_on, False)),
        between(_P, 0, ORDER, between(_Q, _P + 1, ORDER, pair)),
        ir.Assign(sweep, sweep + 1),
    )
    return (
        ir.Declare(_LARGEST, like(_LARGEST, 0)),
        _each(_noted(a.at(_I, _J))),
        _scaling(),
        _each(ir.Store(a.at(_I, _J), a.at(_I, _J) * _SCALE)),
        ir.Declare(goes_on, from_bits(_LARGEST) < math.inf),
        ir.Declare(sweep, ir.Literal(0)),
        ir.While(goes_on & (sweep < _MOST_SWEEPS), body),
        between(_I, 0, ORDER, ir.Store(a.at(_I, _I), a.at(_I, _I) / _SCALE)),
    )


def _swap(first: ir.Load, second: ir.Load) -> ir.Block:
    (held,) = _reals("held")
    return ir.Let(held, first), ir.Store(first, second), ir.Store(second, held)


def _sort(a: Matrices, b: Matrices, falls: bool) -> ir.For:
    """Order the diagonal of ``a``, and the rows of ``b`` with it."""
    early, late = a.at(_P, _P), a.at(_Q, _Q)
    swaps = scoped(_swap(early, late)), between(_J, 0, COLUMNS, *_swap(b.at(_P, _J), b.at(_Q, _J)))
    pair = ir.If(early < late if falls else late < early, swaps)
    return between(_P, 0, ORDER, between(_Q, _P + 1, ORDER, pair))


def _spoiled(a: Matrices, b: Matrices) -> ir.For:
    vectors = between(_J, 0, COLUMNS, ir.Store(b.at(_I, _J), _NAN))
    return between(_I, 0, ORDER, ir.Store(a.at(_I, _I), _NAN), vectors)


def _identity(b: Matrices) -> ir.For:
    """Start the first square of ``b``, unless no vectors are wanted."""
    element = ir.Store(b.at(_I, _J), select(equal(_I, _J), _ONE, 0))
    return between(_I, 0, ORDER, between(_J, 0, at_most(ORDER, COLUMNS), element))


def eigh(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """From the lower triangle of ``a``, leave eigenvalues on its diagonal and vectors as rows of ``b``.

    As in LAPACK, a matrix that is not finite faults, unless it is so small as to need no iteration.
    """
    block, (cosine, sine) = _reals("top", "corner", "bottom"), _reals("cosine", "sine")
    mirror = [ir.Store(a.at(_J, row), a.at(row, _J)) for row in (_P, _Q)]
    rest = *_rotate(a.at(_P, _J), a.at(_Q, _J), (cosine, sine)), *mirror
    turn = (
        between(_J, 0, ORDER, ir.If(unequal(_J, _P) & unequal(_J, _Q), rest)),
        _rotate_rows(b, 0, COLUMNS, (cosine, sine)),
    )
    start = map(ir.Let, block, (a.at(_P, _P), a.at(_P, _Q), a.at(_Q, _Q)))
    yield between(_I, 0, ORDER, between(_J, 0, _I, ir.Store(a.at(_J, _I), a.at(_I, _J))))
    yield _identity(b)
    yield from _sweeps(a, *start, *_diagonalized(a, block, [cosine, sine], *turn))
    yield _sort(a, b, falls=False)
    is_spoilt = ~(from_bits(_LARGEST) < math.inf) & (ORDER > 1)
    yield ir.If(any_lane(is_spoilt), (_spoiled(a, b), ir.If(ORDER > 2, (ir.Fault(),))))


def refuse_nan(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    check = ir.If(any_lane(unequal(a.at(_I, _J), a.at(_I, _J))), (ir.Fault(),))
    yield between(_I, 0, ORDER, between(_J, 0, WIDTH, check))


def svd(a: Matrices, b: Matrices) -> Iterator[ir.Statement]:
    """Leave the singular values on the diagonal of a square ``a``, and the vectors as rows of ``b``.

    The first square of ``b`` gets the right vectors. The rest is a basis, which turns into the left.
    Rotating from both sides keeps all of them orthogonal, whatever the rank is.
    """
    block, right = _reals("top", "corner", "bottom"), _reals("cosine", "sine")
    trace, skew, radius, c, s = _reals("trace", "skew", "radius", "even_cosine", "even_sine")
    left = _reals("left_cosine", "left_sine")
    (w, x), (y, z) = [[a.at(row, column) for column in (_P, _Q)] for row in (_P, _Q)]
    # A first rotation of the rows makes the block symmetric.
    symmetrize = (
        ir.Let(trace, w + z),
        ir.Let(skew, y - x),
        ir.Let(radius, trace * trace + skew * skew),
        ir.Let(c, select(radius > _NEGLIGIBLE, trace / sqrt(radius), 1)),
        ir.Let(s, select(radius > _NEGLIGIBLE, skew / sqrt(radius), 0)),
        *map(ir.Let, block, (c * w + s * y, c * x + s * z, c * z - s * x)),
    )
    turn = (
        *map(ir.Let, left, (c * right[0] + s * right[1], c * right[1] - s * right[0])),
        _rotate_rows(a, 0, ORDER, left),
        between(_I, 0, ORDER, *_rotate(a.at(_I, _P), a.at(_I, _Q), right)),
        _rotate_rows(b, 0, at_most(ORDER, COLUMNS), right),
        _rotate_rows(b, ORDER, COLUMNS, left),
    )
    value, entry = a.at(_I, _I), b.at(_I, _J)
    flip = between(_J, 0, at_most(ORDER, COLUMNS), ir.Store(entry, -entry))
    yield _identity(b)
    yield from _sweeps(a, *symmetrize, *_diagonalized(a, block, right, *turn))
    yield between(_I, 0, ORDER, ir.If(value < 0, (flip,)), ir.Store(value, absolute(value)))
    yield _sort(a, b, falls=True)
    yield ir.If(any_lane(~(from_bits(_LARGEST) < math.inf)), (_spoiled(a, b),))
