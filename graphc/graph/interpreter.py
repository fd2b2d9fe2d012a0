"""Evaluate nodes one at a time through ``Op.perform``."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph.trace import add_node_context
from graphc.graph.variable import Apply


def perform(node: Apply, values: Sequence[Any]) -> list[Any]:
    """Compute a node's outputs. An in-place op overwrites the values it is given."""
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node.op.perform(node, values, cells)
        return [_as_declared(output, cell[0]) for output, cell in zip(node.outputs, cells)]
    except Exception as error:
        add_node_context(error, node, values)
        raise


def perform_purely(node: Apply, values: Sequence[Any]) -> list[Any]:
    """Compute a node's outputs without touching the values, or warning of overflow."""
    values = list(values)
    for (position,) in node.op.destroy_map.values():
        values[position] = copy.deepcopy(values[position])
    with np.errstate(all="ignore"):
        return perform(node, values)


def _as_declared(output: Any, value: Any) -> Any:
    """Kernels trust a variable's type, so no op may hand on a value that belies it."""
    kind = output.type
    return kind.filter(value, allow_downcast=True) if kind.device == "host" else value
