"""Lowers elementwise ops, reductions and fused regions, each to one ``Loop``."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from graphc import scalar
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.bodies import body_for
from graphc.backends.lower.builder import Plan, fresh_order, layout_order
from graphc.backends.lower.planners.registry import planner
from graphc.graph import Apply
from graphc.scalar import Composite, Primitive
from graphc.scalar.fused import Reduce, check_not_empty
from graphc.scalar.type import ScalarVariable
from graphc.tensor import CAReduce, Elemwise, Region
from graphc.tensor.elemwise import broadcast_shapes
from graphc.tensor.lowered.region import from_domain, to_domain
from graphc.tensor.reductions.reduction import ArgExtremum, without_axes


def domain_of(node: Apply, operands: Sequence[View]) -> tuple[Size, ...]:
    return broadcast_shapes([x.broadcastable for x in node.inputs], [x.shape for x in operands])


def _run_body(
    plan: Plan,
    node: Apply,
    shape: tuple[Size, ...],
    operands: Sequence[View],
    shapes: Sequence[Sequence[Size]],
) -> list[View]:
    """Add a node's loop. Results that are not in place get the memory order of the operands."""
    body, overwrites = body_for(node), node.op.destroy_map
    assert body is not None
    full = [x for x in operands if x.shape == shape and any(x.steps)]
    order = layout_order(full) if full else fresh_order(plan, shape)
    results = [
        operands[overwrites[k][0]] if k in overwrites else plan.allocate(own, y.dtype, order)
        for k, (y, own) in enumerate(zip(node.outputs, shapes))
    ]
    plan.run(Loop(shape, body, tuple(operands), tuple(results)))
    return results


@planner(Elemwise)
def plan_elemwise(plan: Plan, node: Apply, *operands: View) -> list[View]:
    shape = domain_of(node, operands)
    return _run_body(plan, node, shape, operands, [shape] * node.nout)


def _keepdims(shape: Sequence[Size], axes: Sequence[int]) -> list[Size]:
    return [1 if axis in axes else size for axis, size in enumerate(shape)]


def _squeezed(value: View, axes: Sequence[int]) -> View:
    return value.view(without_axes(value.shape, axes), without_axes(value.strides, axes))


@planner(CAReduce)
def plan_reduction(plan: Plan, node: Apply[CAReduce], *operands: View) -> View:
    shape = domain_of(node, operands)
    (result,) = _run_body(plan, node, shape, operands, [_keepdims(shape, node.op.axis)])
    return _squeezed(result, node.op.axis)


@planner(Region)
def plan_region(plan: Plan, node: Apply[Region], *inputs: View) -> list[View]:
    op = node.op
    operands = [to_domain(x, axes, op.ndim) for x, axes in zip(inputs, op.input_axes)]
    shape = op.domain(operands)
    shapes = [[n if axis in axes else 1 for axis, n in enumerate(shape)] for axes in op.output_axes]
    return list(map(from_domain, _run_body(plan, node, shape, operands, shapes), op.output_axes))


@functools.cache
def _arg_extremum_body(op: Primitive, axes: tuple[int, ...], dtype: str) -> Composite:
    """Return the body of argmax or argmin: the first position of the extremum, or of a nan."""

    def locate(x: ScalarVariable, position: ScalarVariable) -> ScalarVariable:
        found = scalar.eq(x, Reduce(op, axes, dtype, dtype)(x)) | scalar.neq(x, x)
        first = Reduce(scalar.minimum, axes, "int64", "int64")
        return first(scalar.switch(found, position, 2**63 - 1))

    return body_of(locate, dtype, "int64")


@planner(ArgExtremum)
def plan_arg_extremum(plan: Plan, node: Apply[ArgExtremum], x: View) -> View:
    axes = node.op.axis
    check_not_empty(node.op.scalar_op, x.shape, axes)
    result = plan.allocate(_keepdims(x.shape, axes), "int64")
    positions = plan.positions([n if axis in axes else 1 for axis, n in enumerate(x.shape)])
    body = _arg_extremum_body(node.op.scalar_op, axes, x.dtype.name)
    if x.size:
        plan.run(Loop(x.shape, body, (x, positions), (result,)))
    return _squeezed(result, axes)
