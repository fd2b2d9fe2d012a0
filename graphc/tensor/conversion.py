"""Turning what users pass into arrays of the dtype that a variable needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.config import config
from graphc.dlpack import from_dlpack
from graphc.graph import Variable
from graphc.scalar.dtypes import kind_of

_MAX_DIMENSIONS = 64


def _has_masked_entries(value: object, depth: int = 0) -> bool:
    if not isinstance(value, (list, tuple)):
        return getattr(value, "_mask", None) is not None and bool(np.ma.is_masked(value))
    # NumPy refuses what is nested deeper, such as a list that holds itself.
    if depth > _MAX_DIMENSIONS or set(map(type, value)) <= {float, int}:
        return False
    return any(_has_masked_entries(item, depth + 1) for item in value)


def refuse_masked(value: object) -> None:
    """Raise ``TypeError`` for masked entries, also in lists, as a conversion would unmask them."""
    if _has_masked_entries(value):
        raise TypeError("a masked array has masked entries; fill them first, with .filled(value)")


def as_numbers(value: Any) -> np.ndarray:
    """Return a plain array of the numbers that a value holds, or say why it holds none."""
    if isinstance(value, Variable):
        raise TypeError(
            f"expected numbers, got the symbolic variable {value}; "
            "pass an array, or for a shared variable its get_value()"
        )
    refuse_masked(value)
    # A tensor of PyTorch's has `__array__` too, which refuses bfloat16.
    is_bfloat16 = str(getattr(value, "dtype", "")).endswith(".bfloat16")
    if hasattr(value, "__dlpack__") and (is_bfloat16 or not hasattr(value, "__array__")):
        return from_dlpack(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"the nested lists are ragged: {error}") from None
    if kind_of(array.dtype) not in "biufc":
        raise TypeError(f"expected numbers, got {type(value).__name__} of dtype {array.dtype}")
    return array


def to_array(value: Any, dtype: np.dtype, allow_downcast: bool | None) -> np.ndarray:
    """Convert a value to ``dtype``, refusing to lose information unless ``allow_downcast``.

    An array is judged by its dtype, and Python numbers by their values. With ``allow_downcast``
    left at ``None``, Python floats may also be rounded to ``config.floatX``.
    """
    array = as_numbers(value)
    if allow_downcast or np.can_cast(array.dtype, dtype):
        return np.asarray(array, dtype)
    if not isinstance(value, np.ndarray) and array.dtype.kind != "c":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        is_python = isinstance(value, (float, list, tuple)) and kind_of(array.dtype) == "f"
        rounds = allow_downcast is None and is_python and dtype == config.floatX
        if rounds or np.array_equal(converted, array, equal_nan=True):
            return converted
    raise TypeError(
        f"converting {array.dtype} to {dtype} may lose precision; convert the data yourself "
        f"with .astype('{dtype}'), or pass allow_input_downcast=True to function"
    )
