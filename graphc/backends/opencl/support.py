"""Which bodies and nodes a device can run."""

from __future__ import annotations

import functools

from graphc import scalar
from graphc.backends.opencl.complex_numbers import is_complex, real_body
from graphc.backends.opencl.expressions import has_expression
from graphc.backends.plan.planners import planner_for
from graphc.backends.plan.planners.loops import body_for
from graphc.graph import Apply
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Put, Reduce
from graphc.tensor import Assert
from graphc.tensor.cumulative import Cumulative

_DOUBLES = ("float64", "complex128")


@functools.lru_cache(maxsize=4096)
def can_render(body: Composite, fp64: bool) -> bool:
    if is_complex(body):
        try:
            body = real_body(body)
        except NotImplementedError:
            return False
    values = [*body.inputs, *(x for node in body.nodes for x in (*node.inputs, node.out))]
    if not fp64 and any(x.dtype in _DOUBLES for x in values):
        return False
    for node in body.nodes:
        if isinstance(node.op, Reduce):
            if not fp64 and node.op.acc_dtype in _DOUBLES and node.op.scalar_op != scalar.add:
                return False
        elif not isinstance(node.op, (Lookup, Put)) and not has_expression(node, fp64):
            return False
    return True


def has_kernel(node: Apply, fp64: bool) -> bool:
    """Say whether a node can run in a device's own memory."""
    if planner_for(node) is None:
        return False
    if body := body_for(node):
        return can_render(body, fp64)
    dtypes = [x.dtype for x in (*node.inputs, *node.outputs)]
    if isinstance(node.op, Cumulative):
        dtypes.append(Cumulative.acc_dtype(node.out.dtype))
    return fp64 or not any(dtype in _DOUBLES for dtype in dtypes)


def host_inputs(node: Apply) -> range:
    """Return the positions of the inputs that stay on the host."""
    planner = planner_for(node)
    return range(1, node.nin) if isinstance(node.op, Assert) or not planner else planner.sizes(node)
