"""Which variables share memory, by the ops' ``view_map`` and ``destroy_map``."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from graphc.graph.fgraph import FunctionGraph
from graphc.graph.op import Cells, Op
from graphc.graph.variable import Apply, Variable


def overwritten_inputs(fgraph: FunctionGraph) -> set[int]:
    """Return the positions of the graph's inputs whose memory some node writes to."""
    roots = memory_roots(fgraph)
    written = {
        roots.get(node.inputs[position], node.inputs[position])
        for node in fgraph.apply_nodes
        for (position,) in node.op.destroy_map.values()
    }
    return {position for position, x in enumerate(fgraph.inputs) if x in written}


def memory_roots(fgraph: FunctionGraph, through_overwrites: bool = True) -> dict[Any, Any]:
    """Map each variable that views or overwrites another to the one whose memory that is."""
    roots: dict[Any, Any] = {}
    for node in fgraph.toposort():
        overwrites = node.op.destroy_map.items() if through_overwrites else ()
        for output, (position, *_) in (*node.op.view_map.items(), *overwrites):
            roots[node.outputs[output]] = roots.get(node.inputs[position], node.inputs[position])
    return roots


def passes_through_virtual(x: Variable) -> bool:
    """Say whether a variable is, or is a view of, an output that has no memory of its own."""
    while x.owner is not None and not x.owner.op.virtual:
        if x.index not in x.owner.op.view_map:
            return False
        x = x.owner.inputs[x.owner.op.view_map[x.index][0]]
    return x.owner is not None


class Copy(Op):
    """The same value, in memory of its own. No two are equal, so that none is merged away."""

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [x.type.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = copy.deepcopy(inputs[0])

    def fails_on_values(self, node: Apply) -> bool:
        return False
