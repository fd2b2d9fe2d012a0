"""Functions that overflow or underflow, each with its logarithm for where it does."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from graphc import scalar
from graphc.opt.log_domain import scalar_op_of
from graphc.scalar import tails
from graphc.scalar.dtypes import float_limits
from graphc.scalar.op import like
from graphc.scalar.operators import Operators as Value
from graphc.scalar.special import gamma_sign
from graphc.tensor import TensorVariable as Tensor, cast


class Tail(NamedTuple):
    """Where ``applies`` is true, the function is ``sign * exp(logarithm)``."""

    applies: Tensor
    logarithm: Value
    sign: Value | int = 1


def is_small(x: Tensor) -> Tensor:
    """Where ``x`` has underflowed, or is so small that a gradient that divides by it may overflow."""
    limits = float_limits(x.dtype)
    return abs(x) < limits.tiny / limits.eps


def is_large(x: Tensor) -> Tensor:
    """Where ``x`` has overflowed, or is so large that a gradient that divides by it may underflow."""
    limits = float_limits(x.dtype)
    return abs(x) > limits.max * limits.eps


def _is_inside(x: Tensor, limit: Tensor | float = math.inf) -> Tensor:
    return (x > 0) & (x < limit)


def _hyperbolic(y: Tensor, x: Tensor) -> Tail:
    return Tail(
        is_large(y) & (abs(x) > 20), abs(x) - like(x, math.log(2)), scalar.switch(y < 0, -1, 1)
    )


def _gamma(y: Tensor, x: Tensor) -> Tail:
    return Tail(is_large(y) | is_small(y), scalar.gammaln(x), gamma_sign(x))


def _erfc(y: Tensor, x: Tensor) -> Tail:
    return Tail(is_small(y), scalar.log_ndtr(x * like(x, -math.sqrt(2))) + like(x, math.log(2)))


def _first_kind(y: Tensor, v: Tensor, x: Tensor, is_scaled: bool = False) -> Tail:
    # A negative order differs from the positive one by a multiple of kv, unless it is whole.
    is_even = (v >= 0) | scalar.eq(v, scalar.floor(v)) | (abs(x) > -2 * v + 40)
    applies = (is_large(y) | is_small(y)) & _is_inside(abs(x)) & is_even
    logarithm = tails.log_iv(scalar.switch(v < 0, -v, v), abs(x))
    sign = scalar.switch((x < 0) & scalar.eq(v % 2, 1), -1, 1)
    return Tail(applies, logarithm - abs(x) if is_scaled else logarithm, sign)


def _second_kind(y: Tensor, v: Tensor, x: Tensor, is_scaled: bool = False) -> Tail:
    logarithm = tails.log_kv(abs(v), x)
    applies = (is_large(y) | is_small(y)) & _is_inside(x)
    return Tail(applies, logarithm + x if is_scaled else logarithm)


def _lower_beta(y: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tail:
    return Tail(is_small(y) & _is_inside(x, a / (a + b)), tails.log_betainc(a, b, x))


_TAILS: dict[object, Callable[..., Tail]] = {
    scalar.softplus: lambda y, x: Tail(is_small(y) & (x < -40), x),
    scalar.expm1: lambda y, x: Tail(is_large(y) & (x > 40), x),
    scalar.cosh: _hyperbolic,
    scalar.sinh: _hyperbolic,
    scalar.erfc: _erfc,
    scalar.gamma: _gamma,
}
_TAILS_IN_DOUBLES: dict[object, Callable[..., Tail]] = {
    scalar.i0: lambda y, x: _first_kind(y, x.zeros_like(), x),
    scalar.i1: lambda y, x: _first_kind(y, x.ones_like(), x),
    scalar.iv: _first_kind,
    scalar.ive: lambda y, v, x: _first_kind(y, v, x, is_scaled=True),
    scalar.kv: _second_kind,
    scalar.kve: lambda y, v, x: _second_kind(y, v, x, is_scaled=True),
    scalar.gammainc: lambda y, a, x: Tail(is_small(y) & _is_inside(x, a), tails.log_gammainc(a, x)),
    scalar.gammaincc: lambda y, a, x: Tail(
        is_small(y) & _is_inside(x - a - 20), tails.log_gammaincc(a, x)
    ),
    scalar.betainc: _lower_beta,
    scalar.betaincc: lambda y, a, b, x: _lower_beta(y, b, a, 1 - x),
}
NEVER_OVERFLOW = frozenset(
    {
        scalar.softplus,
        scalar.erfc,
        scalar.gammainc,
        scalar.gammaincc,
        scalar.betainc,
        scalar.betaincc,
    }
)


def tail_of(y: Tensor, dtype: str) -> Tail | None:
    """Return the far tail of the function that computes ``y``, in ``dtype``, if it has one."""
    op = scalar_op_of(y)
    if y.owner is None or not (formula := _TAILS.get(op) or _TAILS_IN_DOUBLES.get(op)):
        return None
    tail = formula(y, *[cast(x, dtype if op in _TAILS else "float64") for x in y.owner.inputs])
    return Tail(tail.applies, cast(tail.logarithm, dtype), cast(tail.sign, dtype))
