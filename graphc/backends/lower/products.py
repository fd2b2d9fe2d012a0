"""Adding products to a plan, and choosing what runs each."""

from __future__ import annotations

import math

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.steps import Multiply
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.cpu_products import launch_on_cpu
from graphc.backends.lower.gpu_products import launch_on_gpu, suits_gpu_tiles
from graphc.backends.lower.launches import is_plain, launch
from graphc.backends.lower.matrices import Blend, MatrixProduct, adding, flattened
from graphc.backends.machine import Place
from graphc.backends.schedule import plain
from graphc.backends.schedule.product_axes import Roles
from graphc.scalar.type import ScalarVariable

_LONG_SUM = 4096
"""Without tiles, more float32 terms than this are added in float64."""
_TINY_PRODUCT, _TINY_AXIS = 64, 16


def contract(plan: Plan, product: Contraction) -> None:
    loop = product.loop()
    if not loop.size:
        plan.run(loop)
    else:
        plan.steps.append(Multiply(plan.node, loop))


def multiply(plan: Plan, a: View, b: View, out: View, blend: Blend | None = None) -> None:
    """Add the steps for ``out = a @ b``, for matrices or equally long stacks of them."""
    contract(plan, MatrixProduct(a, b, out, blend).contraction())


def _scaled(z: ScalarVariable, beta: ScalarVariable) -> ScalarVariable:
    return beta * z


def as_increment(plan: Plan, loop: Loop) -> Loop:
    """Start a product's result off, and return the loop that adds the product, or any part, to it."""
    product, (out,) = Contraction.of(loop), loop.results
    if product.epilogue.is_identity:
        plan.fill(out, 0)
        return adding(plan, product).loop()
    z, alpha, beta = product.epilogue.operands
    plan.apply(_scaled, out, z, beta)
    return adding(plan, product, alpha).loop()


def _flatten(plan: Plan, product: Contraction) -> None:
    for part in flattened(plan, product):
        contract(plan, part)


def _is_batch_of_tiny(plan: Plan, product: Contraction) -> bool:
    if plan.place is Place.DEVICE or not MatrixProduct.of(product):
        return False
    count, *sizes = product.shape
    is_tiny = count >= plain.LONG_BATCH and math.prod(sizes) <= _TINY_PRODUCT
    is_placed = all(x.memory.kind is not Kind.POSITIONS for x in product.views)
    return is_tiny and is_placed and all(size <= _TINY_AXIS for size in sizes)


def _launch_tiny(plan: Plan, a: View, b: View, out: View, *blend: View) -> None:
    launch(plan, MatrixProduct(a, b, out, Blend(*blend) if blend else None).contraction().loop())


def suits_tiles(plan: Plan, product: Contraction) -> bool:
    """Thin and tiny products, and those that are not of real floats, are loops like any other."""
    return (
        product.dtype.name in ("float32", "float64")
        and not Roles.of(product).is_thin
        and not _is_batch_of_tiny(plan, product)
        and not is_plain(plan, product.loop())
    )


def launch_product(plan: Plan, product: Contraction, is_loop_invariant: bool) -> None:
    """``is_loop_invariant`` says that a loop's steps all have the same right factor."""
    matrices = MatrixProduct.of(product)
    if matrices and _is_batch_of_tiny(plan, product):
        return plan.for_each([*matrices[:3], *(matrices.blend or ())], _launch_tiny)
    if suits_tiles(plan, product):
        if not plan.machine.is_gpu:
            return launch_on_cpu(plan, product, is_loop_invariant)
        if not matrices:
            return _flatten(plan, product)
        if suits_gpu_tiles(plan, matrices.a, matrices.b):
            return launch_on_gpu(plan, *matrices[:3], matrices.blend or ())
    is_long = math.prod(product.shape[axis] for axis in product.depth) > _LONG_SUM
    is_widened = (
        product.dtype == "float32" and plan.machine.fp64 and plan.machine.has_fast_fp64 and is_long
    )
    launch(plan, product.loop("float64" if is_widened else None))
