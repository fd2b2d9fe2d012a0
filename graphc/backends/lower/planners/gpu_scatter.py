"""Lowers a scatter on a GPU to a sort and a segmented reduction: deterministic, with no atomics."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from graphc import scalar
from graphc.backends.ir.dtypes import BOOL, DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import Size, larger
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.launches import launch, machine_for
from graphc.backends.lower.planners.sorting import sorted_rows
from graphc.backends.machine import Machine
from graphc.backends.schedule import gpu, gpu_scatter
from graphc.backends.schedule.gpu_scatter import FAN
from graphc.scalar import Primitive
from graphc.scalar.fused import Lookup, Reduce
from graphc.scalar.type import ScalarVariable
from graphc.tensor.reductions.cumulative import Cumulative


def _offset(*operands: ScalarVariable) -> ScalarVariable:
    """Return the flat offset of some indices. ``Lookup`` checks each, and wraps a negative one."""
    triples = zip(operands[::3], operands[1::3], operands[2::3])
    terms = [Lookup()(positions, index) * stride for positions, index, stride in triples]
    return functools.reduce(scalar.add, terms)


def _sorted_offsets(
    plan: Plan, x: View, indices: Sequence[View], picks: tuple[Size, ...]
) -> dict[str, View]:
    new_axes, operands = (None,) * len(picks), list[View]()
    for size, stride, index in zip(x.shape, x.steps, indices):
        iota = plan.positions([size])[(slice(None), *new_axes)]
        operands += [iota, index, plan.size(stride)[new_axes]]
    places, body = plan.allocate(picks, "int64"), body_of(_offset, *[v.dtype for v in operands])
    plan.run(Loop(picks, body, tuple(operands), (places,)))
    stacks = sorted_rows(plan, plan.reshape(places, [1, 1, places.size]), with_order=True)
    return {"places": stacks["keys"][0, 0], "order": stacks["order"][0, 0]}


@functools.cache
def _fan_in(fold: Reduce) -> Callable[..., ScalarVariable]:
    return lambda rows, *order: fold(Lookup()(rows, *order) if order else rows)


def _reduction_tree(plan: Plan, updates: View, order: View, fold: Reduce, machine: Machine) -> View:
    """Return the levels of a ``FAN``-ary tree of sums over the sorted updates, concatenated."""
    picks, width = updates.shape
    sums = plan.allocate([larger(picks // (FAN - 1), 1), width], fold.dtype)
    rows = picks // FAN
    start: Size = 0
    operands = [updates[:, None, None], order.view([rows, FAN, 1], [FAN, 1, 0])]
    while rows:
        level = sums.view([rows, 1, width], [width, 0, 1], start * width)
        body = body_of(_fan_in(fold), *[x.dtype for x in operands])
        launch(plan, Loop((rows, FAN, width), body, tuple(operands), (level,)), machine)
        rows, start = rows // FAN, start + rows
        operands = [level.view([rows, FAN, width], [FAN * width, width, 1])]
    return sums


def scatter_sorted(
    plan: Plan,
    overwrites: bool,
    x: View,
    y: View,
    indices: Sequence[View],
    shape: tuple[Size, ...],
    op: Primitive = scalar.add,
) -> None:
    """Compute ``x[indices] = y``, or fold ``y`` in, for a real ``x`` and at least ``FAN`` indices."""
    count, rank = len(indices), indices[0].ndim
    picks, width = math.prod(shape[:rank]), math.prod(shape[rank:])
    row = x.view(x.shape[count:], x.strides[count:]).reshaped([width])
    if row is None:
        scatter_sorted(plan, overwrites, dense := plan.copied(x), y, indices, shape, op)
        return plan.copy(x, dense)
    y = plan.copied(y) if y.memory.kind is Kind.POSITIONS else y
    updates = plan.reshape(y.view(shape, y.steps), [picks, width])
    machine = machine_for(plan, not DType.of(x.dtype).needs_fp64)
    views = {"table": x, "amounts": updates, **_sorted_offsets(plan, x, indices, shape[:rank])}
    dtype = DType.of(x.dtype).stored
    is_narrow = gpu.is_narrow([*views.values()], picks * width)
    if overwrites:
        kernel = gpu_scatter.put_kernel(dtype, is_narrow)
    else:
        wide = Cumulative.acc_dtype(dtype.name) if op == scalar.add else dtype.loaded.name
        fold = Reduce(scalar.maximum if DType.of(x.dtype) is BOOL else op, (1,), wide, wide)
        views["sums"] = _reduction_tree(plan, updates, views["order"], fold, machine)
        kernel = gpu_scatter.add_kernel(
            dtype, DType.of(wide), fold.scalar_op.name, machine.fp64, is_narrow
        )
    scalars = dict(zip(gpu_scatter.SIZES, (picks, width, *row.steps, *updates.steps)))
    plan.launch(kernel, views, scalars, picks * width, *gpu.spread(picks * width, machine))
