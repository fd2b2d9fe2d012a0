"""Turning what users pass into arrays of the dtype that a variable needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.config import config
from graphc.graph import Variable


def to_array(value: Any, dtype: np.dtype, allow_downcast: bool | None) -> np.ndarray:
    """Convert a value to ``dtype``, refusing to lose information unless ``allow_downcast``.

    An array is judged by its dtype, and Python numbers by their values. With ``allow_downcast``
    left at ``None``, Python floats may also be rounded to ``config.floatX``.
    """
    if isinstance(value, Variable):
        raise TypeError(f"expected numbers, got the symbolic variable {value}")
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"expected numbers, got {type(value).__name__} of dtype {array.dtype}")
    if allow_downcast or np.can_cast(array.dtype, dtype):
        return np.asarray(array, dtype)
    if not isinstance(value, np.ndarray) and array.dtype.kind != "c":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        rounds = allow_downcast is None and array.dtype.kind == "f" and dtype == config.floatX
        if rounds or np.array_equal(converted, array, equal_nan=True):
            return converted
    raise TypeError(
        f"converting {array.dtype} to {dtype} may lose precision; convert the data yourself "
        f"with .astype('{dtype}'), or pass allow_input_downcast=True to function"
    )
