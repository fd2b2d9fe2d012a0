"""Gradients that are zero wherever a ``switch`` took the other branch, even if they are nan there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphc import scalar
from graphc.graph import Apply
from graphc.tensor import DimShuffle, Elemwise, TensorType, cast, fill
from graphc.tensor.reduction import sum_broadcast_axes


@dataclass(frozen=True)
class Masked:
    """The gradient ``raw`` where ``live`` is true, and zero elsewhere. ``None`` means everywhere."""

    raw: Any
    live: Any = None

    @property
    def value(self) -> Any:
        return self.raw if self.live is None else scalar.switch(self.live, self.raw, 0)

    def __add__(self, other: Masked) -> Masked:
        if self.live is other.live:
            return Masked(self.raw + other.raw, self.live)
        everywhere = self.live is None or other.live is None
        return Masked(self.value + other.value, None if everywhere else self.live | other.live)


def masked_terms(node: Apply, gradient: Masked) -> Sequence[Masked] | None:
    """Return the inputs' gradients for a node that makes or carries a mask, else ``None``."""
    op, live = node.op, gradient.live
    if isinstance(op, DimShuffle) and live is not None:
        return [Masked(op.inverse(gradient.raw), op.inverse(live))]
    if not isinstance(op, Elemwise) or node.nout != 1:
        return None
    if op.scalar_op == scalar.switch:
        taken = cast(node.inputs[0], "bool")
        masks = [mask if live is None else mask & live for mask in (taken, ~taken)]
        zero = Masked(fill(node.inputs[0], scalar.op.like(gradient.raw, 0)))
        return [zero, *[_fitted(gradient.raw, m, x) for m, x in zip(masks, node.inputs[1:])]]
    if live is None:
        return None
    partials = op.scalar_op.L_op(node.inputs, node.outputs, [gradient.raw])
    return [_fitted(partial, live, x) for partial, x in zip(partials, node.inputs)]


def _fitted(raw: Any, live: Any, x: Any) -> Masked:
    """Sum over the axes along which ``x`` was broadcast."""
    if not isinstance(raw.type, TensorType):
        return Masked(raw)
    axes = [axis for axis in range(x.ndim) if x.broadcastable[axis] and not raw.broadcastable[axis]]
    if not axes:
        return Masked(raw, live)
    total = sum_broadcast_axes(Masked(raw, live).value, x)
    return Masked(total, live.any(axes, keepdims=True))
