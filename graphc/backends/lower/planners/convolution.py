"""Planners of correlations: the images' windows as a matrix, a bounded part at a time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from graphc import scalar
from graphc.backends.ir.program.storage import View, known_ints
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.lower.products import multiply
from graphc.backends.schedule.tiling import pieces
from graphc.graph import Apply
from graphc.scalar.type import ScalarVariable
from graphc.tensor.nnet.correlation import Correlate, CorrelateToFilters, CorrelateToImages
from graphc.tensor.shaping.windows import OverlapAdd, disjoint_parts, window_layout

_HOST_BYTES = 1 << 23
_DEVICE_BYTES = 1 << 26
_CACHED_BYTES = 1 << 21
_WIDE = 512
"""On the host, a part stays in the cache if that leaves its product so many columns."""
_VECTOR = 16
_LARGEST_STENCIL = 12


class _Matrices:
    """Views images, filters and maps as a matrix for each group, with channels along the rows.

    The examples run fastest along the columns if they outnumber the pixels of a map's line, since
    copying and pooling then move longer runs of adjacent elements.
    """

    def __init__(
        self, plan: Plan, node: Apply, first: View, second: View, space: Sequence[View]
    ) -> None:
        self.plan, self.op = plan, node.op
        shapes = self.op.checked_shapes(first.shape, second.shape, tuple(known_ints(space)))
        self.images, self.filters, self.maps = shapes
        per_place = self.images[1] * math.prod(self.filters[2:]) * first.dtype.itemsize
        most = (_DEVICE_BYTES if plan.on_device else _HOST_BYTES) // max(per_place, 1)
        cached = max(_CACHED_BYTES // max(per_place, 1), _WIDE)
        self.room = most if plan.on_device else min(most, cached)
        """How many columns of windows a part should have."""
        examples, space_axes = self.maps[0], range(2, len(self.maps))
        self.examples_last = (
            examples >= max(_VECTOR, self.maps[-1]) and examples * math.prod(self.maps[3:]) <= most
        )
        self.order = [1, *space_axes, 0] if self.examples_last else [1, 0, *space_axes]

    def parts(self) -> Iterator[tuple[slice, ...]]:
        """Yield keys that cut the maps into parts whose windows fit in the room."""
        axis = 2 if self.examples_last else 0
        each = math.prod(n for k, n in enumerate(self.maps) if k not in (1, axis))
        count = max(self.room // max(each, 1), 1)
        for number in range(pieces(self.maps[axis], count)):
            yield (*[slice(None)] * axis, slice(number * count, (number + 1) * count))

    def patches(self, images: View, part: tuple[slice, ...]) -> View:
        """View what a part of the maps sees: (channel, *offset in the filter, *columns)."""
        space, rank = images.strides[2:], images.ndim
        jumps = [stride * step for stride, step in zip(space, self.op.steps)]
        offsets = [stride * gap for stride, gap in zip(space, self.op.dilation)]
        shape = [*images.shape[:2], *self.maps[2:], *self.filters[2:]]
        windows = images.view(shape, [*images.strides[:2], *jumps, *offsets])
        return windows[part].transpose([1, *range(rank, windows.ndim), *self.order[1:]])

    def of(self, x: View, row_axes: int = 1) -> View:
        """Merge the first axes into the groups' rows, and the others into columns."""
        rows, columns = math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:])
        return self.plan.reshape(x, [self.op.groups, rows // self.op.groups, columns])

    def of_maps(self, maps: View, part: tuple[slice, ...]) -> View:
        return self.of(maps[part].transpose(self.order))

    def of_windows(self, images: View) -> Iterator[tuple[tuple[slice, ...], View]]:
        """Yield each part, and the matrices of its windows."""
        if self.examples_last and images.strides[0] != 1:
            images = self.plan.copied(images, self.order)
        for part in self.parts():
            yield part, self.of(self.patches(images, part), images.ndim - 1)


def _weighted_sum(*pairs: ScalarVariable) -> ScalarVariable:
    return functools.reduce(scalar.add, map(scalar.mul, pairs[::2], pairs[1::2]))


def _depthwise(matrices: _Matrices, images: View, filters: View) -> View:
    """Each map comes from one channel, so it is a stencil, and no product would reuse anything."""
    op, plan = matrices.op, matrices.plan
    jumps = [stride * step for stride, step in zip(images.strides[2:], op.steps)]
    maps, pairs = plan.allocate(matrices.maps, images.dtype), []
    for offset in itertools.product(*map(range, filters.shape[2:])):
        start = sum(map(math.prod, zip(offset, op.dilation, images.strides[2:])))
        weights = filters[(slice(None), 0, *offset)][(None, slice(None), *[None] * len(offset))]
        pairs += [images.view(maps.shape, [*images.strides[:2], *jumps], start), weights]
    plan.apply(_weighted_sum, maps, *pairs)
    return maps


def _pointwise(matrices: _Matrices, images: View, filters: View) -> View:
    """A filter of one pixel multiplies each image as it lies."""
    plan, pixels = matrices.plan, math.prod(images.shape[2:])
    maps = plan.allocate(matrices.maps, images.dtype)
    weights = filters.view([images.shape[0], *filters.shape[:2]], [0, *filters.strides[:2]])
    given, made = (plan.reshape(x, [*x.shape[:2], pixels]) for x in (images, maps))
    multiply(plan, weights, given, made)
    return maps


@planner(Correlate)
def plan_correlation(plan: Plan, node: Apply, images: View, filters: View) -> View:
    matrices = _Matrices(plan, node, images, filters, ())
    is_depthwise = filters.shape[:2] == (node.op.groups, 1) and images.dtype != "float16"
    if is_depthwise and 0 < math.prod(filters.shape[2:]) <= _LARGEST_STENCIL:
        return _depthwise(matrices, images, filters)
    is_pointwise = node.op.groups == math.prod(filters.shape[2:]) == math.prod(node.op.steps) == 1
    if is_pointwise and math.prod(images.shape[2:]) >= _WIDE and images.is_dense():
        return _pointwise(matrices, images, filters)
    maps, weights = plan.allocate(matrices.maps, images.dtype, matrices.order), matrices.of(filters)
    for part, windows in matrices.of_windows(images):
        multiply(plan, weights, windows, matrices.of_maps(maps, part))
    return maps


@planner(CorrelateToFilters, first_size=2)
def plan_filter_gradient(plan: Plan, node: Apply, images: View, maps: View, *space: View) -> View:
    matrices = _Matrices(plan, node, images, maps, space)
    filters = plan.allocate(matrices.filters, images.dtype)
    total = matrices.of(filters)
    if not images.shape[0]:
        plan.fill(total, 0)
    for part, windows in matrices.of_windows(images):
        out = plan.allocate(total.shape, total.dtype) if part[-1].start else total
        multiply(plan, matrices.of_maps(maps, part), windows.mT, out)
        if part[-1].start:
            plan.add(total, out)
    return filters


@planner(CorrelateToImages, first_size=2)
def plan_image_gradient(plan: Plan, node: Apply, filters: View, maps: View, *space: View) -> View:
    matrices = _Matrices(plan, node, filters, maps, space)
    images = plan.allocate(matrices.images, maps.dtype, matrices.order)
    plan.fill(images, 0)
    weights = matrices.of(filters).mT
    for part in matrices.parts():
        patches = matrices.patches(images, part)
        amounts = plan.allocate(patches.shape, maps.dtype)
        multiply(plan, weights, matrices.of_maps(maps, part), matrices.of(amounts, maps.ndim - 1))
        for offset in itertools.product(*map(range, filters.shape[2:])):
            plan.add(patches[(slice(None), *offset)], amounts[(slice(None), *offset)])
    return images


@planner(OverlapAdd, first_size=1)
def plan_overlap_add(plan: Plan, node: Apply, windows: View, *geometry: View) -> View:
    numbers, rank = known_ints(geometry), node.op.rank
    sizes, steps, extents = numbers[:rank], numbers[rank : 2 * rank], numbers[2 * rank :]
    lead = windows.ndim - 2 * rank
    order = [axis for axis in windows.order() if axis < lead + rank]
    total = plan.allocate([*windows.shape[:lead], *extents], windows.dtype, order)
    places = total.view(*window_layout(total.shape, total.strides, sizes, steps))
    if places.shape != windows.shape:
        raise ValueError(f"windows of shape {windows.shape} do not fit an array of {total.shape}")
    if sizes != steps or places.size != total.size:
        plan.fill(total, 0)
    for k, key in enumerate(disjoint_parts(sizes, steps)):
        (plan.add if k else plan.copy)(places[key], windows[key])
    return total
