"""From a loop to launches: simplify it until a schedule takes it, and pass the kernel its sizes."""

from __future__ import annotations

import dataclasses
import functools

from graphc.backends.ir.loop import Loop, body_of, fold_of, reductions
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.complex_numbers import is_complex, real_loop
from graphc.backends.lower.fission import peel, split
from graphc.backends.schedule import cpu, gpu, plain
from graphc.backends.schedule.cpu_tiles import nanoseconds
from graphc.backends.schedule.nest import Nest, nest_of
from graphc.backends.schedule.signature import scalars_of, signature_of
from graphc.backends.schedule.tiling import Tiling, kernel_for
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Put, Reduce, identity_of

_CONFLICTING_LINES = 8
"""Runs of a multiple of so many lines start in the same few sets of the cache."""


def is_plain(plan: Plan, loop: Loop) -> bool:
    return plain.suits(loop) and (plan.is_repeated or loop.size == 1)


def launch(plan: Plan, loop: Loop) -> None:
    """Add the launch of a loop that is not empty, and the smaller loops that it may need."""
    if is_complex(loop.body):
        loop = real_loop(loop)
    for node in loop.body.nodes:
        if isinstance(node.op, (Lookup, Put)):
            table = loop.operands[loop.body.inputs.index(node.inputs[0])]
            if not table.size:
                raise IndexError(
                    f"no index is in range for shape {table.shape[: table.ndim - len(loop.shape)]}"
                )
    nest, machine = nest_of(loop, plan.is_repeated), plan.machine
    if tiling := (plain if is_plain(plan, loop) else gpu if machine.is_gpu else cpu).tile(
        nest, machine
    ):
        _launch(plan, nest, tiling)
    elif len(parts := peel(loop, plan.allocate) or split(loop, plan.allocate)) > 1:
        for part in parts:
            plan.run(part)
    else:
        first_stage = gpu.first_stage(nest, machine)
        assert first_stage is not None
        _in_two_stages(plan, nest, *first_stage)


def _finish(plan: Plan, fold: Reduce, partial: View, result: View) -> None:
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


def _in_two_stages(plan: Plan, nest: Nest, axis: int, piece: int) -> None:
    """Cut a reduced axis into pieces along a new last axis, and then reduce over that."""
    loop, rank = nest.loop, len(nest.shape)
    count, rest = nest.shape[axis] // piece, nest.shape[axis] % piece
    body = _unrounded(loop.body, nest.folds)
    partials = [
        plan.allocate([*y.shape, count + bool(rest)], x.dtype, [rank, *range(rank)])
        for x, y in zip(body.outputs, loop.results)
    ]

    def cut(first: Size, pieces: Size, length: Size, x: View) -> View:
        own, step = x.ndim - rank + axis, loop.steps(x)[axis]
        shape = [length if k == own and step else size for k, size in enumerate(x.shape)]
        strides = [*x.strides, step * piece]
        return x.view([*shape, pieces if step else 1], strides, first * piece * step)

    for first, pieces, length in ((0, count, piece), (count, 1, rest)):
        if length:
            shape = (*[length if k == axis else size for k, size in enumerate(nest.shape)], pieces)
            operands = tuple(cut(first, pieces, length, x) for x in loop.operands)
            results = tuple(partial[..., first : first + pieces] for partial in partials)
            launch(plan, Loop(shape, body, operands, results))
    for y, partial, result in zip(loop.stored, partials, loop.results):
        _finish(plan, fold_of(y), partial, result[..., None])


def _packed(plan: Plan, x: View, vector: int) -> View:
    """Copy an operand to be dense along an axis. Its runs start in different sets of the cache."""
    line = plan.machine.line_bytes // x.dtype.itemsize
    gap = 0 if x.shape[vector] % (_CONFLICTING_LINES * line) else line
    shape = [size + gap * (axis == vector) for axis, size in enumerate(x.shape)]
    room = plan.allocate(shape, x.dtype, [*(k for k in range(x.ndim) if k != vector), vector])
    plan.copy(copy := room.view(x.shape, room.strides), x)
    return copy


def _copies(plan: Plan, tiling: Tiling, fold: Reduce, axes: frozenset[int], result: View) -> View:
    """Make room for a reduction's total in each tile, and along a last axis in each lane."""
    vector, rank = tiling.schedule.vector, result.ndim
    shape = [tiling.copies.get(k, 1) if k in axes else n for k, n in enumerate(result.shape)]
    lanes = tiling.schedule.lanes if vector in axes else 1
    order = sorted(range(rank), key=lambda axis: (axis not in axes, axis == vector))
    partial = plan.allocate([*shape, lanes], fold.acc_dtype, [*order, rank])
    plan.fill(partial, identity_of(fold.scalar_op, fold.acc_dtype))
    return partial


def _launch(plan: Plan, nest: Nest, tiling: Tiling) -> None:
    loop, schedule = nest.loop, tiling.schedule
    operands, results, unfinished = list(loop.operands), list(loop.results), []
    for position in tiling.packed:
        assert schedule.vector is not None
        operands[position] = _packed(plan, operands[position], schedule.vector)
    axes_of = {node.out: axes for node, axes in zip(reductions(loop.body), nest.folds)}
    for position, (y, result) in enumerate(zip(loop.stored, loop.results)):
        if (axes := axes_of.get(y, schedule.row)) != schedule.row:
            partial = _copies(plan, tiling, fold_of(y), axes, result)
            unfinished.append((fold_of(y), partial, result[..., None]))
            results[position] = partial[..., 0]
    loop = dataclasses.replace(loop, operands=tuple(operands), results=tuple(results))
    signature = signature_of(nest := Nest(loop, nest.folds), schedule.row)
    kernel, scalars = kernel_for(signature, schedule), scalars_of(nest, signature) | tiling.scalars
    views = {access.pointer.name: view for access, view in zip(signature.accesses, nest.views)}
    if is_written_out := isinstance(schedule, plain.PlainSchedule):
        duration = plain.nanoseconds(loop.size * (1 + loop.body.cost))
    else:
        duration = nanoseconds(nest, plan.machine)
    plan.launch(kernel, views, scalars, duration, tiling.groups, tiling.group_size, is_written_out)
    for fold, partial, result in unfinished:
        _finish(plan, fold, partial, result)
