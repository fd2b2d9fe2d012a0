"""Planners of correlations: the images' windows as a matrix, a bounded part at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphc.backends.plan.builder import Plan
from graphc.backends.plan.memory import Value, known_ints
from graphc.backends.plan.planners.products import multiply
from graphc.backends.plan.planners.registry import planner
from graphc.graph import Apply
from graphc.tensor.nnet.correlation import Correlate, CorrelateToFilters, CorrelateToImages
from graphc.tensor.windows import OverlapAdd, disjoint_parts, window_layout

_HOST_BYTES = 1 << 23
_DEVICE_BYTES = 1 << 26


def _patches(op: Any, images: Value, kernel: tuple[int, ...], places: tuple[int, ...]) -> Value:
    """View images as (channel, *offset in the filter, example, *place)."""
    (example, channel), space = images.strides[:2], images.strides[2:]
    offsets = [stride * gap for stride, gap in zip(space, op.dilation)]
    jumps = [stride * step for stride, step in zip(space, op.steps)]
    return images.view(
        [images.shape[1], *kernel, images.shape[0], *places], [channel, *offsets, example, *jumps]
    )


def _batches(plan: Plan, shapes: Any, itemsize: int) -> Iterator[slice]:
    images, filters, maps = shapes
    each = images[1] * math.prod(filters[2:]) * math.prod(maps[2:]) * itemsize
    count = max((_DEVICE_BYTES if plan.on_device else _HOST_BYTES) // max(each, 1), 1)
    return (slice(start, start + count) for start in range(0, images[0], count))


def _channels_first(x: Value) -> Value:
    return x.transpose([1, 0, *range(2, x.ndim)])


def _as_matrices(plan: Plan, x: Value, groups: int, row_axes: int = 1) -> Value:
    """Merge the first axes into the groups' rows, and the others into columns."""
    rows, columns = math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:])
    return plan.reshape(x, [groups, rows // groups, columns])


def _columns(plan: Plan, op: Any, images: Value, filters: Any, maps: Any) -> Value:
    return _as_matrices(
        plan, _patches(op, images, filters[2:], maps[2:]), op.groups, len(filters) - 1
    )


@planner(Correlate)
def plan_correlation(plan: Plan, node: Apply, images: Value, filters: Value) -> Value:
    op = node.op
    shapes = op.checked_shapes(images.shape, filters.shape, ())
    maps = plan.allocate(shapes[2], images.dtype, [1, 0, *range(2, images.ndim)])
    weights = _as_matrices(plan, filters, op.groups)
    for part in _batches(plan, shapes, images.dtype.itemsize):
        out = _as_matrices(plan, _channels_first(maps[part]), op.groups)
        multiply(plan, weights, _columns(plan, op, images[part], *shapes[1:]), out)
    return maps


@planner(CorrelateToFilters, first_size=2)
def plan_filter_gradient(
    plan: Plan, node: Apply, images: Value, maps: Value, *space: Value
) -> Value:
    op = node.op
    shapes = op.checked_shapes(images.shape, maps.shape, tuple(known_ints(space)))
    filters = plan.allocate(shapes[1], images.dtype)
    total = _as_matrices(plan, filters, op.groups)
    if not images.shape[0]:
        plan.fill(total, 0)
    for part in _batches(plan, shapes, images.dtype.itemsize):
        out = plan.allocate(total.shape, total.dtype) if part.start else total
        rows = _as_matrices(plan, _channels_first(maps[part]), op.groups)
        multiply(plan, rows, _columns(plan, op, images[part], *shapes[1:]).mT, out)
        if part.start:
            plan.add(total, out)
    return filters


@planner(CorrelateToImages, first_size=2)
def plan_image_gradient(
    plan: Plan, node: Apply, filters: Value, maps: Value, *space: Value
) -> Value:
    op = node.op
    shapes = op.checked_shapes(filters.shape, maps.shape, tuple(known_ints(space)))
    images = plan.allocate(shapes[0], maps.dtype, [1, 0, *range(2, maps.ndim)])
    plan.fill(images, 0)
    weights = _as_matrices(plan, filters, op.groups).mT
    for part in _batches(plan, shapes, maps.dtype.itemsize):
        patches = _patches(op, images[part], filters.shape[2:], maps.shape[2:])
        amounts = plan.allocate(patches.shape, maps.dtype)
        rows = _as_matrices(plan, _channels_first(maps[part]), op.groups)
        multiply(plan, weights, rows, _as_matrices(plan, amounts, op.groups, filters.ndim - 1))
        for offset in np.ndindex(filters.shape[2:]):
            plan.add(patches[(slice(None), *offset)], amounts[(slice(None), *offset)])
    return images


@planner(OverlapAdd, first_size=1)
def plan_overlap_add(plan: Plan, node: Apply, windows: Value, *geometry: Value) -> Value:
    numbers, rank = known_ints(geometry), node.op.rank
    sizes, steps, extents = numbers[:rank], numbers[rank : 2 * rank], numbers[2 * rank :]
    lead = windows.ndim - 2 * rank
    order = [axis for axis in windows.order() if axis < lead] + list(range(lead, lead + rank))
    total = plan.allocate([*windows.shape[:lead], *extents], windows.dtype, order)
    places = total.view(*window_layout(total.shape, total.strides, sizes, steps))
    if places.shape != windows.shape:
        raise ValueError(f"windows of shape {windows.shape} do not fit an array of {total.shape}")
    if sizes != steps or places.size != total.size:
        plan.fill(total, 0)
    for k, key in enumerate(disjoint_parts(sizes, steps)):
        (plan.add if k else plan.copy)(places[key], windows[key])
    return total
