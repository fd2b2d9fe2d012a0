"""Evaluate nodes one at a time through ``Op.perform``."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph.trace import add_node_context
from graphc.graph.traversal import toposort
from graphc.graph.variable import Apply, Constant


def perform(node: Apply, values: Sequence[Any]) -> list[Any]:
    """Compute a node's outputs. An in-place op overwrites the values it is given."""
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node.op.perform(node, values, cells)
        return [_as_declared(node, output, cell[0]) for output, cell in zip(node.outputs, cells)]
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


def _as_declared(node: Apply, output: Any, value: Any) -> Any:
    """Kernels trust a variable's type, and overwrite what is no view, so make both safe."""
    if value is None and hasattr(output.type, "dtype"):
        raise TypeError(f"{node.op}.perform left output {output.index} unset")
    value = output.type.filter(value, allow_downcast=True)
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        return value if node.op.virtual or output.index in node.op.view_map else value.copy()
    return value


def evaluate(inputs: Sequence[Any], outputs: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """Compute a graph's outputs as it stands, with no optimization."""
    values = dict(zip(inputs, arguments))

    def value_of(x: Any) -> Any:
        return x.data if isinstance(x, Constant) else values[x]

    for node in toposort(outputs, inputs):
        values.update(zip(node.outputs, perform_purely(node, [value_of(x) for x in node.inputs])))
    return [copy.deepcopy(value_of(y)) for y in outputs]
