"""Integer arithmetic with NumPy's meaning.

Nothing divides by 0, or the lowest number by -1: the hardware would trap.
"""

from __future__ import annotations

from graphc.backends.ir.kernel.build import bitcast, equal, select, unequal
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.floats import bits, like
from graphc.backends.maths.subroutines import subroutine, while_loop

_LOW_WORD = 0xFFFFFFFF


def _divisor(b: Expression) -> Expression:
    return select(equal(b, 0) | equal(b, -1) if b.type.dtype.is_signed else equal(b, 0), 1, b)


def _rounded_up(rest: Expression, b: Expression) -> Expression:
    """Say whether a truncating division with this remainder gave more than the floor."""
    return unequal(rest, 0) & ((rest ^ b) < 0)


@subroutine
def quotient(a: Expression, b: Expression) -> Expression:
    divisor = _divisor(b)
    whole = a / divisor
    if a.type.dtype.is_signed:
        whole = select(_rounded_up(a - whole * divisor, b), whole - 1, whole)
    return select(equal(divisor, b), whole, a * b)


@subroutine
def remainder(a: Expression, b: Expression) -> Expression:
    rest = a % _divisor(b)
    return select(_rounded_up(rest, b), rest + b, rest) if a.type.dtype.is_signed else rest


@while_loop(lambda result, square, rest: unequal(rest, 0))
def _by_squaring(result: Expression, square: Expression, rest: Expression) -> list[Expression]:
    return [select(unequal(rest & 1, 0), result * square, result), square * square, rest >> 1]


@subroutine
def int_power(base: Expression, exponent: Expression) -> Expression:
    """Exponentiation by squaring. A negative exponent gives the true result, truncated."""
    if not base.type.dtype.is_signed:
        return _by_squaring(like(base, 1), base, exponent)
    is_negative = exponent < 0
    power = _by_squaring(like(base, 1), base, select(is_negative, exponent & 1, exponent))
    return select(is_negative & unequal(base, 1) & unequal(base, -1), 0, power)


def shift_left(a: Expression, b: Expression) -> Expression:
    return select(bits(b) < a.type.bits, bitcast(bits(a) << bits(b), a.type.dtype), 0)


def shift_right(a: Expression, b: Expression) -> Expression:
    if not a.type.dtype.is_signed:
        return select(b < a.type.bits, a >> b, 0)
    return a >> select(bits(b) < a.type.bits, b, a.type.bits - 1)


@subroutine
def mul_hi(a: Expression, b: Expression) -> Expression:
    """Return the high 64 bits of the product of two uint64."""
    a_low, a_high, b_low, b_high = a & _LOW_WORD, a >> 32, b & _LOW_WORD, b >> 32
    cross = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (cross >> 32) + (a_low * b_high + (cross & _LOW_WORD) >> 32)


@subroutine
def philox(key: Expression, call: Expression, position: Expression) -> Expression:
    """The first two words of Philox4x32-10, as in ``scalar/philox.py``."""
    c0, c1, c2, c3 = position & _LOW_WORD, position >> 32, call & _LOW_WORD, call >> 32
    k0, k1 = key & _LOW_WORD, key >> 32
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & _LOW_WORD, (p0 >> 32) ^ c3 ^ k1, p0 & _LOW_WORD
        k0, k1 = (k0 + 0x9E3779B9) & _LOW_WORD, (k1 + 0xBB67AE85) & _LOW_WORD
    return c1 << 32 | c0
