"""Lowers the ops that only change a view, and copies and transfers."""

from __future__ import annotations

from graphc.backends.ir.program.steps import Transfer
from graphc.backends.ir.program.storage import Kind, View, known, known_ints
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.builder import Plan, fresh_order, layout_order
from graphc.backends.lower.planners.registry import planner
from graphc.backends.machine import Place
from graphc.graph import Apply
from graphc.graph.aliasing import Copy
from graphc.tensor import (
    Alloc,
    Assert,
    DimShuffle,
    Join,
    Rebroadcast,
    Reshape,
    Shape,
    ToDevice,
    ToHost,
)
from graphc.tensor.creation.filled import Extent, FlatIndex, checked_shape
from graphc.tensor.indexing.gather import StretchIndex
from graphc.tensor.shaping.expectations import CheckGradientShape
from graphc.tensor.shaping.shapes import MakeVector, ShapeAt
from graphc.tensor.shaping.windows import Windows, window_layout


@planner(Shape, ShapeAt)
def plan_shape(plan: Plan, node: Apply[Shape | ShapeAt], x: View) -> View:
    return plan.size(x.shape[node.op.axis]) if isinstance(node.op, ShapeAt) else plan.sizes(x.shape)


@planner(DimShuffle)
def plan_shuffle(plan: Plan, node: Apply[DimShuffle], x: View) -> View:
    return x.view(node.op.rearrange(x.shape, 1), node.op.rearrange(x.strides, 0))


@planner(Rebroadcast)
def plan_rebroadcast(plan: Plan, node: Apply[Rebroadcast], x: View) -> View:
    node.op.check(x.shape)
    return x


@planner(Reshape, first_size=1)
def plan_reshape(plan: Plan, node: Apply, x: View, *sizes: View) -> View:
    return plan.reshape(x, Reshape.resolve(x.shape, known_ints(sizes)))


@planner(Windows, first_size=1)
def plan_windows(plan: Plan, node: Apply[Windows], x: View, *geometry: View) -> View:
    numbers, rank = known_ints(geometry), node.op.rank
    return x.view(*window_layout(x.shape, x.strides, numbers[:rank], numbers[rank:]))


@planner(StretchIndex, first_size=1)
def plan_stretched_index(plan: Plan, node: Apply[StretchIndex], index: View, *sizes: View) -> View:
    shape = known_ints(sizes)
    node.op.check(index.shape, shape)
    axes = zip(index.shape, shape, index.strides)
    return index.view(shape, [stride if own == size else 0 for own, size, stride in axes])


@planner(Extent, first_size=0)
def plan_extent(plan: Plan, node: Apply, *sizes: View) -> View:
    return plan.constant(False).view(checked_shape(known_ints(sizes)), [0] * len(sizes))


@planner(FlatIndex)
def plan_positions(plan: Plan, node: Apply, model: View) -> View:
    return plan.positions(model.shape)


@planner(Assert)
def plan_assertion(plan: Plan, node: Apply[Assert], x: View, *conditions: View) -> View:
    node.op.check(*[known(c) for c in conditions if c.memory.kind is Kind.CONSTANT])
    with plan.located(Place.HOST):
        for condition in (c for c in conditions if c.memory.kind is not Kind.CONSTANT):
            plan.require(condition, node.op.exception)
    return x


@planner(CheckGradientShape, first_size=1)
def plan_gradient_shape(
    plan: Plan, node: Apply[CheckGradientShape], gradient: View, *sizes: View
) -> View:
    node.op.check(gradient.shape, known_ints(sizes))
    return gradient


@planner(Copy)
def plan_copy(plan: Plan, node: Apply, x: View) -> View:
    return plan.writable(x, in_place=False)


@planner(Alloc, first_size=1)
def plan_alloc(plan: Plan, node: Apply, value: View, *sizes: View) -> View:
    result = plan.allocate(Alloc.resolve(node, value.shape, known_ints(sizes)), value.dtype)
    plan.copy(result, value)
    return result


@planner(MakeVector)
def plan_vector(plan: Plan, node: Apply[MakeVector], *items: View) -> View:
    result = plan.allocate([len(items)], node.op.dtype)
    for position, item in enumerate(items):
        plan.copy(result[position], item)
    return result


@planner(Join)
def plan_join(plan: Plan, node: Apply[Join], *parts: View) -> View:
    shape, axis = node.op.resolve([part.shape for part in parts]), node.op.axis
    start: Size = 0
    result = plan.allocate(shape, parts[0].dtype, fresh_order(plan, shape) if axis else None)
    for part in parts:
        plan.copy(result[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))], part)
        start += part.shape[axis]
    return result


def moved_to(plan: Plan, x: View, place: Place) -> View:
    """Return ``x`` if it is in this place, and else a copy there. A strided one is packed first."""
    if x.memory.place is place:
        return x
    order = layout_order([x])
    if not x.is_dense(order):
        with plan.located(x.memory.place):
            x = plan.copied(x, order)
    with plan.located(place):
        result = plan.allocate(x.shape, x.dtype, order)
    if x.size:
        plan.steps.append(Transfer(plan.node, result.transpose(order), x.transpose(order)))
    return result


@planner(ToDevice, ToHost)
def plan_transfer(plan: Plan, node: Apply, x: View) -> View:
    """Transfer a value, unless it is a constant or an iota, which every place can read."""
    if not x.memory.is_placed:
        return x
    if x.memory.place is plan.place:
        return plan.writable(x, in_place=False)
    return moved_to(plan, x, plan.place)
