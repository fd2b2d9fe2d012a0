"""Rounding, remainders and floored quotients. All are exact."""

from __future__ import annotations

from math import inf, nan

from graphc.backends.ir.dtypes import FLOAT32, INT64, UINT32, UINT64, DType, DTypeKind
from graphc.backends.ir.kernel.build import (
    at_least,
    at_most,
    bitcast,
    convert,
    equal,
    select,
    unequal,
)
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.floats import Constants, absolute, bits, from_bits, like, with_sign
from graphc.backends.maths.subroutines import outlined, subroutine, while_loop

_SMALLEST_NORMAL_HALF, _OVERFLOWS_HALF = 2.0**-14, 65520.0
_QUIET_BIT = 1 << 22


@subroutine
def nearest(x: Expression) -> Expression:
    """Round to the nearest integer, ties to even."""
    size, grid = absolute(x), 2.0 ** Constants(x).MANTISSA
    return select(size < grid, with_sign((size + grid) - grid, x), x)


@subroutine
def floor(x: Expression) -> Expression:
    whole = nearest(x)
    return select(whole > x, whole - 1, whole)


def ceil(x: Expression) -> Expression:
    return -floor(-x)


def trunc(x: Expression) -> Expression:
    return with_sign(floor(absolute(x)), x)


@subroutine
def round_half_away(x: Expression) -> Expression:
    size = absolute(x)
    whole = floor(size)
    return with_sign(select(size - whole >= 0.5, whole + 1, whole), x)


@subroutine
def round_to_half(x: Expression) -> Expression:
    """Round to the nearest number that a float16 holds, keeping the dtype."""
    size = absolute(x)
    power = from_bits(bits(at_least(size, _SMALLEST_NORMAL_HALF)) & bits(like(x, inf)))
    grid = power * Constants(x).HALF_GRID
    return with_sign(select(size >= _OVERFLOWS_HALF, inf, (size + grid) - grid), x)


@subroutine
def round_to_bfloat16(x: Expression) -> Expression:
    """Round a float32 to the nearest one whose low 16 bits are 0, and ties to the even one."""
    word = bitcast(x, UINT32)
    nudged = select(equal(x, x), word + ((word >> 16) & 1) + 0x7FFF, word | _QUIET_BIT)
    return bitcast(nudged & 0xFFFF0000, FLOAT32)


def unpack(size: Expression) -> tuple[Expression, Expression]:
    """Return the significand and the biased exponent (1 for a subnormal) as uint64."""
    c, word = Constants(size), convert(bits(size), UINT64)
    exponent = at_least(word >> c.MANTISSA, 1)
    return word - ((exponent - 1) << c.MANTISSA), exponent


@while_loop(lambda rest, shift, divisor, room: shift > 0)
def _shifted_remainder(
    rest: Expression, shift: Expression, divisor: Expression, room: Expression
) -> list[Expression]:
    step = at_most(shift, room)
    return [(rest << step) % divisor, shift - step, divisor, room]


@outlined
def fmod(a: Expression, b: Expression) -> Expression:
    """The remainder that has the sign of ``a``, by long division of the significands."""
    c, size, modulus = Constants(a), absolute(a), absolute(b)
    divides = (size >= modulus) & (size < inf) & (modulus > 0)
    (top, high), (bottom, low) = (unpack(select(divides, x, 1)) for x in (size, modulus))
    rest = _shifted_remainder(top % bottom, high - low, bottom, like(top, 63 - c.MANTISSA))
    unit = from_bits(convert(low, DType.sized(DTypeKind.UNSIGNED, a.type.bits)) << c.MANTISSA)
    exact = convert(convert(rest, INT64), a.type.dtype) * 2.0**-c.MANTISSA * unit
    return select(divides, with_sign(exact, a), select(size < modulus, a, nan))


@subroutine
def floor_remainder(a: Expression, b: Expression) -> Expression:
    rest = fmod(a, b)
    return select(
        equal(rest, 0), with_sign(like(a, 0), b), select((rest < 0) ^ (b < 0), rest + b, rest)
    )


@subroutine
def floor_quotient(a: Expression, b: Expression) -> Expression:
    rest, plain = fmod(a, b), a / b
    rough = (a - rest) / b - select(unequal(rest, 0) & ((rest < 0) ^ (b < 0)), like(a, 1), 0)
    below = floor(rough)
    whole = select(rough - below > 0.5, below + 1, below)
    return select(equal(b, 0), plain, select(equal(rough, 0), with_sign(like(a, 0), plain), whole))
