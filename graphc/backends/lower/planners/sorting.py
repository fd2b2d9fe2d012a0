"""Lowers sorts, selections and searches to kernels. On the host, NumPy sorts long rows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.kernel.nodes import Kernel, Var
from graphc.backends.ir.program.storage import Kind, View, known_ints
from graphc.backends.ir.sizes import Real, Size, ceil_div, smaller
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.machine import Place
from graphc.backends.schedule import cpu_sorting, gpu, sorting
from graphc.backends.schedule.cpu_tiles import task_count
from graphc.backends.schedule.matrices import strides_of
from graphc.graph import Apply
from graphc.tensor.extra_ops import SearchSorted
from graphc.tensor.indexing.sorting import ArgSort, ArgTopK, Sort

_FIRST_RUN, _WAYS = 32, 4
"""A GPU's first pass makes sorted runs of this length, and each later one merges this many runs."""
_LONGEST_SORT, _LONGEST_ARGSORT = 32, 4096
"""NumPy is faster for longer rows: it sorts in vectors, and its argsort finds what is in order."""
_MOST_IN_A_STEP = 2048
"""Up to so many elements, a call of NumPy would cost a loop's step more than it saves."""
_SORT_NANOSECONDS, _SCAN_NANOSECONDS, _SEARCH_NANOSECONDS = 15, 0.3, 15
_SEARCHES_TOGETHER = 8


def _is_on_gpu(plan: Plan) -> bool:
    return plan.place is Place.DEVICE and plan.machine.is_gpu


def _performed(plan: Plan, result: View, *inputs: View) -> View:
    plan.perform(inputs, [result])
    return result


def sorted_rows(
    plan: Plan, keys: View, with_order: bool, kept: Size | None = None, falls: bool = False
) -> dict[str, View]:
    """Sort a non-empty 3-D array along its last axis. Return its ``keys``, and perhaps ``order``.

    If only the first ``kept`` of each row are wanted, each pass drops the rest of its runs.
    """
    stacks = {"keys": plan.copied(keys) if keys.memory.kind is Kind.POSITIONS else keys}
    dtypes = {"keys": keys.dtype} | ({"order": "int64"} if with_order else {})
    dtype, (*lead, length), is_first = DType.of(keys.dtype).stored, keys.shape, True
    run: Size = 1
    while is_first or run < length:
        merged = _FIRST_RUN if is_first else run * _WAYS
        following = merged if kept is None else smaller(merged, kept)
        sizes = *lead, length, run, smaller(merged, length), following
        count = math.prod(lead) * length
        if kept is not None:
            length = length // merged * following + smaller(length % merged, following)
        results = {name: plan.allocate([*lead, length], kind) for name, kind in dtypes.items()}
        views = stacks | {f"merged_{name}": x for name, x in results.items()}
        is_narrow, selects = gpu.is_narrow([*views.values()], count), kept is not None
        kernel = sorting.merge_kernel(
            dtype, with_order, with_order and is_first, is_narrow, selects, falls
        )
        scalars = dict(zip(sorting.SIZES, sizes)) | strides_of(views)
        plan.launch(kernel, views, scalars, count, *gpu.spread(count, plan.machine))
        stacks, run, is_first = results, following, False
    return stacks


def _launch_on_rows(
    plan: Plan, kernel: Kernel, x: View, result: View, duration: Real, sizes: dict[Var, Size]
) -> View:
    """Launch one of a CPU's kernels, with room for each task's keys."""
    machine, (count, rows, length) = plan.machine, x.shape
    keys = cpu_sorting.key_dtype(DType.of(x.dtype)).numpy
    span = ceil_div(count * rows, task_count(duration, machine))
    # A vector may be read past the end, and no two tasks are to write to one line of the cache.
    tasks, room = ceil_div(count * rows, span), length + machine.line_bytes
    stacks = {"x": x, "result": result}
    views = stacks | {
        "keys": plan.allocate([tasks, 2, room], keys),
        "order": plan.allocate([tasks, 2, room], "int64"),
    }
    scalars = dict(zip(cpu_sorting.SIZES, (*x.shape, span, room))) | strides_of(stacks) | sizes
    plan.launch(kernel, views, scalars, duration, tasks)
    return result


def _sorted(plan: Plan, x: View, gives_order: bool) -> View:
    if _is_on_gpu(plan):
        return sorted_rows(plan, x, gives_order)["order" if gives_order else "keys"]
    dtype = DType.of(x.dtype).stored
    kernel = cpu_sorting.sort_kernel(dtype, cpu_sorting.key_lanes(dtype, plan.machine), gives_order)
    result = plan.allocate(x.shape, "int64" if gives_order else x.dtype)
    return _launch_on_rows(plan, kernel, x, result, x.size * _SORT_NANOSECONDS, {})


def _selected(plan: Plan, x: View, kept: Size, is_largest: bool) -> View:
    if _is_on_gpu(plan):
        if not is_largest:
            return sorted_rows(plan, x, True, kept)["order"]
        backwards = sorted_rows(plan, x[..., ::-1], True, kept, falls=True)["order"][..., ::-1]
        result = plan.allocate(backwards.shape, "int64")
        plan.apply(scalar.sub, result, plan.size(x.shape[2] - 1), backwards)
        return result
    dtype, (count, rows, length) = DType.of(x.dtype).stored, x.shape
    lanes = cpu_sorting.key_lanes(dtype, plan.machine)
    if 2 * (buckets := ceil_div(2 * kept, lanes) * lanes) > length:
        order = _sorted(plan, x, gives_order=True)
        return plan.copied(order[..., length - kept :] if is_largest else order[..., :kept])
    return _launch_on_rows(
        plan,
        cpu_sorting.selection_kernel(dtype, lanes, is_largest),
        x if x.steps[2] == 1 else plan.copied(x),
        plan.allocate([count, rows, kept], "int64"),
        count * rows * (length * _SCAN_NANOSECONDS + 2 * buckets * _SORT_NANOSECONDS),
        {cpu_sorting.KEPT: kept, cpu_sorting.BUCKETS: buckets},
    )


def _along(plan: Plan, x: View, axis: int, on_rows: Callable[[View], View]) -> View:
    """Apply a function of a 3-D array's rows along an axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    result = on_rows(plan.reshape(x, [math.prod(before), x.shape[axis], math.prod(after)]).mT)
    along_last = plan.reshape(result, [*before, *after, result.shape[2]])
    return along_last.transpose([*range(axis), x.ndim - 1, *range(axis, x.ndim - 1)])


def _is_for_numpy(plan: Plan, x: View, axis: int, gives_order: bool) -> bool:
    if plan.place is not Place.HOST or DType.of(x.dtype).is_complex:
        return plan.place is Place.HOST
    if plan.outermost.is_for_c:
        return False
    has_radix_sort = x.dtype.kind != "f" and x.dtype.itemsize <= 2
    longest = _LONGEST_ARGSORT if gives_order and not has_radix_sort else _LONGEST_SORT
    return x.shape[axis] > longest and not (plan.is_repeated and x.size <= _MOST_IN_A_STEP)


@planner(Sort, ArgSort)
def plan_sort(plan: Plan, node: Apply[Sort | ArgSort], x: View) -> View:
    axis, gives_order = node.op.axis, isinstance(node.op, ArgSort)
    if not x.size:
        return plan.allocate(x.shape, node.out.dtype)
    if _is_for_numpy(plan, x, axis, gives_order):
        return _performed(plan, plan.allocate(x.shape, node.out.dtype), x)
    return _along(plan, x, axis, lambda rows: _sorted(plan, rows, gives_order))


@planner(ArgTopK, first_size=1)
def plan_selection(plan: Plan, node: Apply[ArgTopK], x: View, given: View) -> View:
    axis, (k,) = node.op.axis, known_ints([given])
    kept = smaller(k if k > 0 else -k, x.shape[axis])
    shape = [*x.shape[:axis], kept, *x.shape[axis + 1 :]]
    if not math.prod(shape):
        return plan.allocate(shape, "int64")
    if DType.of(x.dtype).is_complex:
        return _performed(plan, plan.allocate(shape, "int64"), x, given)
    return _along(plan, x, axis, lambda rows: _selected(plan, rows, kept, k > 0))


@planner(SearchSorted)
def plan_search(plan: Plan, node: Apply[SearchSorted], x: View, v: View, *sorter: View) -> View:
    if any(order.shape != x.shape for order in sorter):
        raise ValueError(f"a sorter of shape {sorter[0].shape} does not fit shape {x.shape}")
    result, common = plan.allocate(v.shape, "int64"), DType.of(np.result_type(x.dtype, v.dtype))
    if common.is_complex:
        return _performed(plan, result, x, v, *sorter)
    if not (x.size and v.size):
        plan.fill(result, 0)
        return result
    plan.error = functools.partial(ValueError, "the sorter has an index that is out of range")
    named = zip(("result", "x", "v", "sorter"), (result, x, v, *sorter))
    views = {name: plan.reshape(view, [1, 1, view.size]) for name, view in named}
    span: Size
    if _is_on_gpu(plan):
        together, span, duration = 1, 1, v.size
        groups = gpu.spread(v.size, plan.machine)
    else:
        together = _SEARCHES_TOGETHER if v.size > 2 else 1
        duration, searches = v.size * _SEARCH_NANOSECONDS, ceil_div(v.size, together)
        span = ceil_div(searches, task_count(duration, plan.machine))
        groups = ceil_div(searches, span), 1
    dtypes = tuple(DType.of(view.dtype) for view in (x, v, *sorter))
    kernel = sorting.search_kernel(dtypes, common, node.op.side == "right", together)
    scalars = dict(zip(sorting.SEARCH_SIZES, (v.size, x.size, span))) | strides_of(views)
    plan.launch(kernel, views, scalars, duration, *groups)
    return result
