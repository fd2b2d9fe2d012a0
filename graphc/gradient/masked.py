"""Gradients that are zero, even if nan, where a choice or an extremum took another operand."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from graphc import scalar
from graphc.config import change_flags
from graphc.graph import Apply, DisconnectedType, NullType, Variable
from graphc.graph.eager import fill_test_values
from graphc.graph.markers import is_disconnected
from graphc.scalar.dtypes import gradient_dtype
from graphc.tensor import (
    CAReduce,
    DimShuffle,
    Elemwise,
    TensorType,
    cast,
    constant,
    fill,
    zeros,
    zeros_like,
)
from graphc.tensor.flow.branching import IfElse
from graphc.tensor.reductions.reduction import restore_axes, shared_by_ties, sum_broadcast_axes
from graphc.tensor.reductions.softmax import Normalizer
from graphc.tensor.shaping.shapes import sizes_of

Guard = tuple[tuple[Any, bool], ...]
"""The conditions of nested ``ifelse`` branches, outermost first, each with the outcome needed."""


def zero_gradient(x: Any) -> Any:
    return (
        zeros_like(x, gradient_dtype(x.dtype)) if isinstance(x.type, TensorType) else x.zeros_like()
    )


def zeros_of(model: Variable, dtype: str) -> Variable:
    """Unlike a fill, this needs only the model's sizes, which may be known without computing it."""
    if not isinstance(model.type, TensorType):
        return zero_gradient(model)
    return zeros(sizes_of(model), dtype)


@dataclass(frozen=True)
class Masked:
    """The gradient ``raw`` where ``live`` is true (``None`` means everywhere), and zero elsewhere.

    It is zero, and is not computed, unless each condition in ``guard`` has its outcome.
    """

    raw: Any
    live: Any = None
    guard: Guard = ()
    is_zeroed: bool = False
    """Whether ``raw`` is zero already where ``live`` is false, which then need not be computed."""

    @property
    def value(self) -> Any:
        is_ready = self.live is None or self.is_zeroed
        return self.raw if is_ready else scalar.switch(self.live, self.raw, 0)

    def within(self, guard: Guard | None) -> Masked:
        if not guard or isinstance(self.raw.type, (DisconnectedType, NullType)):
            return self
        return replace(self, guard=guard + self.guard)

    @property
    def variables(self) -> list[Variable]:
        return [self.raw, *[self.live] * (self.live is not None), *[c for c, _ in self.guard]]

    def with_variables(self, variables: Sequence[Variable]) -> Masked:
        """Return this gradient on other ``variables``."""
        raw, *rest = variables
        live = None if self.live is None else rest.pop(0)
        guard = tuple(zip(rest, [outcome for _, outcome in self.guard]))
        return Masked(raw, live, guard, self.is_zeroed)

    def unguarded(self, x: Variable) -> tuple[Masked, Variable | None]:
        """Turn the guards into branches, and also return whether all of them were passed."""
        part = _Part(replace(self, guard=()), None)
        for condition, outcome in reversed(self.guard):
            part = _chosen(condition, {outcome: part}, x, self.live is not None)
        return part

    def plain(self, x: Variable) -> Variable:
        """Return the gradient for ``x`` as one variable."""
        return Masked(self.value, None, self.guard).unguarded(x)[0].raw

    def plus(self, other: Masked) -> Masked:
        """Add a gradient that has the same guard."""
        if self.live is other.live:
            is_zeroed = self.is_zeroed and other.is_zeroed
            return Masked(self.raw + other.raw, self.live, self.guard, is_zeroed)
        everywhere = self.live is None or other.live is None
        live = None if everywhere else self.live | other.live
        return Masked(self.value + other.value, live, self.guard, is_zeroed=True)


class _Part(NamedTuple):
    """A gradient that is zero, and need not be computed, unless ``when`` is true or ``None``."""

    gradient: Masked
    when: Variable | None


def _chosen(condition: Variable, arms: dict[bool, _Part], x: Variable, keeps_live: bool) -> _Part:
    """Join the parts of one or both arms of a branch."""

    def choice(pick: Callable[[_Part], Variable], otherwise: Variable) -> Variable:
        return IfElse(1)(
            condition, *[pick(arms[k]) if k in arms else otherwise for k in (True, False)]
        )

    outcome, first = next(iter(arms.items()))
    raw = choice(lambda part: part.gradient.raw, zeros_of(x, first.gradient.raw.type.dtype))
    live = None
    if keeps_live:
        live = choice(lambda part: fill(x, _true_if_none(part.gradient.live)), fill(x, False))
    when: Variable | None
    if any(part.when is not None for part in arms.values()):
        when = choice(lambda part: _true_if_none(part.when), constant(False))
    else:
        when = (scalar.neq if outcome else scalar.eq)(condition, 0) if len(arms) == 1 else None
    is_zeroed = all(part.gradient.value is part.gradient.raw for part in arms.values())
    return _Part(Masked(raw, live, (), is_zeroed), when)


def _true_if_none(flag: Variable | None) -> Variable:
    return constant(True) if flag is None else flag


def summed(terms: Collection[Masked], x: Variable, goes_on: bool) -> Masked:
    """Add up gradients for ``x`` whose guards differ.

    If the sum ``goes_on`` to other variables, it is guarded by whether any term is computed.
    """
    parts = {term.guard: _Part(replace(term, guard=()), None) for term in terms}
    keeps_live = any(term.live is not None for term in terms)
    while len(parts) > 1:
        *path, (condition, _) = max(parts, key=len)
        outer = tuple(path)
        guards = {outcome: (*outer, (condition, outcome)) for outcome in (True, False)}
        arms = {outcome: parts.pop(guard) for outcome, guard in guards.items() if guard in parts}
        gradient, when = _chosen(condition, arms, x, keeps_live)
        if other := parts.get(outer):
            gradient = other.gradient.plus(gradient)
            when = None if when is None or other.when is None else scalar.or_(other.when, when)
        parts[outer] = _Part(gradient, when)
    ((guard, (gradient, when)),) = parts.items()
    return gradient.within(guard if when is None or not goes_on else (*guard, (when, True)))


def under_one_guard(
    outputs: Sequence[Variable], gradients: Sequence[Masked | None]
) -> tuple[Guard, list[Masked | None]]:
    """Take the guard off the gradients for a node's outputs, if they all have the same."""
    guards = {g.guard for g in gradients if g}
    if len(guards) == 1:
        return guards.pop(), [g and replace(g, guard=()) for g in gradients]
    return (), [g and g.unguarded(y)[0] for y, g in zip(outputs, gradients)]


class KeepsMasks:
    """An op that holds a graph, and passes masks and guards on as that graph would."""

    def has_own_gradient(self) -> bool:
        """Say whether ``L_op`` is to be used instead."""
        return False

    def masked_L_op(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        gradients: Sequence[Masked | None],
    ) -> list[Masked]:
        raise NotImplementedError

    def masked_terms(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        gradients: Sequence[Masked | None],
    ) -> list[Masked]:
        """The inner graph has no test values, so the result gets its own once it is built."""
        with change_flags(compute_test_value="off"):
            terms = self.masked_L_op(inputs, outputs, gradients)
        known = [*inputs, *outputs, *[x for g in gradients if g for x in g.variables]]
        fill_test_values([x for term in terms for x in term.variables], known)
        return terms

    def L_op(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        output_grads: Sequence[Variable],
    ) -> list[Variable]:
        gradients = [None if is_disconnected(g) else Masked(g) for g in output_grads]
        return [g.plain(x) for g, x in zip(self.masked_terms(inputs, outputs, gradients), inputs)]


def masked_terms(node: Apply, gradients: Sequence[Masked | None]) -> Sequence[Masked | None] | None:
    """Return the inputs' gradients for a node that makes or carries a mask, else ``None``."""
    if isinstance(node.op, IfElse):
        guards = [((node.inputs[0], outcome),) for outcome in (True, False)]
        return [None, *[g and replace(g, guard=guard) for guard in guards for g in gradients]]
    if (gradient := gradients[0]) is None:
        return None
    op, live = node.op, gradient.live
    if isinstance(op, DimShuffle) and live is not None:
        return [replace(gradient, raw=op.inverse(gradient.raw), live=op.inverse(live))]
    if isinstance(op, Normalizer) and live is not None:
        (raw,) = op.L_op(node.inputs, node.outputs, [gradient.value])
        return [Masked(raw, live.any(op.axes, keepdims=True))]
    extrema = scalar.maximum, scalar.minimum
    fold = op.scalar_op if isinstance(op, CAReduce) and op.pre_scalar_op is None else None
    if isinstance(op, CAReduce) and (fold in extrema or (fold == scalar.add and live is not None)):
        (x,), raw = node.inputs, restore_axes(gradient.raw, op.axis)
        flags = [] if live is None else [restore_axes(live, op.axis)]
        if fold in extrema:
            is_tied, raw = shared_by_ties(x, node.out, raw, op.axis)
            flags.append(is_tied)
        return [Masked(fill(x, raw), functools.reduce(scalar.and_, flags))]
    if not isinstance(op, Elemwise) or node.nout != 1:
        return None
    if op.scalar_op in (scalar.switch, *extrema):
        *conditions, first, second = node.inputs
        taken = cast(conditions[0], "bool") if conditions else scalar.eq(node.out, first)
        masks = [mask if live is None else mask & live for mask in (taken, ~taken)]
        terms = [_fitted(gradient.raw, mask, x) for mask, x in zip(masks, (first, second))]
        return [*[None] * len(conditions), *terms]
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
    return Masked(total, live.any(axes, keepdims=True), is_zeroed=True)
