"""The type of n-dimensional arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from graphc.graph import Type, Variable
from graphc.graph.trace import describe
from graphc.scalar.dtypes import dtype_name
from graphc.tensor.conversion import to_array

StaticShape = tuple[int | None, ...]


class TensorType(Type):
    """Arrays of one dtype and rank.

    ``shape`` gives each axis's size where that is fixed, and ``None`` elsewhere. Only an axis
    whose fixed size is 1 is ``broadcastable``.
    """

    variable_class: Any
    constant_class: Any

    def __init__(
        self,
        dtype: Any,
        broadcastable: Iterable[Any] | None = None,
        name: str | None = None,
        *,
        shape: Iterable[int | None] | None = None,
        device: str = "host",
    ) -> None:
        if shape is not None and broadcastable is None:
            self.shape: StaticShape = tuple([None if n is None else int(n) for n in shape])
            if any(size is not None and size < 0 for size in self.shape):
                raise ValueError(f"a size must be None or at least 0, got shape={self.shape}")
        elif broadcastable is not None and shape is None:
            self.shape = tuple([1 if flag else None for flag in broadcastable])
        else:
            raise TypeError("a tensor type needs either `broadcastable` or `shape`")
        self.dtype = dtype_name(dtype)
        self.numpy_dtype = np.dtype(self.dtype)
        self.broadcastable = tuple([size == 1 for size in self.shape])
        self.ndim = len(self.shape)
        self.name = name
        self.device = device

    def clone(
        self,
        dtype: Any = None,
        broadcastable: Iterable[Any] | None = None,
        *,
        shape: Iterable[int | None] | None = None,
        device: str | None = None,
    ) -> TensorType:
        """Return this type with the given parts changed."""
        if broadcastable is None and shape is None:
            shape = self.shape
        dtype = self.dtype if dtype is None else dtype
        return TensorType(dtype, broadcastable, shape=shape, device=device or self.device)

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if type(value) is not np.ndarray or value.dtype != self.numpy_dtype:
            if strict:
                raise TypeError(f"a strict {self} takes only a {self.dtype} array, got {value!r}")
            value = to_array(value, self.numpy_dtype, allow_downcast)
        if not value.flags.aligned:
            value = value.copy()
        self.check_shape(value.shape)
        return value

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise ``TypeError`` unless an array of this shape belongs to the type."""
        if len(shape) != self.ndim:
            raise TypeError(f"expected {self.ndim} dimensions, got an array of shape {shape}")
        for axis, fixed in enumerate(self.shape):
            if fixed is not None and shape[axis] != fixed:
                why = ", as it is broadcastable" if fixed == 1 else ""
                raise TypeError(f"axis {axis} must have size {fixed}{why}; got shape {shape}")

    def filter_variable(self, other: Any) -> Any:
        from graphc.tensor.shaping.views import patternbroadcast

        if not isinstance(other, Variable):
            return self.make_constant(other)
        kind = other.type
        if not isinstance(kind, TensorType) or (kind.dtype, kind.ndim) != (self.dtype, self.ndim):
            raise TypeError(f"expected a variable of type {self}, got {describe(other)}")
        if any(mine > theirs for mine, theirs in zip(self.broadcastable, kind.broadcastable)):
            raise TypeError(
                f"expected a variable of type {self}, got {describe(other)}; "
                "use addbroadcast or patternbroadcast if those axes do have size 1"
            )
        return super().filter_variable(patternbroadcast(other, self.broadcastable))

    def is_compatible(self, other: Type) -> bool:
        return self is other or (
            isinstance(other, TensorType)
            and (self.dtype, self.broadcastable) == (other.dtype, other.broadcastable)
            and self.device == other.device
            and all(a == b or a is None or b is None for a, b in zip(self.shape, other.shape))
        )

    def value_key(self, value: Any) -> Hashable:
        return value.shape, value.tobytes()

    def make_variable(self, name: str | None = None) -> Any:
        return self.variable_class(self, name=name)

    def make_constant(self, value: Any, name: str | None = None) -> Any:
        data = np.array(self.filter(value))
        data.flags.writeable = False
        return self.constant_class(self, data, name)

    def parameters(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "shape": self.shape, "device": self.device}

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, TensorType)
            and self.dtype == other.dtype
            and self.shape == other.shape
            and self.device == other.device
        )

    def __hash__(self) -> int:
        return hash((self.dtype, self.shape, self.device))

    def __repr__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]" + ("" if self.device == "host" else f"@{self.device}")
