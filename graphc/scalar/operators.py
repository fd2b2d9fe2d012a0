"""Python's operators, for scalar and tensor variables alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc.graph import Variable
from graphc.graph.equality import Comparable

SCALAR_OPS: dict[str, Any] = {}
"""Every built-in scalar function, by name."""


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: SCALAR_OPS[name](*operands)


def _binary(name: str, method: str) -> Callable[..., Any]:
    def apply(self: Operators, other: object) -> object:
        try:
            return SCALAR_OPS[name](self, other)
        except TypeError:
            if _may_take_over(other, f"__r{method}__"):
                return NotImplemented
            raise

    return apply


def _may_take_over(other: object, reflected: str) -> bool:
    """A sparse variable or a library's object may; an array, a list or a string gets our error."""
    is_array = hasattr(other, "shape") and not isinstance(other, Variable)
    is_plain = is_array or isinstance(other, Operators) or type(other).__module__ == "builtins"
    return not is_plain and hasattr(other, reflected)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: SCALAR_OPS[name](other, self)


class Operators(Comparable):
    """Arithmetic, bitwise and comparison operators."""

    type: Any

    __add__, __radd__ = _binary("add", "add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub", "sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul", "mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("true_div", "truediv"), _reflected("true_div")
    __floordiv__, __rfloordiv__ = _operator("int_div"), _reflected("int_div")
    __mod__, __rmod__ = _operator("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow", "pow"), _reflected("pow")
    __and__, __rand__ = _operator("and_"), _reflected("and_")
    __or__, __ror__ = _operator("or_"), _reflected("or_")
    __xor__, __rxor__ = _operator("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _operator("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift"), _reflected("right_shift")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __neg__, __abs__, __invert__ = _operator("neg"), _operator("abs_"), _operator("invert")

    def __pos__(self) -> Any:
        return self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    @property
    def dtype(self) -> str:
        return self.type.dtype
