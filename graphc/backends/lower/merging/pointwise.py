"""Fusing a GPU's small elementwise loops over boxes of the same arrays into one launch.

The loops are shifted against each other, so that one work-item makes all accesses to an element
that any of them writes. That covers the copies, fills and increments of slices in a loop's step.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import count_up
from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.counters import Counter, Phase
from graphc.backends.ir.program.steps import (
    Compute,
    Launch,
    Read,
    Repeat,
    Step,
    Steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, View, may_overlap, motion, moved
from graphc.backends.ir.sizes import larger, smaller
from graphc.backends.ir.strided import Shape
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.launches import launch
from graphc.backends.lower.merging.items import ItemMerger
from graphc.backends.lower.merging.merger import fits
from graphc.backends.machine import Machine, Machines, Place
from graphc.backends.schedule import gpu, plain
from graphc.backends.schedule.nest import has_indices

_POINT = ir.Var("merged_point")
_MOST_LOOPS = 16
_LONGEST = 4
"""In launches. A longer loop gains more from vectors than from a launch that is saved."""


class _Placed(NamedTuple):
    """A loop with its axes in the order of memory, and where its first point lies in the fused one."""

    step: Compute
    origin: Shape

    def shifted(self, shift: Shape) -> _Placed:
        return _Placed(self.step, tuple(a + b for a, b in zip(self.origin, shift)))


_Group = list[_Placed]


def _is_small_map(step: Step, machine: Machine) -> bool:
    if type(step) is not Compute or step.place is not Place.DEVICE:
        return False
    loop, costs = step.loop, machine.costs
    if loop.serial or reductions(loop.body) or has_indices(loop.body) or plain.suits(loop):
        return False
    if any(x.memory.kind is Kind.POSITIONS for x in loop.operands):
        return False
    traffic = sum(x.nbytes for x in (*loop.operands, *loop.results))
    is_small = traffic <= _LONGEST * costs.launch_nanoseconds * costs.memory_bytes_per_nanosecond
    return is_small and all(y.shape == loop.shape for y in loop.results)


def _in_memory_order(step: Compute) -> Compute:
    loop = step.loop
    axes = [axis for axis in loop.results[0].order() if loop.shape[axis] != 1]
    operands, results = (
        tuple(x.transpose(axes) for x in views) for views in (loop.operands, loop.results)
    )
    return dataclasses.replace(step, loop=Loop(results[0].shape, loop.body, operands, results))


def _corner(x: View) -> Shape | None:
    """If a view is a box of an array with its strides, return its first index and what is left over."""
    rest, corner = motion(x).base, []
    for axis, (size, step) in enumerate(zip(x.shape, x.steps)):
        if step <= 0 or (axis and (rest // step + size) * step > x.steps[axis - 1]):
            return None
        corner.append(rest // step)
        rest %= step
    return *corner, rest


def _shifts(x: View, y: View) -> list[Shape | None]:
    """List how far ``y`` starts from ``x``: nothing if they share no element, ``None`` if unknown."""
    if not may_overlap(x, y):
        return []
    move_alike = motion(x).key[1:] == motion(y).key[1:]
    if not (move_alike and x.dtype == y.dtype and x.steps == y.steps):
        return [None]
    a, b = _corner(x), _corner(y)
    if a is None or b is None or a[-1] != b[-1]:
        return [None]
    if any(i + m <= j or j + n <= i for i, m, j, n in zip(a, x.shape, b, y.shape)):
        return []
    return [tuple(j - i for i, j in zip(a[:-1], b[:-1]))]


def _origins(group: _Group, step: Compute) -> list[Shape | None]:
    """List where each dependence on the group's loops would have a later loop start."""
    found = list[Shape | None]()
    for member in group:
        pairs = itertools.chain(
            itertools.product(member.step.writes, (*step.reads, *step.writes)),
            itertools.product(member.step.reads, step.writes),
        )
        shifts = [shift for x, y in pairs for shift in _shifts(x, y)]
        found += [shift and member.shifted(shift).origin for shift in shifts]
    return found


def _bounds(group: _Group) -> tuple[Shape, Shape]:
    """Return the first point and the shape of the box around all loops."""
    starts = [functools.reduce(smaller, own) for own in zip(*[x.origin for x in group])]
    ends = zip(*[x.shifted(x.step.loop.shape).origin for x in group])
    return tuple(starts), tuple(functools.reduce(larger, e) - s for s, e in zip(starts, ends))


def _is_compact(group: _Group) -> bool:
    is_dense = math.prod(_bounds(group)[1]) <= 2 * sum(x.step.loop.size for x in group)
    return len(group) <= _MOST_LOOPS and is_dense


def _fused(group: _Group, machines: Machines) -> Launch:
    machine, (corner, shape) = machines[Place.DEVICE], _bounds(group)
    phases = [Phase(Counter(), size) for size in shape]
    group, points = [x.shifted(tuple(-n for n in corner)) for x in group], list[Steps]()
    for step, origin in group:

        def element(x: View, origin: Shape = origin) -> View:
            at = x.view((), (), -sum(n * stride for n, stride in zip(origin, x.steps)))
            for phase, stride in zip(phases, x.steps):
                at = moved(at, phase, stride) if stride else at
            return at

        plan, loop = Plan(machines, step.node, Place.DEVICE), step.loop
        views = tuple(map(element, loop.operands)), tuple(map(element, loop.results))
        launch(plan, Loop((), loop.body, *views))
        points.append(tuple(plan.steps))
    merger, count = ItemMerger(sum(points, ()), machine), math.prod(shape)
    indices = [ir.Var(f"merged_index{axis}") for axis in range(len(shape))]
    merger.prefix = "box"
    merger.counters.update(zip((x.counter for x in phases), indices))
    body: list[ir.Statement] = [*merger.take_apart(_POINT, phases)]
    for (step, origin), point in zip(group, points):
        tests = [
            (index >= merger.size(start)) & (index < merger.size(start + size))
            for index, start, size in zip(indices, origin, step.loop.shape)
        ]
        body.append(ir.If(functools.reduce(ir.Expression.__and__, tests), merger.block(point)))
    kernel = merger.kernel(
        (count_up(_POINT, merger.size(count), tuple(body), ir.LoopKind.PARALLEL),)
    )
    steps = tuple(x.step for x in group)
    duration = sum(x.nbytes for x in views_in(steps)) / machine.costs.memory_bytes_per_nanosecond
    first, *others = dict.fromkeys(x.node for x in steps)
    given = (
        *merger.arguments(kernel),
        *gpu.spread(count, machine),
        duration,
        merger.launches[0].failures,
    )
    return Launch(first, kernel, *given, absorbed=tuple(filter(None, others)))


def _is_fill(step: Step) -> bool:
    is_constant = all(x.memory.kind is Kind.CONSTANT and not any(x.steps) for x in step.reads)
    return is_constant and len(step.writes) == 1 and step.writes[0].is_dense()


def _boxes_of(whole: View, later: Sequence[Step], machine: Machine) -> dict[Step, View]:
    """If the next loops to touch a dense array cut it into boxes, return the one that each takes."""
    boxes, left = dict[Step, View](), whole.size
    for step in later:
        if not (own := [x for x in views_in((step,)) if x.memory is whole.memory]):
            continue
        box = own[0]
        start = next(iter(_shifts(whole, box)), None)
        is_within = start and all(0 <= i <= m - n for i, m, n in zip(start, whole.shape, box.shape))
        if not (_is_small_map(step, machine) and is_within and box.size < whole.size):
            break
        if any(x.shape != box.shape or _shifts(box, x) != [(0,) * box.ndim] for x in own):
            break
        if any(_shifts(box, x) for x in boxes.values()):
            break
        boxes[step], left = box, left - box.size
        if not left:
            return boxes
    return {}


def _with_fills_split(steps: Steps, machine: Machine) -> Iterator[Step]:
    """Fill each box just before the loop that takes it, so that the two have one shape."""
    fills = dict[Step, Compute]()
    for position, step in enumerate(steps):
        if step in fills:
            yield fills[step]
        if isinstance(step, Compute) and _is_fill(step) and _is_small_map(step, machine):
            (whole,), later = step.writes, steps[position + 1 :][: 4 * _MOST_LOOPS]
            boxes = _boxes_of(whole, later, machine)
            if boxes and fills.keys().isdisjoint(boxes):
                numbers = tuple(x.view([1] * x.ndim, x.steps) for x in step.reads)
                for reader, box in boxes.items():
                    loop = Loop(box.shape, step.loop.body, numbers, (box,))
                    fills[reader] = dataclasses.replace(step, loop=loop)
                continue
        yield step


def _depends(step: Step, group: _Group) -> bool:
    steps = tuple(x.step for x in group)
    return isinstance(step, Read) or any(
        not written_by(a).isdisjoint(x.memory for x in views_in(b))
        for a, b in ((steps, (step,)), ((step,), steps))
    )


def merge_pointwise(machines: Machines, steps: Steps, loop: Repeat | None) -> Iterator[Step]:
    """Put small elementwise loops off until a step needs them that cannot join them."""
    machine, waiting = machines[Place.DEVICE], list[_Group]()
    if not machine.is_gpu:
        yield from steps
        return

    def launched(groups: Sequence[_Group]) -> Iterator[Step]:
        for group in groups:
            waiting.remove(group)
            is_fused = len(group) > 1 and fits(fused := _fused(group, machines), machine)
            yield from [fused] if is_fused else [x.step for x in group]

    for step in _with_fills_split(steps, machine):
        needed = [group for group in waiting if _depends(step, group)]
        if not (isinstance(step, Compute) and _is_small_map(step, machine)):
            yield from launched(needed)
            yield step
            continue
        step = _in_memory_order(step)
        joined = [_Placed(step, (0,) * len(step.loop.shape))]
        for group in needed:
            origins = _origins(group, step) or [group[-1].origin]
            origin = origins[0]
            if origin and len(origin) == len(step.loop.shape) and all(x == origin for x in origins):
                longer = [*(x.shifted(tuple(-n for n in origin)) for x in group), *joined]
                if _is_compact(longer):
                    waiting.remove(group)
                    joined = longer
                    continue
            yield from launched([group])
        waiting.append(joined)
        yield from launched(waiting[:-_MOST_LOOPS])
    yield from launched([*waiting])
