"""The values whose logarithm has a formula that is as accurate as the plain one, everywhere.

They are exponentials and probabilities, and what is made of them with no cancellation.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from graphc import scalar
from graphc.gradient import disconnected_grad
from graphc.graph import Apply
from graphc.graph.variable import applies
from graphc.opt.patterns import operands_of, unpadded
from graphc.scalar import Cast
from graphc.scalar.dtypes import float_dtypes, upcast
from graphc.scalar.op import like
from graphc.tensor import (
    CAReduce,
    DimShuffle,
    Elemwise,
    Gather,
    Join,
    Rebroadcast,
    Reshape,
    Subtensor,
    TensorVariable,
    cast,
    constant,
    fill,
    logsumexp,
)
from graphc.tensor.arithmetic import logaddexp
from graphc.tensor.known import constant_value, uniform_value
from graphc.tensor.reductions.reduction import restore_axes
from graphc.tensor.reductions.softmax import LogSoftmax, Softmax

SELECTIONS = DimShuffle, Gather, Rebroadcast, Reshape, Subtensor
"""The ops that only pick or move elements."""
MAX_DEPTH = 8
"""How many ops are looked behind. A long sum or product counts as one."""
_MAX_OPERANDS = 4096
_POWERS: dict[object, float] = {scalar.sqrt: 0.5, scalar.sqr: 2.0, scalar.inv: -1.0}
CAPS = {"float32": 43.9375, "float64": 354.4375}
"""The largest exponents in the rules' own exponentials, whose squares are still finite. The rules
also know those exponentials by them, and leave them alone."""


class Logarithm(NamedTuple):
    value: TensorVariable
    is_probability: bool = False
    """Whether it is never above 0, so that a sum of such logarithms does not cancel."""


def scalar_op_of(x: TensorVariable) -> scalar.ScalarOp | None:
    """Return the scalar op of the elementwise node that computes a floating-point ``x``."""
    return x.owner.op.scalar_op if applies(x.owner, Elemwise) and x.dtype in float_dtypes else None


def is_fold(node: Apply | None, *ops: scalar.ScalarOp) -> TypeGuard[Apply[CAReduce]]:
    """Say whether a node is a plain reduction by one of these scalar ops."""
    return applies(node, CAReduce) and node.op.pre_scalar_op is None and node.op.scalar_op in ops


def chain_of(x: TensorVariable) -> tuple[TensorVariable, list[Apply[Elemwise]]]:
    """Follow the first operands of a long sum or product. Return the first, and the nodes after it."""
    op, nodes = scalar_op_of(x), list[Apply[Elemwise]]()
    while applies(x.owner, Elemwise) and scalar_op_of(x) == op and len(nodes) < _MAX_OPERANDS:
        nodes.append(x.owner)
        x = x.owner.inputs[0]
    return x, nodes[::-1]


def number_of(x: TensorVariable) -> float | None:
    """Return the value of a constant that broadcasts along every axis."""
    number = uniform_value(x) if all(x.broadcastable) else None
    return None if number is None else float(number)


def broadcast_like(model: TensorVariable, part: TensorVariable) -> TensorVariable:
    return part if part.broadcastable == model.broadcastable else fill(model, part)


def power_of(node: Apply) -> float | None:
    """Return the constant power that a node raises its first input to, if it does."""
    op = node.op.scalar_op if isinstance(node.op, Elemwise) else None
    power = _POWERS.get(op)
    power = number_of(node.inputs[1]) if op == scalar.pow else power
    return power if power and math.isfinite(power) else None


def log_of_function(x: TensorVariable, dtype: str) -> Logarithm | None:
    """Return the logarithm of one exponential, sigmoid, softmax or normal distribution function."""
    if x.owner is None or x.dtype not in float_dtypes:
        return None
    op, inputs = scalar_op_of(x), x.owner.inputs
    if isinstance(x.owner.op, Softmax):
        return Logarithm(LogSoftmax(**x.owner.op.parameters())(cast(inputs[0], dtype)), True)
    if op == scalar.exp:
        capped = operands_of(inputs[0], scalar.minimum)
        is_own = capped is not None and constant_value(capped[1]) in CAPS.values()
        return None if is_own else Logarithm(cast(inputs[0], dtype))
    if op == scalar.sigmoid:
        return Logarithm(-scalar.softplus(-cast(inputs[0], dtype)), True)
    halves = [(inputs, 2.0)] if op == scalar.true_div else []
    halves += [(inputs, 0.5), (inputs[::-1], 0.5)] if op == scalar.mul else []
    for (whole, number), wanted in halves:
        if (argument := operands_of(whole, scalar.erfc)) and number_of(number) == wanted:
            z = cast(argument[0], dtype)
            return Logarithm(scalar.log_ndtr(z * like(z, -math.sqrt(2))), True)
    return None


def _all(
    operands: Sequence[TensorVariable], dtype: str, depth: int, fractions: bool = False
) -> list[Logarithm]:
    """Return the operands' logarithms, or nothing if one has none. A 1 has, and with
    ``fractions`` a smaller constant.
    """
    found = []
    for x in operands:
        number = number_of(x)
        if number is not None and (number == 1 or (fractions and 0 < number < 1)):
            found.append(Logarithm(constant(math.log(number), None, x.ndim, dtype), True))
        elif part := logarithm_of(x, dtype, depth):
            found.append(part)
        else:
            return []
    return found


def _of_chain(x: TensorVariable, dtype: str, depth: int) -> Logarithm | None:
    first, nodes = chain_of(x)
    operands = [first, *[node.inputs[1] for node in nodes]]
    if scalar_op_of(x) == scalar.add:
        parts = _all([y for y in operands if number_of(y) != 0], dtype, depth)
        return Logarithm(functools.reduce(logaddexp, [p.value for p in parts])) if parts else None
    parts = _all(operands, dtype, depth, fractions=True)
    if not parts or not all(part.is_probability for part in parts):
        return None
    return Logarithm(functools.reduce(scalar.add, [part.value for part in parts]), True)


def _of_mean(
    total: TensorVariable, count: TensorVariable, dtype: str, depth: int
) -> Logarithm | None:
    """Dividing before the logarithm spares the cancellation of ``logsumexp(x) - log(count)``."""
    is_cast = isinstance(scalar_op_of(count), Cast) and count.owner is not None
    source = count.owner.inputs[0] if is_cast and count.owner else count
    if source.dtype != "int64" or not is_fold(total.owner, scalar.add):
        return None
    (terms,), axes = total.owner.inputs, total.owner.op.axis
    if (inner := logarithm_of(terms, dtype, depth)) is None:
        return None
    exponents = broadcast_like(terms, inner.value)
    top = disconnected_grad(
        CAReduce(scalar.maximum, axes, dtype, dtype, allow_empty=True)(exponents)
    )
    shift = scalar.switch(scalar.isinf(top), 0, top)
    powers = scalar.exp(exponents - restore_axes(shift, axes))
    return Logarithm(shift + scalar.log(powers.sum(axes) / cast(count, dtype)))


def _of_node(x: TensorVariable, node: Apply, dtype: str, depth: int) -> Logarithm | None:
    op, source = scalar_op_of(x), node.inputs[0]
    if op in (scalar.add, scalar.mul):
        return _of_chain(x, dtype, depth)
    if op == scalar.true_div:
        return _of_mean(source, unpadded(node.inputs[1]), dtype, depth)
    if op == scalar.switch or isinstance(node.op, Join):
        conditions, options = node.inputs[: op is not None], node.inputs[op is not None :]
        if any(number_of(option) is not None for option in options):
            return None  # as in the rules' own guards
        parts = _all(options, dtype, depth)
        values = [broadcast_like(option, part.value) for option, part in zip(options, parts)]
        is_probability = all(part.is_probability for part in parts)
        return Logarithm(node.op(*conditions, *values), is_probability) if parts else None
    power = power_of(node) if op else None
    is_widening = isinstance(op, Cast) and np.can_cast(source.dtype, x.dtype)
    is_total = is_fold(node, scalar.add, scalar.mul)
    if not (power or is_widening or is_total or isinstance(node.op, SELECTIONS)):
        return None
    if (inner := logarithm_of(source, dtype, depth)) is None or is_widening:
        return inner
    if power:
        return Logarithm(inner.value * like(inner.value, power), inner.is_probability and power > 0)
    whole = broadcast_like(source, inner.value)
    if is_fold(node, scalar.add):
        return Logarithm(logsumexp(whole, node.op.axis))
    if is_fold(node, scalar.mul):
        return Logarithm(whole.sum(node.op.axis), True) if inner.is_probability else None
    return inner._replace(value=node.op(whole, *node.inputs[1:]))


def logarithm_of(x: TensorVariable, dtype: str, depth: int = 0) -> Logarithm | None:
    """Return ``log(x)``, computed in ``dtype`` without ``x``, if that never loses accuracy."""
    if x.owner is None or not x.owner.inputs or x.dtype not in float_dtypes or depth >= MAX_DEPTH:
        return None
    return log_of_function(x, dtype) or _of_node(x, x.owner, dtype, depth + 1)


def working_dtype(x: TensorVariable) -> str:
    """The dtype in which a stable form of ``x`` is computed."""
    return upcast(x.dtype, "float32")
