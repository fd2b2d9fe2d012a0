"""Taking apart the sums that gradients build."""

from __future__ import annotations

from graphc import scalar
from graphc.tensor import Elemwise, TensorVariable


def terms_of_sum(x: TensorVariable) -> list[TensorVariable]:
    """List the terms, each of its type, that a value adds up."""
    terms, pending = [], [x]
    while pending:
        node = (current := pending.pop()).owner
        is_sum = node and isinstance(node.op, Elemwise) and node.op.scalar_op == scalar.add
        if node and is_sum and all(operand.type == x.type for operand in node.inputs):
            pending += node.inputs
        else:
            terms.append(current)
    return terms
