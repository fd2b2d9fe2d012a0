"""Reverse mode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphc.errors import DisconnectedInputError, NullTypeGradError
from graphc.graph import NullType, disconnected
from graphc.graph.markers import is_disconnected
from graphc.graph.trace import describe
from graphc.graph.traversal import toposort
from graphc.scalar.dtypes import gradient_dtype
from graphc.tensor import cast, ones_like, patternbroadcast


def backpropagate(seeds: Mapping[Any, Any], wrt: Sequence[Any]) -> dict[Any, Any]:
    """Carry the gradients in ``seeds`` back to ``wrt``. A disconnected variable gets no entry."""
    order = toposort(seeds)
    reached = set(wrt)
    for node in order:
        for x, row in zip(node.inputs, node.op.connection_pattern(node)):
            if x in reached:
                reached.update(y for y, connected in zip(node.outputs, row) if connected)
    gradients = dict(seeds)
    for node in reversed(order):
        pattern = node.op.connection_pattern(node)
        wanted = [
            x in reached and any(c and y in gradients for y, c in zip(node.outputs, row))
            for x, row in zip(node.inputs, pattern)
        ]
        if not any(wanted):
            continue
        output_grads = [gradients.get(y) or disconnected() for y in node.outputs]
        terms = node.op.L_op(node.inputs, node.outputs, output_grads)
        for x, term, needed in zip(node.inputs, terms, wanted):
            if needed and not is_disconnected(term):
                if isinstance(term.type, NullType):
                    raise NullTypeGradError(term.type.why_null)
                term = patternbroadcast(cast(term, gradient_dtype(x.dtype)), x.broadcastable)
                gradients[x] = gradients[x] + term if x in gradients else term
    return gradients


def grad(cost: Any, wrt: Any) -> Any:
    """Return the gradient of a scalar cost for a variable, or for each in a list."""
    if cost.ndim:
        raise TypeError(f"the cost must be a scalar, got {describe(cost)}; sum it first")
    variables = list(wrt) if isinstance(wrt, (list, tuple)) else [wrt]
    gradients = backpropagate({cost: ones_like(cost)}, variables)
    for variable in variables:
        if variable not in gradients:
            raise DisconnectedInputError(f"the cost does not depend on {describe(variable)}")
    return [gradients[x] for x in variables] if isinstance(wrt, (list, tuple)) else gradients[wrt]
