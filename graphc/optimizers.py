"""Optimizers. Each returns the ``updates`` of a function that takes one step of training.

``parameters`` is a shared variable, or any nesting of them, and ``gradients`` is nested alike, as
``grad`` returns it. A rate may be a number or a symbolic scalar, such as a schedule. An optimizer
keeps its state in new shared variables, which are keys of the updates too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeAlias, TypeVar

import numpy as np

from graphc import tensor as T
from graphc.control import OrderedUpdates
from graphc.graph import Variable
from graphc.graph.nesting import Nested, leaves, tree_map
from graphc.graph.trace import describe
from graphc.scalar.dtypes import continuous_dtypes, float_limits, upcast
from graphc.tensor.variable import TensorSharedVariable, TensorVariable, shared

__all__ = ["adam", "adamw", "clip_by_norm", "sgd"]

Parameters: TypeAlias = "Nested[TensorSharedVariable]"
Gradients = TypeVar("Gradients", bound="Nested[TensorVariable]")
Scalar: TypeAlias = "float | TensorVariable"


def _pairs(
    parameters: Parameters, gradients: Nested[TensorVariable]
) -> Iterator[tuple[TensorSharedVariable, TensorVariable]]:
    """Pair each parameter with its gradient, which has at least single precision."""
    seen: set[TensorSharedVariable] = set()
    for w, g in zip(leaves(parameters), leaves(gradients, parameters, "the gradients")):
        if not isinstance(w, TensorSharedVariable) or w.dtype not in continuous_dtypes:
            given = describe(w) if isinstance(w, Variable) else f"a {type(w).__name__}"
            raise TypeError(f"a parameter must be a shared variable of floats, got {given}")
        if w in seen:
            raise ValueError(f"{describe(w)} is among the parameters twice")
        seen.add(w)
        g = T.cast(g, upcast(w.dtype, "float32"))
        if g.ndim != w.ndim:
            raise TypeError(f"{describe(g)} is no gradient for {describe(w)}")
        yield w, g


def _like(g: TensorVariable, value: Scalar) -> TensorVariable:
    """Give a rate the precision of a gradient, so that it neither widens nor blurs the step."""
    dtype = float_limits(g.dtype).dtype.name
    return T.cast(value, dtype) if isinstance(value, Variable) else T.constant(value, dtype=dtype)


def _state(w: TensorSharedVariable, dtype: str, role: str) -> TensorVariable:
    zeros = np.zeros(w.get_value(borrow=True).shape, dtype)
    return shared(zeros, f"{w.name} {role}" if w.name else role, broadcastable=w.broadcastable)


def _is_zero(value: Scalar) -> bool:
    return not isinstance(value, Variable) and value == 0


def sgd(
    parameters: Parameters,
    gradients: Nested[TensorVariable],
    learning_rate: Scalar,
    momentum: Scalar = 0.0,
    nesterov: bool = False,
) -> OrderedUpdates:
    """Step against the gradient, or with ``momentum`` against ``v = momentum * v + gradient``.

    With ``nesterov``, the step is against ``gradient + momentum * v``.
    """
    updates = OrderedUpdates()
    for w, g in _pairs(parameters, gradients):
        direction = g
        if not _is_zero(momentum):
            velocity = _state(w, g.dtype, "velocity")
            updates[velocity] = new = _like(g, momentum) * velocity + g
            direction = g + _like(g, momentum) * new if nesterov else new
        updates[w] = T.cast(w - _like(g, learning_rate) * direction, w.dtype)
    return updates


def adamw(
    parameters: Parameters,
    gradients: Nested[TensorVariable],
    learning_rate: Scalar = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    weight_decay: Scalar = 0.01,
) -> OrderedUpdates:
    """``adam``, in which each step also takes ``learning_rate * weight_decay`` of a parameter off it."""
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise ValueError(f"beta1 and beta2 must be at least 0 and below 1, got {beta1} and {beta2}")
    count = shared(np.int64(0), "steps")
    updates = OrderedUpdates({count: count + 1})
    for w, g in _pairs(parameters, gradients):
        averages = []
        terms = {"mean": g, "mean square": T.sqr(abs(g))}
        for (role, term), beta in zip(terms.items(), (beta1, beta2)):
            average = _state(w, term.dtype, role)
            updates[average] = _like(g, beta) * average + _like(g, 1 - beta) * term
            # It starts at zero, so it is divided by its weights so far, 1 - beta ** steps.
            exponent = _like(g, updates[count]) * _like(g, math.log(beta) if beta else -math.inf)
            averages.append(updates[average] * (-1 / T.expm1(exponent)))
        direction = averages[0] / (T.sqrt(averages[1]) + _like(g, epsilon))
        if not _is_zero(weight_decay):
            direction += _like(g, weight_decay) * w
        updates[w] = T.cast(w - _like(g, learning_rate) * direction, w.dtype)
    return updates


def adam(
    parameters: Parameters,
    gradients: Nested[TensorVariable],
    learning_rate: Scalar = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
) -> OrderedUpdates:
    """Step against the gradient's moving average, divided by the root of that of its square.

    ``beta1`` and ``beta2`` say how much of each average a step keeps. ``epsilon`` is added to the root.
    """
    return adamw(parameters, gradients, learning_rate, beta1, beta2, epsilon, weight_decay=0.0)


def clip_by_norm(gradients: Gradients, max_norm: Scalar) -> Gradients:
    """Scale all gradients by one factor, so that their joint Euclidean norm is at most ``max_norm``."""
    if not isinstance(max_norm, Variable) and not max_norm > 0:
        raise ValueError(f"max_norm must be above 0, got {max_norm}")
    wide = [T.cast(g, upcast(g.dtype, "float32")) for g in leaves(gradients)]
    norm = T.linalg.norm(T.stack([T.linalg.norm(g.flatten()) for g in wide]))
    factor = T.minimum(_like(norm, max_norm) / norm, 1)
    return tree_map(lambda g: g * _like(g, factor), gradients)
