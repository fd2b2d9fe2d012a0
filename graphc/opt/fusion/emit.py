"""Turning a group into one node: the simplest of ``Elemwise``, ``CAReduce`` and ``Region``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.graph import Apply
from graphc.opt.fusion.group import Group, Read, is_literal, reads_of
from graphc.scalar import Composite, ScalarOp, ScalarType
from graphc.scalar.fused import Lookup, Reduce
from graphc.scalar.type import ScalarVariable
from graphc.tensor import CAReduce, Elemwise, Region
from graphc.tensor.lowered.region import Axes


def _body(group: Group, members: Sequence[Apply]) -> tuple[dict[Read, Any], dict[Any, Any]]:
    """Return the scalar that stands for each read, and for each member's output."""
    inputs: dict[Read, Any] = {}
    values: dict[Any, Any] = {}
    steps: dict[Any, Apply] = {}

    def scalar_for(x: Any, axes: Axes) -> Any:
        if x in values:
            return values[x]
        if is_literal(x) and all(axis is None for axis in axes):
            return values.setdefault(x, ScalarType(x.dtype).make_constant(x.data.flat[0]))
        return inputs.setdefault((x, axes), ScalarType(x.dtype).make_variable())

    for node in members:
        axes, op = group.members[node], node.op
        if isinstance(op, CAReduce):
            folded = tuple(sorted(a for k in op.axis if (a := axes[k]) is not None))
            step: Any = Reduce(op.scalar_op, folded, op.dtype, op.acc_dtype, op.allow_empty)
        else:
            step = op.scalar_op if isinstance(op, Elemwise) else Lookup()
        key = (step, *[scalar_for(*read) for read in reads_of(node, axes)])
        if key not in steps:
            kinds = [ScalarType(y.dtype).make_variable() for y in node.outputs]
            steps[key] = Apply(step, key[1:], kinds)
        values.update(zip(node.outputs, steps[key].outputs))
    return inputs, values


def _aligned(reads: Sequence[Read], layout: Axes) -> list[Any]:
    """View each operand with the given axes of the domain."""
    orders = [
        [axes.index(a) if a is not None and a in axes else "x" for a in layout] for _, axes in reads
    ]
    return [
        x
        if order == [k if a is not None else "x" for k, a in enumerate(axes)]
        else x.dimshuffle(order)
        for (x, axes), order in zip(reads, orders)
    ]


def _as_one_op(inputs: Sequence[ScalarVariable], output: ScalarVariable) -> ScalarOp:
    step = output.owner
    return (
        step.op
        if step and step.inputs == list(inputs) and step.op.nin == len(inputs)
        else Composite(inputs, [output])
    )


def fused_outputs(group: Group, members: Sequence[Apply]) -> list[tuple[Any, Any]]:
    """Pair each result of the group with the fused node's output that replaces it."""
    inputs, values = _body(group, members)
    reads, scalars = list(inputs), list(inputs.values())
    results = [y for node in members for y in node.outputs if y in group.offers]
    layouts = [group.offers[y][0] for y in results]
    others = [node for node in members if not isinstance(node.op, Elemwise)]
    if reads and not others and len(set(layouts)) == 1:
        body = Composite(scalars, [values[y] for y in results])
        node = Elemwise(body).make_node(*_aligned(reads, layouts[0]))
    elif (
        reads
        and others == members[-1:]
        and results == others[0].outputs
        and isinstance(op := others[0].op, CAReduce)
        and values[results[0]].owner.inputs[0].owner
    ):
        before = _as_one_op(scalars, values[results[0]].owner.inputs[0])
        fold = CAReduce(op.scalar_op, op.axis, op.dtype, op.acc_dtype, before, op.allow_empty)
        node = fold.make_node(*_aligned(reads, group.members[others[0]]))
    else:
        body = Composite(scalars, [values[y] for y in results])
        region = Region(body, group.ndim, [axes for _, axes in reads], layouts)
        node = region.make_node(*[x for x, _ in reads])
    trace = [line for member in members for line in getattr(member.outputs[0].tag, "trace", ())]
    node.tag.traces = list({tuple(frames): frames for frames in trace}.values())
    for old, new in zip(results, node.outputs):
        new.name, new.tag.trace = old.name, getattr(old.tag, "trace", [])
    return list(zip(results, node.outputs))
