"""The logarithm of any sum or product of exponentials, taken without forming them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphc import scalar
from graphc.gradient import disconnected_grad
from graphc.graph import Apply
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.opt.rules.stability import SELECTIONS
from graphc.scalar import Cast
from graphc.scalar.dtypes import float_dtypes
from graphc.scalar.op import like
from graphc.tensor import (
    CAReduce,
    Dot,
    Elemwise,
    Join,
    TensorVariable,
    cast,
    clip,
    constant,
    fill,
    logsumexp,
    shape_padright,
    stack,
)
from graphc.tensor.arithmetic import logaddexp
from graphc.tensor.known import constant_value, uniform_value
from graphc.tensor.linalg.determinants import Det, det, slogdet
from graphc.tensor.reductions.reduction import restore_axes
from graphc.tensor.reductions.softmax import LogSoftmax, Softmax
from graphc.tensor.shaping.views import pad_left

exp, log = scalar.exp, scalar.log
_MAX_DEPTH = 8
_MAX_TERMS = 4096
_CAPS = {"float16": 10.875, "float32": 87.875, "float64": 708.875}
"""The largest exponents that the rule's own exponentials get, by which it also knows them again."""


@dataclass(frozen=True)
class Scaled:
    """The value ``factor * weight * exp(exponent)``, where ``None`` leaves a part out."""

    factor: float = 1.0
    weight: TensorVariable | None = None
    exponent: TensorVariable | None = None
    is_chance: bool = False
    """Whether it comes from sigmoids and softmaxes alone, which a constant beside it makes safe."""

    def times(self, other: Scaled) -> Scaled:
        def joined(op: scalar.Primitive, *parts: TensorVariable | None) -> TensorVariable | None:
            present = [part for part in parts if part is not None]
            return functools.reduce(op, present) if present else None

        return Scaled(
            self.factor * other.factor,
            joined(scalar.mul, self.weight, other.weight),
            joined(scalar.add, self.exponent, other.exponent),
            all(part.is_chance or part.exponent is None for part in (self, other)),
        )

    def inverse(self) -> Scaled:
        weight = None if self.weight is None else scalar.inv(self.weight)
        return Scaled(1 / self.factor, weight, None if self.exponent is None else -self.exponent)

    def log_size(self, dtype: str) -> TensorVariable:
        """Return the logarithm of all but the weight and the sign."""
        shift = constant(math.log(abs(self.factor)), dtype=dtype)
        if self.exponent is None:
            return shift
        return self.exponent if abs(self.factor) == 1 else self.exponent + shift

    def signed_weight(self, dtype: str) -> TensorVariable:
        weight = constant(1, dtype=dtype) if self.weight is None else self.weight
        return -weight if self.factor < 0 else weight


def _of_function(op: object, x: TensorVariable) -> Scaled | None:
    if op == exp:
        capped = operands_of(x, scalar.minimum)
        return (
            None if capped and constant_value(capped[1]) in _CAPS.values() else Scaled(exponent=x)
        )
    if op == scalar.sigmoid:
        return Scaled(exponent=-scalar.softplus(-x), is_chance=True)
    if op == scalar.erfc:
        return Scaled(2.0, exponent=scalar.log_ndtr(x * like(x, -math.sqrt(2))))
    if op == scalar.gamma:
        sign = disconnected_grad(scalar.switch(x > 0, 1, scalar.sgn(scalar.gamma(x))))
        return Scaled(weight=sign, exponent=scalar.gammaln(x))
    return None


def _whole(model: TensorVariable, part: TensorVariable) -> TensorVariable:
    return part if part.broadcastable == model.broadcastable else fill(model, part)


def _gathered(
    sources: Sequence[Scaled], gather: Callable[[list[TensorVariable]], TensorVariable], dtype: str
) -> Scaled | None:
    """Take the elements of several exponentials, as a switch or a join does."""
    if any(source.exponent is None for source in sources):
        return None
    is_positive = all(source.weight is None and source.factor > 0 for source in sources)
    weight = None if is_positive else gather([source.signed_weight(dtype) for source in sources])
    exponent = gather([source.log_size(dtype) for source in sources])
    return Scaled(1.0, weight, exponent, all(source.is_chance for source in sources))


def _of_dot(x: TensorVariable, node: Apply, depth: int) -> Scaled | None:
    """Shift each row and each column. The largest may have no weight, so it stays large."""
    factors, result = list(node.inputs), Scaled()
    for k, (factor, axis) in enumerate(zip(node.inputs, (node.inputs[0].ndim - 1, 0))):
        part = _scaled(factor, x.dtype, depth)
        if part.exponent is not None and not part.is_chance:
            exponent = _whole(factor, part.exponent)
            top = _largest(exponent, [axis])
            top -= clip(top, 0, like(top, 0.4 * _CAPS[x.dtype]))
            powers = _shifted_power(exponent, restore_axes(top, [axis]))
            factors[k] = powers if part.weight is None else part.weight * powers
            shift = shape_padright(top, x.ndim - top.ndim) if k == 0 else pad_left(top, x.ndim)
            result = result.times(Scaled(part.factor, exponent=shift))
    return None if result.exponent is None else replace(result, weight=node.op(*factors))


def _of_elementwise(x: TensorVariable, node: Apply, depth: int) -> Scaled | None:
    op, first = node.op.scalar_op, node.inputs[0]
    if op in (scalar.add, scalar.sub, scalar.expm1, scalar.cosh):
        terms = _terms([(1, x)], x.dtype, depth)
        return None if terms is None else _total(terms, x.dtype)
    if op in (scalar.mul, scalar.true_div):
        left, right = (_scaled(operand, x.dtype, depth) for operand in node.inputs)
        return left.times(right if op == scalar.mul else right.inverse())
    if op == scalar.switch:
        arms = [_scaled(arm, x.dtype, depth) for arm in node.inputs[1:]]
        return _gathered(arms, lambda parts: scalar.switch(first, *parts), x.dtype)
    if op not in (scalar.neg, scalar.inv, scalar.abs_, scalar.sqr, scalar.sqrt, scalar.pow):
        if isinstance(op, Cast):
            return _scaled(first, x.dtype, depth) if np.can_cast(first.dtype, x.dtype) else None
        return _of_function(op, cast(first, x.dtype)) if first.dtype[0] != "c" else None
    inner = _scaled(first, x.dtype, depth) if first.dtype in float_dtypes else Scaled()
    if inner.exponent is None:
        return None
    if op in (scalar.neg, scalar.inv):
        return inner.times(Scaled(-1.0)) if op == scalar.neg else inner.inverse()
    if op in (scalar.abs_, scalar.sqr):
        size = replace(inner, factor=abs(inner.factor))
        size = size if inner.weight is None else replace(size, weight=abs(inner.weight))
        return size if op == scalar.abs_ else inner.times(inner)
    power = 0.5 if op == scalar.sqrt else uniform_value(node.inputs[1])
    if inner.weight is not None or inner.factor < 0 or not power or not np.isfinite(power):
        return None
    return Scaled(exponent=inner.log_size(x.dtype) * like(x, power))


def _of_node(x: TensorVariable, node: Apply, depth: int) -> Scaled | None:
    op, source = node.op, node.inputs[0]
    if isinstance(op, Elemwise):
        return _of_elementwise(x, node, depth)
    if isinstance(op, Softmax):
        return Scaled(exponent=LogSoftmax(**op.parameters())(source), is_chance=True)
    if isinstance(op, Det):
        return Scaled(1.0, *slogdet(source))
    if isinstance(op, Dot):
        return _of_dot(x, node, depth)
    if isinstance(op, Join):
        pieces = [_scaled(piece, x.dtype, depth) for piece in node.inputs]
        return _gathered(pieces, lambda parts: op(*map(_whole, node.inputs, parts)), x.dtype)
    is_fold = isinstance(op, CAReduce) and op.pre_scalar_op is None
    if not (isinstance(op, SELECTIONS) or (is_fold and op.scalar_op in (scalar.add, scalar.mul))):
        return None
    inner = _scaled(source, x.dtype, depth)
    if inner.exponent is None:
        return None

    exponent = _whole(source, inner.exponent)
    weight = None if inner.weight is None else _whole(source, inner.weight)
    if not is_fold:
        weight = None if weight is None else op(weight, *node.inputs[1:])
        return replace(inner, weight=weight, exponent=op(exponent, *node.inputs[1:]))
    if op.scalar_op == scalar.mul:
        is_positive = weight is None and inner.factor > 0
        return (
            Scaled(exponent=_whole(source, inner.log_size(x.dtype)).sum(op.axis))
            if is_positive
            else None
        )
    if weight is None:
        return replace(inner, exponent=logsumexp(exponent, op.axis))
    top = _largest(_counted(weight, exponent), op.axis)
    total = (weight * _shifted_power(exponent, restore_axes(top, op.axis))).sum(op.axis)
    return replace(inner, weight=total, exponent=top)


def _scaled(x: TensorVariable, dtype: str, depth: int) -> Scaled:
    """Take a value apart. One that holds no exponential becomes a weight."""
    if all(x.broadcastable) and (number := uniform_value(x)) and 1e-30 < abs(float(number)) < 1e30:
        return Scaled(float(number))
    is_open = x.owner is not None and x.dtype in float_dtypes and depth < _MAX_DEPTH
    found = _of_node(x, x.owner, depth + 1) if is_open and x.owner and x.owner.inputs else None
    if found is None or found.exponent is None or not 1e-200 < abs(found.factor) < 1e200:
        return Scaled(weight=cast(x, dtype))
    weight = None if found.weight is None else cast(found.weight, dtype)
    return replace(found, weight=weight, exponent=cast(found.exponent, dtype))


def _terms(
    pending: list[tuple[int, TensorVariable]], dtype: str, depth: int
) -> list[Scaled] | None:
    """Flatten a sum of signed values, if its terms are exponentials and constants."""
    terms: list[Scaled] = []
    while pending and len(terms) + len(pending) < _MAX_TERMS:
        sign, x = pending.pop()
        op = x.owner.op.scalar_op if x.owner and isinstance(x.owner.op, Elemwise) else None
        inputs = x.owner.inputs if x.owner and x.dtype in float_dtypes else []
        if inputs and op in (scalar.add, scalar.sub, scalar.neg):
            *rest, last = inputs
            pending += [(sign if op == scalar.add else -sign, last), *[(sign, y) for y in rest]]
        elif inputs and op == scalar.expm1:
            terms += [Scaled(sign, exponent=cast(inputs[0], dtype)), Scaled(-sign)]
        elif inputs and op == scalar.cosh:
            terms += [Scaled(sign / 2, exponent=k * cast(inputs[0], dtype)) for k in (1, -1)]
        elif not (all(x.broadcastable) and uniform_value(x) == 0):  # as Python's sum begins
            terms.append(Scaled(sign).times(_scaled(x, dtype, depth)))
            if terms[-1].exponent is None and terms[-1].weight is not None:
                return None
    varying = [term for term in terms if term.exponent is not None]
    is_safe = len(varying) < len(terms) and all(term.is_chance for term in varying)
    return None if pending or is_safe or not varying else terms


def _largest(x: TensorVariable, axes: Sequence[int]) -> TensorVariable:
    """It serves as a shift, which cancels, so no gradient need pass through it."""
    return disconnected_grad(CAReduce(scalar.maximum, axes, x.dtype, x.dtype, allow_empty=True)(x))


def _counted(weight: TensorVariable, exponent: TensorVariable) -> TensorVariable:
    return scalar.switch(scalar.eq(weight, 0), like(exponent, -math.inf), exponent)


def _shifted_power(exponent: TensorVariable, top: TensorVariable) -> TensorVariable:
    """A term of no weight may lie above the top, and must not become zero times infinity."""
    shifted = exponent - scalar.switch(scalar.isinf(top), 0, top)
    return exp(scalar.minimum(shifted, like(shifted, _CAPS[shifted.dtype])))


def _log_total(terms: Sequence[Scaled], dtype: str) -> TensorVariable:
    return functools.reduce(logaddexp, [term.log_size(dtype) for term in terms])


def _total(terms: Sequence[Scaled], dtype: str) -> Scaled:
    is_chance = all(term.is_chance for term in terms)
    if all(term.weight is None and term.factor > 0 for term in terms):
        return Scaled(exponent=_log_total(terms, dtype), is_chance=is_chance)
    if len(terms) == 2 and all(term.weight is None for term in terms):
        (a, b), (low, high) = (t.log_size(dtype) for t in terms), (t.factor < 0 for t in terms)
        if low != high:  # a difference, whose digits only expm1 keeps
            gap = _gap(b, a)
            weight = scalar.switch(gap > 0, scalar.expm1(-gap), -scalar.expm1(gap))
            return Scaled(-1.0 if low else 1.0, weight, scalar.switch(gap > 0, b, a))
    return replace(_shifted_total(terms, dtype), is_chance=is_chance)


def _shifted_total(terms: Sequence[Scaled], dtype: str) -> Scaled:
    parts = [(term.signed_weight(dtype), term.log_size(dtype)) for term in terms]
    top = disconnected_grad(functools.reduce(scalar.maximum, [_counted(*part) for part in parts]))
    shares = [weight * _shifted_power(exponent, top) for weight, exponent in parts]
    return Scaled(1.0, functools.reduce(scalar.add, shares), top)


def _gap(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    """``a - b``, for logarithms: taking 0 from anything leaves it as it is."""
    return scalar.switch(scalar.eq(a, -math.inf) & ~scalar.isnan(b), a, a - b)


@rule(
    log,
    scalar.log1p,
    stage="stabilize",
    examples=[
        lambda x, y: log(exp(x) + exp(y) + exp(-y)),
        lambda x, y: log(exp(x) - 2 * exp(y)),
        lambda x, y: log(y * exp(x) + (1 - y) * exp(-x)),
        lambda x, y: log((y * exp(x)).mean(1)),
        lambda x, y: log((exp(x) - exp(y)) / y),
        lambda x, row: log((exp(row) / x).T[:1]),
        lambda x, y: log(y.T @ exp(x)),
        lambda x, y: log(stack([exp(x), -2 * exp(y)]).sum(0)),
        lambda x, y: log(scalar.switch(y > 0, scalar.sigmoid(x), scalar.sigmoid(-x))),
        lambda x: log(-scalar.expm1(x)),
        lambda x: scalar.log1p(exp(x) + exp(-x)),
        lambda x: log(scalar.erfc(x) / 2),
        lambda x: log(scalar.sqrt(scalar.sigmoid(x)).prod(0)),
        lambda x: log(scalar.gamma(x)),
        lambda x: log(abs(det(x))),
    ],
)
def log_of_exponentials(node: Apply) -> TensorVariable | None:
    """The logarithm of sums and products of exponentials, sigmoids, normal tails, gamma functions
    and determinants is taken from their logarithms.
    """
    (x,), dtype = node.inputs, node.out.dtype
    if x.dtype not in float_dtypes:
        return None
    pending = [(1, x), *[(1, constant(1))] * (node.op.scalar_op == scalar.log1p)]
    terms = _terms(pending, dtype, 0)
    if terms is None:
        return None
    added, taken = ([t for t in terms if (t.factor > 0) == side] for side in (True, False))
    if added and taken and all(term.weight is None for term in terms):
        whole = _log_total(added, dtype)
        return whole + scalar.log1mexp(_gap(_log_total(taken, dtype), whole))
    total = terms[0] if len(terms) == 1 else _total(terms, dtype)
    if total.weight is None and total.factor > 0:
        return total.log_size(dtype)
    return log(total.signed_weight(dtype)) + total.log_size(dtype)


@rule(
    scalar.true_div,
    stage="stabilize",
    examples=[
        lambda x, y: exp(x) / (exp(x) + exp(y)),
        lambda x, y: y * exp(x) / (y * exp(x) + exp(y)),
    ],
)
def share_of_exponentials(node: Apply) -> TensorVariable | None:
    """An exponential and the sum of several that divides it are shifted by the largest of those."""
    (above, below), dtype = node.inputs, node.out.dtype
    if dtype not in float_dtypes or not operands_of(below, scalar.add):
        return None
    terms, share = _terms([(1, below)], dtype, 0) or [], _scaled(above, dtype, 0)
    if share.exponent is None or sum(t.exponent is not None and not t.is_chance for t in terms) < 2:
        return None
    total, weight = _shifted_total(terms, dtype), share.signed_weight(dtype)
    gap = share.log_size(dtype) - scalar.switch(scalar.isinf(total.exponent), 0, total.exponent)
    if share.weight is not None:  # which may be 0, and must not meet an infinity
        gap = scalar.switch(scalar.eq(weight, 0), scalar.minimum(gap, like(gap, _CAPS[dtype])), gap)
    return weight * exp(gap) / total.weight
