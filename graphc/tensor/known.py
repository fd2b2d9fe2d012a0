"""What the graph alone says about a tensor's values."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc import scalar
from graphc.errors import NotScalarConstantError
from graphc.graph import Constant, Variable
from graphc.tensor.elemwise import Elemwise
from graphc.tensor.shaping.views import DimShuffle, Rebroadcast
from graphc.tensor.variable import as_tensor_variable


def constant_value(x: Any) -> Any:
    """Return the one number that fills a constant, or ``None`` for anything else."""
    if not isinstance(x, Constant) or not isinstance(x.data, np.ndarray) or not x.data.size:
        return None
    first = x.data.flat[0]
    if x.data.size > 1 and x.data.tobytes() != first.tobytes() * x.data.size:
        return None
    return first


def uniform_value(x: Variable, depth: int = 6) -> Any:
    """Like ``constant_value``, but looks through ``depth`` fills, views and elementwise ops."""
    node = x.owner
    if node is None or not depth:
        return constant_value(x)
    if isinstance(node.op, (DimShuffle, Rebroadcast)) or getattr(node.op, "fills", False):
        return uniform_value(node.inputs[0], depth - 1)
    if not isinstance(node.op, Elemwise) or node.nout != 1:
        return None
    if node.op.scalar_op == scalar.second:
        return uniform_value(node.inputs[1], depth - 1)
    operands = []
    for operand in node.inputs:
        operands.append(uniform_value(operand, depth - 1))
        if operands[-1] is None:
            return None
    with np.errstate(all="ignore"):
        return np.asarray(node.op.scalar_op.evaluate(operands, (node.out.dtype,))[0])[()]


def get_scalar_constant_value(x: Any, **_: Any) -> np.ndarray:
    """Return the one number that fills a tensor, or raise ``NotScalarConstantError``."""
    value = None if x is None else uniform_value(as_tensor_variable(x))
    if value is None:
        raise NotScalarConstantError(f"{x} is not known to hold one constant value")
    return np.asarray(value)
