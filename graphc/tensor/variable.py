"""Tensor variables, constants and shared variables, and how values become them."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphc import scalar
from graphc.graph import Constant, SharedVariable, Variable
from graphc.graph.equality import Comparison
from graphc.graph.nesting import is_record
from graphc.graph.trace import describe
from graphc.scalar.dtypes import dtype_name, literal
from graphc.tensor.conversion import as_numbers
from graphc.tensor.methods import TensorMethods
from graphc.tensor.type import TensorType


class TensorVariable(TensorMethods, Variable[TensorType]):
    """A symbolic array."""


# Neither of these is a TensorVariable: Theano's programs tell the three apart by isinstance.
class TensorConstant(TensorMethods, Constant[TensorType]):
    """An array known when the graph is built."""


class TensorSharedVariable(TensorMethods, SharedVariable[TensorType]):
    """An array that persists between calls."""


class TensorComparison(Comparison[TensorType], TensorVariable):
    """What ``==`` and ``!=`` give for a symbolic array."""

    @staticmethod
    def compare(a: object, b: object, is_equality: bool) -> Variable:
        return scalar.eq(a, b) if is_equality else scalar.neq(a, b)


TensorLike: TypeAlias = "TensorVariable | ArrayLike | Sequence[TensorLike]"
"""What ``as_tensor_variable`` takes."""

TensorMethods._comparison_class = TensorComparison
TensorType.variable_class = TensorVariable
TensorType.constant_class = TensorConstant


def constant(x: Any, name: str | None = None, ndim: int | None = None, dtype: Any = None) -> Any:
    """Make a constant of a copy of ``x``. Its axes of size 1 are broadcastable."""
    is_literal = dtype is None and isinstance(x, (int, float))
    data = literal(x) if is_literal else as_numbers(x)
    if dtype is not None:
        data = data.astype(dtype_name(dtype))
    if ndim is not None:
        extra = data.ndim - ndim
        if any(size != 1 for size in data.shape[: max(extra, 0)]):
            raise ValueError(f"an array of shape {data.shape} does not fit in {ndim} dimensions")
        data = data.reshape((1,) * -extra + data.shape[max(extra, 0) :])
    made = TensorType(data.dtype, [size == 1 for size in data.shape]).make_constant(data, name)
    if is_literal and not isinstance(x, np.generic):
        made.tag.is_weak = True
    return made


def _holds_variables(x: Any) -> bool:
    return isinstance(x, Variable) or (
        isinstance(x, (list, tuple)) and any(map(_holds_variables, x))
    )


def _is_array_literal(x: object) -> bool:
    if is_record(x) or not isinstance(x, (list, tuple)):
        return False
    numbers = (int, float, complex, np.generic)
    return all(
        isinstance(item, numbers)
        or _is_array_literal(item)
        or (isinstance(x, list) and getattr(item, "ndim", None) == 0)
        for item in x
    )


def _is_stack(x: object) -> bool:
    if not isinstance(x, list):
        return False
    rows = [item.type if isinstance(item, Variable) else item for item in x]
    are_arrays = all(isinstance(row, (TensorType, np.ndarray)) for row in rows)
    return are_arrays and len({row.ndim for row in rows}) == 1


def tensor_or_nest(x: object) -> object:
    """Tell a nesting from one array: numbers in brackets, or a list of arrays of equal rank."""
    return as_tensor_variable(x) if _is_array_literal(x) or _is_stack(x) else x


def as_tensor_variable(x: Any, name: str | None = None, ndim: int | None = None) -> Any:
    """Return a tensor variable as it is, numbers as a constant, and a list of variables stacked."""
    if isinstance(x, Variable):
        if not isinstance(x.type, TensorType):
            raise TypeError(f"expected a tensor, got {describe(x)}")
        if ndim is None or ndim == x.type.ndim:
            return x
        extra = x.type.ndim - ndim
        return x.dimshuffle(["x"] * -extra + list(range(max(extra, 0), x.type.ndim)))  # type: ignore[attr-defined]
    if hasattr(x, "_as_TensorVariable"):
        return x._as_TensorVariable()
    if _holds_variables(x):
        from graphc.tensor.shaping.assembly import stack

        return stack(list(x))
    return constant(x, name, ndim)


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: tuple[bool, ...] | None = None,
    target: str | None = None,
) -> Any:
    """Make a variable that keeps its value between calls, such as a model's weights.

    Every function whose graph holds the variable reads its current value, with no argument for
    it, and a function's ``updates`` can change it. ``get_value`` and ``set_value`` read and write
    it from Python. The dtype and the number of axes are fixed, but the shape may change.

    Args:
        value: The first value: an array, a number, or a SciPy sparse matrix.
        name: The name that printed graphs and error messages use.
        strict: Whether ``set_value`` refuses a value that would have to be converted.
        allow_downcast: Whether ``set_value`` accepts a value that loses precision when converted.
        borrow: Whether the variable may keep ``value`` itself, and not a copy.
        broadcastable: For each axis, whether its size is always 1, so that it broadcasts.
        target: Has no effect, as the value moves to whichever device uses it.

    Examples:
        >>> import graphc
        >>> total = graphc.shared([1.0, 2.0], name="total")
        >>> double = graphc.function([], updates={total: 2 * total})
        >>> _ = double(), double()
        >>> total.get_value()
        array([4., 8.])
    """
    if isinstance(value, Variable):
        raise TypeError(f"a shared variable needs numbers, got the symbolic variable {value}")
    if type(value).__module__.startswith("scipy.sparse"):
        return importlib.import_module("graphc.sparse.type").shared(value, name, borrow)
    data = as_numbers(value)
    kind = TensorType(data.dtype, broadcastable or (False,) * data.ndim)
    variable = TensorSharedVariable(name, kind, data, strict=False)
    variable.strict, variable.allow_downcast = strict, allow_downcast
    variable.set_value(variable.container.value, borrow)
    return variable
