"""Results belong to the caller: an output that shares memory with anything else is copied."""

from __future__ import annotations

from graphc.graph import FunctionGraph
from graphc.graph.aliasing import Copy, memory_roots, passes_through_virtual


def copy_aliased_outputs(fgraph: FunctionGraph) -> None:
    roots, taken = memory_roots(fgraph), set()
    # Updates go first: they can then be computed in place, and the caller gets the copy.
    for position in sorted(range(len(fgraph.outputs)), key=lambda k: k not in fgraph.updates):
        output = fgraph.outputs[position]
        unchanged = position in fgraph.updates and output is fgraph.inputs[fgraph.updates[position]]
        root = roots.get(output, output)
        is_virtual = passes_through_virtual(output)
        if unchanged or (position in fgraph.borrowed and not is_virtual):
            continue
        if root.owner is None or root in taken or is_virtual:
            copied = Copy().make_node(output).out
            vars(copied.tag).update(vars(output.tag))
            fgraph.change_input("output", position, copied)
        else:
            taken.add(root)


def protect_from_overwrites(fgraph: FunctionGraph) -> None:
    """Rules assume pure ops, so an op that the user made in-place loses that, or gets a copy."""
    for node in [node for node in fgraph.apply_nodes if node.op.destroy_map]:
        try:
            node.op = node.op.with_inplace({})
        except NotImplementedError:
            for (position,) in node.op.destroy_map.values():
                fgraph.change_input(node, position, Copy().make_node(node.inputs[position]).out)
