"""Planners of matrix products: the host's BLAS on host memory, and kernels on a device's own."""

from __future__ import annotations

import numpy as np

from graphc import scalar
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import View, known
from graphc.backends.lower.builder import Plan, layout_order
from graphc.backends.lower.launches import launch_product
from graphc.backends.lower.planners.registry import planner
from graphc.backends.numpy import blas
from graphc.graph import Apply
from graphc.scalar.fused import Reduce
from graphc.scalar.type import ScalarVariable
from graphc.tensor import BatchedDot, Dot
from graphc.tensor.blas import Accumulation, Dot22Scalar
from graphc.tensor.products.dots import check_inner_sizes

_WORTH_ACCUMULATING = 1 << 15


def _sum_of_products(a: ScalarVariable, b: ScalarVariable) -> ScalarVariable:
    wide = "float32" if a.dtype == "float16" else a.dtype
    return Reduce(scalar.add, (2,), a.dtype, wide)(scalar.cast(a, wide) * b)


def _for_blas(plan: Plan, x: View) -> View:
    """BLAS needs one of a matrix's axes to be dense, and the other to step over it."""
    is_vector = 1 in x.shape[-2:] and min(x.steps[-2:]) >= 0 and max(x.steps[-2:]) > 0
    return x if blas.storage_of(x) or is_vector or x.size < 64 else plan.copied(x)


def multiply(plan: Plan, a: View, b: View, out: View) -> None:
    """Add the steps for ``out = a @ b``, for matrices or equally long stacks of them."""
    if not out.size:
        return
    if not plan.on_device:
        if out.ndim == 3 and out.shape[0] == 1:
            a, b, out = a[0], b[0], out[0]
        a, b = _for_blas(plan, a), _for_blas(plan, b)
        is_plain = out.ndim == 2 and out.is_dense() and out.size < 1024
        plan.call(np.dot if is_plain else np.matmul, a, b, out, result=out)
        return
    a, b, out = (x if x.ndim == 3 else x[None] for x in (a, b, out))
    if not launch_product(plan, a, b, out):
        shape = (*a.shape, b.shape[-1])
        plan.run(
            Loop(
                shape,
                body_of(_sum_of_products, a.dtype, b.dtype),
                (a[..., None], b[:, None]),
                (out[:, :, None],),
            )
        )


def _product(plan: Plan, x: View, y: View, order: list[int] | None = None) -> View:
    result = plan.allocate([*x.shape[:-1], y.shape[-1]], x.dtype, order)
    if order == [1, 0]:
        multiply(plan, y.mT, x.mT, result.mT)
    else:
        multiply(plan, x, y, result)
    return result


@planner(Dot, BatchedDot)
def plan_dot(plan: Plan, node: Apply, x: View, y: View) -> View:
    check_inner_sizes(x.shape, y.shape)
    result = _product(plan, x if x.ndim > 1 else x[None], y if y.ndim > 1 else y[:, None])
    return result[..., slice(None) if x.ndim > 1 else 0, slice(None) if y.ndim > 1 else 0]


@planner(Dot22Scalar)
def plan_scaled_dot(plan: Plan, node: Apply, x: View, y: View, alpha: View) -> View:
    result = plan_dot(plan, node, x, y)
    plan.apply(scalar.mul, result, result, alpha)
    return result


def _add_scaled(
    z: ScalarVariable, alpha: ScalarVariable, product: ScalarVariable
) -> ScalarVariable:
    return z + alpha * product


def _blend(
    z: ScalarVariable, alpha: ScalarVariable, product: ScalarVariable, beta: ScalarVariable
) -> ScalarVariable:
    return beta * z + alpha * product


def _accumulate_with_blas(plan: Plan, z: View, alpha: View, x: View, y: View, beta: View) -> bool:
    """Add a product straight to a large matrix on the host, if BLAS can."""
    if plan.on_device or z.ndim != 2 or z.size < _WORTH_ACCUMULATING:
        return False
    if z.strides[0] == 1:
        z, x, y = z.mT, y.mT, x.mT
    if layout := blas.layout_for(z, x, y):
        plan.call(blas.accumulate, layout, z, alpha, x, y, beta, result=z)
    return layout is not None


@planner(Accumulation)
def plan_accumulation(
    plan: Plan, node: Apply, z: View, alpha: View, x: View, y: View, beta: View
) -> View:
    x, y = node.op.factors(x, y)
    node.op.check(z.shape, x.shape, y.shape)
    if node.op.inplace and _accumulate_with_blas(plan, z, alpha, x, y, beta):
        return z
    product = _product(plan, x, y, layout_order([z]) if z.ndim == 2 else None)
    product = product if z.ndim == 2 else product[:, 0]
    result = z if node.op.inplace else product
    if known(beta) != 1:
        plan.apply(_blend, result, z, alpha, product, beta)
    elif known(alpha) != 1:
        plan.apply(_add_scaled, result, z, alpha, product)
    else:
        plan.apply(scalar.add, result, z, product)
    return result
