"""What can be printed or drawn, and the labels that all formats share."""

from __future__ import annotations

from typing import Any

from graphc.compile import Function, In, Out
from graphc.graph import Apply, FunctionGraph, Variable
from graphc.graph.nesting import parts_of


def outputs_of(subject: Any) -> list[Any]:
    """Return the variables that a variable, node, graph, function or nesting of those stands for."""
    if (parts := parts_of(subject)) is not None:
        return [y for item in parts.values() for y in outputs_of(item)]
    if isinstance(subject, (In, Out)):
        return [subject.variable]
    if isinstance(subject, (Function, FunctionGraph, Apply)):
        return list((subject.maker.fgraph if isinstance(subject, Function) else subject).outputs)
    if not isinstance(subject, Variable):
        raise TypeError(f"expected a variable, node, graph or function, got {subject!r}")
    return [subject]


def running_order(subject: Any) -> dict[Apply, int]:
    fgraph = subject.maker.fgraph if isinstance(subject, Function) else subject
    return (
        {node: k for k, node in enumerate(fgraph.toposort())}
        if isinstance(fgraph, FunctionGraph)
        else {}
    )


def marks(x: Variable) -> list[str]:
    """Say whether a variable overwrites or views an input, and whether it is on a device."""
    found = []
    for word, table in (("overwrites", "destroy_map"), ("views", "view_map")):
        if x.owner is not None and x.index in getattr(x.owner.op, table):
            found.append(f"{word} {getattr(x.owner.op, table)[x.index][0]}")
    return found + ([f"@{x.type.device}"] if x.type.device != "host" else [])
