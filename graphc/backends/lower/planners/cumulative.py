"""Lowers running sums and products: a serial scan, or one in blocks that run at once."""

from __future__ import annotations

import functools

from graphc import scalar
from graphc.backends.ir.dtypes import FLOAT32, FLOAT64, DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, ceil_div
from graphc.backends.lower.builder import Plan, copying, layout_order
from graphc.backends.lower.launches import launch, machine_for
from graphc.backends.lower.planners.registry import planner
from graphc.backends.machine import Machine, Place
from graphc.backends.schedule import gpu
from graphc.backends.schedule.cpu_vectors import RUNNING_LANES
from graphc.graph import Apply
from graphc.scalar import Composite, Primitive
from graphc.scalar.fused import Reduce, identity_of
from graphc.scalar.type import ScalarVariable
from graphc.tensor.reductions.cumulative import Cumulative

_GPU_BLOCK, _CPU_BLOCK = 32, 2064
"""A CPU's blocks start in different sets of the cache."""
_FEWEST_BLOCKS, _DENSE_LINES_PER_TASK = 32, 64


@functools.cache
def _scan_body(op: Primitive, dtype: str) -> Composite:
    def advance(total: ScalarVariable, x: ScalarVariable) -> list[ScalarVariable]:
        following = op(total, scalar.cast(x, total.dtype))
        return [following, scalar.cast(following, dtype)]

    return body_of(advance, Cumulative.acc_dtype(dtype), dtype)


def _scan(op: Primitive, start: View, x: View, result: View, axis: int) -> Loop:
    return Loop(x.shape, _scan_body(op, x.dtype.name), (start, x), (result,), (axis,), (0,))


def _identity(plan: Plan, op: Primitive, x: View) -> View:
    return plan.constant(identity_of(op, Cumulative.acc_dtype(x.dtype.name)))[(None,) * x.ndim]


def _in_blocks(x: View, count: Size, block: int) -> View:
    return x.view([count, block, *x.shape[1:]], [block * x.strides[0], *x.strides])


def _block_for(x: View, machine: Machine) -> int | None:
    """Return the length of a block along the first axis, if whole lines leave much of the machine idle.

    A CPU then reads all twice. With two cores, that pays only where adding is the slow part.
    """
    length, lines = x.shape[0], x.size // x.shape[0]
    if machine.is_gpu:
        return _GPU_BLOCK if gpu.is_too_serial(lines, length, machine) else None
    if machine.units < 2 or length < _FEWEST_BLOCKS * _CPU_BLOCK:
        return None
    tasks = ceil_div(lines, RUNNING_LANES if x.steps[0] == 1 else _DENSE_LINES_PER_TASK)
    gain = 2 if DType.of(x.dtype) is FLOAT32 and lines == 1 else 4
    return _CPU_BLOCK if gain * tasks <= machine.units else None


def _blocked_scan(plan: Plan, op: Primitive, x: View, result: View, machine: Machine) -> None:
    """Scan the first axis: reduce each block, scan those totals, then scan each block from its own."""
    length, wide = x.shape[0], Cumulative.acc_dtype(x.dtype.name)
    run = functools.partial(launch, plan, machine=machine)
    if not (block := _block_for(x, machine)):
        return run(_scan(op, _identity(plan, op, x), x, result, 0))
    count, order = length // block, layout_order([result])
    starts = plan.allocate([count + 1, *x.shape[1:]], wide, order)
    blocks, fold = _in_blocks(x, count, block), Reduce(op, (1,), wide, wide)
    run(copying(starts[:1], _identity(plan, op, x)))
    scanned = _in_blocks(result, count, block)
    if DType.of(x.dtype) is FLOAT64 and not machine.is_gpu:
        # A block then ends on the very number that the next starts from, so no CDF ever falls.
        run(_scan(op, _identity(plan, op, blocks), blocks, scanned, 1))
        _blocked_scan(plan, op, scanned[:, -1], starts[1:], machine)
        run(
            Loop(blocks.shape, body_of(op, wide, wide), (starts[:count, None], scanned), (scanned,))
        )
    else:
        totals = plan.allocate([count, *x.shape[1:]], wide, order)
        run(Loop(blocks.shape, body_of(fold, x.dtype), (blocks,), (totals[:, None],)))
        _blocked_scan(plan, op, totals, starts[1:], machine)
        run(_scan(op, starts[:count, None], blocks, scanned, 1))
    if (done := count * block) < length:
        run(_scan(op, starts[count:], x[done:], result[done:], 0))


@planner(Cumulative)
def plan_cumulative(plan: Plan, node: Apply[Cumulative], x: View) -> View:
    op, result = node.op, plan.allocate(x.shape, x.dtype, layout_order([x]))
    # A block's product of floats may overflow where the running one is 0, which would make it nan.
    may_reassociate = op.scalar_op == scalar.add or DType.of(x.dtype).is_exact
    is_on_gpu = plan.place is Place.DEVICE and plan.machine.is_gpu
    axes = [op.axis, *(axis for axis in range(x.ndim) if axis != op.axis)]
    if x.size and may_reassociate and (is_on_gpu or _block_for(x.transpose(axes), plan.machine)):
        machine = machine_for(plan, not DType.of(x.dtype).needs_fp64)
        _blocked_scan(plan, op.scalar_op, x.transpose(axes), result.transpose(axes), machine)
    elif x.size:
        plan.run(_scan(op.scalar_op, _identity(plan, op.scalar_op, x), x, result, op.axis))
    return result
