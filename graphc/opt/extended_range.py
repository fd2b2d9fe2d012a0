"""Formulas of exponentials, evaluated a second time as ``weight * exp(exponent)``.

That form does not overflow, but it rounds otherwise than the formula does, and sometimes worse.
So each comes with the formula as written and an estimate of what overflow and underflow have
cost that, and the rules keep the formula wherever they have cost it nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphc import scalar
from graphc.control import scan
from graphc.gradient import disconnected_grad
from graphc.graph import Apply
from graphc.graph.variable import applies
from graphc.opt.far_tails import NEVER_OVERFLOW, is_small, tail_of
from graphc.opt.log_domain import (
    CAPS,
    MAX_DEPTH,
    SELECTIONS,
    broadcast_like,
    chain_of,
    is_fold,
    log_of_function,
    logarithm_of,
    number_of,
    power_of,
    scalar_op_of,
)
from graphc.scalar import Cast, switch
from graphc.scalar.dtypes import float_dtypes, float_limits
from graphc.scalar.op import like
from graphc.tensor import (
    CAReduce,
    Dot,
    Elemwise,
    Join,
    TensorVariable as Tensor,
    cast,
    clip,
    constant,
    fill,
    moveaxis,
    shape_padright,
    zeros,
)
from graphc.tensor.arithmetic import isfinite
from graphc.tensor.flow.branching import ifelse
from graphc.tensor.linalg.determinants import Det, LogOfDet
from graphc.tensor.reductions.cumulative import Cumulative
from graphc.tensor.reductions.reduction import restore_axes
from graphc.tensor.shaping.shapes import reshape_like, sizes_of
from graphc.tensor.shaping.views import pad_left

_NONE, _ALL, _OVERFLOW = np.float32(-np.inf), np.float32(0), np.float32(np.inf)


@dataclass(frozen=True)
class Extended:
    """A value as ``weight * exp(exponent)``, where ``None`` leaves a part out."""

    written: Tensor
    """The formula as written, with zeros for what would put a nan into a masked gradient."""
    weight: Tensor | None = None
    exponent: Tensor | None = None
    error: Tensor | None = None
    """The logarithm of the relative error that underflow may have caused; inf after an overflow."""
    is_bounded: bool = False
    """Whether it cannot overflow, so that a constant beside it makes a sum safe."""

    @property
    def is_lost(self) -> Tensor:
        """Where the formula as written cannot be trusted."""
        limit = math.floor(math.log(float_limits(self.written.dtype).eps))
        return scalar.invert(scalar.le(self.error, limit))

    @property
    def has_overflowed(self) -> Tensor:
        return scalar.invert(scalar.lt(self.error, _OVERFLOW))

    def parts(self, dtype: str) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weight, the exponent and the error, with none left out."""
        given = (self.weight, 1), (self.exponent, 0), (self.error, _NONE)
        weight, exponent, error = [
            constant(neutral, None, self.written.ndim, dtype) if part is None else part
            for part, neutral in given
        ]
        return weight, exponent, error

    def size(self, dtype: str) -> Tensor:
        """Estimate the logarithm of the magnitude. No gradient passes through it."""
        weight, exponent, _ = self.parts(dtype)
        if self.weight is not None:
            is_zero, magnitude = (
                scalar.eq(weight, 0),
                scalar.maximum(abs(weight), float_limits(dtype).tiny),
            )
            exponent = switch(is_zero, _NONE, exponent + scalar.log(magnitude))
        return disconnected_grad(exponent)

    def is_worth_recovering(self, dtype: str) -> Tensor:
        """Where the formula as written is lost, but for a value that underflows in any form."""
        is_normal = self.size(dtype) > math.floor(math.log(float_limits(self.written.dtype).tiny))
        return self.has_overflowed | (self.is_lost & is_normal)

    def value(self, dtype: str) -> Tensor:
        """Multiply the parts out."""
        weight, exponent, _ = self.parts(dtype)
        if self.weight is None:
            return scalar.exp(exponent)
        half = exponent / 2
        half = switch(scalar.eq(weight, 0), scalar.minimum(half, like(half, CAPS[dtype])), half)
        return weight * scalar.exp(half) * scalar.exp(half)


def _joined(op: scalar.Primitive, *parts: Tensor | None) -> Tensor | None:
    present = [part for part in parts if part is not None]
    return functools.reduce(op, present) if present else None


def _error(x: Tensor, underflows: Tensor | None = None) -> Tensor:
    """It is disconnected, or a loop that reads it would hand an infinite ``x`` a gradient of 0."""
    finite = _NONE if underflows is None else switch(underflows, _ALL, _NONE)
    return disconnected_grad(switch(isfinite(x), finite, _OVERFLOW))


def _product_error(x: Tensor, has_zero_factor: Tensor | None) -> Tensor:
    """The error of a product that came out as ``x``. With a factor of 0, it is exact."""
    is_subnormal = abs(x) < float_limits(x.dtype).tiny
    return _error(x, is_subnormal if has_zero_factor is None else is_subnormal & ~has_zero_factor)


def _is_zero(*factors: Extended) -> Tensor | None:
    return _joined(scalar.or_, *[scalar.eq(x.written, 0) for x in factors if x.weight is not None])


def _capped_exp(x: Tensor) -> Tensor:
    """A term of no weight may be far the largest, and must not become zero times infinity."""
    return scalar.exp(scalar.minimum(x, like(x, CAPS[x.dtype])))


def _largest(x: Tensor, axes: Sequence[int]) -> Tensor:
    return CAReduce(scalar.maximum, axes, x.dtype, x.dtype, allow_empty=True)(x)


def _shift(top: Tensor) -> Tensor:
    """A whole number, since taking that from an exponent near it is exact.

    What is small but in range is not scaled up, as its gradient would then underflow sooner.
    """
    is_in_range = (top < 0) & (top > -round(CAPS[top.dtype] / 2))
    return switch(scalar.isinf(top) | is_in_range, 0, scalar.ceil(top))


def _share(size: Tensor, top: Tensor) -> Tensor:
    """The logarithm of a term's size over that of the largest."""
    return size - switch(scalar.isinf(top), 0, top)


def _shifted(term: Extended, shift: Tensor) -> Tensor:
    """Return ``term / exp(shift)``. The exponential comes in halves, which a weight may offset."""
    exponent = -shift if term.exponent is None else term.exponent - shift
    half = _capped_exp(exponent / 2)
    return (half if term.weight is None else term.weight * half) * half


def _summed(terms: Sequence[Extended], written: Tensor, dtype: str) -> Extended:
    sizes = [term.size(dtype) for term in terms]
    top = functools.reduce(scalar.maximum, sizes)
    shift = _shift(top)
    weight = functools.reduce(scalar.add, [_shifted(term, shift) for term in terms])
    errors = [x.error + _share(size, top) for x, size in zip(terms, sizes) if x.error is not None]
    error = _joined(scalar.maximum, _error(written), *errors)
    return Extended(written, weight, switch(top < _OVERFLOW, shift, top), error)


def _is_moderate(*factors: Extended) -> bool:
    """Say whether a weight is a constant that takes no other far out of range."""
    return any(1e-3 < abs(number_of(x.parts("float64")[0]) or 0) < 1e3 for x in factors)


def _balanced(x: Extended, result: Tensor) -> Extended:
    """Move most of a huge weight into the exponent, and of a tiny one if ``result`` is out of range.

    The gradient for a weight that is too large underflows.
    """
    dtype = result.dtype
    step, magnitude = round(CAPS[dtype] * 4 / 3), abs(x.parts(dtype)[0])
    is_needed = scalar.isinf(result) | (abs(result) < float_limits(dtype).tiny)
    is_huge = magnitude > like(result, math.exp(step / 2))
    is_tiny = is_needed & (magnitude < like(result, math.exp(-step / 2))) & (magnitude > 0)

    def chosen(*options: float) -> Tensor:
        huge, tiny, other = (like(result, option) for option in options)
        return switch(is_huge, huge, switch(is_tiny, tiny, other))

    weight = x.parts(dtype)[0] * chosen(math.exp(-step), math.exp(step), 1)
    exponent = _joined(scalar.add, x.exponent, chosen(step, -step, 0))
    return replace(x, weight=weight, exponent=exponent)


def _rebuilt(node: Apply, *inputs: Tensor) -> Tensor:
    is_same = all(new is old for new, old in zip(inputs, node.inputs))
    return node.out if is_same else node.op(*inputs, *node.inputs[len(inputs) :])


def _shielded(x: Extended) -> Tensor:
    """Masks do not pass through most ops, so behind one a gradient of 0 would meet the infinity."""
    return x.written if x.error is None else switch(x.has_overflowed, 0, x.written)


class Analysis:
    """Takes values apart, in ``dtype``. One with no exponential in it is all weight."""

    def __init__(self, dtype: str, opens_choices: bool = True) -> None:
        self.dtype, self.opens_choices = dtype, opens_choices
        self.found: dict[Tensor, Extended] = {}

    def of(self, x: Tensor, depth: int = 0) -> Extended:
        if x not in self.found:
            is_open = x.owner and x.owner.inputs and x.dtype in float_dtypes and depth < MAX_DEPTH
            found = self._of_node(x, x.owner, depth + 1) if x.owner and is_open else None
            self.found[x] = found or Extended(x, cast(x, self.dtype))
        return self.found[x]

    def _of_node(self, x: Tensor, node: Apply, depth: int) -> Extended | None:
        if logarithm := log_of_function(x, self.dtype):
            error = _error(x, is_small(x))
            return Extended(x, None, logarithm.value, error, logarithm.is_probability)
        if tail := tail_of(x, self.dtype):
            weight = switch(tail.applies, tail.sign, cast(x, self.dtype))
            exponent, error = (
                switch(tail.applies, tail.logarithm, 0),
                _error(x, tail.applies & is_small(x)),
            )
            return Extended(x, weight, exponent, error, scalar_op_of(x) in NEVER_OVERFLOW)
        if applies(node, Elemwise):
            return self._of_elementwise(x, node, depth)
        if isinstance(node.op, Det):
            return self._of_determinant(node)
        if isinstance(node.op, Dot):
            return self._of_dot(x, node, depth)
        if isinstance(node.op, Join):
            return self._gathered(node.inputs, node.op, _shielded, depth)
        if isinstance(node.op, SELECTIONS):
            return self._gathered(
                node.inputs[:1], functools.partial(_rebuilt, node), _shielded, depth
            )
        is_running_sum = isinstance(node.op, Cumulative) and node.op.scalar_op == scalar.add
        if not is_running_sum and not is_fold(node, scalar.add, scalar.mul):
            return None
        if (inner := self.of(node.inputs[0], depth)).error is None:
            return None
        if is_fold(node, scalar.add):
            return self._of_sum(node, inner)
        if is_fold(node, scalar.mul):
            return self._of_prod(node, inner)
        assert applies(node, Cumulative)
        return self._of_running_sum(x, node, inner)

    def _of_elementwise(self, x: Tensor, node: Apply[Elemwise], depth: int) -> Extended | None:
        op, first = node.op.scalar_op, node.inputs[0]
        if op in (scalar.add, scalar.sub):
            return self._of_terms(x, node, depth)
        if op in (scalar.mul, scalar.true_div):
            first, nodes = chain_of(x)
            product = self.of(first, depth)
            for step in nodes:
                product = self.product(step, product, self.of(step.inputs[1], depth))
            return None if product.error is None else product
        if op == scalar.switch:
            arms = node.inputs[1:] if self.opens_choices else []
            return self._gathered(
                arms, functools.partial(switch, first), lambda y: y.written, depth
            )
        is_widening = isinstance(op, Cast) and np.can_cast(first.dtype, x.dtype)
        power = power_of(node)
        if not (power or is_widening or op in (scalar.neg, scalar.abs_)):
            return None
        if first.dtype not in float_dtypes or (inner := self.of(first, depth)).error is None:
            return None
        written, (weight, _, _) = _rebuilt(node, inner.written), inner.parts(self.dtype)
        if not power:
            return replace(
                inner, written=written, weight=inner.weight if is_widening else op(weight)
            )
        base = inner if inner.weight is None else _balanced(inner, _rebuilt(node, weight))
        # The slope of a root is infinite at a base that has underflowed.
        is_pole = inner.is_lost & (abs(inner.written) < float_limits(first.dtype).tiny)
        inherited = switch(is_pole, _OVERFLOW, inner.error) if power < 1 else inner.error
        return Extended(
            written,
            None if base.weight is None else _rebuilt(node, base.weight),
            base.exponent * np.dtype(self.dtype).type(power),
            scalar.maximum(inherited, _product_error(written, _is_zero(inner))),
            inner.is_bounded and power > 0,
        )

    def product(self, node: Apply[Elemwise], a: Extended, b: Extended) -> Extended:
        """Multiply or divide, as the node does."""
        written, divides = _rebuilt(node, a.written, b.written), node.op.scalar_op != scalar.mul
        if a.error is None and b.error is None:
            return Extended(written, cast(written, self.dtype))
        is_bounded = all(x.is_bounded or x.error is None for x in (a, b))
        is_bounded &= not divides or b.error is None
        is_zero = _is_zero(a, b)
        if a.weight is not None and b.weight is not None and not _is_moderate(a, b):
            plain = node.op(a.weight, b.weight)
            a, b = _balanced(a, plain), _balanced(b, plain)
        if divides:
            weight = a.weight if b.weight is None else a.parts(self.dtype)[0] / b.weight
            exponent = _joined(scalar.add, a.exponent, None if b.exponent is None else -b.exponent)
        else:
            weight = _joined(scalar.mul, a.weight, b.weight)
            exponent = _joined(scalar.add, a.exponent, b.exponent)
        error = _joined(scalar.maximum, a.error, b.error, _product_error(written, is_zero))
        if divides and b.error is not None:
            # This is as good as an underflow, once the divisor gets no gradient.
            vanishes = scalar.isinf(b.written) & isfinite(a.written)
            error = switch(vanishes, scalar.maximum(a.parts(self.dtype)[2], _ALL), error)
            written = switch(vanishes, 0, written)
        return Extended(written, weight, exponent, error, is_bounded)

    def _of_terms(self, x: Tensor, node: Apply[Elemwise], depth: int) -> Extended | None:
        """A sum with a variable term that is no exponential is left alone, as it seldom overflows."""
        subtracts = node.op.scalar_op == scalar.sub
        first, nodes = (node.inputs[0], [node]) if subtracts else chain_of(x)
        terms = []
        for y in (first, *[step.inputs[1] for step in nodes]):
            terms.append(self.of(y, depth))
            if terms[-1].error is None and number_of(y) is None:
                return None
        written = terms[0].written
        for step, term in zip(nodes, terms[1:]):
            written = _rebuilt(step, written, term.written)
        terms = [term for term in terms if term.error is not None or number_of(term.written)]
        varying = [term for term in terms if term.error is not None]
        is_bounded = all(term.is_bounded for term in varying)
        if not varying or (is_bounded and len(varying) < len(terms)):
            return None
        if subtracts and number_of(node.inputs[1]) != 0:
            terms[-1] = replace(terms[-1], weight=-terms[-1].parts(self.dtype)[0])
        total = replace(_summed(terms, written, self.dtype), is_bounded=is_bounded)
        return self._of_interval(node, total, depth) if subtracts else total

    def _of_interval(self, node: Apply, total: Extended, depth: int) -> Extended:
        """Two probabilities near 1 cancel, and their logarithms keep the digits that they lack."""
        found = [logarithm_of(x, self.dtype, depth) for x in node.inputs]
        logarithms = [part.value for part in found if part and part.is_probability]
        if len(logarithms) < 2:
            return total
        a, b = logarithms
        gap = switch(scalar.eq(b, -math.inf) & ~scalar.isnan(a), b, b - a)
        weight = switch(gap > 0, scalar.expm1(-gap), -scalar.expm1(gap))
        error = switch((a > -0.25) & (b > -0.25), _ALL, total.error)
        return replace(total, weight=weight, exponent=switch(gap > 0, b, a), error=error)

    def _gathered(
        self,
        sources: Sequence[Tensor],
        gather: Callable[..., Tensor],
        as_written: Callable[[Extended], Tensor],
        depth: int,
    ) -> Extended | None:
        """Pick among the elements of some values, as indexing, a join or a switch does."""
        found = [self.of(x, depth) for x in sources]
        if not found or any(x.error is None for x in found):
            return None
        weight, exponent, error = [
            gather(*map(broadcast_like, sources, parts))
            for parts in zip(*[x.parts(self.dtype) for x in found])
        ]
        return Extended(
            gather(*map(as_written, found)),
            None if all(x.weight is None for x in found) else weight,
            exponent,
            error,
            all(x.is_bounded for x in found),
        )

    def _of_sum(self, node: Apply[CAReduce], inner: Extended) -> Extended:
        (source,), axes, written = node.inputs, node.op.axis, _rebuilt(node, inner.written)
        size = broadcast_like(source, inner.size(self.dtype))
        top = _largest(size, axes)
        shift = restore_axes(_shift(top), axes)
        weight = _shifted(inner, shift)
        error = _largest(inner.parts(self.dtype)[2] + _share(size, restore_axes(top, axes)), axes)
        return Extended(
            written,
            broadcast_like(source, weight).sum(axes),
            switch(top < _OVERFLOW, _shift(top), top),
            switch(isfinite(written), error, _OVERFLOW),
            inner.is_bounded,
        )

    def _of_prod(self, node: Apply[CAReduce], inner: Extended) -> Extended | None:
        """The weights join the exponents, but for zeros, whose gradient must still pass."""
        (source,), axes = node.inputs, node.op.axis
        weight, exponent, error = (broadcast_like(source, x) for x in inner.parts(self.dtype))
        is_zero = None if inner.weight is None else scalar.eq(inner.written, 0).any(axes)
        error = scalar.maximum(_largest(error, axes), _product_error(node.out, is_zero))
        written = node.op(switch(restore_axes(error, axes) < _OVERFLOW, inner.written, 0))
        if inner.weight is None:
            return Extended(written, None, exponent.sum(axes), error, inner.is_bounded)
        magnitude = switch(scalar.eq(weight, 0), 1, abs(weight))
        signs = switch(scalar.eq(weight, 0), weight, scalar.sgn(weight)).prod(axes)
        return Extended(written, signs, (exponent + scalar.log(magnitude)).sum(axes), error)

    def _of_determinant(self, node: Apply) -> Extended:
        (matrix,), dtype = node.inputs, node.out.dtype
        sign, logarithm = LogOfDet()(matrix)
        limits = float_limits(dtype)
        overflows = ~(logarithm < np.log(limits.max * limits.eps))
        underflows = (logarithm < np.log(limits.tiny / limits.eps)) & scalar.neq(sign, 0)
        written = node.op(switch(shape_padright(overflows, 2), 0, matrix))
        is_far = overflows | underflows
        return Extended(
            written,
            cast(switch(is_far, sign, written), self.dtype),
            cast(switch(is_far, logarithm, 0), self.dtype),
            switch(overflows, _OVERFLOW, switch(underflows, _ALL, _NONE)),
        )

    def _of_dot(self, x: Tensor, node: Apply, depth: int) -> Extended | None:
        """Shift each row and each column. Its largest may have no weight, so it stays large."""
        found = [self.of(factor, depth) for factor in node.inputs]
        plain, scaled = list(node.inputs), [cast(factor, self.dtype) for factor in node.inputs]
        shifts, overflows = list[Tensor](), list[Tensor]()
        for k, (factor, axis) in enumerate(zip(found, (node.inputs[0].ndim - 1, 0))):
            if factor.error is None or factor.is_bounded:
                continue
            top = _largest(broadcast_like(plain[k], factor.size(self.dtype)), [axis])
            shift = _shift(top - clip(top, 0, like(top, 0.8 * CAPS[self.dtype])))
            flags = broadcast_like(plain[k], factor.has_overflowed).any(axis)
            for listed, y in (shifts, switch(top < _OVERFLOW, shift, top)), (overflows, flags):
                listed.append(pad_left(y, x.ndim) if k else shape_padright(y, x.ndim - y.ndim))
            scaled[k] = broadcast_like(plain[k], _shifted(factor, restore_axes(shift, [axis])))
            plain[k] = _shielded(factor)
        if not shifts:
            return None
        written, shift = node.op(*plain), functools.reduce(scalar.add, shifts)
        overflowed = functools.reduce(scalar.or_, overflows, ~isfinite(written))
        underflows = is_small(written) & (shift < 0)
        return self._where_lost(written, overflowed, underflows, node.op(*scaled), shift)

    def _of_running_sum(self, x: Tensor, node: Apply[Cumulative], inner: Extended) -> Extended:
        """Each total needs a shift of its own, which takes a loop. It runs only if one is lost."""
        (source,), axis, dtype = node.inputs, node.op.axis, self.dtype
        terms = [moveaxis(broadcast_like(source, y), axis, 0) for y in inner.parts(dtype)[:2]]

        def step(
            weight: Tensor, exponent: Tensor, held: Tensor, shift: Tensor
        ) -> list[Tensor | None]:
            pair = [Extended(weight, weight, exponent), Extended(held, held, shift)]
            total = _summed(pair, weight, dtype)
            return [total.weight, total.exponent]

        start = zeros(sizes_of(terms[0])[1:], dtype)
        totals = [
            moveaxis(reshape_like(y, terms[0]), 0, axis) for y in scan(step, terms, [start] * 2)[0]
        ]
        overflowed, is_doubtful = (
            broadcast_like(source, flags).cumsum(axis) > 0
            for flags in (inner.has_overflowed, inner.is_lost)
        )
        overflowed, underflows = overflowed | ~isfinite(x), is_doubtful & is_small(x)
        blanks = [fill(source, like(start, 0))] * 2
        weight, exponent = ifelse((overflowed | underflows).any(), totals, blanks)
        return self._where_lost(node.op(_shielded(inner)), overflowed, underflows, weight, exponent)

    def _where_lost(
        self,
        written: Tensor,
        overflowed: Tensor,
        underflows: Tensor,
        weight: Tensor,
        exponent: Tensor,
    ) -> Extended:
        """Use a weight and an exponent that are of use only where the value is out of range."""
        is_lost = overflowed | underflows
        return Extended(
            written,
            switch(is_lost, weight, cast(written, self.dtype)),
            switch(is_lost, exponent, 0),
            switch(overflowed, _OVERFLOW, switch(underflows, _ALL, _NONE)),
        )
