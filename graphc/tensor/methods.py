"""The methods of tensor variables. Each hands its work to the function of the same name."""

from __future__ import annotations

import functools
import importlib
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from graphc.scalar.operators import Operators
from graphc.tensor.dispatch.protocols import ArrayProtocols

if TYPE_CHECKING:
    from graphc.tensor.type import TensorType


def _library() -> Any:
    """The functions are built on tensor variables, so they are looked up when called."""
    return importlib.import_module("graphc.tensor")


def _method(name: str) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        return getattr(_library(), name)(*arguments, **options)

    method.__name__, method.__doc__ = name, f"See ``graphc.tensor.{name}``."
    return method


def _also_taking_sizes(reshape: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(reshape)
    def method(self: object, *arguments: object, **named: object) -> Any:
        are_sizes = [isinstance(x, numbers.Number) or getattr(x, "ndim", 1) == 0 for x in arguments]
        if len(arguments) < 2 or not all(are_sizes):
            return reshape(self, *arguments, **named)
        return reshape(self, arguments, **named)

    return method


_PLAIN_METHODS = """
    all any arccos arccosh arcsin arcsinh arctan arctanh argmax argmin argsort ceil choose clip
    conj cos cosh cumprod cumsum deg2rad diagonal dot exp exp2 expm1 fill flatten floor log log10
    log1p log2 max mean min nonzero nonzero_values norm ones_like prod ptp rad2deg ravel repeat
    round searchsorted sin sinh sort sqrt squeeze std sum swapaxes take tan tanh trace trunc var
    zeros_like
""".split()  # noqa: SIM905


class TensorMethods(Operators, ArrayProtocols):
    type: TensorType

    astype = _method("cast")
    set = _method("set_subtensor")
    inc = _method("inc_subtensor")
    conjugate = _method("conj")
    __matmul__ = _method("matmul")
    shape = property(_method("shape"))
    size = property(_method("size"))
    real = property(_method("real"))
    imag = property(_method("imag"))
    mT = property(_method("matrix_transpose"))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]:
            """The plain methods are set from a list."""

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

    def transpose(self, *axes: Any) -> Any:
        """Put the axes in the given order, or reverse them."""
        listed = len(axes) == 1 and not isinstance(axes[0], int)
        return _library().transpose(self, axes[0] if listed else axes or None)

    @_also_taking_sizes
    def reshape(self, shape: Any, ndim: int | None = None) -> Any:
        """Take a shape and perhaps its length, as Theano does, or sizes one by one, as NumPy does."""
        return _library().reshape(self, shape, ndim)

    def compress(self, a: Any, axis: int | None = None) -> Any:
        """Keep the slices of ``a`` where this vector is true. As in Theano, it is the condition."""
        return _library().extra_ops.compress(self, a, axis)

    def copy(self, name: str | None = None) -> Any:
        """Return a new variable with the same value."""
        twin = _library().identity(self)
        twin.name = name
        return twin

    def get_scalar_constant_value(self) -> Any:
        """Return the one number that it always holds, or raise ``NotScalarConstantError``."""
        return _library().get_scalar_constant_value(self)

    def __rmatmul__(self, other: Any) -> Any:
        return _library().matmul(other, self)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a symbolic tensor never changes; write x = T.set_subtensor(x[key], value)")

    def __float__(self) -> float:
        raise TypeError(
            f"{self} is symbolic and has no number until a function runs; "
            "use the functions in graphc.tensor on it, or .eval()"
        )

    def apply_elementwise(self, scalar_op: Any, operands: Sequence[Any]) -> Any:
        return _library().Elemwise(scalar_op)(*operands)

    def __getitem__(self, key: Any) -> Any:
        return _library().indexing.keys.getitem(self, key)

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


for _name in _PLAIN_METHODS:
    setattr(TensorMethods, _name, _method(_name))
