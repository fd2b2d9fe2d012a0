"""Lowers sorts on a device to passes of a merge sort. On the host, NumPy sorts."""

from __future__ import annotations

import math

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import smaller
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.schedule import gpu, sorting
from graphc.backends.schedule.matrices import strides_of
from graphc.graph import Apply
from graphc.tensor.indexing.sorting import ArgSort, Sort

_FIRST_RUN, _WAYS = 32, 4
"""The first pass makes sorted runs of this length, and each later one merges this many runs."""


def sorted_rows(plan: Plan, keys: View, with_order: bool) -> dict[str, View]:
    """Sort a non-empty 3-D array along its last axis. Return its ``keys``, and perhaps ``order``."""
    stacks = {"keys": plan.copied(keys) if keys.memory.kind is Kind.POSITIONS else keys}
    dtypes = {"keys": keys.dtype} | ({"order": "int64"} if with_order else {})
    dtype, length, run = DType.of(keys.dtype).stored, keys.shape[2], 1
    groups, group_size = gpu.spread(keys.size, plan.machine)
    while run == 1 or run < length:
        merged = _FIRST_RUN if run == 1 else run * _WAYS
        results = {name: plan.allocate(keys.shape, kind) for name, kind in dtypes.items()}
        views = stacks | {f"merged_{name}": x for name, x in results.items()}
        is_narrow = gpu.is_narrow([*views.values()], keys.size)
        kernel = sorting.merge_kernel(dtype, with_order, with_order and run == 1, is_narrow)
        scalars = dict(zip(sorting.SIZES, (*keys.shape, run, smaller(merged, length))))
        plan.launch(kernel, views, scalars | strides_of(views), keys.size, groups, group_size)
        stacks, run = results, merged
    return stacks


@planner(Sort, ArgSort, on_host=False)
def plan_sort(plan: Plan, node: Apply[Sort | ArgSort], x: View) -> View:
    if not x.size:
        return plan.allocate(x.shape, node.out.dtype)
    axis, with_order = node.op.axis, isinstance(node.op, ArgSort)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    stack = plan.reshape(x, [math.prod(before), x.shape[axis], math.prod(after)]).mT
    result = sorted_rows(plan, stack, with_order)["order" if with_order else "keys"]
    along_last = plan.reshape(result, [*before, *after, x.shape[axis]])
    return along_last.transpose([*range(axis), x.ndim - 1, *range(axis, x.ndim - 1)])
