"""The circular functions and their inverses."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from graphc.backends.ir.dtypes import INDEX, INT64, UINT64, DType, DTypeKind
from graphc.backends.ir.kernel.build import at_most, bitcast, convert, equal, load, select, unequal
from graphc.backends.ir.kernel.nodes import Expression, Pointer, Space
from graphc.backends.maths.floats import (
    Constants,
    absolute,
    bits,
    from_bits,
    like,
    polynomial,
    sqrt,
    table,
    with_sign,
)
from graphc.backends.maths.integers import mul_hi
from graphc.backends.maths.rounding import unpack
from graphc.backends.maths.subroutines import Formula, slow_path, subroutine

Reduction = tuple[Expression, Expression]
"""An angle within pi / 4 of 0, and an integer whose low two bits are the quadrant."""


def _cody_waite(x: Expression) -> Reduction:
    """Reduce a moderate angle by subtracting pi / 2 in parts, whose products are exact but the last."""
    c = Constants(x)
    rounded = x * c.TWO_OVER_PI + c.ROUNDER
    n = rounded - c.ROUNDER
    head = (x - n * c.HALF_PI_0) - n * c.HALF_PI_1
    rough = head - n * c.HALF_PI_2
    tail = (((head - rough) - n * c.HALF_PI_2) - n * c.HALF_PI_3) - n * c.HALF_PI_4
    return rough + tail, bits(rounded)


def _words(name: str) -> tuple[int, ...]:
    words = table("uint64")[name]
    assert isinstance(words, list)
    return tuple(map(int, words))


def _mul_128_by_64(high: Expression, low: Expression, factor: Expression) -> Reduction:
    """Return the top 128 bits of ``(high, low) * factor``."""
    spill = mul_hi(low, factor)
    middle = high * factor + spill
    return mul_hi(high, factor) + select(middle < spill, like(low, 1), 0), middle


def _payne_hanek(x: Expression) -> Reduction:
    """Reduce a huge angle by multiplying with the 192 bits of 2 / pi that matter."""
    c, dtype = Constants(x), x.type.dtype
    significand, exponent = unpack(select(absolute(x) >= 1, absolute(x), 1))
    digits = Pointer("two_over_pi", UINT64, Space.CONSTANT, table=_words("TWO_OVER_PI"))
    start = exponent + (62 - c.BIAS - c.MANTISSA)  # the table begins with a word of zeros
    place, shift = convert(start >> 6, INDEX), start & 63
    words = [load(digits, place + k) for k in range(4)]
    window = [(a << shift) | (b >> 1 >> (63 - shift)) for a, b in itertools.pairwise(words)]
    top, low = _mul_128_by_64(window[1], window[2], significand)
    top += window[0] * significand
    fraction = bitcast(top << 2, INT64) >> 2
    sign, quarter_pi = bits(fraction >> 63), like(top, *_words("QUARTER_PI"))
    lead, trail = _mul_128_by_64(bits(fraction) ^ sign, low ^ sign, quarter_pi)
    size = (convert(lead, dtype) + convert(trail, dtype) * 2.0**-64) * 2.0**-61
    quadrant = convert((top >> 62) - sign, DType.sized(DTypeKind.UNSIGNED, x.type.bits))
    angle = select(unequal(sign, 0) ^ (x < 0), -size, size)
    return angle + (x - x), select(x < 0, 0 - quadrant, quadrant)


def _sine_and_cosine(angle: Expression) -> tuple[Expression, Expression]:
    z = angle * angle
    return angle + angle * z * polynomial("SIN", z), 1 + z * (z * polynomial("COS", z) - 0.5)


def _sine(angle: Expression, quadrant: Expression) -> Expression:
    sine, cosine = _sine_and_cosine(angle)
    unsigned = select(unequal(quadrant & 1, 0), cosine, sine)
    return from_bits(bits(unsigned) ^ ((quadrant & 2) << (angle.type.bits - 2)))


def _cosine(angle: Expression, quadrant: Expression) -> Expression:
    return _sine(angle, quadrant + 1)


def _tangent(angle: Expression, quadrant: Expression) -> Expression:
    (sine, cosine), is_odd = _sine_and_cosine(angle), unequal(quadrant & 1, 0)
    return select(is_odd, cosine, sine) / select(is_odd, -sine, cosine)


def _periodic(of_reduced: Callable[[Expression, Expression], Expression]) -> Formula:
    def far(x: Expression) -> Expression:
        return of_reduced(*_payne_hanek(x))

    far.__name__ = f"far{of_reduced.__name__}"
    or_far = slow_path(lambda x: absolute(x) > Constants(x).TRIG_LIMIT)(far)
    return lambda x: or_far(of_reduced(*_cody_waite(x)), x)


_any_sine, _any_cosine, _any_tangent = map(_periodic, (_sine, _cosine, _tangent))


@subroutine
def sin(x: Expression) -> Expression:
    return select(equal(x, 0), x, _any_sine(x))


@subroutine
def cos(x: Expression) -> Expression:
    return _any_cosine(x)


@subroutine
def tan(x: Expression) -> Expression:
    return select(equal(x, 0), x, _any_tangent(x))


def _small_arctan(t: Expression) -> Expression:
    """Return ``arctan(t)`` for ``0 <= t <= 1``."""
    z = t * t
    return t + t * z * polynomial("ARCTAN", z)


@subroutine
def arctan2(y: Expression, x: Expression) -> Expression:
    rise, run = absolute(y), absolute(x)
    is_steep = rise > run
    ratio = select(is_steep, run, rise) / select(is_steep, rise, run)
    angle = _small_arctan(select(equal(rise, run), select(rise > 0, like(x, 1), 0), ratio))
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return with_sign(select(with_sign(like(x, 1), x) < 0, math.pi - angle, angle), y)


@subroutine
def arctan(x: Expression) -> Expression:
    size = absolute(x)
    angle = _small_arctan(at_most(size, 1 / size))
    return with_sign(select(size > 1, math.pi / 2 - angle, angle), x)


@subroutine
def arcsin(x: Expression) -> Expression:
    return arctan2(x, sqrt((1 - x) * (1 + x)))


@subroutine
def arccos(x: Expression) -> Expression:
    return arctan2(sqrt((1 - x) * (1 + x)), x)
