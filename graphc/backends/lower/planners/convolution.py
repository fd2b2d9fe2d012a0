"""Lowers convolutions and their gradients to implicit GEMMs over strided views of the images."""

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
_LARGE_BATCH, _LONG_ROW = 16, 32
_LARGEST_STENCIL = 12
_MAX_PADDING_WORK = 1.6
"""The input gradient is one padded convolution if padding adds at most this factor of work."""


def _grouped(x: View, axis: int, groups: int) -> View:
    """Split an axis of channels, and put the groups first."""
    shape, strides = [*x.shape], [*x.strides]
    shape[axis] //= groups
    return x.view([groups, *shape], [shape[axis] * strides[axis], *strides])


@dataclass(frozen=True)
class _Windows:
    """The operands as views over one loop nest: (group, filter, channel, *tap, example, *pixel)."""

    pixels: View
    weights: View
    maps: View

    @classmethod
    def of(
        cls,
        images: View,
        filters: View,
        maps: View,
        steps: Sequence[Size],
        dilation: Sequence[Size],
    ) -> _Windows:
        """Build the views from arrays whose first axis is the group."""
        taps, positions, space = filters.shape[3:], maps.shape[3:], images.strides[3:]
        group, example, channel = images.strides[:3]
        by_tap, by_pixel = (map(operator.mul, space, each) for each in (dilation, steps))
        pixels = images.view(
            [images.shape[0], 1, images.shape[2], *taps, images.shape[1], *positions],
            [group, 0, channel, *by_tap, example, *by_pixel],
        )
        ones, by_filter = [None] * (1 + len(taps)), maps.transpose([0, 2, 1, *range(3, maps.ndim)])
        return cls(pixels, filters[(..., *ones)], by_filter[(slice(None), slice(None), *ones)])

    @property
    def batch_axis(self) -> int:
        return self.pixels.ndim // 2 + 1

    def to_maps(self) -> Contraction:
        return Contraction.plain(self.weights, self.pixels, self.maps, range(2, self.batch_axis))

    def to_filters(self) -> Contraction:
        depth = range(self.batch_axis, self.pixels.ndim)
        return Contraction.plain(self.pixels, self.maps, self.weights, depth)


def _weighted_sum(*pairs: ScalarVariable) -> ScalarVariable:
    return functools.reduce(scalar.add, map(scalar.mul, pairs[::2], pairs[1::2]))


def _correlate(plan: Plan, windows: _Windows) -> None:
    """Add the forward pass: a stencil if it is depthwise with few taps, and else a contraction."""
    channels, taps = windows.weights.shape[1:3], windows.weights.shape[3 : windows.batch_axis]
    dtype = DType.of(windows.maps.dtype)
    is_stencil = channels == (1, 1) and dtype.loaded is dtype  # else each term would be rounded
    if not (is_stencil and 0 < math.prod(taps) <= _LARGEST_STENCIL):
        return contract(plan, windows.to_maps())
    keys: list[_Key] = [(slice(None), 0, 0, *tap) for tap in itertools.product(*map(range, taps))]
    pairs = [x[key] for key in keys for x in (windows.pixels, windows.weights)]
    plan.apply(_weighted_sum, windows.maps[keys[0]], *pairs)


class _Layout:
    """Chooses the memory order: batch innermost (CHWN) for a large batch and short rows, else NCHW."""

    def __init__(self, plan: Plan, op: CorrelationOp, given: View, *shapes: Shape) -> None:
        self.plan, self.groups, (_, filters, maps) = plan, op.groups, shapes
        is_pointwise = math.prod(filters[2:]) == math.prod(op.steps) == 1
        row = math.prod(maps[2:]) if is_pointwise else maps[-1] if op.steps[-1] == 1 else 1
        is_many = maps[0] >= _LARGE_BATCH and not plan.machine.is_gpu
        self.batch_last = is_many and (given.strides[0] == 1 or row < min(_LONG_ROW, 2 * maps[0]))
        self.order = [*range(1, len(maps)), 0] if self.batch_last else None

    def allocate(self, shape: Sequence[Size], like: View) -> View:
        return self.plan.allocate(shape, like.dtype, self.order)

    def of(self, x: View) -> View:
        """Return images or feature maps in this layout, with the group as their first axis."""
        is_copied = self.batch_last and x.strides[0] != 1
        return _grouped(self.plan.copied(x, self.order) if is_copied else x, 1, self.groups)


@planner(Correlate)
def plan_correlation(plan: Plan, node: Apply[Correlate], images: View, filters: View) -> View:
    op = node.op
    shapes = op.checked_shapes(images.shape, filters.shape, ())
    layout = _Layout(plan, op, images, *shapes)
    maps, weights = layout.allocate(shapes[2], images), _grouped(filters, 0, op.groups)
    windows = _Windows.of(layout.of(images), weights, layout.of(maps), op.steps, op.dilation)
    _correlate(plan, windows)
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
    """One phase of a polyphase decomposition: the taps along an axis that reach the same pixels."""

    taps: slice
    count: Size
    dilation: int
    first_pixel: int
    step: int

    @property
    def halo(self) -> Size:
        return (self.count - 1) * self.dilation

    def pixels(self, positions: Size) -> slice:
        last = self.first_pixel + (positions + self.halo - 1) * self.step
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
    """Correlate the padded maps with each phase's flipped taps. Small maps are added tap by tap."""
    op, positions = node.op, maps.shape[2:]
    shapes = op.checked_shapes(filters.shape, maps.shape, tuple(known_ints(space)))
    layout, ones = _Layout(plan, op, maps, *shapes), [1] * len(positions)
    images, taps = layout.allocate(shapes[0], maps), [*map(fixed, filters.shape[2:])]
    weights = _grouped(filters, 0, op.groups).transpose([0, 2, 1, *range(3, filters.ndim + 1)])
    phases = [[*_phases(*axis)] for axis in zip(taps, op.steps, op.dilation)]
    halos = [each[0].halo for each in phases]
    padded_size = math.prod(map(sum, zip(positions, halos)))
    is_wasteful = not plan.machine.is_gpu and padded_size > _MAX_PADDING_WORK * math.prod(positions)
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
    if any(halos):
        shape = [*maps.shape[:2], *[n + 2 * halo for n, halo in zip(positions, halos)]]
        plan.fill(padded := layout.allocate(shape, maps), 0)
        inside = padded[(..., *[slice(halo, halo + n) for n, halo in zip(positions, halos)])]
        plan.copy(inside, maps)
        maps = inside
    given = layout.of(maps)
    for phase in itertools.product(*phases):
        own = weights[(..., *[x.taps for x in phase])]
        reached = layout.of(images)[(..., *map(_Phase.pixels, phase, positions))]
        _correlate(plan, _Windows.of(given, own, reached, ones, [-x.dilation for x in phase]))
    return images


def _is_last_use(x: Variable, value: View) -> bool:
    """Say whether a value is a whole temporary that only one node reads, which may then reuse it."""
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
    positions = total.view(*window_layout(total.shape, total.strides, sizes, steps))
    if positions.shape != windows.shape:
        raise ValueError(f"windows of shape {windows.shape} do not fit an array of {total.shape}")
    if sizes != steps or positions.size != total.size:
        plan.fill(total, 0)
    elif _is_last_use(node.inputs[0], windows) and positions.steps == windows.steps:
        return windows.view(total.shape, total.strides)  # they lie in place already
    for k, key in enumerate(disjoint_parts(sizes, steps)):
        (plan.add if k else plan.copy)(positions[key], windows[key])
    return total
