"""The supported dtypes, and Theano's rules for combining them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphc.bfloat import bfloat16, is_bfloat16
from graphc.config import config

int_dtypes = ["int8", "int16", "int32", "int64"]
uint_dtypes = ["uint8", "uint16", "uint32", "uint64"]
half_dtypes = ["float16", "bfloat16"]
float_dtypes = [*half_dtypes, "float32", "float64"]
complex_dtypes = ["complex64", "complex128"]
integer_dtypes = int_dtypes + uint_dtypes
discrete_dtypes = ["bool", *integer_dtypes]
continuous_dtypes = float_dtypes + complex_dtypes
all_dtypes = discrete_dtypes + continuous_dtypes

_NAMES: dict[Any, str] = {
    key: name for name in all_dtypes if name != "bfloat16" for key in (name, np.dtype(name))
}


def dtype_name(dtype: Any) -> str:
    """Return the name of a supported dtype; ``None`` and ``"floatX"`` mean ``config.floatX``."""
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    if dtype in _NAMES:
        return _NAMES[dtype]
    try:
        name = dtype if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype).name
        return bfloat16().name if name == "bfloat16" else _NAMES[name]
    except (KeyError, TypeError):
        raise TypeError(
            f"unsupported dtype {dtype!r}; use one of {', '.join(all_dtypes)}"
        ) from None


@functools.cache
def _common(*dtypes: str) -> str:
    """bfloat16 combines as float16 does, except with that, as neither holds the other."""
    stand_ins = ["float16" if dtype == "bfloat16" else dtype for dtype in dtypes]
    common = functools.reduce(np.promote_types, map(np.dtype, stand_ins)).name
    if common == "float16" and "bfloat16" in dtypes:
        return "float32" if "float16" in dtypes else "bfloat16"
    return common


def upcast(*dtypes: Any) -> str:
    """Return the smallest dtype that holds all the given ones."""
    return _common(*map(dtype_name, dtypes))


def to_float(*dtypes: str) -> str:
    """Like ``upcast``, but integers become the smallest of float32 and float64 that holds them."""
    common = upcast(*dtypes)
    return upcast(common, "float32") if common in discrete_dtypes else common


def kind_of(dtype: np.dtype) -> str:
    """Return NumPy's letter for a dtype's kind, which is ``"f"`` for bfloat16 too."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def float_limits(dtype: DTypeLike) -> np.finfo:
    """Like ``np.finfo``, which refuses bfloat16."""
    if not is_bfloat16(dtype := np.dtype(dtype)):
        return np.finfo(dtype)  # type: ignore[arg-type]
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def computed_in(dtype: str) -> str:
    """Return the dtype of the arithmetic on a dtype, which for half precision is float32."""
    return "float32" if dtype in half_dtypes else dtype


def real_part(dtype: str) -> str:
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def literal(value: Any) -> np.ndarray:
    """Convert a value to an array, giving a Python number the narrowest dtype that holds it."""
    if isinstance(value, (bool, np.generic, np.ndarray)):
        return np.asarray(value)
    if isinstance(value, int):
        for dtype in (*int_dtypes, "uint64"):
            if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                return np.asarray(value, dtype)
        raise OverflowError(f"the integer {value} does not fit in 64 bits")
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            if config.floatX != "float64":
                return np.asarray(value, config.floatX)
            single = np.asarray(value, "float32")
        return single if float(single) == value else np.asarray(value)
    return np.asarray(value)


def gradient_dtype(dtype: str) -> str:
    """Return the dtype of the gradient for a variable of this dtype."""
    return config.floatX if dtype in discrete_dtypes else dtype
