"""Lowers slices, gathers and scatters."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

from graphc import scalar
from graphc.backends.ir.dtypes import FLOAT32, DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import Kind, View, known_ints
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.moving import sliced
from graphc.backends.lower.planners.cpu_scatter import (
    aligned,
    parts_for,
    scatter_in_parts,
    update,
    widened_add,
)
from graphc.backends.lower.planners.gpu_scatter import scatter_sorted
from graphc.backends.lower.planners.registry import indices_on_device, planner
from graphc.backends.machine import Place
from graphc.graph import Apply
from graphc.scalar.fused import Lookup, Put, identity_of
from graphc.scalar.type import ScalarVariable
from graphc.tensor import Gather, IncSubtensor, Scatter, Subtensor
from graphc.tensor.indexing.gather import ROUNDED_DTYPES, LastPicks, picked_shape
from graphc.tensor.indexing.slicing import check_update
from graphc.tensor.nnet.blocksparse import SparseBlockGemv, SparseBlockOuter
from graphc.tensor.reductions.segments import SegmentMax

_MAX_SERIAL = 32
"""Up to this many indices, a GPU scatters serially, which is faster than sorting them."""


@planner(Subtensor, first_size=1)
def plan_slice(plan: Plan, node: Apply[Subtensor], x: View, *bounds: View) -> View:
    count = indices_on_device(node)
    part = sliced(plan, node, x, bounds[count:], count)
    return _gather(plan, part, bounds[:count], part.shape[count:]) if count else part


@planner(IncSubtensor, first_size=2)
def plan_slice_write(
    plan: Plan, node: Apply[IncSubtensor], x: View, y: View, *bounds: View
) -> View:
    count, result = indices_on_device(node), plan.writable(x, node.op.inplace)
    part, overwrites = sliced(plan, node, result, bounds[count:], count), node.op.set_instead_of_inc
    check_update(y.shape, shape := part.shape[count:])
    if count:
        _scatter(plan, Scatter(overwrites), part, y, bounds[:count], shape)
    else:
        (plan.copy if overwrites else plan.add)(part, y)
    return result


def check_bounds(plan: Plan, shape: Sequence[Size], indices: Sequence[View]) -> None:
    """Add steps that raise ``IndexError`` unless each array's indices lie within its axis."""
    if all(index.size for index in indices):
        for size, index in zip(shape, indices):
            table = plan.constant(False).view([size, *[1] * index.ndim], [0] * (index.ndim + 1))
            body = body_of(Lookup(), table.dtype, index.dtype)
            plan.run(Loop(index.shape, body, (table, index), (plan.allocate(index.shape, "bool"),)))


def _gather(plan: Plan, x: View, indices: Sequence[View], shape: tuple[Size, ...]) -> View:
    result, (table, subscripts) = plan.allocate(shape, x.dtype), aligned(x, indices)
    body = body_of(Lookup(), *[v.dtype for v in (x, *indices)])
    if result.size:
        plan.run(Loop(shape, body, (table, *subscripts), (result,)))
    else:
        check_bounds(plan, x.shape, indices)
    return result


@planner(Gather)
def plan_gather(plan: Plan, node: Apply, x: View, *indices: View) -> View:
    shape = picked_shape(node.inputs[1:], [index.shape for index in indices], x.shape)
    return _gather(plan, x, indices, shape)


def _scatter(
    plan: Plan, op: Scatter, x: View, y: View, indices: Sequence[View], shape: tuple[Size, ...]
) -> None:
    (table, subscripts), rank = aligned(x, indices), indices[0].ndim
    body = body_of(Put(op.set_instead_of_inc), *[v.dtype for v in (x, y, *indices)])
    loop = Loop(shape, body, (table, y, *subscripts), (table,), tuple(range(rank)))
    is_on_gpu = plan.place is Place.DEVICE and plan.machine.is_gpu
    is_exact = op.set_instead_of_inc or x.dtype.name not in ROUNDED_DTYPES
    if not loop.size:
        check_bounds(plan, x.shape, indices)
    elif is_on_gpu and _are_distinct(indices, shape[:rank]):
        plan.run(dataclasses.replace(loop, serial=()))
    elif is_on_gpu and not DType.of(x.dtype).is_complex and math.prod(shape[:rank]) > _MAX_SERIAL:
        scatter_sorted(plan, op.set_instead_of_inc, x, y, indices, shape)
    elif _are_distinct(indices, shape[:rank]):
        plan.run(loop)
    elif not op.set_instead_of_inc and (parts := parts_for(plan, x, shape, rank)):
        scatter_in_parts(plan, parts, x, y, indices, shape)
    elif is_exact:
        plan.run(loop)
    elif DType.of(x.dtype) is FLOAT32 and plan.machine.fp64 and x.size <= loop.size:
        plan.cast(totals := plan.allocate(x.shape, "float64"), x)
        update(plan, widened_add, totals, y, indices, shape)
        plan.cast(x, totals)
    else:
        _compensated_scatter(plan, x, y, indices, shape)


def _keep_larger(table: ScalarVariable, y: ScalarVariable, *at: ScalarVariable) -> ScalarVariable:
    return Put(True)(table, scalar.maximum(Lookup()(table, *at), y), *at)


def _are_distinct(indices: Sequence[View], picks: tuple[Size, ...]) -> bool:
    return math.prod(picks) == 1 or any(
        index.memory.kind is Kind.POSITIONS and index.shape == picks and index.is_dense()
        for index in indices
    )


@functools.cache
def _compensated_put(count: int) -> Callable[..., list[ScalarVariable]]:
    """Return the body of a scatter-add that keeps each element's rounding error, by two-sum."""

    def put(
        table: ScalarVariable, errors: ScalarVariable, y: ScalarVariable, *both: ScalarVariable
    ) -> list[ScalarVariable]:
        indices, slots = both[:count], both[count:]
        old = Lookup()(table, *indices)
        rough = old + y
        part = rough - old
        error = (old - (rough - part)) + (y - part) + Lookup()(errors, *slots)
        error = scalar.switch(scalar.isnan(error), 0, error)  # the total is not finite
        total = rough + error
        remainder = error - (total - rough)
        return [Put(True)(table, total, *indices), Put(True)(errors, remainder, *slots)]

    return put


def _last_occurrences(
    plan: Plan, sizes: Sequence[Size], indices: Sequence[View], picks: tuple[Size, ...]
) -> View:
    """For each index, return the position of its last occurrence. ``last`` needs no clearing."""
    last = plan.allocate(sizes, "int64")
    _scatter(plan, Scatter(True), last, plan.positions(picks), indices, picks)
    return _gather(plan, last, indices, picks)


def _compensated_scatter(
    plan: Plan, x: View, y: View, indices: Sequence[View], shape: tuple[Size, ...]
) -> None:
    """Scatter-add with compensated summation, for dtypes that would lose small terms."""
    count, rank = len(indices), indices[0].ndim
    picks = shape[:rank]
    if x.size <= math.prod(shape):
        errors, slots = plan.allocate(x.shape, x.dtype), list(indices)
    else:
        # Equal indices share the slot of the last of them, so the cost is independent of x.size.
        slots = [_last_occurrences(plan, x.shape[:count], indices, picks)]
        errors = plan.allocate([math.prod(picks), *shape[rank:]], x.dtype)
    plan.fill(errors, 0)
    table, subscripts = aligned(x, indices)
    error_table, error_indices = aligned(errors, slots)
    operands = (table, error_table, y, *subscripts, *error_indices)
    body = body_of(_compensated_put(count), *[v.dtype for v in operands])
    plan.run(Loop(shape, body, operands, (table, error_table), tuple(range(rank))))


@planner(Scatter)
def plan_scatter(plan: Plan, node: Apply[Scatter], x: View, y: View, *indices: View) -> View:
    shape = picked_shape(node.inputs[2:], [index.shape for index in indices], x.shape)
    check_update(y.shape, shape)
    result = plan.writable(x, node.op.inplace)
    _scatter(plan, node.op, result, y, indices, shape)
    return result


@planner(SegmentMax, first_size=2)
def plan_segment_max(plan: Plan, node: Apply, data: View, ids: View, count: View) -> View:
    (segments,) = known_ints([count])
    SegmentMax.check(data.shape[0], ids.shape[0], segments)
    result = plan.allocate([segments, *data.shape[1:]], data.dtype)
    plan.fill(result, identity_of(scalar.maximum, data.dtype.name))
    if not (result.size and data.size):
        return result
    if plan.place is Place.DEVICE and plan.machine.is_gpu and ids.size > _MAX_SERIAL:
        scatter_sorted(plan, False, result, data, [ids], data.shape, scalar.maximum)
    else:
        update(plan, _keep_larger, result, data, [ids], data.shape)
    return result


@planner(LastPicks, first_size=lambda node: node.nin // 2)
def plan_last_picks(plan: Plan, node: Apply, *inputs: View) -> View:
    count = node.nin // 2
    indices, sizes = inputs[:count], tuple(known_ints(inputs[count:]))
    picks = picked_shape(node.inputs[:count], [index.shape for index in indices], sizes)
    result = plan.allocate(picks, "bool")
    if not result.size or _are_distinct(indices, picks):
        plan.fill(result, True)
    else:
        last = _last_occurrences(plan, sizes, indices, picks)
        plan.apply(scalar.eq, result, last, plan.positions(picks))
    return result


def indices_to_check(node: Apply) -> tuple[int, range] | None:
    """If a node can fail only on bad indices, return the positions of the table and the indices."""
    if isinstance(node.op, Scatter):
        return 0, range(2, node.nin)
    if isinstance(node.op, IncSubtensor) and (count := indices_on_device(node)):
        return 0, range(2, 2 + count)
    if isinstance(node.op, (SparseBlockGemv, SparseBlockOuter)):
        return int(isinstance(node.op, SparseBlockGemv)), range(3, 5)
    return None
