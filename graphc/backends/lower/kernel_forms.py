"""Which loops a kernel can run."""

from __future__ import annotations

import functools

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import Loop
from graphc.backends.lower.complex_numbers import is_complex, real_body
from graphc.backends.machine import Machine
from graphc.backends.maths.scalar_ops import has_expression
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Put, Reduce


@functools.lru_cache(maxsize=4096)
def has_kernel_form(body: Composite, fp64: bool) -> bool:
    if is_complex(body):
        try:
            body = real_body(body)
        except NotImplementedError:
            return False
    values = [*body.inputs, *(x for node in body.nodes for x in (*node.inputs, node.out))]
    if not fp64 and any(DType.of(x.dtype).needs_fp64 for x in values):
        return False
    for node in body.nodes:
        if isinstance(node.op, Reduce):
            is_double = DType.of(node.op.acc_dtype).needs_fp64
            if is_double and not fp64 and node.op.scalar_op != scalar.add:
                return False
        elif not isinstance(node.op, (Lookup, Put)) and not has_expression(node, fp64):
            return False
    return True


def can_launch(loop: Loop, machine: Machine) -> bool:
    """Say whether a machine has a kernel for a loop's body, and buffers as large as its views."""
    views = (*loop.operands, *loop.results)
    fits = all(view.memory.nbytes <= machine.largest_allocation for view in views)
    return fits and has_kernel_form(loop.body, machine.fp64)
