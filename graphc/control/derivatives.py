"""Matrices of derivatives, a row at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.control.scanning import scan
from graphc.gradient.reverse import as_list, grad, shaped_like
from graphc.graph.trace import describe
from graphc.tensor import arange


def jacobian(
    expression: Any,
    wrt: Any,
    consider_constant: Sequence[Any] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The gradient of each element of a vector, stacked."""
    if expression.ndim > 1:
        raise ValueError(f"jacobian takes a scalar or a vector, got {describe(expression)}")
    if expression.ndim == 0:
        return grad(expression, wrt, consider_constant, disconnected_inputs)

    def row(position: Any) -> Any:
        return grad(expression[position], as_list(wrt), consider_constant, disconnected_inputs)

    return shaped_like(wrt, scan(row, arange(expression.shape[0]), return_list=True)[0])


def hessian(
    cost: Any,
    wrt: Any,
    consider_constant: Sequence[Any] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The second derivatives of a scalar, for a vector or for each in a list."""
    if any(x.ndim != 1 for x in as_list(wrt)):
        raise ValueError("a Hessian is taken for vectors")
    slopes = grad(cost, as_list(wrt), consider_constant, disconnected_inputs)
    rows = [jacobian(g, x, consider_constant, "ignore") for g, x in zip(slopes, as_list(wrt))]
    return shaped_like(wrt, rows)
