"""Launching a matrix product on a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.backends.ir.program.storage import View
from graphc.backends.lower.builder import Plan
from graphc.backends.schedule import gpu_products
from graphc.scalar.type import ScalarVariable


def suits_gpu_tiles(plan: Plan, a: View, b: View) -> bool:
    """Say whether tiles do better than a plain loop, for stacks of matrices."""
    return gpu_products.schedule_product(a, b, plan.machine) is not None


def _blended(
    product: ScalarVariable, z: ScalarVariable, alpha: ScalarVariable, beta: ScalarVariable
) -> ScalarVariable:
    return beta * z + alpha * product


def launch_on_gpu(plan: Plan, a: View, b: View, out: View, blend: Sequence[View]) -> None:
    """Add the launches of ``out = a @ b``, or with a ``blend`` of ``beta * z + alpha * a @ b``."""
    if blend:
        launch_on_gpu(plan, a, b, product := plan.allocate(out.shape, out.dtype), ())
        return plan.apply(_blended, out, product, *blend)
    schedule = gpu_products.schedule_product(a, b, plan.machine)
    assert schedule is not None
    plan.launch(
        gpu_products.product_kernel(schedule),
        {"a": a, "b": b, "c": out},
        gpu_products.product_scalars(a, b, out),
        a.size * b.shape[2] / plan.machine.units,
        gpu_products.product_groups(out, schedule),
        schedule.side**2,
    )
