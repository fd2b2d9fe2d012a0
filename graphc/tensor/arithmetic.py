"""Elementwise functions that are composed of the scalar primitives."""

from __future__ import annotations

import functools
import math
from typing import Any

from graphc import scalar
from graphc.scalar.dtypes import discrete_dtypes, to_float
from graphc.scalar.op import like
from graphc.scalar.special import is_pole, log_beta
from graphc.tensor.elemwise import cast
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype, weak_cast


def as_float(*operands: Any) -> list[Any]:
    """Convert operands to the one floating-point dtype that holds them all."""
    tensors = in_common_dtype([as_tensor_variable(x) for x in operands])
    return [weak_cast(x, to_float(x.dtype)) for x in tensors]


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """Limit ``x`` to a range, which ``None`` leaves open. At a bound, the gradient goes to ``x``."""
    x = as_tensor_variable(x)
    capped = x if max is None else scalar.switch(x > max, max, x)
    return capped if min is None else scalar.switch(x < min, min, capped)


def round(a: Any, mode: str | int | None = None, decimals: int = 0) -> Any:
    """Round to whole numbers; ``mode`` is ``"half_to_even"`` or ``"half_away_from_zero"``.

    As in NumPy, a number in its place says how many ``decimals`` to keep.
    """
    if isinstance(mode, int):
        return round(a, decimals=mode)
    if mode not in (None, "half_to_even", "half_away_from_zero"):
        raise ValueError(f"the mode is 'half_to_even' or 'half_away_from_zero', got {mode!r}")
    x, whole = as_tensor_variable(a), scalar.SCALAR_OPS[f"round_{mode or 'half_to_even'}"]
    if decimals == 0 or (decimals > 0 and x.dtype in discrete_dtypes):
        return whole(x)
    wide = cast(x, "float64" if x.dtype in discrete_dtypes else scalar.upcast(x.dtype, "float32"))
    scale = like(wide, 10.0 ** abs(decimals))
    return cast(
        whole(wide * scale) / scale if decimals > 0 else whole(wide / scale) * scale, x.dtype
    )


def iround(a: Any, mode: str | None = None) -> Any:
    """``round``, as int64."""
    return cast(round(a, mode), "int64")


def ceil_intdiv(a: Any, b: Any) -> Any:
    """``a / b``, rounded up."""
    a = as_tensor_variable(a)
    return a // b + scalar.neq(a % b, 0)


def divmod(x: Any, y: Any) -> tuple[Any, Any]:
    """``x // y`` and ``x % y``."""
    return as_tensor_variable(x).__divmod__(y)


def deg2rad(x: Any) -> Any:
    """Degrees as radians."""
    (x,) = as_float(x)
    return x * like(x, math.pi / 180)


def rad2deg(x: Any) -> Any:
    """Radians as degrees."""
    (x,) = as_float(x)
    return x * like(x, 180 / math.pi)


def complex_from_polar(modulus: Any, angle: Any) -> Any:
    """The complex numbers of these magnitudes and angles."""
    modulus, angle = as_float(modulus, angle)
    return scalar.complex(modulus * scalar.cos(angle), modulus * scalar.sin(angle))


def largest(*operands: Any) -> Any:
    """The elementwise maximum of all the operands."""
    return functools.reduce(scalar.maximum, map(as_tensor_variable, operands))


def smallest(*operands: Any) -> Any:
    """The elementwise minimum of all the operands."""
    return functools.reduce(scalar.minimum, map(as_tensor_variable, operands))


def isfinite(x: Any) -> Any:
    """Where an element is neither nan nor infinite."""
    x = as_tensor_variable(x)
    return ~(scalar.isnan(x) | scalar.isinf(x))


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Where ``abs(a - b) <= atol + rtol * abs(b)``, or both are the same infinity."""
    a, b = as_float(a, b)
    near = (abs(a - b) <= atol + rtol * abs(b)) & isfinite(a) & isfinite(b)
    close = near | scalar.eq(a, b)
    return close | (scalar.isnan(a) & scalar.isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Whether ``isclose`` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: TensorLike, a2: TensorLike) -> TensorVariable:
    """Whether two tensors have the same shape and elements."""
    a, b = as_tensor_variable(a1), as_tensor_variable(a2)
    if a.ndim != b.ndim:
        return as_tensor_variable(False)
    count = scalar.minimum(a.size, b.size)
    return scalar.eq(a.shape, b.shape).all() & scalar.eq(a.ravel()[:count], b.ravel()[:count]).all()


def logaddexp(a: Any, b: Any) -> Any:
    """``log(exp(a) + exp(b))``, without overflow."""
    a, b = as_float(a, b)
    high, low = scalar.switch(a > b, a, b), scalar.switch(a > b, b, a)
    return high + scalar.softplus(scalar.switch(scalar.isinf(a) & scalar.eq(a, b), 0, low - high))


def betaln(a: Any, b: Any) -> Any:
    """The logarithm of the beta function's magnitude."""
    p, q = as_float(a, b)
    low, high = scalar.switch(p < q, p, q), scalar.switch(p < q, q, p)
    # A pole above and one below the line cancel, by reflection.
    cancels = is_pole(low) & is_pole(low + high)
    finite = log_beta(scalar.switch(cancels, 1 - low - high, low), high)
    return scalar.switch(is_pole(high), like(high, math.inf), finite)


def gammal(k: Any, x: Any) -> Any:
    """The lower incomplete gamma function, not regularised."""
    k, x = as_float(k, x)
    return scalar.gammainc(k, x) * scalar.gamma(k)


def gammau(k: Any, x: Any) -> Any:
    """The upper incomplete gamma function, not regularised."""
    k, x = as_float(k, x)
    return scalar.gammaincc(k, x) * scalar.gamma(k)


def chi2sf(x: Any, k: Any) -> Any:
    """The chance that a chi-squared variable with ``k`` degrees of freedom exceeds ``x``."""
    x, k = as_float(x, k)
    return cast(scalar.gammaincc(k / 2, scalar.maximum(x, 0) / 2), "float64")


def xlogy0(x: Any, y: Any) -> Any:
    """``x * log(y)``, but 0 where ``x`` is 0."""
    x, y = as_float(x, y)
    # Only a logarithm that is not finite is left out, so the slope in x holds at 0 too.
    return x * scalar.log(scalar.switch(scalar.eq(x, 0) & ~((y > 0) & (y < math.inf)), 1, y))


def xlogx(x: Any) -> Any:
    return xlogy0(x, x)
