"""Cholesky factors and triangular solves of any order on a GPU, a block of rows at a time.

Products do most of the work. All operands are stacks of equally many matrices.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, ceil_div, fixed
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.products import multiply
from graphc.backends.schedule import factorizations, gpu, plain
from graphc.backends.schedule.gpu_cholesky import cholesky_kernel
from graphc.backends.schedule.matrices import strides_of
from graphc.scalar.fused import Reduce
from graphc.scalar.type import ScalarVariable

_BLOCK = 32


def _block_size(plan: Plan, x: View) -> int:
    side = _BLOCK
    while 2 * side * (side + 1) * x.dtype.itemsize > plan.machine.local_bytes:
        side //= 2
    return side


def _blocks(order: Size, side: int) -> Iterator[tuple[int, slice]]:
    """Yield the first row and the rows of each block. Only their count is guarded."""
    count = fixed(ceil_div(order, side))
    for top in range(0, count * side, side):
        yield top, slice(top, top + side if top + side < count * side else None)


def _subtract_product(plan: Plan, c: View, a: View, b: View) -> None:
    """``c`` may lie in a factor's storage, as long as the two share no element."""
    signs = (plan.constant(np.full((1, 1, 1), sign, c.dtype)) for sign in (-1, 1))
    multiply(plan, a, b, c, c, *signs)


def _substitute(plan: Plan, a: View, b: View, may_fault: bool) -> None:
    """Solve with small lower triangles in place, a column to a work-item."""
    machine, stacks, (count, order, columns) = plan.machine, {"a": a, "b": b}, b.shape
    is_narrow = gpu.is_narrow([a, b], count * columns)
    kernel = factorizations.substitution_kernel(DType.of(a.dtype), may_fault, is_narrow)
    groups, size = gpu.spread(count * columns, machine, gpu.SMALL_GROUP)
    each = plain.nanoseconds(order * order) * machine.costs.work_item_slowness
    scalars = dict(zip(factorizations.SIZES, b.shape)) | strides_of(stacks)
    duration = each * ceil_div(groups, machine.concurrent_groups)
    plan.launch(kernel, stacks, scalars, duration, groups, size)


def solve_lower(plan: Plan, a: View, b: View, may_fault: bool = True) -> None:
    """Leave the solutions in ``b``. A zero on a diagonal is a fault."""
    for top, rows in _blocks(a.shape[1], _BLOCK):
        if top:
            _subtract_product(plan, b[:, rows], a[:, rows, :top], b[:, :top])
        _substitute(plan, a[:, rows, rows], b[:, rows], may_fault)


def _factor_block(plan: Plan, a: View, side: int, raises: bool) -> None:
    machine, (count, order, _) = plan.machine, a.shape
    size = gpu.power_of_two(min(gpu.LARGE_GROUP, machine.group_limit))
    kernel = cholesky_kernel(DType.of(a.dtype), side, size, raises, gpu.is_narrow([a], count))
    scalars = dict(zip(factorizations.SIZES, a.shape)) | strides_of({"a": a})
    each = plain.chain_nanoseconds(order * (1 + order * order // size), machine)
    plan.launch(kernel, {"a": a}, scalars, each * ceil_div(count, machine.units), count, size)


def _triangle(plan: Plan, x: View) -> tuple[View, View]:
    places = plan.positions([x.shape[1]])
    return places[None, :, None], places[None, None, :]


def _lower_or_zero(
    x: ScalarVariable, row: ScalarVariable, column: ScalarVariable
) -> ScalarVariable:
    return scalar.switch(column <= row, x, 0)


def _lower_or_mirrored(
    x: ScalarVariable, mirrored: ScalarVariable, row: ScalarVariable, column: ScalarVariable
) -> ScalarVariable:
    return scalar.switch(column <= row, x, mirrored)


def _nan_if_any(pivot: ScalarVariable) -> ScalarVariable:
    return Reduce(scalar.add, (1,), pivot.dtype, pivot.dtype)(pivot - pivot)


def _spoilt(
    x: ScalarVariable, row: ScalarVariable, column: ScalarVariable, flaw: ScalarVariable
) -> ScalarVariable:
    return scalar.switch(scalar.isnan(flaw), np.nan, _lower_or_zero(x, row, column))


def cholesky(plan: Plan, a: View, raises: bool) -> None:
    """Leave the lower factors in ``a``. Without one, fault if it ``raises``, and else leave nan."""
    side = _block_size(plan, a)
    for top, rows in _blocks(a.shape[1], side):
        if top:
            _subtract_product(plan, a[:, top:, rows], a[:, top:, :top], a[:, rows, :top].mT)
        _factor_block(plan, a[:, rows, rows], side, raises)
        if rows.stop:
            _substitute(plan, a[:, rows, rows], a[:, rows.stop :, rows].mT, may_fault=False)
    if raises:
        return plan.apply(_lower_or_zero, a, a, *_triangle(plan, a))
    diagonal = a.view(a.shape[:2], [a.strides[0], a.strides[1] + a.strides[2]])
    flaws = plan.allocate([a.shape[0], 1], a.dtype)
    plan.run(Loop(diagonal.shape, body_of(_nan_if_any, a.dtype), (diagonal,), (flaws,)))
    plan.apply(_spoilt, a, a, *_triangle(plan, a), flaws[..., None])


def solve_symmetric(plan: Plan, a: View, b: View) -> View:
    """Return the symmetric ``x`` for which ``a @ x`` has the lower triangle of ``b``.

    That triangle gives the lower one of ``a @ x @ a.T``, and two solves then give ``x``.
    """
    left, right, product, x = (plan.allocate(b.shape, a.dtype) for _ in range(4))
    for lower, given in ((left, b), (right, a)):
        plan.apply(_lower_or_zero, lower, given, *_triangle(plan, b))
    multiply(plan, left, right.mT, product)
    plan.apply(_lower_or_mirrored, left, product, product.mT, *_triangle(plan, b))
    solve_lower(plan, a, left, may_fault=False)
    plan.copy(right, left.mT)
    solve_lower(plan, a, right, may_fault=False)
    plan.apply(_lower_or_mirrored, x, right, right.mT, *_triangle(plan, b))
    return x
