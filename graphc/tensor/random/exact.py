"""Events and whole numbers from random words, with no bias that a sample could show."""

from __future__ import annotations

import numpy as np

from graphc import scalar
from graphc.tensor.elemwise import cast
from graphc.tensor.variable import TensorVariable

NARROW = 1 << 32
"""Up to this span, a word's remainder is off by less than one part in so many."""

_HALF, _LOW_HALF = np.uint8(32), np.uint64(0xFFFFFFFF)


def is_within(word: TensorVariable, chance: TensorVariable) -> TensorVariable:
    """True with a float32 chance. That may be far finer than a float32 draw, so integers compare."""
    chance = cast(chance, "float32")
    limit = scalar.switch(chance > 0, scalar.minimum(chance, 1), 0) * np.float32(2.0**62)
    return cast(word >> np.uint8(2), "int64") < cast(limit, "int64")


def _high_product(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    """The upper 64 bits of a product of two words."""
    (a1, a0), (b1, b0) = ((x >> _HALF, x & _LOW_HALF) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> _HALF)
    return a1 * b1 + (middle >> _HALF) + (a0 * b1 + (middle & _LOW_HALF) >> _HALF)


def below(
    span: TensorVariable, word: TensorVariable, high: TensorVariable, low: TensorVariable
) -> TensorVariable:
    """A whole number below ``span``, for which 0 stands for 2^64.

    It is the word's remainder, unless the word lies in the last, incomplete, run of ``span``
    numbers. Then it is ``span`` times the fraction whose 128 bits are ``high`` and ``low``.
    """
    remainder = word % span
    is_complete = word - remainder <= -span
    fraction = span * high
    carry = fraction + _high_product(span, low) < fraction
    scaled = _high_product(span, high) + cast(carry, "uint64")
    return scalar.switch(scalar.eq(span, 0), word, scalar.switch(is_complete, remainder, scaled))
