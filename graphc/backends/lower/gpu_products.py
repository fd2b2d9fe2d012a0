"""Launching a matrix product on a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from graphc import scalar
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import ceil_div
from graphc.backends.lower.builder import Plan
from graphc.backends.schedule import gpu, gpu_products
from graphc.backends.schedule.matrices import strides_of
from graphc.scalar.fused import Reduce
from graphc.scalar.type import ScalarVariable


def suits_gpu_tiles(plan: Plan, a: View, b: View) -> bool:
    """Say whether tiles do better than a plain loop, for stacks of matrices."""
    return bool(gpu_products.tiles_for((*a.shape, b.shape[2]), a.dtype.name, plan.machine))


def _total(part: ScalarVariable, *blend: ScalarVariable) -> ScalarVariable:
    product = Reduce(scalar.add, (0,), part.dtype, part.dtype)(part)
    if not blend:
        return product
    z, alpha, beta = blend
    return beta * z + alpha * product


def launch_on_gpu(plan: Plan, a: View, b: View, out: View, blend: Sequence[View]) -> None:
    """Add the launches of ``out = a @ b``, or with a ``blend`` of ``beta * z + alpha * a @ b``."""
    shape, dtype = (*a.shape, b.shape[2]), a.dtype.name
    tile, span = gpu_products.choose(shape, dtype, plan.machine)
    is_split = span < a.shape[2]
    count = ceil_div(a.shape[2], span) if is_split else 1
    parts = plan.allocate([count, *out.shape], dtype) if is_split else out[None]
    stacks = {"a": a, "b": b, "c": parts[0]}
    stacks |= {} if is_split else dict(zip(("z", "alpha", "beta"), blend))
    groups = count * gpu_products.groups_for(shape, tile)
    is_narrow = gpu.is_narrow([*stacks.values()], groups + sum(shape))
    along_inner = a.steps[2] == 1, b.steps[1] == 1
    schedule = gpu_products.ProductSchedule(dtype, tile, along_inner, "z" in stacks, is_narrow)
    scalars = dict(zip(gpu_products.SIZES, shape)) | strides_of(stacks)
    scalars |= {gpu_products.PARTS: count, gpu_products.SPAN: span}
    scalars[gpu_products.PART_STRIDE] = parts.steps[0]
    costs, item = plan.machine.costs, a.dtype.itemsize
    work = a.size * b.shape[2] * item * (costs.double_slowness if item > 4 else 1)
    duration = work / costs.arithmetic_bytes_per_nanosecond
    plan.launch(
        gpu_products.product_kernel(schedule), stacks, scalars, duration, groups, tile.side**2
    )
    if is_split:
        operands = parts, *[x[None] for x in blend]
        body = body_of(_total, *[dtype] * len(operands))
        plan.run(Loop(parts.shape, body, operands, (out[None],)))
