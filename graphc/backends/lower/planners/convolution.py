"""Planners of correlations, as contractions that read the images' windows where they lie."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphc import scalar
from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.storage import Kind, View, known_ints
from graphc.backends.ir.sizes import Size, ceil_div, fixed
from graphc.backends.ir.strided import Entry, Shape
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.lower.products import adding, contract
from graphc.graph import Apply, Variable
from graphc.scalar.type import ScalarVariable
from graphc.tensor import Elemwise, Region
from graphc.tensor.nnet.correlation import (
    Correlate,
    CorrelateToFilters,
    CorrelateToImages,
    CorrelationOp,
)
from graphc.tensor.shaping.windows import OverlapAdd, disjoint_parts, window_layout

_Key = tuple[Entry, ...]
_MANY_EXAMPLES, _LONG_LINE = 16, 32
_LARGEST_STENCIL = 12
_MOST_WASTE = 1.6
"""Of the work on padding, up to which each pixel's gradient is one sum."""


def _grouped(x: View, axis: int, groups: int) -> View:
    """Split an axis of channels, and put the groups first."""
    shape, strides = [*x.shape], [*x.strides]
    shape[axis] //= groups
    return x.view([groups, *shape], [shape[axis] * strides[axis], *strides])


@dataclass(frozen=True)
class _Windows:
    """Three views over one domain: (group, filter, channel, *tap, example, *place)."""

    pixels: View
    weights: View
    maps: View

    @classmethod
    def of(
        cls, images: View, filters: View, maps: View, steps: Sequence[int], gaps: Sequence[int]
    ) -> _Windows:
        """All three have their groups first."""
        taps, places, space = filters.shape[3:], maps.shape[3:], images.strides[3:]
        group, example, channel = images.strides[:3]
        by_tap, by_place = (map(operator.mul, space, each) for each in (gaps, steps))
        pixels = images.view(
            [images.shape[0], 1, images.shape[2], *taps, images.shape[1], *places],
            [group, 0, channel, *by_tap, example, *by_place],
        )
        idle, by_filter = [None] * (1 + len(taps)), maps.transpose([0, 2, 1, *range(3, maps.ndim)])
        return cls(pixels, filters[(..., *idle)], by_filter[(slice(None), slice(None), *idle)])

    @property
    def examples_axis(self) -> int:
        return self.pixels.ndim // 2 + 1

    def to_maps(self) -> Contraction:
        return Contraction.plain(self.weights, self.pixels, self.maps, range(2, self.examples_axis))

    def to_filters(self) -> Contraction:
        depth = range(self.examples_axis, self.pixels.ndim)
        return Contraction.plain(self.pixels, self.maps, self.weights, depth)


def _weighted_sum(*pairs: ScalarVariable) -> ScalarVariable:
    return functools.reduce(scalar.add, map(scalar.mul, pairs[::2], pairs[1::2]))


def _correlate(plan: Plan, windows: _Windows) -> None:
    """If each map comes from one channel, it is a stencil, and no product would reuse anything."""
    channels, taps = windows.weights.shape[1:3], windows.weights.shape[3 : windows.examples_axis]
    dtype = DType.of(windows.maps.dtype)
    is_stencil = channels == (1, 1) and dtype.loaded is dtype  # else each term would be rounded
    if not (is_stencil and 0 < math.prod(taps) <= _LARGEST_STENCIL):
        return contract(plan, windows.to_maps())
    keys: list[_Key] = [(slice(None), 0, 0, *tap) for tap in itertools.product(*map(range, taps))]
    pairs = [x[key] for key in keys for x in (windows.pixels, windows.weights)]
    plan.apply(_weighted_sum, windows.maps[keys[0]], *pairs)


class _Layout:
    """On a CPU, the examples run fastest in memory, unless a map has long lines of adjacent pixels."""

    def __init__(self, plan: Plan, op: CorrelationOp, given: View, *shapes: Shape) -> None:
        self.plan, self.groups, (_, filters, maps) = plan, op.groups, shapes
        is_pointwise = math.prod(filters[2:]) == math.prod(op.steps) == 1
        line = math.prod(maps[2:]) if is_pointwise else maps[-1] if op.steps[-1] == 1 else 1
        is_many = maps[0] >= _MANY_EXAMPLES and not plan.machine.is_gpu
        self.examples_last = is_many and (
            given.strides[0] == 1 or line < min(_LONG_LINE, 2 * maps[0])
        )
        self.order = [*range(1, len(maps)), 0] if self.examples_last else None

    def allocate(self, shape: Sequence[Size], like: View) -> View:
        return self.plan.allocate(shape, like.dtype, self.order)

    def of(self, x: View) -> View:
        """Return images or maps in this layout, with their groups first."""
        is_copied = self.examples_last and x.strides[0] != 1
        return _grouped(self.plan.copied(x, self.order) if is_copied else x, 1, self.groups)


@planner(Correlate)
def plan_correlation(plan: Plan, node: Apply[Correlate], images: View, filters: View) -> View:
    op = node.op
    shapes = op.checked_shapes(images.shape, filters.shape, ())
    layout = _Layout(plan, op, images, *shapes)
    maps, weights = layout.allocate(shapes[2], images), _grouped(filters, 0, op.groups)
    _correlate(
        plan, _Windows.of(layout.of(images), weights, layout.of(maps), op.steps, op.dilation)
    )
    return maps


@planner(CorrelateToFilters, first_size=2)
def plan_filter_gradient(
    plan: Plan, node: Apply[CorrelateToFilters], images: View, maps: View, *space: View
) -> View:
    op = node.op
    shapes = op.checked_shapes(images.shape, maps.shape, tuple(known_ints(space)))
    layout, filters = _Layout(plan, op, maps, *shapes), plan.allocate(shapes[1], images.dtype)
    weights = _grouped(filters, 0, op.groups)
    windows = _Windows.of(layout.of(images), weights, layout.of(maps), op.steps, op.dilation)
    contract(plan, windows.to_filters())
    return filters


@dataclass(frozen=True)
class _Phase:
    """The taps along one axis that meet the same pixels, and how far apart their places lie."""

    taps: slice
    count: int
    gap: int
    first_pixel: int
    step: int

    @property
    def overhang(self) -> int:
        return (self.count - 1) * self.gap

    def pixels(self, places: Size) -> slice:
        last = self.first_pixel + (places + self.overhang - 1) * self.step
        return slice(self.first_pixel, last + 1, self.step)


def _phases(taps: int, step: int, dilation: int) -> Iterator[_Phase]:
    shared = math.gcd(step, dilation)
    for first in range(min(period := step // shared, taps)):
        count = ceil_div(taps - first, period)
        yield _Phase(slice(first, None, period), count, dilation // shared, first * dilation, step)


@planner(CorrelateToImages, first_size=2)
def plan_image_gradient(
    plan: Plan, node: Apply[CorrelateToImages], filters: View, maps: View, *space: View
) -> View:
    """Each phase correlates the padded maps backward. Small maps are added in, tap by tap."""
    op, places = node.op, maps.shape[2:]
    shapes = op.checked_shapes(filters.shape, maps.shape, tuple(known_ints(space)))
    layout, ones = _Layout(plan, op, maps, *shapes), [1] * len(places)
    images, taps = layout.allocate(shapes[0], maps), [*map(fixed, filters.shape[2:])]
    weights = _grouped(filters, 0, op.groups).transpose([0, 2, 1, *range(3, filters.ndim + 1)])
    phases = [[*_phases(*axis)] for axis in zip(taps, op.steps, op.dilation)]
    margins = [each[0].overhang for each in phases]
    padded_size = math.prod(map(sum, zip(places, margins)))
    is_wasteful = not plan.machine.is_gpu and padded_size > _MOST_WASTE * math.prod(places)
    if is_wasteful or math.prod(op.steps) > 1:
        plan.fill(images, 0)
    if is_wasteful:
        given = layout.of(maps)
        for tap in itertools.product(*map(range, taps)):
            own = weights[(..., *[slice(k, k + 1) for k in tap])]
            reached = layout.of(images)[op.reach(tap, maps.shape)]
            windows = _Windows.of(given, own, reached, ones, ones)
            contract(plan, adding(plan, windows.to_maps()))
        return images
    if any(margins):
        shape = [*maps.shape[:2], *[n + 2 * margin for n, margin in zip(places, margins)]]
        plan.fill(padded := layout.allocate(shape, maps), 0)
        inside = padded[(..., *[slice(margin, margin + n) for n, margin in zip(places, margins)])]
        plan.copy(inside, maps)
        maps = inside
    given = layout.of(maps)
    for phase in itertools.product(*phases):
        own = weights[(..., *[x.taps for x in phase])]
        reached = layout.of(images)[(..., *map(_Phase.pixels, phase, places))]
        _correlate(plan, _Windows.of(given, own, reached, ones, [-x.gap for x in phase]))
    return images


def _is_spent(x: Variable, value: View) -> bool:
    """Say whether a value has memory of its own, which only one node reads."""
    op = x.owner.op if x.owner else None
    is_fresh = isinstance(op, (Elemwise, Region)) and not op.destroy_map
    is_whole = value.memory.kind is Kind.TEMPORARY and not value.offset
    return is_fresh and is_whole and len(x.clients) == 1


@planner(OverlapAdd, first_size=1)
def plan_overlap_add(plan: Plan, node: Apply[OverlapAdd], windows: View, *geometry: View) -> View:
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
    elif _is_spent(node.inputs[0], windows) and places.steps == windows.steps:
        return windows.view(total.shape, total.strides)  # they lie in their places already
    for k, key in enumerate(disjoint_parts(sizes, steps)):
        (plan.add if k else plan.copy)(places[key], windows[key])
    return total
