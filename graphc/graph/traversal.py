"""Walking graphs, without recursion."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

from graphc.graph.variable import Apply, Variable


def ancestors(outputs: Iterable[Variable], blockers: Collection[Variable] = ()) -> list[Any]:
    """List the outputs and all they are computed from, not looking behind ``blockers``."""
    stop = set(blockers or ())
    seen: dict[Variable, None] = {}
    stack = list(outputs)[::-1]
    while stack:
        variable = stack.pop()
        if variable not in seen:
            seen[variable] = None
            if variable.owner is not None and variable not in stop:
                stack.extend(reversed(variable.owner.inputs))
    return list(seen)


def graph_inputs(outputs: Iterable[Variable], blockers: Collection[Variable] = ()) -> list[Any]:
    """List the ancestors that no node computes: inputs, shared variables and constants."""
    return [variable for variable in ancestors(outputs, blockers) if variable.owner is None]


def toposort(
    outputs: Iterable[Variable],
    blockers: Collection[Variable] = (),
    after: Mapping[Apply, Sequence[Apply]] | None = None,
    skip: Collection[Apply] = (),
) -> list[Apply]:
    """List the nodes between ``blockers`` and ``outputs``, each after those it reads from.

    ``after`` names, for some nodes, further nodes that must come before them. Nodes in
    ``skip`` are left out, with what only they need.
    """
    stop = blockers if isinstance(blockers, Set) else set(blockers)
    order: list[Apply] = []
    finished: dict[Apply, bool] = {}
    stack = [v.owner for v in outputs if v.owner is not None and v not in stop][::-1]
    while stack:
        node = stack[-1]
        if node in skip:
            stack.pop()
            continue
        if node in finished:
            stack.pop()
            if not finished[node]:
                finished[node] = True
                order.append(node)
            continue
        finished[node] = False
        earlier = [v.owner for v in node.inputs if v.owner is not None and v not in stop]
        if after:
            earlier.extend(after.get(node, ()))
        for other in reversed(earlier):
            if other not in finished:
                stack.append(other)
            elif not finished[other]:
                raise ValueError(f"the graph has a cycle through {other.op}")
    return order
