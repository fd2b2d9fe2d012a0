"""Theano's names for walking graphs and compiling them."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graphc.compile import In, function
from graphc.config import change_flags, config
from graphc.gradient.steering import SteerGradient
from graphc.graph import Op, Type
from graphc.graph.aliasing import Copy
from graphc.graph.eager import get_test_value
from graphc.graph.traversal import ancestors, graph_inputs, toposort
from graphc.scalar.dtypes import dtype_name
from graphc.tensor import get_scalar_constant_value
from graphc.tensor.variable import shared

__all__ = [
    "ancestors",
    "change_flags",
    "config",
    "get_scalar_constant_value",
    "get_test_value",
    "shared",
]

THEANO_VERSION = "1.0.5"

inputs, pfunc, PureOp, PureType = graph_inputs, function, Op, Type
ViewOp, DeepCopyOp, view_op = SteerGradient, Copy, SteerGradient()


def io_toposort(inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    return toposort(outputs, inputs)


def stack_search(
    start: Iterable[Any], expand: Callable[[Any], Any], mode: str = "bfs", build_inv: bool = False
) -> Any:
    """List all that ``expand`` reaches, breadth or depth first; optionally with who reached each."""
    pending, found = collections.deque(start), {}
    reached_from = collections.defaultdict(list)
    while pending:
        item = pending.popleft() if mode == "bfs" else pending.pop()
        if id(item) not in found:
            found[id(item)] = item
            for neighbour in expand(item) or ():
                pending.append(neighbour)
                reached_from[neighbour].append(item)
    return (list(found.values()), dict(reached_from)) if build_inv else list(found.values())


def param(variable: Any, default: Any = None, **options: Any) -> In:
    return In(variable, value=default, **options)


def _asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, dtype_name(dtype), order)
