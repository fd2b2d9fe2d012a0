"""Scalar functions: a dtype rule, a NumPy form and a derivative."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.graph import Apply, Op, Variable, stable
from graphc.graph.markers import grad_not_implemented
from graphc.graph.op import Cells
from graphc.scalar.dtypes import complex_dtypes, computed_in, upcast
from graphc.scalar.holomorphic import holomorphic
from graphc.scalar.operators import SCALAR_OPS
from graphc.scalar.type import ScalarType, ScalarVariable, as_scalar

Dtypes = tuple[str, ...]


class ScalarOp(Op):
    """A function of numbers. Called on tensors, it applies to each element."""

    name: str
    nin: int
    nout = 1

    cost = 1
    """Roughly how many additions one evaluation takes; guides fusion and scheduling."""

    associative = False
    """Whether a call may take any number of operands, which are folded from the left."""

    def output_dtypes(self, *dtypes: str) -> Dtypes:
        """Return the dtype of each output, or raise ``TypeError``."""
        raise NotImplementedError

    def evaluate(self, operands: Sequence[Any], dtypes: Dtypes) -> list[Any]:
        """Compute the outputs, of the given dtypes, from arrays that broadcast together."""
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        operands = [as_scalar(x) for x in inputs]
        dtypes = self.output_dtypes(*(x.dtype for x in operands))
        return Apply(self, operands, [ScalarType(dtype).make_variable() for dtype in dtypes])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        dtypes = tuple(output.dtype for output in node.outputs)
        for cell, value in zip(outputs, self.evaluate(inputs, dtypes)):
            cell[0] = value

    def fails_on_values(self, node: Apply[Op, Variable]) -> bool:
        return True

    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        for x in inputs:
            if isinstance(x, Variable) and not isinstance(x, ScalarVariable):
                if not hasattr(x, "apply_elementwise"):
                    raise TypeError(f"{self} cannot be applied to {x}, of type {x.type}")
                return x.apply_elementwise(self, inputs)
        node = self.make_node(*inputs)
        return list(node.outputs) if return_list or node.nout != 1 else node.out

    def __str__(self) -> str:
        return self.name


ScalarNode = Apply[ScalarOp, ScalarVariable]
"""A node in the body of a ``Composite``."""


class Primitive(ScalarOp):
    """A built-in scalar function. Every backend converts the operands, applies it, and rounds.

    ``dtype`` maps the operands' dtypes to the result's. ``operands`` maps the operands' dtypes
    and the result's to the dtypes that the function is computed in; by default, the result's.
    ``partials`` holds, for each operand, a function of the operands, the result and the result's
    gradient that returns the operand's gradient; ``None`` there means not implemented. From
    complex numbers to complex numbers, it multiplies by the complex derivative.
    """

    __props__ = ("name",)
    # There is one of each, and rules compare them all the time.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        name: str,
        function: Callable[..., Any] | str,
        partials: Sequence[Callable[..., Any] | None],
        *,
        dtype: Callable[..., str] = upcast,
        operands: Callable[[Dtypes, str], Dtypes] | None = None,
        complex: bool = True,
        cost: int = 1,
        associative: bool = False,
    ) -> None:
        self.name, self.nin, self.partials = name, len(partials), tuple(partials)
        self._function, self._dtype, self._operands = function, dtype, operands
        self.complex, self.cost, self.associative = complex, cost, associative
        SCALAR_OPS[name] = self

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        """The NumPy form. One given by name comes from ``scipy.special``, on first use."""
        if not isinstance(self._function, str):
            return self._function
        import scipy.special

        return getattr(scipy.special, self._function)

    def output_dtypes(self, *dtypes: str) -> Dtypes:
        if len(dtypes) != self.nin:
            raise TypeError(f"{self} takes {self.nin} operands, got {len(dtypes)}")
        if not self.complex and any(dtype in complex_dtypes for dtype in dtypes):
            raise TypeError(f"{self} is not defined for complex numbers")
        try:
            return (self._dtype(*dtypes),)
        except TypeError as error:
            raise TypeError(f"cannot apply {self} to {' and '.join(dtypes)}: {error}") from None

    def operand_dtypes(self, dtypes: Dtypes, result: str) -> Dtypes:
        """Return the dtypes that the operands are converted to; none is of half precision."""
        wanted = self._operands(dtypes, result) if self._operands else (result,) * self.nin
        return tuple(map(computed_in, wanted))

    def evaluate(self, operands: Sequence[Any], dtypes: Dtypes) -> list[Any]:
        wanted = self.operand_dtypes(tuple([dtype_of(x) for x in operands]), dtypes[0])
        result = self.function(*[np.asarray(x, dtype) for x, dtype in zip(operands, wanted)])
        return [np.asarray(result, dtypes[0])]

    @holomorphic
    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        return [
            partial(*inputs, *outputs, *output_grads)
            if partial
            else grad_not_implemented(self, position, inputs[position])
            for position, partial in enumerate(self.partials)
        ]

    def fails_on_values(self, node: Apply[Op, Variable]) -> bool:
        return False

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return stable.rebuild, ("Primitive", {"name": self.name})


stable.NAMES["Primitive"] = lambda name: SCALAR_OPS[name]

_name_of = functools.cache(lambda dtype: dtype.name)  # NumPy rebuilds the name on every access


def dtype_of(value: Any) -> str:
    return _name_of(value.dtype)


def unary(
    name: str,
    function: Callable[..., Any] | str,
    derivative: Callable[[Any, Any], Any] | None,
    **options: Any,
) -> Primitive:
    """Define ``y = function(x)``, whose slope is ``derivative(x, y)``."""
    partial = (lambda x, y, g: g * derivative(x, y)) if derivative else None
    return Primitive(name, function, [partial], **options)


def like(variable: Any, value: float) -> Any:
    """Return a number in the variable's own dtype, so that neither loses precision to the other."""
    return np.dtype(variable.dtype).type(value)
