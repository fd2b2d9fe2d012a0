"""Gradients that are zero, even if nan, where a ``switch`` or ``ifelse`` took the other branch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphc import scalar
from graphc.graph import Apply
from graphc.scalar.dtypes import gradient_dtype
from graphc.tensor import DimShuffle, Elemwise, TensorType, cast, zeros_like
from graphc.tensor.branching import IfElse
from graphc.tensor.reduction import sum_broadcast_axes

Guard = tuple[tuple[Any, bool], ...]
"""The conditions of nested ``ifelse`` branches, outermost first, each with the outcome needed."""


def zero_gradient(x: Any) -> Any:
    return (
        zeros_like(x, gradient_dtype(x.dtype)) if isinstance(x.type, TensorType) else x.zeros_like()
    )


@dataclass(frozen=True)
class Masked:
    """The gradient ``raw`` where ``live`` is true (``None`` means everywhere), and zero elsewhere.

    It is zero, and is not computed, unless each condition in ``guard`` has its outcome.
    """

    raw: Any
    live: Any = None
    guard: Guard = ()

    @property
    def value(self) -> Any:
        return self.raw if self.live is None else scalar.switch(self.live, self.raw, 0)

    def within(self, guard: Guard | None) -> Masked:
        return Masked(self.raw, self.live, guard + self.guard) if guard else self

    def unguarded(self, x: Any, keep: int = 0) -> Masked:
        """Turn all but the first ``keep`` guards into branches; ``x`` gives the zeros' shape."""
        if len(self.guard) <= keep or not isinstance(self.raw.type, TensorType):
            return self
        value, zeros = self.value, zeros_like(x, self.raw.dtype)
        for condition, outcome in reversed(self.guard[keep:]):
            value = IfElse(1)(condition, *((value, zeros) if outcome else (zeros, value)))
        return Masked(value, None, self.guard[:keep])

    def plus(self, other: Masked, x: Any) -> Masked:
        pairs = enumerate(itertools.zip_longest(self.guard, other.guard))
        keep = next((k for k, (mine, theirs) in pairs if mine != theirs), len(self.guard))
        a, b = self.unguarded(x, keep), other.unguarded(x, keep)
        if a.live is b.live:
            return Masked(a.raw + b.raw, a.live, a.guard)
        everywhere = a.live is None or b.live is None
        return Masked(a.value + b.value, None if everywhere else a.live | b.live, a.guard)


def common_guard(gradients: Sequence[Masked]) -> Guard | None:
    return gradients[0].guard if len({g.guard for g in gradients}) == 1 else None


def masked_terms(node: Apply, gradients: Sequence[Masked | None]) -> Sequence[Masked | None] | None:
    """Return the inputs' gradients for a node that makes or carries a mask, else ``None``."""
    if isinstance(node.op, IfElse):
        guards = [((node.inputs[0], outcome),) for outcome in (True, False)]
        return [None, *[g and Masked(g.raw, g.live, guard) for guard in guards for g in gradients]]
    if (gradient := gradients[0]) is None:
        return None
    op, live = node.op, gradient.live
    if isinstance(op, DimShuffle) and live is not None:
        return [Masked(op.inverse(gradient.raw), op.inverse(live))]
    if not isinstance(op, Elemwise) or node.nout != 1:
        return None
    if op.scalar_op == scalar.switch:
        taken = cast(node.inputs[0], "bool")
        masks = [mask if live is None else mask & live for mask in (taken, ~taken)]
        return [None, *[_fitted(gradient.raw, m, x) for m, x in zip(masks, node.inputs[1:])]]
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
