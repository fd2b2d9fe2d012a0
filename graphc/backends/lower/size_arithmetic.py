"""Planning the nodes whose results follow from shapes alone: they become terms, and leave no steps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.storage import Kind, Symbolic, View, known
from graphc.backends.ir.sizes import fixed
from graphc.backends.lower.bodies import body_for
from graphc.backends.lower.builder import Plan, constant
from graphc.backends.lower.planners.loops import domain_of
from graphc.backends.lower.planners.registry import planner_for
from graphc.backends.lower.size_terms import body_terms
from graphc.graph import Apply
from graphc.graph.interpreter import perform_purely
from graphc.tensor import Join
from graphc.tensor.shaping.shapes import MakeVector


def is_known_count(node: Apply, inputs: Sequence[View]) -> bool:
    """Say whether a node works out whole numbers, or casts, from values known while planning."""
    are_counts = all(not y.ndim and DType.of(y.dtype).is_exact for y in node.outputs)
    are_counts |= isinstance(getattr(node.op, "scalar_op", None), scalar.Cast)
    return are_counts and all(x.memory.kind is Kind.CONSTANT and not x.ndim for x in inputs)


def _results(plan: Plan, node: Apply, inputs: Sequence[View]) -> Sequence[np.ndarray | None]:
    arrays = [array for x in inputs if (array := known(x)) is not None]
    if not any(isinstance(x.memory.elements, Symbolic) for x in inputs):
        return perform_purely(node, arrays)
    if body := body_for(node):
        shape = tuple(map(fixed, domain_of(node, inputs)))
        made = body_terms(body, [np.broadcast_to(x, shape) for x in arrays])
        if axes := getattr(node.op, "axis", None):
            return [made[0].squeeze(axes)]
        return [np.broadcast_to(y, shape) for y in made]
    arrays = [x.astype(object) for x in arrays]
    if isinstance(node.op, MakeVector):
        return [np.stack(arrays)]
    if isinstance(node.op, Join):
        node.op.resolve([x.shape for x in arrays])
        return [np.concatenate(arrays, node.op.axis)]
    planner = planner_for(node)
    assert planner is not None
    view = planner.function(plan, node, *inputs)
    assert not isinstance(view, list)
    return [known(view)]


def plan_size_arithmetic(plan: Plan, node: Apply, inputs: Sequence[View]) -> list[View]:
    """Return dense constants, of which any reshape is a view."""
    pairs = zip(_results(plan, node, inputs), node.outputs)
    return [constant(np.array(x, order="C"), y.type.numpy_dtype) for x, y in pairs]
