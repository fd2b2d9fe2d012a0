"""Cancelling the factors that overflow or underflow in products, above all in gradients.

The other factors keep their order, since regrouping them could overflow where the formula does not.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc import scalar
from graphc.control.demand import is_choice, sides
from graphc.gradient import grad
from graphc.graph import Apply
from graphc.opt.log_domain import number_of, scalar_op_of
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.opt.rules.indexing import sparse_increments
from graphc.opt.rules.stability import kept_sum_of_exp
from graphc.scalar import Cast
from graphc.scalar.dtypes import float_dtypes, upcast
from graphc.tensor import (
    Elemwise,
    Gather,
    Scatter,
    Subtensor,
    TensorVariable as Tensor,
    as_tensor_variable,
    cast,
)
from graphc.tensor.flow.branching import ifelse
from graphc.tensor.reductions.softmax import Softmax, softmax

_MAX_DEPTH = 6
exp, sigmoid = scalar.exp, scalar.sigmoid
Signed = tuple[Tensor, bool]
"""A variable, and whether it is negated."""


def _argument(x: Tensor, op: scalar.ScalarOp) -> Signed | None:
    """For ``op(a)`` or ``op(-a)``, return ``a`` and whether it is negated."""
    operands = operands_of(x, op)
    if not operands or operands[0].dtype not in float_dtypes:
        return None
    negated = operands_of(operands[0], scalar.neg)
    return (negated[0], True) if negated else (operands[0], False)


def _are_alike(a: Signed | None, b: Signed | None, opposite: bool = False) -> bool:
    return a is not None and b is not None and a[0] is b[0] and a[1] ^ b[1] == opposite


def _sigmoid_of(x: Tensor, negated: bool, dtype: str) -> Tensor:
    return sigmoid(cast(-x if negated else x, dtype))


def _is_softmax(x: Tensor) -> bool:
    while x.owner is not None and isinstance(x.owner.op, (Gather, Subtensor)):
        x = x.owner.inputs[0]
    return x.owner is not None and isinstance(x.owner.op, Softmax)


def _same(a: Tensor, b: Tensor) -> bool:
    if _are_alike(_argument(a, sigmoid), _argument(b, sigmoid)):
        return True
    while a is not b and a.owner and b.owner and a.owner.op == b.owner.op:
        pairs = zip(a.owner.inputs[1:], b.owner.inputs[1:])
        if not isinstance(a.owner.op, (Gather, Subtensor)) or any(i is not j for i, j in pairs):
            return False
        a, b = a.owner.inputs[0], b.owner.inputs[0]
    return a is b


def _inverted(x: Tensor) -> Tensor | None:
    """For ``1 / a``, return ``a``."""
    *one, divisor = operands_of(x, scalar.inv) or operands_of(x, scalar.true_div) or [x, x]
    return divisor if divisor is not x and all(number_of(y) == 1 for y in one) else None


def as_softmax(powers: Tensor, total: Tensor | None) -> Tensor | None:
    """For ``exp(a)`` and its sum along some axes, return their quotient."""
    found, exponent = None if total is None else kept_sum_of_exp(total), operands_of(powers, exp)
    if found and exponent and exponent[0] is found[0]:
        return Softmax(found[1], keeps_infinities=True)(found[0])
    return None


def _each_times(terms: Sequence[Tensor], p: Tensor, depth: int, may_move: bool) -> list[Tensor]:
    """Return each term times ``p``, if something cancels in any; else nothing."""
    found = [_times(term, p, depth, may_move) for term in terms]
    if all(y is None for y in found):
        return []
    return [term * p if y is None else y for term, y in zip(terms, found)]


def _times(x: Tensor, p: Tensor, depth: int = 0, may_move: bool = True) -> Tensor | None:
    """Return ``x`` times a sigmoid or a softmax, if that cancels against a part of ``x``.

    ``may_move`` says whether ``p`` may still move past one other factor.
    """
    if x.owner is None or x.dtype not in float_dtypes or depth == _MAX_DEPTH:
        return None
    op, inputs, depth = scalar_op_of(x), x.owner.inputs, depth + 1
    if _are_alike(power := _argument(x, exp), _argument(p, sigmoid), opposite=True) and power:
        return _sigmoid_of(*power, upcast(x.dtype, p.dtype))
    if op in (scalar.true_div, scalar.inv) and _same(inputs[-1], p):
        return scalar.switch(
            scalar.isnan(p), p, 1 if op == scalar.inv else cast(inputs[0], x.dtype)
        )
    if op == scalar.neg or isinstance(op, Cast):
        found = _times(inputs[0], p, depth, may_move)
        return -found if found is not None and op == scalar.neg else found
    if op in (scalar.mul, scalar.true_div):
        for k in range(1 + (op == scalar.mul) if may_move else 0):
            if (found := _times(inputs[k], p, depth, False)) is not None:
                return op(cast(found, upcast(found.dtype, x.dtype)), inputs[1 - k])
        return None
    if op in (scalar.add, scalar.sub):
        terms = _each_times(inputs, p, depth, may_move)
        return op(*terms) if terms else None
    if is_choice(x):
        condition, *options = map(as_tensor_variable, sides(x))
        arms = _each_times(options, p, depth, may_move)
        return (
            ifelse(condition, *[cast(y, upcast(x.dtype, p.dtype)) for y in arms]) if arms else None
        )
    if len(writes := sparse_increments(x)) == 1 and p.type == x.type:
        write, (zeros, amount, *indices) = writes[0].op, writes[0].inputs
        read = Gather() if isinstance(write, Scatter) else Subtensor(write.pattern)
        found = _times(amount, read(p, *indices), depth, may_move)
        return None if found is None else write(zeros, cast(found, x.dtype), *indices)
    return None


def _product(x: Tensor, factor: Tensor) -> Tensor | None:
    if _is_softmax(factor) or _argument(factor, sigmoid):
        return _times(x, factor)
    if not _argument(factor, exp):
        return None
    pair = operands_of(x, scalar.mul) or []
    for p, other in zip(pair, pair[::-1]):
        if _argument(p, sigmoid) and (found := _times(factor, p)) is not None:
            return other * found
    return as_softmax(factor, _inverted(x))


def _quotient(x: Tensor | None, divisor: Tensor) -> Tensor | None:
    terms = operands_of(divisor, scalar.add) or []
    for one, powers in zip(terms, terms[::-1]):
        if number_of(one) == 1 and (power := _argument(powers, exp)):
            p = _sigmoid_of(power[0], not power[1], divisor.dtype)
            return p if x is None or number_of(x) == 1 else x * p
    if x is None:
        return None
    if _is_softmax(divisor) or _argument(divisor, sigmoid):
        pair = operands_of(x, scalar.mul) or []
        for p, other in zip(pair, pair[::-1]):
            if _same(p, divisor):
                return scalar.switch(scalar.isnan(p), p, other)
    return as_softmax(x, divisor)


@rule(
    scalar.mul,
    scalar.true_div,
    scalar.inv,
    stage="stabilize",
    examples=[
        lambda x: 1 / (1 + exp(-x)),
        lambda x, y: y * exp(x) / (1 + exp(x)),
        lambda x, y: y / (1 + exp(x)) * exp(x),
        lambda x, y: y / sigmoid(x) * sigmoid(x),
        lambda x, y: y * sigmoid(x) / sigmoid(x),
        lambda x: exp(x) / exp(x).sum(1, keepdims=True),
        lambda x, y: (y / sigmoid(x) - x) * sigmoid(x),
        lambda x: grad(None, x, known_grads={softmax(x)[:1]: 1 / softmax(x)[:1]}),
        lambda x, y: ifelse(x.size > 2, y / sigmoid(x), x) * sigmoid(x),
    ],
)
def cancel_extreme_factors(node: Apply[Elemwise]) -> Tensor | None:
    """Quotients of exponentials become sigmoids and softmaxes, and those cancel where they can."""
    if node.out.dtype not in float_dtypes:
        return None
    if node.op.scalar_op != scalar.mul:
        return _quotient(node.inputs[0] if node.nin == 2 else None, node.inputs[-1])
    found = _product(*node.inputs)
    return _product(*node.inputs[::-1]) if found is None else found
