"""Planning the nodes whose results follow from shapes alone, which leave no steps."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from graphc import scalar
from graphc.backends.ir.program.storage import Kind, View, known, known_ints
from graphc.backends.ir.sizes import Size, are_plain, derived, larger, smaller
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.loops import body_for
from graphc.backends.lower.planners.views import plan_shuffle
from graphc.graph import Apply, Constant
from graphc.graph.interpreter import perform_purely
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor import DimShuffle, Elemwise


def _at_least(a: Size, b: Size) -> Size:
    """A count that is kept from being negative seldom is, and then stays the term that it was."""
    return max(a, b) if are_plain([b]) and b == 0 else larger(a, b)


_ON_SIZES: dict[object, Callable[..., Size]] = {
    scalar.add: operator.add,
    scalar.sub: operator.sub,
    scalar.mul: operator.mul,
    scalar.neg: operator.neg,
    scalar.minimum: smaller,
    scalar.maximum: _at_least,
}
"""As terms, these take a hundredth of the time at a new shape, and equal ones need no guard."""
_NEVER_OVERFLOWS = 1 << 24


def _evaluate(node: Apply, position: int, *inputs: np.ndarray) -> np.ndarray:
    return perform_purely(node, inputs)[position]


@np.errstate(all="ignore")
def _evaluate_scalars(node: Apply, position: int, *flats: np.ndarray) -> np.ndarray:
    dtypes = tuple([y.dtype for y in node.outputs])
    return np.array(node.op.scalar_op.evaluate(flats, dtypes)[position], dtypes[position], ndmin=1)


def _on_sizes(node: Apply, inputs: Sequence[View]) -> list[Size] | None:
    """Follow whole numbers through a scalar body, if all its steps have a form for sizes."""
    body = body_for(node) if isinstance(node.op, Elemwise) and not node.outputs[0].ndim else None
    if not body or any(x.op not in _ON_SIZES or x.out.dtype != "int64" for x in body.nodes):
        return None
    sizes = dict(zip(body.inputs, known_ints(inputs)))
    sizes |= {x: int(x.data) for step in body.nodes for x in step.inputs if isinstance(x, Constant)}
    if any(abs(size) >= _NEVER_OVERFLOWS for size in sizes.values() if are_plain([size])):
        return None
    for step in body.nodes:
        sizes[step.out] = _ON_SIZES[step.op](*[sizes[x] for x in step.inputs])
    return [sizes[y] for y in body.outputs]


def is_known_count(node: Apply, inputs: Sequence[View]) -> bool:
    """Say whether a node works out whole numbers, or casts, from values known while planning."""
    are_counts = all(not y.ndim and y.dtype in discrete_dtypes for y in node.outputs)
    are_counts |= isinstance(getattr(node.op, "scalar_op", None), scalar.Cast)
    return are_counts and all(x.memory.kind is Kind.CONSTANT and not x.ndim for x in inputs)


def plan_size_arithmetic(plan: Plan, node: Apply, inputs: Sequence[View]) -> list[View]:
    if sizes := _on_sizes(node, inputs):
        return list(map(plan.size, sizes))
    if isinstance(node.op, Elemwise) and all(
        x.memory.nbytes == x.nbytes == x.dtype.itemsize for x in inputs
    ):
        flats, ones = [x.memory.elements for x in inputs], (1,) * node.outputs[0].ndim
        return [
            plan.element(derived(_evaluate_scalars, node, k, *flats), y.type.numpy_dtype).view(
                ones, ones
            )
            for k, y in enumerate(node.outputs)
        ]
    if isinstance(node.op, DimShuffle):
        return [plan_shuffle(plan, node, *inputs)]
    given = [known(x) for x in inputs]
    return [plan.constant(derived(_evaluate, node, k, *given)) for k in range(node.nout)]
