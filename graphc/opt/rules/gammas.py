"""Quotients of gamma functions, whose parts overflow, and whose logarithms cancel."""

from __future__ import annotations

import functools
import itertools
import math

from graphc import scalar
from graphc.graph import Apply
from graphc.opt.log_domain import chain_of, scalar_op_of, working_dtype
from graphc.opt.patterns import wildcard
from graphc.opt.rule import exact_rule, rule
from graphc.opt.rules.stability import is_open_to_guards
from graphc.scalar import gamma, gammaln, switch
from graphc.scalar.dtypes import float_limits
from graphc.scalar.operators import Operators as Value
from graphc.scalar.special import gamma_ratio, gamma_sign, log_beta, log_gamma_ratio
from graphc.tensor import TensorVariable as Tensor, cast
from graphc.tensor.arithmetic import as_float

X, Y = wildcard("x"), wildcard("y")


@exact_rule(gammaln(X) + gammaln(Y) - gammaln(X + Y), stage="stabilize")
def log_gammas_as_betaln(x: Tensor, y: Tensor) -> Value:
    """The three log-gammas of a beta function cancel when one argument dwarfs the other."""
    return log_beta(*as_float(x, y))


def _difference(a: Tensor, b: Tensor) -> Tensor:
    """``a - b``, without the rounding of ``a = b + n`` or of ``b = a + n``."""
    for total, part, sign in (a, b, 1), (b, a, -1):
        terms = total.owner.inputs if total.owner and scalar_op_of(total) == scalar.add else []
        for term, other in zip(terms, terms[::-1]):
            if term is part:
                return cast(other, total.dtype) * sign
    return a - b


@exact_rule(gammaln(X) - gammaln(Y), stage="stabilize")
def difference_of_log_gammas(x: Tensor, y: Tensor) -> Value:
    """``gammaln(x) - gammaln(y)`` cancels for large arguments, and Stirling's series does not."""
    x, y = (cast(z, working_dtype(x)) for z in (x, y))
    return log_gamma_ratio(y, _difference(x, y), x)


def _factors(x: Tensor, dtype: str) -> tuple[list[Tensor], list[Tensor]]:
    """Split a product into the arguments of its gamma functions, and its other factors."""
    first, nodes = chain_of(x) if scalar_op_of(x) == scalar.mul else (x, [])
    arguments, others = [], []
    for y in (first, *[node.inputs[1] for node in nodes]):
        if y.owner and scalar_op_of(y) == gamma:
            arguments.append(cast(y.owner.inputs[0], dtype))
        else:
            others.append(y)
    if len(arguments) == 2:  # the larger is to cancel against the other side's
        a, b = arguments
        arguments = [switch(a > b, a, b), switch(a > b, b, a)]
    return arguments, others


@rule(
    scalar.true_div,
    stage="stabilize",
    examples=[
        lambda x, y: gamma(x) / gamma(y),
        lambda x, y: gamma(x) * gamma(y) / gamma(x + y),
        lambda x: gamma(x + 0.5) / (scalar.sqrt(x) * gamma(x)),
    ],
)
def quotient_of_gammas(node: Apply) -> Tensor | None:
    """A quotient of gamma functions is taken from their logarithms where they overflow or have poles."""
    above, below = node.inputs
    if scalar_op_of(above) not in (gamma, scalar.mul) or not is_open_to_guards(node):
        return None
    dtype = working_dtype(node.out)
    (tops, factors), (bottoms, divisors) = _factors(above, dtype), _factors(below, dtype)
    if not (tops and bottoms):
        return None
    parts = []
    for a, b in itertools.zip_longest(tops, bottoms):
        if a is None or b is None:
            parts.append((gamma_sign(b), -gammaln(b)) if a is None else (gamma_sign(a), gammaln(a)))
        else:
            parts.append(gamma_ratio(b, _difference(a, b), a))
    signs, logarithms = zip(*parts)
    logarithm = functools.reduce(scalar.add, logarithms)
    extended = functools.reduce(scalar.mul, [*factors, *signs], scalar.exp(logarithm))
    extended = functools.reduce(scalar.true_div, divisors, extended)
    is_normal = [(abs(x) >= float_limits(x.dtype).tiny) & (abs(x) < math.inf) for x in node.inputs]
    is_lost = ~(is_normal[0] & is_normal[1]) & (logarithm < math.inf)
    return switch(is_lost, extended, above / switch(is_lost, 1, below))
