"""NumPy's elementwise functions that Theano lacks, composed of the scalar primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from graphc import scalar
from graphc.scalar.dtypes import complex_dtypes, discrete_dtypes, float_limits
from graphc.scalar.op import like
from graphc.tensor.arithmetic import as_float, logaddexp
from graphc.tensor.elemwise import cast
from graphc.tensor.indexing.sorting import nonzero
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]


def where(
    condition: TensorLike, x: TensorLike | None = None, y: TensorLike | None = None
) -> TensorVariable | tuple[TensorVariable, ...]:
    """``x`` where the condition holds and ``y`` elsewhere; with neither, ``nonzero(condition)``."""
    if (x is None) != (y is None):
        raise ValueError("where takes both x and y, or neither")
    return nonzero(condition) if x is None else scalar.switch(as_tensor_variable(condition), x, y)


def select(
    condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0
) -> TensorVariable:
    """For each element, the choice of the first condition that holds."""
    pairs = reversed(list(zip(condlist, choicelist, strict=True)))
    start = as_tensor_variable(default)
    return functools.reduce(lambda rest, pair: scalar.switch(*pair, rest), pairs, start)


def logical_and(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """Where neither is zero."""
    return cast(x1, "bool") & cast(x2, "bool")


def logical_or(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """Where either is not zero."""
    return cast(x1, "bool") | cast(x2, "bool")


def logical_xor(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """Where just one is zero."""
    return cast(x1, "bool") ^ cast(x2, "bool")


def logical_not(x: TensorLike) -> TensorVariable:
    """Where an element is zero."""
    return ~cast(x, "bool")


def isposinf(x: TensorLike) -> TensorVariable:
    """Where an element is inf."""
    return scalar.eq(as_tensor_variable(x), math.inf)


def isneginf(x: TensorLike) -> TensorVariable:
    """Where an element is -inf."""
    return scalar.eq(as_tensor_variable(x), -math.inf)


def nan_to_num(
    x: TensorLike,
    nan: TensorLike = 0.0,
    posinf: TensorLike | None = None,
    neginf: TensorLike | None = None,
) -> TensorVariable:
    """Replace nan, and infinities, by default with the dtype's largest numbers."""
    values = as_tensor_variable(x)
    if values.dtype in discrete_dtypes:
        return values
    if values.dtype in complex_dtypes:
        return scalar.complex(
            *[nan_to_num(v, nan, posinf, neginf) for v in (values.real, values.imag)]
        )
    largest = float_limits(values.dtype).max
    fills = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    places = scalar.isnan(values), isposinf(values), isneginf(values)
    return select(places, [cast(fill, values.dtype) for fill in fills], values)


def copysign(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """The magnitude of the first with the sign of the second."""
    size, sign = as_float(x1, x2)
    return scalar.switch(scalar.signbit(size) ^ scalar.signbit(sign), -size, size)


def fmax(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """The larger of the two, where a nan loses."""
    a, b = as_tensor_variable(x1), as_tensor_variable(x2)
    return scalar.switch((a >= b) | scalar.isnan(b), a, b)


def fmin(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """The smaller of the two, where a nan loses."""
    a, b = as_tensor_variable(x1), as_tensor_variable(x2)
    return scalar.switch((a <= b) | scalar.isnan(b), a, b)


def fmod(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """The remainder that has the sign of the dividend."""
    a, b = as_tensor_variable(x1), as_tensor_variable(x2)
    return scalar.switch(a < 0, a % -abs(b), a % abs(b))


def heaviside(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """0 below 0, 1 above it, and ``x2`` at it."""
    x, middle = as_float(x1, x2)
    return select([x < 0, x > 0, scalar.eq(x, 0)], [0, 1, middle], like(x, math.nan))


def cbrt(x: TensorLike) -> TensorVariable:
    """The real cube root."""
    (value,) = as_float(x)
    root = copysign(abs(value) ** like(value, 1 / 3), value)
    # A third is not exact, so one step of Newton's method follows.
    is_limit = scalar.eq(root, 0) | scalar.isinf(root)
    return scalar.switch(is_limit, root, root + (value / root / root - root) / 3)


def sinc(x: TensorLike) -> TensorVariable:
    """``sin(pi x) / (pi x)``. Near 0 it is a series, as the quotient's derivatives cancel."""
    (value,) = as_float(x)
    angle = value * like(value, math.pi)
    series = functools.reduce(
        lambda total, c: like(value, c) + scalar.sqr(angle) * total, _SINC_SERIES[::-1], 0 * value
    )
    return scalar.switch(abs(angle) < 0.25, series, scalar.sin(angle) / angle)


def logaddexp2(x1: TensorLike, x2: TensorLike) -> TensorVariable:
    """``log2(2**x1 + 2**x2)``, without overflow."""
    a, b = as_float(x1, x2)
    scale = like(a, math.log(2))
    return logaddexp(a * scale, b * scale) / scale
