"""Forms that stay finite and accurate where the naive formula does not."""

from __future__ import annotations

import math
from typing import Any

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.trace import is_in_stable_form
from graphc.graph.variable import applies
from graphc.opt.log_domain import SELECTIONS
from graphc.opt.patterns import operands_of, wildcard
from graphc.opt.rule import exact_rule, rule
from graphc.scalar.dtypes import float_dtypes
from graphc.tensor import (
    CAReduce,
    DimShuffle,
    Elemwise,
    TensorVariable,
    cast,
    logsumexp,
)
from graphc.tensor.arithmetic import logaddexp
from graphc.tensor.known import constant_value
from graphc.tensor.reductions.reduction import restore_axes
from graphc.tensor.reductions.softmax import LogSoftmax, Normalizer, Softmax, softmax

X, Y = wildcard("x"), wildcard("y")
exp, log, sigmoid, softplus = scalar.exp, scalar.log, scalar.sigmoid, scalar.softplus


def _is_real(x: Any) -> bool:
    return x.dtype in float_dtypes


def is_open_to_guards(node: Apply) -> bool:
    """A guard keeps the formula as written, which shows again if its condition is folded away."""
    return _is_real(node.out) and not is_in_stable_form(node.out)


@exact_rule(log(1 + exp(X)), scalar.log1p(exp(X)), stage="stabilize")
def log1p_exp_to_softplus(x: Any) -> Any:
    """``log(1 + exp(x))`` overflows for large ``x``."""
    return softplus(x) if _is_real(x) else None


def _is_compensated(x: TensorVariable) -> bool:
    """Say whether ``(1 + x) - 1`` is read too, as it is to cancel the rounding in ``log(1 + x)``."""

    def with_one(y: TensorVariable, op: scalar.ScalarOp) -> list[TensorVariable]:
        results = [node.outputs[0] for node, _ in getattr(y, "clients", ()) if node != "output"]
        return [z for z in results if 1 in map(constant_value, operands_of(z, op) or ())]

    return any(with_one(total, scalar.sub) for total in with_one(x, scalar.add))


@exact_rule(log(1 + X), stage="stabilize")
def log_to_log1p(x: Any) -> Any:
    """``log(1 + x)`` loses a small ``x``."""
    return scalar.log1p(x) if _is_real(x) and not _is_compensated(x) else None


@exact_rule(log(1 - X), stage="stabilize")
def log_of_complement(x: Any) -> Any:
    """``log(1 - x)`` loses a small ``x``."""
    return scalar.log1p(-x) if _is_real(x) else None


@exact_rule(exp(X) - 1, exp(X) + -1, stage="stabilize")
def exp_to_expm1(x: Any) -> Any:
    """``exp(x) - 1`` loses a small ``x``."""
    return scalar.expm1(x) if _is_real(x) else None


@exact_rule(1 - exp(X), stage="stabilize")
def complement_of_exp(x: Any) -> Any:
    """``1 - exp(x)`` loses a small ``x``."""
    return -scalar.expm1(x) if _is_real(x) else None


@exact_rule(1 - sigmoid(X), stage="stabilize")
def complement_of_sigmoid(x: Any) -> Any:
    """``1 - sigmoid(x)`` is ``sigmoid(-x)``, which does not cancel."""
    return sigmoid(-x) if _is_real(x) else None


@exact_rule(log(sigmoid(X)), scalar.log1p(-sigmoid(-X)), stage="stabilize")
def log_sigmoid(x: Any) -> Any:
    """``log(sigmoid(x))`` is ``-softplus(-x)``, which does not underflow."""
    return -softplus(-x) if _is_real(x) else None


@exact_rule(scalar.log1p(-sigmoid(X)), stage="stabilize")
def log_complement_of_sigmoid(x: Any) -> Any:
    """``log1p(-sigmoid(x))`` is ``-softplus(x)``."""
    return -softplus(x) if _is_real(x) else None


@exact_rule(1 - scalar.erf(X), stage="stabilize")
def complement_of_erf(x: Any) -> Any:
    """``1 - erf(x)`` is ``erfc(x)``, which does not cancel."""
    return scalar.erfc(x)


@exact_rule(1 - scalar.erfc(X), stage="stabilize")
def complement_of_erfc(x: TensorVariable) -> TensorVariable:
    """``1 - erfc(x)`` is ``erf(x)``, which does not cancel."""
    return scalar.erf(x)


@exact_rule(scalar.erf(X) - scalar.erf(Y), stage="stabilize")
def difference_of_erfs(x: TensorVariable, y: TensorVariable) -> TensorVariable:
    """``erf(x) - erf(y)`` cancels where both are in one tail, and that of ``erfc`` does not."""
    side = scalar.sgn(x)
    in_tail = side * (scalar.erfc(side * y) - scalar.erfc(side * x))
    return scalar.switch(
        (side * x > 0.5) & (side * y > 0.5), in_tail, scalar.erf(x) + scalar.erf(-y)
    )


@exact_rule(1 + scalar.erf(X), 2 - scalar.erfc(X), stage="stabilize")
def lower_normal_tail(x: TensorVariable) -> TensorVariable:
    """``1 + erf(x)`` and ``2 - erfc(x)`` are ``erfc(-x)``, which does not cancel."""
    return scalar.erfc(-x)


@exact_rule(
    *[0.5 + half for half in (0.5 * scalar.erf(X), scalar.erf(X) / 2)],
    *[1 - half for half in (0.5 * scalar.erfc(X), scalar.erfc(X) / 2)],
    stage="stabilize",
)
def normal_cdf(x: TensorVariable) -> TensorVariable:
    """``0.5 + erf(x) / 2`` and ``1 - erfc(x) / 2`` are ``erfc(-x) / 2``."""
    return 0.5 * scalar.erfc(-x)


@exact_rule(0.5 - 0.5 * scalar.erf(X), 0.5 - scalar.erf(X) / 2, stage="stabilize")
def normal_survival(x: TensorVariable) -> TensorVariable:
    """``0.5 - erf(x) / 2`` is ``erfc(x) / 2``."""
    return 0.5 * scalar.erfc(x)


@exact_rule(log(exp(X) + exp(Y)), stage="stabilize")
def log_add_exp(x: Any, y: Any) -> Any:
    """``log(exp(x) + exp(y))`` overflows for a large operand."""
    return logaddexp(x, y) if _is_real(x) else None


def behind_selections(x: TensorVariable) -> tuple[TensorVariable, list[Apply]]:
    """Look behind selections, and also return their nodes in running order."""
    path = []
    while x.owner is not None and isinstance(x.owner.op, SELECTIONS):
        path.append(x.owner)
        x = x.owner.inputs[0]
    return x, path[::-1]


def selected(x: Any, path: list[Apply]) -> Any:
    """Apply the selections that ``behind_selections`` found to another value."""
    for node in path:
        x = node.op(x, *node.inputs[1:])
    return x


@rule(
    scalar.sub,
    scalar.log1p,
    stage="stabilize",
    examples=[lambda x: 1 - sigmoid(x).flatten(), lambda x: scalar.log1p(-sigmoid(x)[:1])],
)
def complement_of_selected_sigmoid(node: Apply[Elemwise]) -> TensorVariable | None:
    """A sigmoid's complement does not cancel behind indexing or a reshape either."""
    is_logarithm = node.op.scalar_op == scalar.log1p
    terms = operands_of(node.inputs[0], scalar.neg) if is_logarithm else node.inputs
    if not terms or (not is_logarithm and constant_value(terms[0]) != 1):
        return None
    source, path = behind_selections(terms[-1])
    operands = operands_of(source, sigmoid)
    if not (path and operands and _is_real(operands[0])):
        return None
    x = cast(selected(operands[0], path), node.out.dtype)
    return -softplus(x) if is_logarithm else sigmoid(-x)


def summed_exponent(total: TensorVariable) -> tuple[TensorVariable, tuple[int, ...]] | None:
    """For ``exp(x).sum(axes)``, return ``x`` and the axes."""
    if (
        applies(node := total.owner, CAReduce)
        and node.op.scalar_op == scalar.add
        and _is_real(total)
    ):
        op, powers = node.op, node.inputs[0]
        if op.pre_scalar_op is None and (operands := operands_of(powers, exp)) and _is_real(powers):
            return cast(operands[0], powers.dtype), op.axis
    return None


def kept_sum_of_exp(x: TensorVariable) -> tuple[TensorVariable, tuple[int, ...]] | None:
    """For ``exp(a).sum(axes, keepdims=True)``, return ``a`` and the axes."""
    if x.owner is None or not isinstance(x.owner.op, DimShuffle):
        return None
    found = summed_exponent(total := x.owner.inputs[0])
    is_kept = found and found[1] and restore_axes(total, found[1]).owner.op == x.owner.op
    return found if is_kept else None


@rule(
    log,
    stage="stabilize",
    examples=[
        lambda x: log(softmax(x))[:1],
        lambda x: log(softmax(x).T[:1]),
        lambda x: log(exp(x).sum(1)),
    ],
)
def log_of_normalizer(node: Apply) -> Any:
    """The logarithm of a softmax or of a sum of exponentials, or of a part of one, is computed whole."""
    source, path = behind_selections(node.inputs[0])
    if source.owner is not None and isinstance(source.owner.op, Softmax):
        return selected(LogSoftmax(**source.owner.op.parameters())(source.owner.inputs[0]), path)
    found = summed_exponent(source)
    return found and selected(logsumexp(*found), path)


@rule(
    Softmax,
    LogSoftmax,
    stage="stabilize",
    examples=[lambda x: softmax(x - x.max(1, keepdims=True))],
)
def remove_softmax_shift(node: Apply[Softmax | LogSoftmax]) -> Any:
    """A softmax subtracts the maximum itself."""
    operands = operands_of(node.inputs[0], scalar.sub)
    shuffle = operands and operands[1].owner
    if not operands or not shuffle or not isinstance(shuffle.op, DimShuffle):
        return None
    x, top = operands[0], shuffle.inputs[0].owner
    if top is None or not isinstance(top.op, CAReduce) or top.inputs != [x] or not _is_real(x):
        return None
    restores = (
        restore_axes(top.out, node.op.axes).owner.op == shuffle.op
        if top.op.axis == node.op.axes
        else False
    )
    return (
        type(node.op)(node.op.axes)(x) if restores and top.op.scalar_op == scalar.maximum else None
    )


def _total_of_shares(x: TensorVariable) -> TensorVariable:
    return (x / x.sum(1, keepdims=True)).sum(1)


@rule(CAReduce, stage="stabilize", examples=[_total_of_shares])
def sum_of_shares(node: Apply[CAReduce]) -> TensorVariable | None:
    """The shares ``x / sum(x)`` add up to exactly 1, which probability models test for."""
    operands = operands_of(node.inputs[0], scalar.true_div)
    if node.op.scalar_op != scalar.add or node.op.pre_scalar_op or not operands:
        return None
    x, kept = operands
    total = kept.owner.inputs[0] if kept.owner and isinstance(kept.owner.op, DimShuffle) else kept
    if not (
        total.owner and total.owner.op == node.op and total.owner.inputs == [x] and _is_real(x)
    ):
        return None
    restored = restore_axes(total, node.op.axis)
    if restored.owner is None or kept.owner is None or kept.owner.op != restored.owner.op:
        return None
    is_plain = scalar.neq(total, 0) & (abs(total) < math.inf)
    return scalar.switch(is_plain, 1, (x * scalar.inv(kept)).sum(node.op.axis))


@rule(
    Normalizer,
    stage="specialize",
    examples=[lambda x: softmax(x), lambda x: logsumexp(x, 0), lambda x: LogSoftmax((1,))(x)],
)
def expand_normalizer(node: Apply[Normalizer]) -> Any:
    """Softmax and its kin become elementwise ops and reductions, which fuse."""
    return node.op.expand(node.inputs[0])
