"""Identities that change the gradient passing through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphc.graph import Apply, Op
from graphc.graph.markers import disconnected, grad_undefined
from graphc.graph.op import Cells, Shapes, parametrized
from graphc.tensor import as_tensor_variable, clip, zeros_like
from graphc.tensor.variable import TensorVariable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


@parametrized
class SteerGradient(Op):
    """Returns its input. ``how`` is "keep", "zero", "disconnect", "undefine", "clip" or "scale"."""

    how: str = "keep"
    amounts: tuple[Any, ...] = ()
    view_map = {0: [0]}

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        return Apply(self, [x], [x.type.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        (outputs[0][0],) = inputs

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        (g,) = output_grads
        match self.how:
            case "zero":
                return [zeros_like(g)]
            case "disconnect":
                return [disconnected()]
            case "undefine":
                return [grad_undefined(self, 0, inputs[0])]
            case "clip":
                return [clip(g, *self.amounts)]
            case "scale":
                return [g * self.amounts[0]]
        return [g]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [self(*batch.inputs)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[self.how != "disconnect"]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)

    def fails_on_values(self, node: Apply) -> bool:
        return False


def zero_grad(x: Any) -> Any:
    """Return ``x``, with a gradient of zero."""
    return SteerGradient("zero")(x)


consider_constant = zero_grad


def disconnected_grad(x: Any) -> Any:
    """Return ``x``, as if it did not depend on anything."""
    return SteerGradient("disconnect")(x)


def undefined_grad(x: Any) -> Any:
    """Return ``x``, and raise if a gradient passes through."""
    return SteerGradient("undefine")(x)


def grad_clip(x: Any, lower_bound: float, upper_bound: float) -> Any:
    """Return ``x``, with its gradient limited to a range."""
    return SteerGradient("clip", (lower_bound, upper_bound))(x)


def grad_scale(x: Any, multiplier: float) -> Any:
    """Return ``x``, with its gradient multiplied."""
    return SteerGradient("scale", (multiplier,))(x)
