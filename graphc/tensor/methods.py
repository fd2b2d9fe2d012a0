"""The methods of tensor variables. Each hands its work to the function of the same name."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from graphc.scalar.operators import Operators


def _library() -> Any:
    """The functions are built on tensor variables, so they are looked up when called."""
    return importlib.import_module("graphc.tensor")


def _method(name: str) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        return getattr(_library(), name)(*arguments, **options)

    method.__name__, method.__doc__ = name, f"See ``graphc.tensor.{name}``."
    return method


class TensorMethods(Operators):
    __array_priority__ = 1000

    astype = _method("cast")
    dot = _method("dot")
    reshape = _method("reshape")
    sum = _method("sum")
    prod = _method("prod")
    mean = _method("mean")
    max = _method("max")
    min = _method("min")
    argmax = _method("argmax")
    argmin = _method("argmin")
    all = _method("all")
    any = _method("any")
    zeros_like = _method("zeros_like")
    ones_like = _method("ones_like")
    shape = property(_method("shape"))

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        return self.type.broadcastable

    @property
    def T(self) -> Any:
        return self.dimshuffle(*reversed(range(self.ndim)))

    def dimshuffle(self, *pattern: Any) -> Any:
        """Reorder the axes. ``"x"`` adds a broadcastable axis; one may also be left out."""
        if len(pattern) == 1 and isinstance(pattern[0], (list, tuple, range)):
            pattern = tuple(pattern[0])
        return _library().DimShuffle(self.broadcastable, pattern)(self)

    def apply_elementwise(self, scalar_op: Any, operands: Sequence[Any]) -> Any:
        return _library().Elemwise(scalar_op)(*operands)

    def __getitem__(self, key: Any) -> Any:
        return _library().indexing.getitem(self, key)

    def __bool__(self) -> bool:
        # Theano programs test `if variable:` to mean "is not None"; only a condition is a mistake.
        if self.dtype == "bool":
            raise TypeError(
                "a symbolic condition has no truth value until the function runs; "
                "use T.switch(condition, a, b) or ifelse(condition, a, b)"
            )
        return True

    def __iter__(self) -> Any:
        length = _library().get_vector_length(self)
        return iter([self[position] for position in range(length)])
