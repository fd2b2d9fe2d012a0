"""Logarithms and quotients of exponentials, which stay finite where the exponentials do not."""

from __future__ import annotations

import math
from dataclasses import replace

from graphc import scalar
from graphc.graph import Apply
from graphc.opt.extended_range import Analysis
from graphc.opt.far_tails import is_large, tail_of
from graphc.opt.log_domain import (
    CAPS,
    chain_of,
    logarithm_of,
    power_of,
    scalar_op_of,
    working_dtype,
)
from graphc.opt.patterns import operands_of, wildcard
from graphc.opt.rule import exact_rule, rule
from graphc.opt.rules.products import as_softmax
from graphc.opt.rules.stability import (
    behind_selections,
    is_open_to_guards,
    selected,
)
from graphc.scalar import switch
from graphc.scalar.dtypes import float_dtypes, float_limits
from graphc.scalar.op import like
from graphc.tensor import Elemwise, TensorVariable as Tensor, cast, logsumexp, stack
from graphc.tensor.linalg.determinants import Det, LogOfDet, det
from graphc.tensor.reductions.softmax import LogSoftmax, Softmax, softmax

X, Y = wildcard("x"), wildcard("y")
exp, log, log1p = scalar.exp, scalar.log, scalar.log1p
_COMPLEMENTS = {scalar.gammainc: scalar.gammaincc, scalar.betainc: scalar.betaincc}
_COMPLEMENTS |= {upper: lower for lower, upper in _COMPLEMENTS.items()}


@exact_rule(log1p(-exp(X)), log(-scalar.expm1(X)), stage="stabilize")
def log_complement_of_exp(x: Tensor) -> Tensor | None:
    """``log(1 - exp(x))`` needs one form near 0 and another far from it."""
    return scalar.log1mexp(x) if x.dtype in float_dtypes else None


def _log_where(is_taken: Tensor, x: Tensor) -> Tensor:
    """The switch keeps the rules from working on this logarithm again."""
    return log(switch(is_taken, x, 1))


def _log_of_determinant(x: Tensor) -> Tensor | None:
    (signed,) = operands_of(x, scalar.abs_) or [x]
    if signed.owner is None or not isinstance(signed.owner.op, Det) or signed.dtype != x.dtype:
        return None
    sign, logarithm = LogOfDet()(signed.owner.inputs[0])
    return log(sign) + logarithm if signed is x else logarithm


def _stable_log(x: Tensor) -> Tensor | None:
    dtype = working_dtype(x)
    if direct := logarithm_of(x, dtype):
        return direct.value
    if tail := tail_of(x, dtype):
        weight = switch(tail.applies, tail.sign, cast(x, dtype))
        return log(weight) + switch(tail.applies, tail.logarithm, 0)
    if (logarithm := _log_of_determinant(x)) is not None:
        return logarithm
    if (found := Analysis(dtype).of(x)).error is None:
        return None
    is_lost = found.is_lost | is_large(found.written)
    weight, exponent, _ = found.parts(dtype)
    extended = exponent if found.weight is None else _log_where(is_lost, weight) + exponent
    return switch(is_lost, extended, _log_where(~is_lost, found.written))


def _stable_log1p(x: Tensor) -> Tensor | None:
    """The 1 is lost in the rounding of what is huge, and all else can be multiplied out."""
    found = Analysis(dtype := working_dtype(x)).of(x)
    if found.error is None or found.is_bounded:
        return None
    is_lost, size = found.is_worth_recovering(dtype) | is_large(found.written), found.size(dtype)
    is_huge = is_lost & (size > like(size, -2 * math.log(float_limits(dtype).eps)))
    weight, exponent, _ = found.parts(dtype)
    plain = switch(is_huge, 0, switch(is_lost, found.value(dtype), found.written))
    return switch(is_huge, _log_where(is_huge, weight) + exponent, log1p(plain))


def _log_complement_of_softmax(p: Tensor, op: Softmax, x: Tensor) -> Tensor:
    """Only one probability of a group can be near 1, and the others add up to its complement."""
    is_likely = p > 0.75
    others = switch(is_likely, -math.inf, LogSoftmax(**op.parameters())(x))
    return switch(is_likely, logsumexp(others, op.axes, True), log1p(switch(is_likely, 0, -p)))


@rule(
    log1p,
    stage="stabilize",
    examples=[
        lambda x: log1p(-softmax(x)[:1]),
        lambda x, y: log1p(-scalar.gammainc(x, y)),
        lambda x: log1p(-(scalar.tanh(x) ** 2)),
    ],
)
def log_complement_of_probability(node: Apply) -> Tensor | None:
    """``log(1 - p)`` is taken from the other tail, where a softmax, a squared ``tanh`` or an
    incomplete gamma or beta function is near 1.
    """
    negated = operands_of(node.inputs[0], scalar.neg)
    if not negated or not is_open_to_guards(node):
        return None
    p, path = behind_selections(negated[0])
    if (source := p.owner) is None:
        return None
    if isinstance(source.op, Softmax):
        return selected(_log_complement_of_softmax(p, source.op, source.inputs[0]), path)
    if other := next((_COMPLEMENTS[op] for op in _COMPLEMENTS if operands_of(p, op)), None):
        upper = _stable_log(other(*source.inputs))
    elif (root := _root_of_square(p)) and (argument := operands_of(root, scalar.tanh)):
        upper = scalar.mul(-2, _stable_log(scalar.cosh(argument[0])))
    else:
        return None
    return selected(switch(p > 0.5, upper, log1p(switch(p > 0.5, 0, -p))), path)


def _root_of_square(x: Tensor) -> Tensor | None:
    if factors := operands_of(x, scalar.mul):
        return factors[0] if factors[0] is factors[1] else None
    return x.owner.inputs[0] if x.owner and scalar_op_of(x) and power_of(x.owner) == 2 else None


@rule(
    log,
    log1p,
    stage="stabilize",
    examples=[
        lambda x, y: log(exp(x) + exp(y) + exp(-y)),
        lambda x, y: log(exp(x) - 2 * exp(y)),
        lambda x, y: log(y * exp(x) + (1 - y) * exp(-x)),
        lambda x: log(exp(x).mean(1)),
        lambda x, y: log((y * exp(x)).mean(1)),
        lambda x, y: log((exp(x) - exp(y)) / y),
        lambda x, row: log((exp(row) / x).T[:1]),
        lambda x, y: log(y.T @ exp(x)),
        lambda x, y: log((y * exp(x)).cumsum(1)),
        lambda x, y: log(stack([exp(x), -2 * exp(y)]).sum(0)),
        lambda x, y: log(switch(y > 0, scalar.sigmoid(x), scalar.sigmoid(-x))),
        lambda x, y: log(scalar.sigmoid(x) - scalar.sigmoid(y)),
        lambda x, y: log(scalar.expm1(x) + scalar.expm1(y)),
        lambda x, y: log1p(y * scalar.expm1(x)),
        lambda x: log1p(exp(x) + exp(-x)),
        lambda x: log(scalar.erfc(x) / 2),
        lambda x: log(scalar.sqrt(scalar.sigmoid(x)).prod(0)),
        lambda x, y: log((y * exp(x)).prod(0)),
        lambda x: log(scalar.softplus(x)),
        lambda x: log(scalar.gamma(x)),
        lambda x: log(scalar.i1(x)),
        lambda x: log(abs(det(x))),
    ],
)
def log_of_exponentials(node: Apply[Elemwise]) -> Tensor | None:
    """The logarithm of sums and products of exponentials, probabilities, special functions and
    determinants is taken from their logarithms where they overflow or underflow.
    """
    (x,) = node.inputs
    if x.dtype not in float_dtypes or not is_open_to_guards(node):
        return None
    return _stable_log(x) if node.op.scalar_op == log else _stable_log1p(x)


@exact_rule(exp(X) / (exp(X) + exp(Y)), stage="stabilize")
def share_as_sigmoid(x: Tensor, y: Tensor) -> Tensor | None:
    """``exp(x) / (exp(x) + exp(y))`` is ``sigmoid(x - y)``."""
    return scalar.sigmoid(x - y) if x.dtype in float_dtypes else None


def _sums_exponentials(x: Tensor, analysis: Analysis) -> bool:
    if scalar_op_of(x) != scalar.add:
        return False
    first, nodes = chain_of(x)
    terms = [analysis.of(y, 1) for y in (first, *[node.inputs[1] for node in nodes])]
    return sum(term.error is not None and not term.is_bounded for term in terms) > 1


@rule(
    scalar.true_div,
    stage="stabilize",
    examples=[
        lambda x, y: exp(x) / (exp(x) + exp(y) + 1),
        lambda x, y: y * exp(x) / (y * exp(x) + exp(y)),
        lambda x, y: y * exp(x) / exp(x).sum(1, keepdims=True),
    ],
)
def share_of_exponentials(node: Apply[Elemwise]) -> Tensor | None:
    """An exponential and the sum of several that divides it are shifted by the largest of those,
    where they overflow or underflow.
    """
    above, below = node.inputs
    if not is_open_to_guards(node) or as_softmax(above, below) is not None:
        return None
    # In a chain of shares, each would otherwise take the guards of the earlier ones apart.
    analysis = Analysis(dtype := working_dtype(node.out), opens_choices=False)
    is_weighted = any(
        as_softmax(x, below) is not None for x in operands_of(above, scalar.mul) or ()
    )
    if not (is_weighted or _sums_exponentials(below, analysis)):
        return None
    share, total = analysis.of(above), analysis.of(below)
    if share.error is None or total.error is None:
        return None
    quotient = replace(analysis.product(node, share, total), error=share.error)
    is_endless = scalar.isinf(share.written) & (quotient.size(dtype) > 2 * CAPS[dtype] + 2)
    is_lost = quotient.is_worth_recovering(dtype) & ~is_endless
    is_lost |= total.is_lost | is_large(total.written)
    total = replace(total, weight=switch(is_lost, total.weight, 1))
    extended = analysis.product(node, share, total).value(dtype)
    return switch(is_lost, extended, share.written / switch(is_lost, 1, total.written))
