"""Changes to a nest that make its vectors cheaper on a CPU, once their axis is chosen."""

from __future__ import annotations

import collections
import dataclasses
import functools
from typing import Any

from graphc import scalar
from graphc.backends.opencl.nest import Nest
from graphc.backends.opencl.schedule_cpu import worth_packing
from graphc.backends.plan.builder import Plan
from graphc.backends.plan.loop import reductions
from graphc.backends.plan.memory import Value
from graphc.graph import Constant
from graphc.graph.cloning import substitute
from graphc.scalar import Composite

_CACHE_LINE = 64


def _packed(x: Value, vector: int, plan: Plan) -> Value:
    """Copy an operand to be dense along an axis. Its lines start in different sets of the cache."""
    length, item = x.shape[vector], x.dtype.itemsize
    gap = _CACHE_LINE // item if length * item % (8 * _CACHE_LINE) == 0 else 0
    shape = [size + gap * (axis == vector) for axis, size in enumerate(x.shape)]
    room = plan.allocate(shape, x.dtype, [*(k for k in range(x.ndim) if k != vector), vector])
    plan.copy(copy := room.view(x.shape, room.strides), x)
    return copy


@functools.lru_cache(maxsize=1024)
def _widened_early(body: Composite, streamed: frozenset[int]) -> Composite:
    """Form the products that a float32 sum widens in float64, where that adds no conversion.

    Converting a vector costs less as it is loaded, and the product then joins the addition. Each
    factor is an input, or the sum or difference of two, so the term only gets more accurate.
    """
    readers = collections.Counter([*body.outputs, *(x for n in body.nodes for x in n.inputs)])

    def made_by(x: Any, *ops: Any) -> bool:
        return x.owner is not None and x.owner.op in ops and readers[x] == 1

    def wide(x: Any) -> Any:
        return x.owner.op(*map(wide, x.owner.inputs)) if x.owner else scalar.cast(x, "float64")

    terms = {}
    for node in reductions(body):
        (term,), fold = node.inputs, node.op
        is_wide = (fold.dtype, fold.acc_dtype) == ("float32", "float64")
        if not (is_wide and fold.scalar_op == scalar.add and made_by(term, scalar.sqr, scalar.mul)):
            continue
        leaves = [
            leaf
            for factor in term.owner.inputs
            for leaf in (
                factor.owner.inputs if made_by(factor, scalar.add, scalar.sub) else [factor]
            )
        ]
        if all(x.owner is None and x.dtype == "float32" for x in leaves):
            loads = {body.inputs.index(x) for x in leaves if not isinstance(x, Constant)}
            if len(loads & streamed) == 1:
                terms[term] = wide(term)
    return Composite(body.inputs, substitute(body.outputs, terms, strict=False)) if terms else body


def prepared(nest: Nest, vector: int, plan: Plan, fp64: bool) -> Nest:
    loop, body = nest.loop, nest.loop.body
    operands = [
        _packed(x, vector, plan) if worth_packing(nest, x, vector) else x for x in loop.operands
    ]
    if fp64 and nest.folds:
        body = _widened_early(
            body, frozenset(k for k, x in enumerate(operands) if loop.steps(x)[vector])
        )
    return dataclasses.replace(
        nest, loop=dataclasses.replace(loop, body=body, operands=tuple(operands))
    )
