"""Adding products to a plan, and choosing what runs each."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from graphc.backends.ir.contraction import Contraction, Formula
from graphc.backends.ir.dtypes import FLOAT32, FLOAT64, DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.steps import Multiply
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import fixed
from graphc.backends.lower.bfloat_pairs import in_pairs
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.cpu_products import launch_on_cpu
from graphc.backends.lower.few_rows import launch_few_rows, with_few_rows
from graphc.backends.lower.gpu_products import launch_on_gpu
from graphc.backends.lower.launches import is_plain, launch, packed
from graphc.backends.schedule import gpu_tiles, plain
from graphc.backends.schedule.product_axes import Roles
from graphc.scalar.type import ScalarVariable

_LONG_SUM = 4096
"""Without tiles, more float32 terms than this are added in float64."""
_TINY_PRODUCT, _TINY_AXIS = 64, 16

_WORTH_PACKING, _LONG_DOT = 512, 320
"""Along a shorter depth, combining each sum's lanes would take much of the time."""


def _scaled(z: ScalarVariable, beta: ScalarVariable) -> ScalarVariable:
    return beta * z


def _gemm(
    product: ScalarVariable, z: ScalarVariable, alpha: ScalarVariable, beta: ScalarVariable
) -> ScalarVariable:
    return beta * z + alpha * product


def _with_gemm_epilogue(product: Contraction, z: View, alpha: View, beta: View) -> Contraction:
    epilogue = Formula(body_of(_gemm, *[z.dtype] * 4), (z, alpha, beta))
    return dataclasses.replace(product, epilogue=epilogue)


def adding(plan: Plan, product: Contraction, alpha: View | None = None) -> Contraction:
    """Return the contraction that adds its sums, or a multiple of them, to its result."""
    one = plan.constant(np.ones((1,) * len(product.shape), product.dtype))
    return _with_gemm_epilogue(product, product.results[0], alpha or one, one)


def contract(plan: Plan, product: Contraction) -> None:
    if (loop := product.loop()).size:
        plan.steps.append(Multiply(plan.node, loop))
    else:
        plan.run(loop)


def multiply(plan: Plan, a: View, b: View, out: View, *gemm: View) -> None:
    """Add ``out = a @ b``, for matrices or equally long stacks of them.

    With ``z``, ``alpha`` and ``beta`` after those, add ``out = beta * z + alpha * a @ b``.
    """
    a, b, out, *others = (x[(None,) * (3 - x.ndim)] for x in (a, b, out, *gemm))
    product = Contraction.plain(a[..., None], b[:, None], out[:, :, None], (2,))
    contract(
        plan, _with_gemm_epilogue(product, *[x[:, :, None] for x in others]) if gemm else product
    )


def as_increment(plan: Plan, loop: Loop) -> Loop:
    """Start a product's result off, and return the loop that adds the product, or any part, to it."""
    product, (out,) = Contraction.of(loop), loop.results
    if product.epilogue.is_identity:
        plan.fill(out, 0)
        return adding(plan, product).loop()
    z, alpha, beta = product.epilogue.operands
    plan.apply(_scaled, out, z, beta)
    return adding(plan, product, alpha).loop()


def _is_batch_of_tiny(plan: Plan, product: Contraction) -> bool:
    """Say whether a CPU had better loop over the batch, with one product written out in full."""
    if plan.machine.is_gpu or (len(product.shape), product.depth) != (4, (2,)):
        return False
    count, *sizes = product.shape
    is_tiny = count >= plain.LONG_BATCH and math.prod(sizes) <= _TINY_PRODUCT
    is_placed = all(x.memory.kind is not Kind.POSITIONS for x in product.views)
    return is_tiny and is_placed and all(size <= _TINY_AXIS for size in sizes)


def _launch_each(plan: Plan, loop: Loop) -> None:
    def launch_one(inner: Plan, *views: View) -> None:
        shape, count = (1, *map(fixed, loop.shape[1:])), len(loop.operands)
        launch(inner, Loop(shape, loop.body, views[:count], views[count:]))

    plan.for_each(loop.shape[0], [*loop.operands, *loop.results], launch_one)


def suits_tiles(plan: Plan, product: Contraction) -> bool:
    """Thin and tiny products, and those that are not of real floats, are loops like any other."""
    roles, machine, dtype = Roles.of(product), plan.machine, DType.of(product.dtype).loaded
    return (
        dtype in (FLOAT32, FLOAT64)
        and not roles.is_thin
        and not _is_batch_of_tiny(plan, product)
        and not is_plain(plan, product.loop())
        and not (
            machine.is_gpu and not gpu_tiles.tiles_for(roles.sizes(product.shape), dtype, machine)
        )
    )


def _with_packed_matrix(
    plan: Plan, product: Contraction, is_invariant: Callable[[View], bool]
) -> Contraction:
    """Lay out the matrix that each step of a loop multiplies a vector by, if the caches can hold it."""
    if product.left.fullest.size > product.right.fullest.size:
        product = product.swap_operands()
    roles, machine, matrix = Roles.of(product), plan.machine, product.right.fullest
    if [*map(len, roles)] != [0, 0, 1, 1] or not (
        product.right.is_identity and is_invariant(matrix)
    ):
        return product
    if matrix.size < _WORTH_PACKING or matrix.nbytes > 2 * machine.units * machine.unit_cache_bytes:
        return product
    (depth,), (columns,) = roles.depth, roles.columns
    is_deep = matrix.shape[depth] >= _LONG_DOT or matrix.shape[depth] > 4 * matrix.shape[columns]
    copy = packed(plan, matrix, depth if is_deep else columns)
    return dataclasses.replace(product, right=Formula.reading(copy))


def launch_product(plan: Plan, product: Contraction, is_invariant: Callable[[View], bool]) -> None:
    """``is_invariant`` says whether a view is the same at each step of the enclosing loop."""
    machine = plan.machine
    if _is_batch_of_tiny(plan, product):
        _launch_each(plan, product.loop())
    elif not suits_tiles(plan, product):
        if plan.is_repeated and not machine.is_gpu and not is_plain(plan, product.loop()):
            product = _with_packed_matrix(plan, product, is_invariant)
        is_long = math.prod(product.shape[axis] for axis in product.depth) > _LONG_SUM
        is_single = DType.of(product.dtype) is FLOAT32
        is_widened = is_single and is_long and machine.fp64 and machine.has_fast_fp64
        launch(plan, product.loop("float64" if is_widened else None))
    elif machine.is_gpu:
        launch_on_gpu(plan, product.widened())
    elif stack := with_few_rows(product.widened(), machine):
        launch_few_rows(plan, stack)
    else:
        paired = in_pairs(product) if machine.dots_pairs else None
        launch_on_cpu(plan, paired or product.widened(), is_invariant)
