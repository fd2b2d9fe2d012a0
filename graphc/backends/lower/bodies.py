"""The scalar bodies of elementwise ops, reductions and fused regions."""

from __future__ import annotations

import functools

from graphc.graph import Apply
from graphc.scalar import Composite, ScalarType
from graphc.scalar.fused import Reduce
from graphc.scalar.op import ScalarOp
from graphc.tensor import CAReduce, Elemwise, Region


@functools.lru_cache(maxsize=4096)
def _traced(
    op: ScalarOp | None,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    fold: Reduce | None = None,
) -> Composite:
    """Wrap a scalar op, keeping the node's own output dtypes, and reduce it if there is a fold."""
    scalars = results = [ScalarType(dtype).make_variable() for dtype in inputs]
    if op is not None:
        results = [ScalarType(dtype).make_variable() for dtype in outputs]
        Apply(op, scalars, results)
    return Composite(scalars, [fold(*results)] if fold else results)


def body_for(node: Apply) -> Composite | None:
    """Return the scalar body of a node that has one."""
    op, dtypes = node.op, tuple(x.dtype for x in node.inputs if hasattr(x.type, "dtype"))
    if isinstance(op, Elemwise):
        if isinstance(op.scalar_op, Composite):
            return op.scalar_op
        return _traced(op.scalar_op, dtypes, tuple(y.dtype for y in node.outputs))
    if isinstance(op, CAReduce):
        before = op.pre_scalar_op
        return _traced(before, dtypes, before.output_dtypes(*dtypes) if before else (), op.fold())
    return op.body if isinstance(op, Region) else None
