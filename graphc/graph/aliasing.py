"""Which variables share memory, by the ops' ``view_map`` and ``destroy_map``."""

from __future__ import annotations

from typing import Any

from graphc.graph.fgraph import FunctionGraph


def overwritten_inputs(fgraph: FunctionGraph) -> set[int]:
    """Return the positions of the graph's inputs whose memory some node writes to."""
    roots = memory_roots(fgraph)
    written = {
        roots.get(node.inputs[position], node.inputs[position])
        for node in fgraph.apply_nodes
        for (position,) in node.op.destroy_map.values()
    }
    return {position for position, x in enumerate(fgraph.inputs) if x in written}


def memory_roots(fgraph: FunctionGraph) -> dict[Any, Any]:
    """Map each variable that views or overwrites another to the one whose memory that is."""
    roots: dict[Any, Any] = {}
    for node in fgraph.toposort():
        for output, (position, *_) in (*node.op.view_map.items(), *node.op.destroy_map.items()):
            roots[node.outputs[output]] = roots.get(node.inputs[position], node.inputs[position])
    return roots
