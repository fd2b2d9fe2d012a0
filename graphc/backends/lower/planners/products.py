"""Lowers matrix products."""

from __future__ import annotations

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.storage import View, known
from graphc.backends.lower.builder import Plan, layout_order
from graphc.backends.lower.planners.registry import planner
from graphc.backends.lower.products import multiply
from graphc.graph import Apply
from graphc.tensor import BatchedDot, Dot
from graphc.tensor.blas import Accumulation, Dot22Scalar
from graphc.tensor.products.dots import check_inner_sizes


@planner(Dot, BatchedDot)
def plan_dot(plan: Plan, node: Apply, x: View, y: View) -> View:
    check_inner_sizes(x.shape, y.shape)
    a, b = x if x.ndim > 1 else x[None], y if y.ndim > 1 else y[:, None]
    multiply(plan, a, b, result := plan.allocate([*a.shape[:-1], b.shape[-1]], x.dtype))
    return result[..., slice(None) if x.ndim > 1 else 0, slice(None) if y.ndim > 1 else 0]


@planner(Dot22Scalar)
def plan_scaled_dot(plan: Plan, node: Apply, x: View, y: View, alpha: View) -> View:
    result = plan_dot(plan, node, x, y)
    plan.apply(scalar.mul, result, result, alpha)
    return result


@planner(Accumulation)
def plan_accumulation(
    plan: Plan, node: Apply[Accumulation], z: View, alpha: View, x: View, y: View, beta: View
) -> View:
    x, y = node.op.factors(x, y)
    node.op.check(z.shape, x.shape, y.shape)
    result = z if node.op.inplace else plan.allocate(z.shape, z.dtype, layout_order([z]))
    old, new = (v if v.ndim == 2 else v[:, None] for v in (z, result))
    # For complex numbers, one times inf has a nan part.
    if DType.of(z.dtype).is_complex and known(alpha) == known(beta) == 1:
        plan.apply(scalar.add, new, old, plan_dot(plan, node, x, y))
    else:
        multiply(plan, x, y, new, old, alpha, beta)
    return result
