"""Cancelling the factors that overflow or underflow in products, above all in gradients."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from graphc import scalar
from graphc.control.demand import is_choice, sides
from graphc.gradient import grad
from graphc.graph import Apply, Variable
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.opt.rules.indexing import sparse_increments
from graphc.opt.rules.stability import summed_exponent
from graphc.scalar import Cast
from graphc.scalar.dtypes import float_dtypes, upcast
from graphc.tensor import CAReduce, DimShuffle, Elemwise, Gather, Scatter, Subtensor, cast, constant
from graphc.tensor.flow.branching import ifelse
from graphc.tensor.known import constant_value
from graphc.tensor.reductions.reduction import restore_axes
from graphc.tensor.reductions.softmax import Softmax, softmax

_MAX_FACTORS = 16
_MAX_DEPTH = 5
exp, log, sigmoid = scalar.exp, scalar.log, scalar.sigmoid


def _argument(x: Any, op: Any) -> tuple[Any, bool] | None:
    """For ``op(a)`` or ``op(-a)``, return ``a`` and whether it is negated."""
    operands = operands_of(x, op)
    if not operands or operands[0].dtype not in float_dtypes:
        return None
    negated = operands_of(operands[0], scalar.neg)
    return (negated[0], True) if negated else (operands[0], False)


def _sigmoid_of(x: Any, negated: bool) -> Any:
    return sigmoid(-x if negated else x)


def _one_plus_exp(x: Any) -> tuple[Any, bool] | None:
    pair = operands_of(x, scalar.add)
    for one, powers in (pair, pair[::-1]) if pair else ():
        if constant_value(one) == 1 and all(one.broadcastable):
            return _argument(powers, exp)
    return None


def _is_softmax(x: Any) -> bool:
    while x.owner is not None and isinstance(x.owner.op, (Gather, Subtensor)):
        x = x.owner.inputs[0]
    return x.owner is not None and isinstance(x.owner.op, Softmax)


def _is_extreme(x: Any) -> bool:
    return bool(_is_softmax(x) or _argument(x, exp) or _argument(x, sigmoid))


def _same(a: Any, b: Any) -> bool:
    if a is b or (_argument(a, sigmoid) or a) == (_argument(b, sigmoid) or b):
        return True
    while a.owner and b.owner and a.owner.op == b.owner.op:
        (a, *own), (b, *other), op = a.owner.inputs, b.owner.inputs, a.owner.op
        if a is b or own != other or not isinstance(op, (Gather, Subtensor)):
            return a is b and own == other
    return False


def _kept_sum_of_exp(x: Any) -> tuple[Any, tuple[int, ...]] | None:
    """For ``exp(a).sum(axes, keepdims=True)``, return ``a`` and the axes."""
    if x.owner is None or not isinstance(x.owner.op, DimShuffle):
        return None
    found = summed_exponent(x.owner.inputs[0])
    return (
        found
        if found and found[1] and restore_axes(x.owner.inputs[0], found[1]).owner.op == x.owner.op
        else None
    )


def _shuffled(x: Any, order: Any) -> Any:
    if order is not None and x.owner is not None and isinstance(x.owner.op, DimShuffle):
        x, order = x.owner.inputs[0], [a if a == "x" else x.owner.op.new_order[a] for a in order]
    return x if order is None or list(order) == list(range(x.ndim)) else x.dimshuffle(order)


@dataclass
class Product:
    top: list[Any] = field(default_factory=list)
    bottom: list[Any] = field(default_factory=list)
    negative: bool = False

    @classmethod
    def of(cls, x: Any) -> Product:
        """Flatten products, quotients, negations and casts of floats, also behind shuffles."""
        product = cls()
        stack: list[tuple[Any, bool, Any]] = [(x, False, None)]
        for _ in range(3 * _MAX_FACTORS):
            if not stack:
                break
            x, inverted, order = stack.pop()
            node = x.owner if x.dtype in float_dtypes else None
            op = node.op.scalar_op if node and isinstance(node.op, Elemwise) else None
            if node and op in (scalar.mul, scalar.true_div):
                stack += [
                    (node.inputs[1], inverted != (op == scalar.true_div), order),
                    (node.inputs[0], inverted, order),
                ]
            elif node and (
                op in (scalar.neg, scalar.inv)
                or (isinstance(op, Cast) and node.inputs[0].dtype in float_dtypes)
            ):
                product.negative ^= op == scalar.neg
                stack.append((node.inputs[0], inverted != (op == scalar.inv), order))
            elif (
                node
                and isinstance(node.op, DimShuffle)
                and operands_of(node.inputs[0], scalar.true_div)
            ):
                own = node.op.new_order
                stack.append(
                    (
                        node.inputs[0],
                        inverted,
                        own if order is None else [a if a == "x" else own[a] for a in order],
                    )
                )
            else:
                (product.bottom if inverted else product.top).append(_shuffled(x, order))
        for x, inverted, order in stack:
            (product.bottom if inverted else product.top).append(_shuffled(x, order))
        return product

    def take(self, wanted: Any) -> Any:
        """Remove and return a factor of the numerator for which ``wanted`` is true."""
        found = next((x for x in self.top if wanted(x)), None)
        if found is not None:
            self.top.remove(found)
        return found

    def _without(self, divisor: Any) -> Any:
        """Return the factor that replaces a divisor and whatever cancels against it."""
        if argument := _one_plus_exp(divisor):
            return _sigmoid_of(argument[0], not argument[1])
        if (_is_softmax(divisor) or _argument(divisor, sigmoid)) and self.take(
            lambda x: _same(x, divisor)
        ):
            return scalar.switch(scalar.isnan(divisor), divisor, 1)
        if (found := _kept_sum_of_exp(divisor)) and self.take(
            lambda x: operands_of(x, exp) == [found[0]]
        ):
            return Softmax(found[1], keeps_infinities=True)(found[0])
        return None

    def cancel(self) -> bool:
        changed = False
        for divisor in list(self.bottom):
            if (factor := self._without(divisor)) is not None:
                self.bottom.remove(divisor)
                self.top.append(factor)
                changed = True
        for factor in list(self.top):
            if argument := _argument(factor, exp):  # exp(a) * sigmoid(-a) is sigmoid(a)
                opposite = argument[0], not argument[1]
                if self.take(lambda x: _argument(x, sigmoid) == opposite):  # noqa: B023
                    self.top[self.top.index(factor)] = _sigmoid_of(*argument)
                    changed = True
        return changed

    def simplify(self, depth: int = 0) -> bool:
        """Cancel, if need be by moving the extreme factors into a sum, a choice or an indexed write."""
        if self.cancel():
            return True
        extreme = [x for x in self.top if _is_extreme(x)]
        for factor in self.top if extreme and depth < _MAX_DEPTH else ():
            if (moved := _distributed(factor, extreme, depth)) is not None:
                self.top = [x for x in self.top if x not in extreme]
                self.top[self.top.index(factor)] = moved
                return True
        return False

    def build(self, dtype: str) -> Any:
        dtype = upcast(dtype, *[x.dtype for x in self.top + self.bottom if x.dtype in float_dtypes])
        top = [
            cast(x, dtype) for x in self.top if constant_value(x) != 1 or not all(x.broadcastable)
        ]
        result = functools.reduce(scalar.mul, top) if top else constant(1, dtype=dtype)
        result = functools.reduce(scalar.true_div, [cast(x, dtype) for x in self.bottom], result)
        return -result if self.negative else result


def _each_times(terms: Sequence[Variable], factors: list[Variable], depth: int) -> list[Variable]:
    """Return each term times the factors, if something cancels in any; else nothing."""
    products = [Product.of(term) for term in terms]
    for product in products:
        product.top += factors
    simplified = [product.simplify(depth + 1) for product in products]
    return [p.build(x.type.dtype) for p, x in zip(products, terms)] if any(simplified) else []


def _distributed(x: Any, factors: list[Any], depth: int) -> Any:
    """Return ``x`` times the factors, if moving them inside lets something cancel."""
    if x.dtype not in float_dtypes:
        return None
    if terms := operands_of(x, scalar.add) or operands_of(x, scalar.sub):
        moved = _each_times(terms, factors, depth)
        return x.owner.op(*moved) if moved else None
    if is_choice(x):
        condition, *arms = sides(x)
        moved = _each_times(arms, factors, depth)
        dtype = upcast(x.dtype, *[arm.type.dtype for arm in moved])
        return ifelse(condition, *[cast(arm, dtype) for arm in moved]) if moved else None
    write = writes[0] if len(writes := sparse_increments(x)) == 1 else None
    if write and all(f.type == x.type for f in factors):
        zeros, amount, *indices = write.inputs
        product = Product.of(amount)
        read = Gather() if isinstance(write.op, Scatter) else Subtensor(write.op.pattern)
        product.top += [read(factor, *indices) for factor in factors]
        if product.simplify(depth + 1):
            return write.op(zeros, product.build(x.dtype), *indices)
    return None


@rule(
    scalar.mul,
    scalar.true_div,
    scalar.inv,
    stage="stabilize",
    examples=[
        lambda x: 1 / (1 + exp(-x)),
        lambda x: exp(x) / (1 + exp(x)),
        lambda x, y: y / sigmoid(x) * sigmoid(x),
        lambda x: exp(x) / exp(x).sum(1, keepdims=True),
        lambda x, y: (y / sigmoid(x) - x) * sigmoid(x),
        lambda x: grad(None, x, known_grads={softmax(x)[:1]: 1 / softmax(x)[:1]}),
        lambda x, y: ifelse(x.size > 2, y / sigmoid(x), x) * sigmoid(x),
    ],
)
def cancel_extreme_factors(node: Apply) -> Any:
    """Quotients of exponentials become sigmoids and softmaxes, and those cancel where they can."""
    if node.out.dtype not in float_dtypes:
        return None
    product = Product.of(node.out)
    return product.build(node.out.dtype) if product.simplify() else None


@rule(
    CAReduce, stage="stabilize", examples=[lambda x, y: (y / exp(x).sum(1, keepdims=True)).sum(1)]
)
def divide_after_summing(node: Apply) -> Any:
    """A sum of exponentials that divides each term of a sum moves out, to meet its numerator."""
    if (
        node.op.scalar_op != scalar.add
        or node.op.pre_scalar_op
        or node.inputs[0].dtype not in float_dtypes
    ):
        return None
    product, axes = Product.of(node.inputs[0]), node.op.axis
    for divisor in product.bottom:
        if (found := _kept_sum_of_exp(divisor)) and found[1] == axes:
            product.bottom.remove(divisor)
            terms = product.build(node.inputs[0].dtype)
            if terms.broadcastable == node.inputs[0].broadcastable:
                return terms.sum(axes) / divisor.owner.inputs[0]
            return None
    return None
