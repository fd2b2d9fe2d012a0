"""The nodes that a derivative passes through: those of the graph, but for its unstable forms."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from graphc import scalar
from graphc.config import change_flags, config
from graphc.graph import Apply, Variable
from graphc.graph.eager import fill_test_values
from graphc.graph.trace import mark_stable_form
from graphc.graph.traversal import toposort
from graphc.tensor import Elemwise, TensorVariable

LINK = Elemwise(scalar.identity)
"""The op of a step from a stable form, or from inside an ``OpFromGraph``, to the variable that it stands for."""


def link(source: Variable, y: TensorVariable) -> Apply:
    """Make a step from ``source`` to ``y``, which keeps its owner."""
    step = Apply(LINK, [source], [])
    step.outputs = [y]
    return step


def route(
    outputs: Sequence[Variable], wrt: Collection[Variable], blockers: Collection[Variable]
) -> list[Apply]:
    """List the nodes in running order, with each stable form in place of its variable's own node.

    The graph is not changed, so the derivative goes on reading the graph's own values.
    """
    from graphc.opt.stable_forms import stable_forms, unpacked

    packed = toposort(outputs, blockers)
    with change_flags(compute_test_value="off"):
        nodes = unpacked(packed)
        forms = stable_forms(nodes, wrt, blockers)
    if config.compute_test_value != "off":
        inner = [node.inputs[0] for node in nodes if node.op is LINK]
        fill_test_values([*inner, *forms.values()], _variables(packed))
    if not forms:
        return nodes
    known, steps = _variables(nodes), []
    for node in nodes:
        if node.outputs[0] in forms:
            steps += (form := toposort([forms[y] for y in node.outputs], known))
            mark_stable_form(node.outputs[0], form)
            steps += [link(forms[y], y) for y in node.outputs]
        else:
            steps.append(node)
    return steps


def _variables(nodes: Sequence[Apply]) -> set[Variable]:
    return {x for node in nodes for x in (*node.inputs, *node.outputs)}
