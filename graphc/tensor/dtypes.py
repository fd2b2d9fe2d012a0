"""Questions about dtypes and conversions between them, under the Array API standard's names."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from graphc.config import config
from graphc.graph import Variable
from graphc.scalar.dtypes import discrete_dtypes, dtype_name, float_limits, upcast
from graphc.tensor.elemwise import cast
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


def _dtype_of(x: TensorVariable | DTypeLike) -> str:
    return dtype_name(x.dtype if isinstance(x, (TensorVariable, Variable, np.ndarray)) else x)


def asarray(obj: TensorLike, dtype: DTypeLike | None = None) -> TensorVariable:
    """Convert to a tensor. A Python integer becomes int64, and a float ``floatX``."""
    if dtype is None and type(obj) in (int, float):
        dtype = config.floatX if isinstance(obj, float) else np.asarray(obj).dtype
    if dtype is None:
        return as_tensor_variable(obj)
    is_number = isinstance(obj, (int, float))
    return cast(np.asarray(obj, dtype_name(dtype)) if is_number else obj, dtype)


def as_inexact(x: TensorLike) -> TensorVariable:
    """Integers become float64, as in a mean."""
    values = as_tensor_variable(x)
    return cast(values, "float64") if values.dtype in discrete_dtypes else values


def result_type(*arrays_and_dtypes: TensorVariable | DTypeLike | float) -> str:
    """The dtype of a sum of such operands."""
    operands = [
        as_tensor_variable(x) if isinstance(x, (int, float, complex)) else x
        for x in arrays_and_dtypes
    ]
    return upcast(*map(_dtype_of, operands))


def can_cast(from_: TensorVariable | DTypeLike, to: DTypeLike) -> bool:
    """Whether a conversion is safe, by NumPy's rules."""
    return np.can_cast(_dtype_of(from_), dtype_name(to))


def isdtype(dtype: DTypeLike, kind: str | tuple[str, ...]) -> bool:
    """Whether a dtype is the named one, or of a kind such as "integral" or "real floating"."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    named = tuple(np.dtype(k) if k in np.sctypeDict and k != "bool" else k for k in kinds)
    if (own := dtype_name(dtype)) == "bfloat16":
        return not {"bfloat16", "real floating", "numeric"}.isdisjoint(kinds)
    return np.isdtype(np.dtype(own), tuple(k for k in named if str(k) != "bfloat16"))


def finfo(dtype: TensorVariable | DTypeLike) -> np.finfo:
    """The limits of a floating-point dtype."""
    return float_limits(_dtype_of(dtype))


def iinfo(dtype: TensorVariable | DTypeLike) -> np.iinfo:
    """The limits of an integer dtype."""
    return np.iinfo(_dtype_of(dtype))
