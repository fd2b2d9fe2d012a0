"""Making ``ifelse`` lazy, by moving the work that only a branch needs into an inner graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.control.inner import Branch, InnerGraph
from graphc.graph import Apply, FunctionGraph
from graphc.graph.traversal import ancestors, toposort
from graphc.tensor.branching import IfElse


def _always_needed(fgraph: FunctionGraph) -> set[Apply]:
    needed: set[Apply] = set()
    stack = list(fgraph.outputs)
    while stack:
        node = stack.pop().owner
        if node is not None and node not in needed:
            needed.add(node)
            stack.extend(node.inputs[:1] if isinstance(node.op, IfElse) else node.inputs)
    return needed


def _decided(choices: Sequence[Apply], outcome: bool) -> list[Any]:
    """Return the choices' outputs as they are when their common condition has this outcome."""
    outputs = [y for node in choices for y in node.outputs]
    new: dict[Any, Any] = {}
    for node in toposort(outputs):
        operands = [new.get(x, x) for x in node.inputs]
        if isinstance(node.op, IfElse) and node.inputs[0] is choices[0].inputs[0]:
            new.update(zip(node.outputs, operands[1 if outcome else 1 + node.nout :]))
        elif operands != node.inputs:
            new.update(zip(node.outputs, node.clone_with_new_inputs(operands).outputs))
    return [new[y] for y in outputs]


def make_branches_lazy(fgraph: FunctionGraph) -> None:
    """Choices with one condition become one node. Nested ones follow when that is compiled."""
    while any(isinstance(node.op, IfElse) for node in fgraph.apply_nodes):
        needed = _always_needed(fgraph)
        # The last goes first, so that no choice is left that only a branch needs.
        choices = [n for n in fgraph.toposort() if n in needed and isinstance(n.op, IfElse)]
        condition = choices[-1].inputs[0]
        choices = [node for node in choices if node.inputs[0] is condition]
        branches = [_decided(choices, outcome) for outcome in (True, False)]
        ready = {*fgraph.inputs, *(y for node in needed for y in node.outputs)}
        captured = [x for x in ancestors(branches[0] + branches[1], ready) if x in ready]
        op = Branch(*[InnerGraph.cut_out(captured, outputs) for outputs in branches])
        olds = [y for node in choices for y in node.outputs]
        for old, new in reversed(list(zip(olds, op(condition, *captured, return_list=True)))):
            fgraph.replace(old, new)
