"""From a loop to launches: simplify it until a schedule takes it, and pass the kernel its sizes."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from graphc.backends.opencl import schedule_cpu, schedule_gpu
from graphc.backends.opencl.complex_numbers import is_complex, real_loop
from graphc.backends.opencl.launch import Launch, Pointer
from graphc.backends.opencl.nest import Nest, Tiling, has_indices, nest_of
from graphc.backends.opencl.renderer import Access, KernelSpec
from graphc.backends.plan.builder import Plan
from graphc.backends.plan.loop import Loop, body_of, peel, reductions, split
from graphc.backends.plan.memory import Kind, Value
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Put, Reduce, identity_of

_MAX_GROUPS = 16384


def lower(loop: Loop, plan: Plan, device: Any) -> None:
    if is_complex(loop.body):
        loop = real_loop(loop)
    for node in loop.body.nodes:
        if isinstance(node.op, (Lookup, Put)):
            table = loop.operands[loop.body.inputs.index(node.inputs[0])]
            if not table.size:
                raise IndexError(
                    f"no index is in range for shape {table.shape[: table.ndim - len(loop.shape)]}"
                )
    nest = nest_of(loop)
    module: Any = schedule_cpu if device.schedule == "cpu" else schedule_gpu
    if tiling := module.tile(nest, device, plan.uses_blas):
        _launch(
            _packed(nest, tiling, plan) if module is schedule_cpu else nest, tiling, plan, device
        )
    elif len(parts := peel(loop, plan.allocate) or split(loop, plan.allocate)) > 1:
        for part in parts:
            plan.run(part)
    else:
        _in_two_stages(nest, plan, device)


def _packed(nest: Nest, tiling: Tiling, plan: Plan) -> Nest:
    vector = tiling.schedule.vector
    order = [*(axis for axis in range(len(nest.shape)) if axis != vector), vector]
    operands = [
        plan.copied(x, order) if schedule_cpu.worth_packing(nest, x, vector) else x
        for x in nest.loop.operands
    ]
    return dataclasses.replace(nest, loop=dataclasses.replace(nest.loop, operands=tuple(operands)))


def _finish(plan: Plan, fold: Reduce, partial: Value, result: Value) -> None:
    """Reduce partial results along the axes where the result has size 1."""
    axes = tuple(axis for axis, size in enumerate(result.shape) if size == 1)
    body = body_of(dataclasses.replace(fold, axes=axes), partial.dtype)
    plan.run(Loop(partial.shape, body, (partial,), (result,)))


@functools.lru_cache(maxsize=1024)
def _unrounded(body: Composite, folds: tuple[frozenset[int], ...]) -> Composite:
    """Return a body that only reduces, with the given axes and its accumulators as outputs."""
    axes = dict(zip(reductions(body), folds))
    steps = [y.owner for y in body.outputs]
    wide = [
        dataclasses.replace(n.op, axes=tuple(sorted(axes[n])), dtype=n.op.acc_dtype)(*n.inputs)
        for n in steps
    ]
    return Composite(body.inputs, wide)


def _in_two_stages(nest: Nest, plan: Plan, device: Any) -> None:
    """Cut the longest reduced axis into pieces along a new last axis, and then reduce over that."""
    loop, rank = nest.loop, len(nest.shape)
    axis = max(nest.folds[0], key=nest.shape.__getitem__)
    piece = schedule_gpu.LONG_ROW // (2 if axis == rank - 1 else 32)
    count, rest = divmod(nest.shape[axis], piece)
    body = _unrounded(loop.body, nest.folds)
    partials = [
        plan.allocate([*y.shape, count + bool(rest)], x.dtype, [rank, *range(rank)])
        for x, y in zip(body.outputs, loop.results)
    ]
    for first, pieces, length in ((0, count, piece), (count, 1, rest)):

        def cut(x: Value, first: int = first, pieces: int = pieces, length: int = length) -> Value:
            own, step = x.ndim - rank + axis, loop.steps(x)[axis]
            shape = [length if k == own and step else size for k, size in enumerate(x.shape)]
            return x.view(
                [*shape, pieces if step else 1], [*x.strides, step * piece], first * piece * step
            )

        if length:
            shape = (*[length if k == axis else size for k, size in enumerate(nest.shape)], pieces)
            results = tuple(partial[..., first : first + pieces] for partial in partials)
            lower(Loop(shape, body, tuple(map(cut, loop.operands)), results), plan, device)
    for y, partial, result in zip(loop.stored, partials, loop.results):
        _finish(plan, y.owner.op, partial, result[..., None])


def _raise_if_noted(device: Any, buffer: Any, offset: int) -> None:
    fault = np.zeros(1, "int64")
    device.read(buffer, offset, fault)
    _raise_if_set(fault)


def _raise_if_set(fault: np.ndarray) -> None:
    if fault[0]:
        raise IndexError("an index is out of range for the axis that it indexes")


def _launch(nest: Nest, tiling: Tiling, plan: Plan, device: Any) -> None:
    loop, schedule, rank = nest.loop, tiling.schedule, len(nest.shape)
    counts, fold_of = tiling.counts(nest.shape), dict(zip(reductions(loop.body), nest.folds))
    results, partials = list(loop.results), []
    for position, y in enumerate(loop.stored):
        fold: Any = fold_of.get(y.owner)
        if fold is not None and fold != frozenset(schedule.inner):
            shape = [
                counts.get(axis, 1) if axis in fold else n
                for axis, n in enumerate(results[position].shape)
            ]
            order = [
                *sorted(range(rank), key=lambda axis: (axis not in fold, axis == schedule.vector)),
                rank,
            ]
            partial = plan.allocate(
                [*shape, schedule.lanes if schedule.vector in fold else 1],
                y.owner.op.acc_dtype,
                order,
            )
            plan.fill(partial, identity_of(y.owner.op.scalar_op, y.owner.op.acc_dtype))
            partials.append((y.owner.op, partial, results[position][..., None]))
            results[position] = partial[..., 0]
    values = [*loop.operands, *results]
    numbers = [
        *nest.shape,
        *[n for axis in schedule.outer for n in (tiling.tiles[axis], counts[axis])],
    ]
    accesses = []
    for position, value in enumerate(values):
        lead, steps = value.ndim - rank, loop.steps(value)
        kinds = tuple(step if step in (0, 1) else None for step in steps)
        # Whether a partial result has one tile along an axis must not change the kernel.
        if position >= len(loop.operands) and any(
            value.memory is partial.memory for _, partial, _ in partials
        ):
            fold = fold_of[loop.stored[position - len(loop.operands)].owner]
            kinds = tuple(None if axis in fold else kind for axis, kind in enumerate(kinds))
        numbers += [
            *value.shape[:lead],
            *value.strides[:lead],
            *[s for s, kind in zip(steps, kinds) if kind is None],
        ]
        is_alias = position >= len(loop.operands) and any(
            x.memory is value.memory for x in loop.operands
        )
        accesses.append(
            Access(value.dtype.name, kinds, lead, value.memory.kind is Kind.POSITIONS, is_alias)
        )
    if checks := has_indices(loop.body):
        values.append(plan.allocate([1], "int64"))
        if plan.on_device:
            plan.step("{}({}, {})", device.write, Pointer(values[-1]), np.zeros(1, "int64"))
        else:
            plan.step("{}[0] = 0", values[-1])
    tasks = math.prod(counts.values())
    groups = (
        tasks if schedule.team or tiling.group == 1 else min(-(-tasks // tiling.group), _MAX_GROUPS)
    )
    spec = KernelSpec(
        loop.body, nest.folds, loop.carries, tuple(accesses), schedule, device.info.fp64
    )
    sizes = (groups * tiling.group,), (tiling.group,)
    launch = Launch(
        device,
        spec,
        values,
        numbers,
        *sizes,
        tiling.threaded or plan.on_device,
        not plan.on_device,
        plan.node,
    )
    plan.step("{}()", launch, writes=results)
    if checks and plan.on_device:
        plan.step("{}({}, {})", _raise_if_noted, device, Pointer(values[-1]))
    elif checks:
        plan.step("{}({})", _raise_if_set, values[-1])
    for fold_op, partial, result in partials:
        _finish(plan, fold_op, partial, result)
