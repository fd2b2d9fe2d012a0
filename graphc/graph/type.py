"""The base class of variable types."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from graphc.graph.stable import Rebuilt
from graphc.graph.trace import describe, user_trace
from graphc.graph.variable import Constant, Variable


class Type(Rebuilt):
    """A set of values. Calling a type makes a new variable of it."""

    device = "host"
    """Where values live: ``"host"`` or ``"opencl"``."""

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        """Return the value in this type's own form, or raise ``TypeError``."""
        raise NotImplementedError(f"{type(self).__name__} does not define filter")

    def filter_variable(self, other: Any) -> Any:
        """Return ``other`` as a variable that can stand for one of this type."""
        if not isinstance(other, Variable):
            return self.make_constant(other)
        if not self.is_compatible(other.type):
            raise TypeError(f"expected a variable of type {self}, got {describe(other)}")
        return other

    def is_compatible(self, other: Type) -> bool:
        """Say whether a variable of type ``other`` can stand for one of this type."""
        return self == other

    def value_key(self, value: Any) -> Hashable:
        """Return a key that two constants share only if their values are identical."""
        return id(value)

    def make_variable(self, name: str | None = None) -> Any:
        return Variable(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        return Constant(self, self.filter(value), name)

    def __call__(self, name: str | None = None) -> Any:
        variable = self.make_variable(name)
        variable.tag.trace = user_trace()
        return variable
