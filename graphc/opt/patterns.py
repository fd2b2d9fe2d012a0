"""Patterns: ordinary graphs whose inputs are wildcards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphc import scalar
from graphc.graph import Constant
from graphc.scalar.dtypes import continuous_dtypes, upcast
from graphc.tensor import Elemwise, TensorType, cast
from graphc.tensor.known import constant_value

Bindings = dict[str, Any]


def wildcard(name: str, ndim: int = 0, dtype: str = "float64") -> Any:
    """Make a variable that matches any variable. Rank and dtype only serve to build the pattern."""
    return TensorType(dtype, (False,) * ndim)(name)


def operands_of(x: Any, scalar_op: Any) -> list[Any] | None:
    """Return the inputs of the elementwise node that computes ``x``, if it applies this op."""
    node = x.owner
    if node is None or not isinstance(node.op, Elemwise) or node.op.scalar_op != scalar_op:
        return None
    return node.inputs


def match(pattern: Any, x: Any) -> Iterator[Bindings]:
    """Yield each way in which the pattern matches ``x``.

    A constant matches any constant filled with its value, and ``add`` and ``mul`` match in either
    order. In a floating-point result, no integer op matches, as it could wrap around, and what a
    wildcard matches is widened to the result's dtype.
    """
    is_float = getattr(x.type, "dtype", None) in continuous_dtypes
    for found in _match(pattern, x, {}, is_float):
        if is_float and isinstance(pattern.owner.op, Elemwise):
            found = {name: cast(v, upcast(v.dtype, x.dtype)) for name, v in found.items()}
        yield found


def _match(pattern: Any, x: Any, found: Bindings, is_float: bool) -> Iterator[Bindings]:
    if isinstance(pattern, Constant):
        value = constant_value(x)
        if value is not None and value == constant_value(pattern):
            yield found
    elif pattern.owner is None:
        if found.get(pattern.name, x) is x:
            yield {**found, pattern.name: x}
    elif x.owner is not None and x.owner.op == pattern.owner.op and x.index == pattern.index:
        if x.owner.nin != pattern.owner.nin:
            return
        if is_float and pattern.dtype in continuous_dtypes and x.dtype not in continuous_dtypes:
            return
        commutes = getattr(x.owner.op, "scalar_op", None) in (scalar.add, scalar.mul)
        for inputs in (x.owner.inputs, x.owner.inputs[::-1])[: 1 + commutes]:
            partial = [found]
            for part, operand in zip(pattern.owner.inputs, inputs):
                partial = [b for before in partial for b in _match(part, operand, before, is_float)]
            yield from partial
