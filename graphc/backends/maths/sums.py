"""Steps of a sum that is more accurate than its terms' own arithmetic."""

from __future__ import annotations

from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.subroutines import subroutine


@subroutine
def add_product(total: Expression, a: Expression, b: Expression) -> Expression:
    """It rounds once where the processor can."""
    return total + a * b


@subroutine
def rounding_error(a: Expression, b: Expression) -> Expression:
    """What ``a + b`` loses, by Knuth's two-sum."""
    rounded = a + b
    share = rounded - a
    return (a - (rounded - share)) + (b - share)
