"""Contractions as stacks of plain matrices, which is what BLAS and the GPU's kernel take."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from graphc.backends.ir.contraction import Contraction, Formula
from graphc.backends.ir.loop import body_of
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, ceil_div
from graphc.backends.lower.builder import Plan
from graphc.backends.machine import Place
from graphc.backends.schedule.product_axes import Axes, Stack
from graphc.scalar.type import ScalarVariable

_HOST_BYTES, _DEVICE_BYTES = 1 << 23, 1 << 26
"""The most of a factor that is copied at once."""


class Blend(NamedTuple):
    """Makes a product into ``beta * z + alpha * product``."""

    z: View
    alpha: View
    beta: View


def _blended(
    product: ScalarVariable, z: ScalarVariable, alpha: ScalarVariable, beta: ScalarVariable
) -> ScalarVariable:
    return beta * z + alpha * product


def _blending(*operands: View) -> Formula:
    return Formula(body_of(_blended, *[operands[0].dtype] * 4), operands)


def adding(plan: Plan, product: Contraction, alpha: View | None = None) -> Contraction:
    """Return the contraction that adds its sums, or a multiple of them, to its result."""
    one = plan.constant(np.ones((1,) * len(product.shape), product.dtype))
    return dataclasses.replace(product, epilogue=_blending(*product.results, alpha or one, one))


class MatrixProduct(NamedTuple):
    a: View
    b: View
    out: View
    blend: Blend | None = None

    @classmethod
    def of(cls, product: Contraction) -> MatrixProduct | None:
        """Undo ``contraction``, if that could have made it."""
        left, right, after = product.left, product.right, product.epilogue
        if (len(product.shape), product.depth, len(product.results)) != (4, (2,), 1):
            return None
        is_blend = len(after.operands) == 3 and after.body == _blending(*after.operands).body
        is_bare = after.is_identity and not after.operands
        if not (left.is_identity and right.is_identity and (is_blend or is_bare)):
            return None
        a, b, (out,), (count, rows, depth, columns) = (
            left.operands[0],
            right.operands[0],
            product.results,
            product.shape,
        )
        if (a.shape, b.shape) != ((count, rows, depth, 1), (count, 1, depth, columns)):
            return None
        blend = Blend(*[x[:, :, 0] for x in after.operands]) if is_blend else None
        return cls(a[..., 0], b[:, 0], out[:, :, 0], blend)

    def contraction(self) -> Contraction:
        a, b, out, *blend = (x[(None,) * (3 - x.ndim)] for x in (*self[:3], *(self.blend or ())))
        product = Contraction.plain(a[..., None], b[:, None], out[:, :, None], (2,))
        if not blend:
            return product
        return dataclasses.replace(product, epilogue=_blending(*[x[:, :, None] for x in blend]))


def _parts(plan: Plan, product: Contraction, axis: int, span: Size) -> Iterator[Contraction]:
    """Cut an axis of a contraction that only stores its sums."""

    def cut(number: int, x: View) -> View:
        key = (*[slice(None)] * axis, slice(number * span, (number + 1) * span))
        return x if x.shape[axis] == 1 else x[key]

    domain = product.results[0].view(product.shape, [0] * len(product.shape))
    for number in range(ceil_div(product.shape[axis], span)):
        part = product.over(cut(number, domain).shape, product.depth, partial(cut, number))
        yield adding(plan, part) if number and axis in product.depth else part


def flattened(plan: Plan, product: Contraction) -> Iterator[Contraction]:
    """Yield simpler ones, each after adding the steps that it needs. The factors have no formulas."""
    stack = Stack.of(product)
    product, (batch, rows, depth, columns) = stack.product, stack.roles

    def along(view: View, *roles: Axes) -> tuple[View, list[Size]]:
        axes = [axis for role in roles for axis in role]
        whole = view.view([product.shape[k] for k in axes], [view.steps[k] for k in axes])
        return whole, [math.prod(product.shape[k] for k in role) for role in roles]

    factors = [
        along(product.left.operands[0], batch, rows, depth),
        along(product.right.operands[0], batch, depth, columns),
    ]
    whole, shape = along(product.results[0], batch, rows, columns)
    out = whole.reshaped(shape) if product.epilogue.is_identity else None
    copied = [x.nbytes for x, shape in factors if not x.reshaped(shape)]
    excess = ceil_div(sum(copied), _DEVICE_BYTES if plan.place is Place.DEVICE else _HOST_BYTES)
    if not out:
        sums = plan.allocate(product.result_shape, product.dtype)
        yield product.bare(sums)
        plan.run(product.finishing(sums))
    elif excess > 1:
        _, (axis, *_) = max(zip(stack.sizes, stack.roles))
        yield from _parts(plan, product, axis, ceil_div(product.shape[axis], excess))
    else:
        a, b = (plan.reshape(*factor) for factor in factors)
        yield MatrixProduct(a, b, out).contraction()
