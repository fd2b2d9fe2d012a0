"""Computing the terms of a float32 sum in float64, where that is less work than converting each.

Between all pairs of points, say, a point is converted once for many terms.
"""

from __future__ import annotations

import dataclasses
import functools

from graphc import scalar
from graphc.backends.ir.contraction import inputs_like
from graphc.backends.ir.loop import Loop, reductions
from graphc.backends.ir.program.storage import View
from graphc.graph.cloning import substitute
from graphc.graph.traversal import ancestors
from graphc.scalar import Composite
from graphc.scalar.type import ScalarVariable

_REUSE_WORTH_CONVERTING, _FEWEST_TERMS = 64, 1 << 16
_ON_INPUTS = "add", "sub"
"""Only inputs are subtracted: a difference of rounded values could be 0 in float32 alone."""
_ON_ANYTHING = "mul", "sqr", "abs_", "neg"


def _is_reused(loop: Loop, x: View) -> bool:
    return x.size * _REUSE_WORTH_CONVERTING <= loop.size


def _is_widenable(x: ScalarVariable) -> bool:
    if x.dtype != "float32" or not x.owner:
        return x.dtype == "float32"
    name, operands = x.owner.op.name, x.owner.inputs
    return name in _ON_ANYTHING or (name in _ON_INPUTS and not any(y.owner for y in operands))


@functools.lru_cache(maxsize=1024)
def _widened_inputs(body: Composite) -> tuple[int, ...]:
    """Return the inputs of the terms, if the body has one sum whose terms can be widened."""
    match reductions(body):
        case [fold] if fold.op.scalar_op == scalar.add and fold.op.acc_dtype == "float64":
            before = set(ancestors(fold.inputs))
            is_alone = before.isdisjoint(ancestors(body.outputs, [fold.out]))
            if fold.inputs[0].owner and is_alone and all(map(_is_widenable, before)):
                return tuple(k for k, x in enumerate(body.inputs) if x in before)
    return ()


@functools.lru_cache(maxsize=1024)
def _widened_body(body: Composite) -> Composite:
    inputs = inputs_like(body.inputs)
    (fold,), given = reductions(body), dict(zip(body.inputs, inputs))
    wide = {x: scalar.cast(new, "float64") for x, new in given.items()}
    for node in body.nodes[: body.nodes.index(fold)]:
        if node.out in ancestors(fold.inputs):
            wide[node.out] = node.op(*[wide.get(x, x) for x in node.inputs])
    total = fold.op(wide[fold.inputs[0]])
    return Composite(inputs, substitute(body.outputs, given | {fold.out: total}))


def with_wide_terms(loop: Loop) -> Loop:
    """Widen the terms, if all but one of their operands are read many times."""
    if not (positions := _widened_inputs(loop.body)) or loop.size < _FEWEST_TERMS:
        return loop
    if sum(not _is_reused(loop, loop.operands[k]) for k in positions) > 1:
        return loop
    return dataclasses.replace(loop, body=_widened_body(loop.body), contracts=True)
