"""Lowers sorts, selections and searches to kernels. NumPy takes the sorts that it does faster."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.storage import Kind, View, known_ints
from graphc.backends.ir.sizes import Size, ceil_div, smaller
from graphc.backends.lower import cpu_sorts
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.machine import Place
from graphc.backends.schedule import gpu, sorting
from graphc.backends.schedule.cpu_tiles import task_count
from graphc.backends.schedule.matrices import strides_of
from graphc.graph import Apply
from graphc.tensor.extra_ops import SearchSorted
from graphc.tensor.indexing.sorting import ArgSort, ArgTopK, Sort

_FIRST_RUN, _WAYS = 32, 4
"""A GPU's first pass makes sorted runs of this length, and each later one merges this many runs."""
_MOST_IN_A_STEP = 2048
"""Up to so many elements, a call of NumPy would cost a loop's step more than it saves."""
_SEARCH_NANOSECONDS = 15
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


def _sorted(plan: Plan, x: View, gives_order: bool) -> View:
    if _is_on_gpu(plan):
        return sorted_rows(plan, x, gives_order)["order" if gives_order else "keys"]
    return cpu_sorts.sort(plan, x, gives_order)


def _selected(plan: Plan, x: View, kept: Size, is_largest: bool) -> View:
    if not _is_on_gpu(plan):
        return cpu_sorts.select(plan, x, kept, is_largest)
    if not is_largest:
        return sorted_rows(plan, x, True, kept)["order"]
    backwards = sorted_rows(plan, x[..., ::-1], True, kept, falls=True)["order"][..., ::-1]
    result = plan.allocate(backwards.shape, "int64")
    plan.apply(scalar.sub, result, plan.size(x.shape[2] - 1), backwards)
    return result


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
    if plan.is_repeated and x.size <= _MOST_IN_A_STEP:
        return False
    rows = x.view([1, math.prod(x.shape[:axis] + x.shape[axis + 1 :]), x.shape[axis]], [0, 0, 0])
    return cpu_sorts.is_slower_than_numpy(plan.machine, rows, gives_order)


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
