"""From a loop to launches: simplify it until a schedule takes it, and pass the kernel its sizes."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

from graphc.backends.opencl import schedule_cpu, schedule_gpu
from graphc.backends.opencl.complex_numbers import is_complex, real_loop
from graphc.backends.opencl.launch import Launch
from graphc.backends.opencl.nest import Nest, Tiling, has_indices, nest_of
from graphc.backends.opencl.operand_forms import prepared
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
        if module is schedule_cpu:
            nest = prepared(nest, tiling.schedule.vector, plan, device.info.fp64)
        _launch(nest, tiling, plan, device)
    elif len(parts := peel(loop, plan.allocate) or split(loop, plan.allocate)) > 1:
        for part in parts:
            plan.run(part)
    else:
        _in_two_stages(nest, plan, device)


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


def _partial_result(
    nest: Nest, tiling: Tiling, plan: Plan, fold: Reduce, axes: frozenset[int], result: Value
) -> Value:
    """Make room for a reduction's total in each tile, and along a last axis in each lane."""
    counts, vector, rank = tiling.counts(nest.shape), tiling.schedule.vector, len(nest.shape)
    shape = [counts.get(axis, 1) if axis in axes else n for axis, n in enumerate(result.shape)]
    lanes = tiling.schedule.lanes if vector in axes else 1
    order = sorted(range(rank), key=lambda axis: (axis not in axes, axis == vector))
    partial = plan.allocate([*shape, lanes], fold.acc_dtype, [*order, rank])
    plan.fill(partial, identity_of(fold.scalar_op, fold.acc_dtype))
    return partial


def _access(
    loop: Loop, value: Value, overwrites: bool = False, tiled: Collection[int] = ()
) -> Access:
    """Along the ``tiled`` axes, having just one tile must not make another kernel."""
    strides = tuple(
        step if step in (0, 1) and axis not in tiled else None
        for axis, step in enumerate(loop.steps(value))
    )
    is_positions = value.memory.kind is Kind.POSITIONS
    jumps = tuple(
        1 if jump == 1 else None for jump in value.strides[: value.ndim - len(loop.shape)]
    )
    return Access(value.dtype.name, strides, jumps, is_positions, overwrites)


def _numbers(
    loop: Loop, tiling: Tiling, values: Sequence[Value], accesses: Sequence[Access]
) -> list[int]:
    """List a clear fault flag, and then the sizes and strides as the renderer reads them."""
    counts, numbers = tiling.counts(loop.shape), [0, *loop.shape]
    for axis in tiling.schedule.outer:
        numbers += [tiling.tiles[axis], counts[axis]]
    numbers += tiling.settings()
    for value, access in zip(values, accesses):
        numbers += value.shape[: len(access.jumps)]
        numbers += [jump for jump, fixed in zip(value.strides, access.jumps) if fixed is None]
        numbers += [step for step, fixed in zip(loop.steps(value), access.strides) if fixed is None]
    return numbers


def _launch(nest: Nest, tiling: Tiling, plan: Plan, device: Any) -> None:
    loop, schedule = nest.loop, tiling.schedule
    axes_of = dict(zip(reductions(loop.body), nest.folds))
    read = {x.memory for x in loop.operands}
    results, unfinished, accesses = [], [], [_access(loop, x) for x in loop.operands]
    for y, result in zip(loop.stored, loop.results):
        axes = axes_of.get(y.owner)
        if axes is None or axes == frozenset(schedule.inner):
            results.append(result)
            accesses.append(_access(loop, result, overwrites=result.memory in read))
        else:
            partial = _partial_result(nest, tiling, plan, y.owner.op, axes, result)
            unfinished.append((y.owner.op, partial, result[..., None]))
            results.append(partial[..., 0])
            accesses.append(_access(loop, results[-1], tiled=axes))
    values, fp64 = [*loop.operands, *results], device.info.fp64
    groups = math.prod(tiling.counts(nest.shape).values())
    if tiling.group > 1 and not schedule.team:
        groups = min(-(-groups // tiling.group), _MAX_GROUPS)
    is_routine = device.schedule == "cpu" and not plan.on_device
    launch = Launch(
        device,
        KernelSpec(
            loop.body, nest.folds, loop.carries, tuple(accesses), schedule, fp64, is_routine
        ),
        values,
        _numbers(loop, tiling, values, accesses),
        global_size=(groups * tiling.group if tiling.threaded else 1,),
        local_size=(tiling.group,),
        node=plan.node,
        on_device=plan.on_device,
        threaded=tiling.threaded or plan.on_device,
        checks_indices=has_indices(loop.body),
    )
    plan.launch(launch, results)
    for fold, partial, result in unfinished:
        _finish(plan, fold, partial, result)
