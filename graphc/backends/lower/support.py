"""Which nodes a device can run, for the optimizer."""

from __future__ import annotations

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.lower.bodies import body_for
from graphc.backends.lower.kernel_forms import has_kernel_form
from graphc.backends.lower.planners import planner_for
from graphc.graph import Apply
from graphc.tensor import Assert
from graphc.tensor.extra_ops import SearchSorted
from graphc.tensor.indexing.sorting import ArgSort, ArgTopK, Sort
from graphc.tensor.reductions.cumulative import Cumulative


def has_kernel(node: Apply, fp64: bool) -> bool:
    """Say whether a node can run in a device's own memory."""
    if not planner_for(node):
        return False
    if body := body_for(node):
        return has_kernel_form(body, fp64)
    dtypes = [x.dtype for x in (*node.inputs, *node.outputs)]
    if isinstance(node.op, (ArgSort, ArgTopK, SearchSorted, Sort)):
        if any(DType.of(dtype).is_complex for dtype in dtypes):
            return False
        if isinstance(node.op, SearchSorted):
            dtypes.append(np.result_type(*dtypes[:2]).name)
    if isinstance(node.op, Cumulative) and node.op.scalar_op != scalar.add:
        dtypes.append(Cumulative.acc_dtype(node.out.dtype))
    return fp64 or not any(DType.of(dtype).needs_fp64 for dtype in dtypes)


def host_inputs(node: Apply) -> range:
    """Return the positions of the inputs that stay on the host."""
    planner = planner_for(node)
    return range(1, node.nin) if isinstance(node.op, Assert) or not planner else planner.sizes(node)
