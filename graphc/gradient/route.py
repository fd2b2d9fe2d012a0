"""The nodes that a derivative passes through: those of the graph, but for its unstable forms."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from graphc import scalar
from graphc.config import change_flags
from graphc.graph import Apply, Variable
from graphc.graph.eager import fill_test_values
from graphc.graph.traversal import toposort
from graphc.tensor import Elemwise

LINK = Elemwise(scalar.identity)
"""The op of a step from a stable form to the variable that it stands for."""


def route(
    outputs: Sequence[Variable], wrt: Collection[Variable], blockers: Collection[Variable]
) -> list[Apply]:
    """List the nodes in running order, with each stable form in place of its variable's own node.

    The graph is not changed, so the derivative goes on reading the graph's own values.
    """
    from graphc.opt.stable_forms import stable_forms

    nodes = toposort(outputs, blockers)
    with change_flags(compute_test_value="off"):
        forms = stable_forms(nodes, wrt, blockers)
    if not forms:
        return nodes
    known = {x for node in nodes for x in (*node.inputs, *node.outputs)}
    fill_test_values(list(forms.values()), known)
    steps = []
    for node in nodes:
        if node.outputs[0] not in forms:
            steps.append(node)
            continue
        steps += toposort([forms[y] for y in node.outputs], known)
        for y in node.outputs:
            steps.append(link := Apply(LINK, [forms[y]], []))
            link.outputs = [y]  # which keeps its owner
    return steps
