"""The steps of dot products and compensated sums."""

from __future__ import annotations

from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.maths.subroutines import subroutine


@subroutine
def add_product(total: Expression, a: Expression, b: Expression) -> Expression:
    """Return ``total + a * b``, as one fused multiply-add where the processor has it."""
    return total + a * b


@subroutine
def rounding_error(a: Expression, b: Expression) -> Expression:
    """Return the rounding error of ``a + b``, by Knuth's two-sum."""
    rounded = a + b
    share = rounded - a
    return (a - (rounded - share)) + (b - share)
