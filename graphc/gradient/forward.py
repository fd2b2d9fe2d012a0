"""Forward mode."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphc.errors import NullTypeGradError
from graphc.gradient.masked import zero_gradient
from graphc.gradient.reverse import (
    backpropagate,
    is_discrete,
    note_origin,
    paired,
    report_disconnected,
)
from graphc.gradient.route import LINK, route
from graphc.graph import Apply, NullType, Variable
from graphc.graph.markers import is_disconnected
from graphc.graph.nesting import leaves, with_leaves
from graphc.graph.trace import describe
from graphc.tensor import TensorVariable, as_tensor_variable


def without_markers(gradients: Sequence[Any]) -> list[Any]:
    """Raise for an undefined derivative, and give ``None`` for a disconnected one."""
    for g in gradients:
        if g is not None and isinstance(g.type, NullType):
            raise NullTypeGradError(g.type.why_null)
    return [None if g is None or is_disconnected(g) else g for g in gradients]


def _tangents(node: Apply, points: Sequence[Any]) -> Sequence[Any]:
    """Return the outputs' tangents; ``None`` stands for zero, in ``points`` too."""
    if node.op is LINK:
        return points
    if node.op.has_own_tangents():
        return node.op.R_op(node.inputs, points)
    return transposed_tangents(node, points)


def transposed_tangents(node: Apply, points: Sequence[Variable | None]) -> list[Variable | None]:
    """The gradient is linear in the outputs' gradients, and its transpose is the tangent."""
    probes = {y: zero_gradient(y) for y in node.outputs if not is_discrete(y)}
    moving = {x: point for x, point in zip(node.inputs, points) if point is not None}
    seeds: dict[Any, Any] = {}
    for g, point in zip(
        without_markers(backpropagate(probes, list(moving), node.inputs)), moving.values()
    ):
        if g is not None:
            seeds[g] = seeds[g] + point if g in seeds else point
    stops = [*probes.values(), *node.inputs, *node.outputs]
    found = dict(zip(probes, without_markers(backpropagate(seeds, list(probes.values()), stops))))
    return [found.get(y) for y in node.outputs]


def push_forward(
    outputs: Sequence[Variable],
    directions: Mapping[TensorVariable, TensorVariable],
    blockers: Sequence[Variable] = (),
) -> dict[Variable, TensorVariable | None]:
    """Return the tangent of each variable that depends on the directions; ``None`` is zero."""
    tangents: dict[Variable, TensorVariable | None] = {x: point for x, point in directions.items()}  # noqa: C416
    for node in route(outputs, directions, [*directions, *blockers]):
        if not tangents.keys().isdisjoint(node.inputs):
            points = [tangents.get(x) for x in node.inputs]
            is_moving = any(point is not None for point in points)
            for y, tangent in zip(
                node.outputs, _tangents(node, points) if is_moving else [None] * node.nout
            ):
                tangents.setdefault(y, None if y in blockers else tangent)
    return tangents


def Rop(
    f: Any,
    wrt: Any,
    eval_points: Any,
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    """Multiply the Jacobian of ``f`` by ``eval_points`` from the right."""
    tangents = {x: as_tensor_variable(point) for x, point in paired(wrt, eval_points)}
    for x, point in tangents.items():
        if x.ndim != point.ndim:
            raise ValueError(f"the point {describe(point)} must be shaped like {describe(x)}")
    tangents = push_forward(leaves(f), tangents)
    results = []
    for y in leaves(f):
        if y not in tangents:
            report_disconnected(leaves(wrt)[0], disconnected_outputs, str(y))
        missing = (
            None
            if y not in tangents and return_disconnected.lower() == "none"
            else zero_gradient(y)
        )
        results.append(missing if tangents.get(y) is None else tangents[y])
    note_origin(results, leaves(f))
    return with_leaves(f, results)
