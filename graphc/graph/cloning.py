"""Copying graphs, with some variables replaced."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from graphc.graph.traversal import toposort
from graphc.graph.variable import Variable


def substitute(
    outputs: Sequence[Variable],
    replacements: Mapping[Any, Any],
    strict: bool = True,
    blockers: Collection[Variable] = (),
) -> list[Any]:
    """Rebuild the outputs on the replacements, sharing every node that they do not affect.

    All are replaced at once: nothing is substituted inside a replacement, or behind ``blockers``.
    """
    new = dict(replacements)
    for node in toposort(outputs, [*new, *blockers]):
        if any(variable in new for variable in node.inputs):
            twin = node.clone_with_new_inputs([new.get(v, v) for v in node.inputs], strict)
            for old, fresh in zip(node.outputs, twin.outputs):
                new.setdefault(old, fresh)
    return [new.get(output, output) for output in outputs]


def clone_graph(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Any], list[Any]]:
    """Copy everything between the inputs and the outputs, the inputs and constants too."""
    new = {variable: variable.clone() for variable in inputs}

    def twin_of(variable: Variable) -> Any:
        if variable not in new:
            new[variable] = variable.clone()
        return new[variable]

    for node in toposort(outputs, blockers=inputs):
        twin = node.clone_with_new_inputs([twin_of(variable) for variable in node.inputs])
        for old, fresh in zip(node.outputs, twin.outputs):
            new.setdefault(old, fresh)
    return [new[variable] for variable in inputs], [twin_of(output) for output in outputs]
