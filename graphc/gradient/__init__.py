"""Derivatives of any graph."""

import importlib
from typing import Any

from graphc.errors import DisconnectedInputError, NullTypeGradError
from graphc.gradient.forward import Rop
from graphc.gradient.reverse import Lop, grad, subgraph_grad
from graphc.gradient.steering import (
    consider_constant,
    disconnected_grad,
    grad_clip,
    grad_scale,
    undefined_grad,
    zero_grad,
)
from graphc.graph.markers import DisconnectedType, NullType, grad_not_implemented, grad_undefined

# These need batching or compiled functions, which are built on this package.
_FROM_ABOVE = {
    "hessian": "graphc.batching.derivatives",
    "hessian_vector_product": "graphc.batching.derivatives",
    "jacobian": "graphc.batching.derivatives",
    "verify_grad": "graphc.testing.gradients",
}


def __getattr__(name: str) -> Any:
    if name not in _FROM_ABOVE:
        raise AttributeError(f"module 'graphc.gradient' has no attribute {name!r}")
    return getattr(importlib.import_module(_FROM_ABOVE[name]), name)
