"""Lowers running sums and products: a serial scan, or on a GPU a blocked one."""

from __future__ import annotations

import functools

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.builder import Plan, copying, layout_order
from graphc.backends.lower.launches import launch, machine_for
from graphc.backends.lower.planners.registry import planner
from graphc.backends.machine import Machine, Place
from graphc.backends.schedule import gpu
from graphc.graph import Apply
from graphc.scalar import Composite, Primitive
from graphc.scalar.fused import Reduce, identity_of
from graphc.scalar.type import ScalarVariable
from graphc.tensor.reductions.cumulative import Cumulative

_BLOCK = 32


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


def _in_blocks(x: View, count: Size) -> View:
    return x.view([count, _BLOCK, *x.shape[1:]], [_BLOCK * x.strides[0], *x.strides])


def _blocked_scan(plan: Plan, op: Primitive, x: View, result: View, machine: Machine) -> None:
    """Scan the first axis: reduce each block, scan those totals, then scan each block from its own."""
    length, wide = x.shape[0], Cumulative.acc_dtype(x.dtype.name)
    run = functools.partial(launch, plan, machine=machine)
    if not gpu.is_too_serial(x.size // length, length, machine):
        return run(_scan(op, _identity(plan, op, x), x, result, 0))
    count, order = length // _BLOCK, layout_order([result])
    totals, starts = (plan.allocate([n, *x.shape[1:]], wide, order) for n in (count, count + 1))
    blocks, fold = _in_blocks(x, count), Reduce(op, (1,), wide, wide)
    run(Loop(blocks.shape, body_of(fold, x.dtype), (blocks,), (totals[:, None],)))
    run(copying(starts[:1], _identity(plan, op, x)))
    _blocked_scan(plan, op, totals, starts[1:], machine)
    run(_scan(op, starts[:count, None], blocks, _in_blocks(result, count), 1))
    if (done := count * _BLOCK) < length:
        run(_scan(op, starts[count:], x[done:], result[done:], 0))


@planner(Cumulative)
def plan_cumulative(plan: Plan, node: Apply[Cumulative], x: View) -> View:
    op, result = node.op, plan.allocate(x.shape, x.dtype, layout_order([x]))
    # A block's product of floats may overflow where the running one is 0, which would make it nan.
    may_reassociate = op.scalar_op == scalar.add or DType.of(x.dtype).is_exact
    if x.size and may_reassociate and plan.place is Place.DEVICE and plan.machine.is_gpu:
        axes = [op.axis, *(axis for axis in range(x.ndim) if axis != op.axis)]
        machine = machine_for(plan, not DType.of(x.dtype).needs_fp64)
        _blocked_scan(plan, op.scalar_op, x.transpose(axes), result.transpose(axes), machine)
    elif x.size:
        plan.run(_scan(op.scalar_op, _identity(plan, op.scalar_op, x), x, result, op.axis))
    return result
