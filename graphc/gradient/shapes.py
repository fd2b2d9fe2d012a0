"""Making sure that a gradient has the shape of its variable.

A gradient often leaves out the op that would have found its operands' shapes to differ. Most need
no check all the same: they meet a value of the cost's graph, element by element, on the way back.
"""

from __future__ import annotations

import itertools
from collections.abc import Set
from typing import TypeVar

from graphc import scalar
from graphc.gradient.masked import Masked
from graphc.graph import Apply, Variable
from graphc.graph.trace import gradient_of
from graphc.tensor import Elemwise, TensorType
from graphc.tensor.shaping.expectations import CheckGradientShape
from graphc.tensor.shaping.shapes import sizes_of

V = TypeVar("V", bound=Variable)
_REACH = 12


def fits(term: Masked, x: Variable, node: Apply, fitting: Set[Variable]) -> bool:
    """Say whether a call that computes a node's term for ``x`` must compute ``x``, in one shape.

    It must if that holds for the node's result, as it does for the ``fitting`` variables, or if the
    term is an elementwise function of ``x``, or of the result of an elementwise node.
    """
    if term.guard or node.nout != 1:
        return False
    if node.out in fitting:
        return True
    values = {x, node.out} if isinstance(node.op, Elemwise) else {x}
    pending = [term.raw] if term.is_zeroed else term.variables
    for part in itertools.islice(pending, _REACH):
        if part in values:
            return True
        op = part.owner.op if part.owner else None
        if part.owner and isinstance(op, Elemwise) and op.scalar_op != scalar.switch:
            pending += part.owner.inputs[op.scalar_op == scalar.second :]
    return False


def held_to_shape(g: V, x: Variable) -> V:
    """Return a gradient that raises, when the function runs, unless it has the shape of ``x``."""
    if not isinstance(g.type, TensorType) or not isinstance(x.type, TensorType):
        return g
    with gradient_of(g):
        return g if all(x.type.broadcastable) else CheckGradientShape()(g, *sizes_of(x))
