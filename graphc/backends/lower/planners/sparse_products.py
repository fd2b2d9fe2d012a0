"""Lowers the products of sparse and dense matrices."""

from __future__ import annotations

from collections.abc import Mapping

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.storage import View, known_ints
from graphc.backends.ir.sizes import Real, Size, ceil_div
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.gpu_scatter import scatter_sorted
from graphc.backends.lower.planners.registry import planner
from graphc.backends.schedule import gpu, sparse_products as kernels
from graphc.backends.schedule.cpu_tiles import task_count
from graphc.graph import Apply
from graphc.tensor.products.compressed import CompressedDot, CompressedSamples

_FEW_COLUMNS = 4
_ELEMENT_NANOSECONDS = 1
"""On one core, for a stored element and a vector of columns."""


def _matrix_shape(indices: View, indptr: View, width: View) -> tuple[Size, Size]:
    shape = indptr.size - 1, known_ints([width])[0]
    if any(size < 0 for size in shape) or (indices.size and not all(shape)):
        raise ValueError(f"no matrix of shape {shape} stores {indices.size} elements")
    return shape


def _with_dense_rows(plan: Plan, x: View) -> View:
    """A matrix of one column is made contiguous."""
    is_ready = x.steps[1] == 1 if x.ndim == 2 and x.shape[1] > 1 else x.is_dense()
    return x if is_ready else plan.copied(x)


def _launch(plan: Plan, walk: kernels.Walk, width: Size, given: Mapping[str, View]) -> None:
    views, machine = {name: _with_dense_rows(plan, x) for name, x in given.items()}, plan.machine
    rows, stored, columns = views["indptr"].size - 1, views["indices"].size, views["x"].shape[1]
    data, indices, indptr = (DType.of(views[name].dtype) for name in ("data", "indices", "indptr"))
    operands = kernels.Operands(data, indices, indptr, columns == 1)
    lanes = machine.most_lanes if columns > _FEW_COLUMNS else _FEW_COLUMNS
    lanes = 1 if machine.is_gpu or operands.is_vector else lanes
    duration: Real = (stored + rows) * ceil_div(columns, lanes) * _ELEMENT_NANOSECONDS
    span = rows if walk is kernels.scatter else ceil_div(rows, task_count(duration, machine))
    groups = ceil_div(rows, span), 1
    if machine.is_gpu:
        groups = gpu.spread(rows * (columns if kernels.is_by_element(walk, True) else 1), machine)
        rounds = ceil_div(groups[0], machine.concurrent_groups)
        duration = duration * machine.costs.work_item_slowness * rounds / (groups[0] * groups[1])
    scalars = dict(zip(kernels.SIZES, (rows, width, stored, columns, span)))
    scalars |= {kernels.row_stride(name): views[name].strides[0] for name in "xy"}
    kernel = kernels.sparse_kernel(walk, operands, lanes, machine.is_gpu)
    plan.launch(kernel, views, scalars, duration, *groups)


@planner(CompressedDot, first_size=4)
def plan_compressed_dot(
    plan: Plan, node: Apply[CompressedDot], data: View, x: View, *pattern: View
) -> View:
    (indices, indptr, _), shape = pattern, _matrix_shape(*pattern)
    if data.size != indices.size:
        raise ValueError(f"there are {indices.size} indices, but data holds {data.size}")
    result = plan.allocate([node.op.result_rows(shape, x.shape), x.shape[1]], x.dtype)
    if node.op.transposed or not data.size:
        plan.fill(result, 0)
    if not data.size or not result.size:
        return result
    views = {"data": data, "indices": indices, "indptr": indptr, "x": x}
    if node.op.transposed and plan.machine.is_gpu:
        terms = plan.allocate([data.size, x.shape[1]], x.dtype)
        _launch(plan, kernels.terms, shape[1], views | {"y": terms})
        scatter_sorted(plan, False, result, terms, [indices], terms.shape)
    else:
        walk = kernels.scatter if node.op.transposed else kernels.gather
        _launch(plan, walk, shape[1], views | {"y": result})
    return result


@planner(CompressedSamples, first_size=4)
def plan_compressed_samples(plan: Plan, node: Apply, a: View, b: View, *pattern: View) -> View:
    (indices, indptr, _), shape = pattern, _matrix_shape(*pattern)
    CompressedSamples.check(shape, a.shape, b.shape)
    result = plan.allocate(indices.shape, a.dtype)
    if result.size and a.size:
        views = {"data": result, "indices": indices, "indptr": indptr, "x": a, "y": b}
        _launch(plan, kernels.sample, shape[1], views)
    else:
        plan.fill(result, 0)
    return result
