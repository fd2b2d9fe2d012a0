"""Launching a product on a GPU."""

from __future__ import annotations

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.sizes import ceil_div, larger
from graphc.backends.lower.builder import Plan
from graphc.backends.schedule import gpu, gpu_tiles
from graphc.backends.schedule.gpu_products import SPLIT, ProductSchedule, product_kernel
from graphc.backends.schedule.product_accesses import ProductAccesses
from graphc.backends.schedule.product_axes import Roles, Stack, dense_run


def launch_on_gpu(plan: Plan, product: Contraction) -> None:
    """Add the launch of a product, and if its depth is split, that of the sum over the parts."""
    is_transposed = dense_run(product.results[0], Roles.of(product).rows)
    stack, costs = (
        Stack.of(product.swap_operands() if is_transposed else product),
        plan.machine.costs,
    )
    whole, sizes, (_, rows, depth, columns) = stack.product, stack.sizes, stack.roles
    tile, span = gpu_tiles.choose(sizes, DType.of(whole.dtype), plan.machine)
    parts = None
    if span < sizes[2]:
        parts = plan.allocate([ceil_div(sizes[2], span), *whole.result_shape], whole.dtype)
        stack = Stack(whole.bare(parts[0]), stack.roles)
    split = (parts.shape[0], span, parts.steps[0]) if parts else (1, span, 0)
    left, right = (
        depth[-1] if x.fullest.steps[depth[-1]] == 1 and x.fullest.steps[own] != 1 else own
        for x, own in ((whole.left, rows[-1]), (whole.right, columns[-1]))
    )
    groups, accesses = (
        split[0] * gpu_tiles.groups_for(sizes, tile),
        ProductAccesses.of(stack, left, right),
    )
    is_narrow = gpu.is_narrow(stack.product.views, groups + sum(sizes))
    schedule = ProductSchedule(accesses, tile, (left in depth, right in depth), is_narrow)
    views, scalars = accesses.arguments(stack)
    item = whole.dtype.itemsize
    work = groups * span * tile.width**2 * item * (costs.double_slowness if item > 4 else 1)
    latency = gpu_tiles.latency(span, tile, plan.machine)
    duration = larger(work / costs.arithmetic_bytes_per_nanosecond, latency)
    scalars.update(zip(SPLIT, split))
    plan.launch(product_kernel(schedule), views, scalars, duration, groups, tile.side**2)
    if parts:
        plan.run(whole.summing(parts))
