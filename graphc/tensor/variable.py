"""Tensor variables, constants and shared variables, and how values become them."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.graph import Constant, SharedVariable, Variable
from graphc.graph.trace import describe
from graphc.scalar.dtypes import dtype_name, literal
from graphc.tensor.methods import TensorMethods
from graphc.tensor.type import TensorType


class TensorVariable(TensorMethods, Variable):
    """A symbolic array."""


class TensorConstant(TensorVariable, Constant):
    """An array known when the graph is built."""


class TensorSharedVariable(TensorVariable, SharedVariable):
    """An array that persists between calls."""


TensorType.variable_class = TensorVariable
TensorType.constant_class = TensorConstant


def constant(x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None) -> Any:
    """Make a constant of a copy of ``x``. Its axes of size 1 are broadcastable."""
    data = literal(x) if dtype is None else np.asarray(x).astype(dtype_name(dtype))
    if data.dtype.kind not in "biufc":
        raise TypeError(f"cannot make a tensor of {x!r}")
    if ndim is not None:
        extra = data.ndim - ndim
        if any(size != 1 for size in data.shape[: max(extra, 0)]):
            raise ValueError(f"an array of shape {data.shape} does not fit in {ndim} dimensions")
        data = data.reshape((1,) * -extra + data.shape[max(extra, 0) :])
    return TensorType(data.dtype, [size == 1 for size in data.shape]).make_constant(data, name)


def as_tensor_variable(x: Any, name: str | None = None, ndim: int | None = None) -> Any:
    """Return a tensor variable as it is, and anything that holds numbers as a constant."""
    if not isinstance(x, Variable):
        return constant(x, name, ndim)
    if not isinstance(x.type, TensorType):
        raise TypeError(f"expected a tensor, got {describe(x)}")
    return x


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: tuple[bool, ...] | None = None,
) -> Any:
    """Make a shared variable holding a copy of ``value``, or with ``borrow`` the array itself."""
    if isinstance(value, Variable):
        raise TypeError(f"a shared variable needs numbers, got the symbolic variable {value}")
    data = np.asarray(value) if borrow else np.array(value)
    kind = TensorType(data.dtype, broadcastable or (False,) * data.ndim)
    return TensorSharedVariable(name, kind, data, strict, allow_downcast)
