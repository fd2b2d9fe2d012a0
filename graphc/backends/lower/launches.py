"""From a loop to launches: simplify it until a schedule takes it, and pass the kernel its sizes."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from graphc.backends.ir.dtypes import FLOAT64, DType
from graphc.backends.ir.kernel.nodes import Var
from graphc.backends.ir.loop import Loop, body_of, fold_of, reductions
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Real, ceil_div, is_less, larger
from graphc.backends.ir.strided import dense_strides
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.complex_numbers import is_complex, real_loop
from graphc.backends.lower.fission import by_rows, peel, split
from graphc.backends.lower.kernel_forms import has_kernel_form
from graphc.backends.lower.wide_terms import with_wide_terms
from graphc.backends.machine import Machine
from graphc.backends.schedule import cpu, gpu, plain
from graphc.backends.schedule.cpu_tiles import nanoseconds
from graphc.backends.schedule.nest import Nest, nest_of
from graphc.backends.schedule.signature import scalars_of, signature_of
from graphc.backends.schedule.tiling import Tiling, kernel_for
from graphc.graph.variable import applies
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Put, Reduce, identity_of
from graphc.scalar.type import ScalarVariable

_CONFLICTING_LINES = 8
"""Runs of a multiple of so many lines start in the same few sets of the cache."""
_WORTH_A_GROUP = 64


def is_plain(plan: Plan, loop: Loop) -> bool:
    return plain.suits(loop) and (plan.is_repeated or loop.size == 1)


def machine_for(plan: Plan, only_sums_in_doubles: bool) -> Machine:
    """Where float64 is slow, work that only adds in it is scheduled as if there were none."""
    machine = plan.machine
    does_without = machine.is_gpu and not machine.has_fast_fp64 and only_sums_in_doubles
    return dataclasses.replace(machine, fp64=False) if does_without else machine


def _as_bits(loop: Loop) -> Loop:
    """A copy of float64 needs no arithmetic in it."""
    sources = [loop.operands[loop.body.inputs.index(y)] for y in loop.stored]
    operands, results = (
        tuple(dataclasses.replace(x, dtype=np.dtype(f"uint{8 * x.dtype.itemsize}")) for x in views)
        for views in (sources, loop.results)
    )
    return Loop(loop.shape, body_of(_listed, *[x.dtype for x in operands]), operands, results)


def _listed(*inputs: ScalarVariable) -> list[ScalarVariable]:
    return list(inputs)


def launch(plan: Plan, loop: Loop, machine: Machine | None = None) -> None:
    """Add the launch of a loop that is not empty, and the smaller loops that it may need.

    For a ``machine`` with no float64, each such number in memory is a float32 and its error.
    """
    if is_complex(loop.body):
        loop = real_loop(loop)
    machine = machine or machine_for(plan, has_kernel_form(loop.body, False))
    is_copy = not loop.carries and set(loop.stored) <= set(loop.body.inputs)
    if is_copy and not machine.fp64 and DType.of(loop.results[0].dtype) is FLOAT64:
        loop = _as_bits(loop)
    for node in loop.body.nodes:
        if isinstance(node.op, (Lookup, Put)):
            table = loop.operands[loop.body.inputs.index(node.inputs[0])]
            if not table.size:
                raise IndexError(
                    f"no index is in range for shape {table.shape[: table.ndim - len(loop.shape)]}"
                )
    scheduler = plain if is_plain(plan, loop) else gpu if machine.is_gpu else cpu
    if scheduler is cpu and machine.fp64:
        loop = with_wide_terms(loop)
    nest = nest_of(loop, plan.is_repeated)
    if not (tiling := scheduler.tile(nest, machine)):
        if machine.is_gpu and _by_rows_first(plan, loop, machine):
            return
        parts = peel(loop, plan.allocate) or split(loop, plan.allocate)
        assert len(parts) > 1, "no schedule takes the loop"
        for part in parts:
            plan.run(part)
    elif isinstance(tiling.schedule, gpu.GpuSchedule) and tiling.schedule.cut:
        _in_two_stages(plan, nest, tiling, tiling.schedule.cut, machine)
    else:
        _launch(plan, nest, tiling)


def _by_rows_first(plan: Plan, loop: Loop, machine: Machine) -> bool:
    """Add one launch for the work along the rows, and then the reductions along other axes."""
    if not (found := by_rows(loop, plan.allocate)):
        return False
    first, totals = found
    tiling = gpu.tile(nest := nest_of(first, plan.is_repeated), machine)
    if tiling:
        _launch(plan, nest, tiling)
        for total in totals:
            launch(plan, total, machine)
    return bool(tiling)


def _total(fold: Reduce, partial: View, result: View) -> Loop:
    """Reduce partial results along the axes where the result has size 1."""
    axes = tuple(axis for axis, size in enumerate(result.shape) if size == 1)
    body = body_of(dataclasses.replace(fold, axes=axes), partial.dtype)
    return Loop(partial.shape, body, (partial,), (result,))


@functools.lru_cache(maxsize=1024)
def _unrounded(body: Composite, folds: tuple[frozenset[int], ...]) -> Composite:
    """Return a body that only reduces, with the given axes and its accumulators as outputs."""
    axes = dict(zip(reductions(body), folds))
    steps = [y.owner for y in body.outputs if applies(y.owner, Reduce)]
    wide = [
        dataclasses.replace(n.op, axes=tuple(sorted(axes[n])), dtype=n.op.acc_dtype)(*n.inputs)
        for n in steps
    ]
    return Composite(body.inputs, wide)


def _in_two_stages(
    plan: Plan, nest: Nest, tiling: Tiling, cut: Sequence[int], machine: Machine
) -> None:
    """Reduce each part of the rows, and then over the parts, in an order that is always the same."""
    counts = [tiling.scalars[gpu.cut_along(axis)[2]] for axis in cut]
    loop, rank, count = nest.loop, len(nest.shape), math.prod(counts)
    body = _unrounded(loop.body, nest.folds)
    vector, lanes = tiling.schedule.vector, tiling.schedule.lanes
    is_along = count >= _WORTH_A_GROUP and vector not in tiling.schedule.outer

    def room(result: View, dtype: str) -> View:
        """Each part's totals start where a vector may."""
        is_wide = [k == vector and n != 1 for k, n in enumerate(result.shape)]
        shape = [
            ceil_div(n, lanes) * lanes if wide else n for n, wide in zip(result.shape, is_wide)
        ]
        whole = plan.allocate([*shape, count], dtype, None if is_along else [rank, *range(rank)])
        return whole.view([*result.shape, count], whole.strides)

    partials = [room(y, x.dtype) for x, y in zip(body.outputs, loop.results)]
    first = Loop(loop.shape, body, loop.operands, tuple(x[..., 0] for x in partials))
    scalars = tiling.scalars | {
        Var(f"apart{k}_{axis}"): x.strides[-1] * step
        for k, x in enumerate(partials, body.nin)
        for axis, step in zip(cut, dense_strides(counts))
    }
    _launch(plan, Nest(first, nest.folds), dataclasses.replace(tiling, scalars=scalars))
    for y, partial, result in zip(loop.stored, partials, loop.results):
        launch(plan, _total(fold_of(y), partial, result[..., None]), machine)


def packed(plan: Plan, x: View, vector: int) -> View:
    """Copy an operand to be dense along an axis. Its runs start on lines, in different sets of the cache."""
    line = plan.machine.line_bytes // x.dtype.itemsize
    lines = ceil_div(x.shape[vector], line)
    gap = (lines + is_less(lines % _CONFLICTING_LINES, 1)) * line - x.shape[vector]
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


def _nanoseconds(nest: Nest, tiling: Tiling, machine: Machine) -> Real:
    """Estimate a launch by its throughput, or by its longest chain of work if that takes longer."""
    loop, cost = nest.loop, 1 + nest.loop.body.cost
    if isinstance(tiling.schedule, plain.PlainSchedule):
        return plain.nanoseconds(loop.size * cost)
    duration = nanoseconds(nest, machine)
    if loop.carries:
        return larger(duration, plain.chain_nanoseconds(nest.extent(loop.serial) * cost, machine))
    if not machine.is_gpu:
        return duration
    each = loop.size * cost / (tiling.groups * tiling.group_size)
    return larger(duration, plain.nanoseconds(each) * machine.costs.work_item_slowness)


def _launch(plan: Plan, nest: Nest, tiling: Tiling) -> None:
    loop, schedule = nest.loop, tiling.schedule
    operands, results, unfinished = list(loop.operands), list(loop.results), []
    for position in tiling.packed:
        assert schedule.vector is not None
        operands[position] = packed(plan, operands[position], schedule.vector)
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
    is_written_out = isinstance(schedule, plain.PlainSchedule)
    duration = _nanoseconds(nest, tiling, plan.machine)
    plan.launch(kernel, views, scalars, duration, tiling.groups, tiling.group_size, is_written_out)
    for fold, partial, result in unfinished:
        plan.run(_total(fold, partial, result))
