"""Bit manipulation of floats, and the constants and polynomials of each precision."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from importlib import resources
from math import inf, nan

from graphc.backends.ir.dtypes import DType, DTypeKind
from graphc.backends.ir.kernel.build import bitcast, equal, select
from graphc.backends.ir.kernel.nodes import Expression, literal, operation


@functools.cache
def table(name: str) -> dict[str, float | list[float]]:
    """Return a section of what ``tools/derive_constants.py`` wrote."""
    return json.loads(resources.files(__package__).joinpath("constants.json").read_bytes())[name]


class Constants:
    """The constants of an expression's precision, as attributes."""

    def __init__(self, model: Expression) -> None:
        self._values = table(model.type.dtype.name)

    def __getattr__(self, name: str) -> float:
        value = self._values[name]
        assert not isinstance(value, list)
        return value


def like(model: Expression, value: float) -> Expression:
    return literal(value, model.type)


def bits(x: Expression) -> Expression:
    return bitcast(x, DType.sized(DTypeKind.UNSIGNED, x.type.bits))


def from_bits(x: Expression) -> Expression:
    return bitcast(x, DType.sized(DTypeKind.FLOAT, x.type.bits))


def absolute(x: Expression) -> Expression:
    return operation("abs", x)


def with_sign(magnitude: Expression, model: Expression) -> Expression:
    """Copy the sign of ``model`` to a number whose own sign bit is clear."""
    return from_bits(bits(magnitude) | (bits(model) & Constants(model).MAGNITUDE + 1))


def clear_bits(x: Expression, mask: float) -> Expression:
    return from_bits(bits(x) & ~int(mask))


def high_half(x: Expression) -> Expression:
    """Keep the top half of the significand, so that the product of two such numbers is exact."""
    return clear_bits(x, Constants(x).LOW_HALF)


def sqrt(x: Expression) -> Expression:
    return operation("sqrt", x)


def hypot(a: Expression, b: Expression) -> Expression:
    x, y = absolute(a), absolute(b)
    large, ratio = select(x > y, x, y), select(x > y, y, x) / select(x > y, x, y)
    usual = select(equal(x + y, 0), 0, large * sqrt(1 + ratio * ratio))
    return select(equal(x, inf) | equal(y, inf), inf, usual)


def signbit(x: Expression) -> Expression:
    return bits(x) > Constants(x).MAGNITUDE


def nextafter(x: Expression, target: Expression) -> Expression:
    step = from_bits(select((x < target) ^ (x < 0), bits(x) + 1, bits(x) - 1))
    moved = select(equal(x, 0), with_sign(from_bits(bits(like(x, 0)) + 1), target), step)
    return select((x < target) | (x > target), moved, select(equal(x, target), target, nan))


_LONG_POLYNOMIAL = 8


def _horner(coefficients: Sequence[float], x: Expression) -> Expression:
    *lower, highest = coefficients
    return functools.reduce(lambda inner, c: c + x * inner, reversed(lower), like(x, highest))


def polynomial(name: str, x: Expression) -> Expression:
    """Evaluate a stored polynomial. A long one runs as two Horner chains, to halve the latency."""
    coefficients = table(x.type.dtype.name)[f"P_{name}"]
    assert isinstance(coefficients, list)
    if len(coefficients) < _LONG_POLYNOMIAL:
        return _horner(coefficients, x)
    square = x * x
    odd, even = (_horner(coefficients[start::2], square) for start in (1, 2))
    return coefficients[0] + x * (odd + x * even)
