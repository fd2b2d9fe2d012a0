"""A name for each value, which it keeps from one rewrite to the next."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable

from graphc.graph import Apply, FunctionGraph, Variable
from graphc.graph.trace import printable

_LONGEST = 32


class Names:
    """The user's name if there is one, and else ``letter`` and a number. No two are equal."""

    def __init__(self, letter: str, variables: Iterable[Variable]) -> None:
        self.letter = letter
        self.given: dict[Variable, str] = {}
        self.reserved = {x.name for x in variables}
        self.repeats = collections.Counter[str]()
        self.numbers = itertools.count()

    def __getitem__(self, x: Variable) -> str:
        if x not in self.given:
            self.give(x, x.name or self._unused())
        return self.given[x]

    def _unused(self) -> str:
        return next(
            name for k in self.numbers if (name := f"{self.letter}{k}") not in self.reserved
        )

    def give(self, x: Variable, name: str) -> None:
        name = printable(name)
        name = name if len(name) <= _LONGEST else f"{name[: _LONGEST - 1]}…"
        self.reserved.add(name)
        self.repeats[name] += 1
        self.given[x] = name + f"#{self.repeats[name]}" * (self.repeats[name] > 1)

    def hand_on(self, old: Variable, new: Variable) -> None:
        if old in self.given and new not in self.given:
            self.given[new] = self.given.pop(old)


class Outline:
    """How a graph was connected, before a pass that does not say what it replaces."""

    def __init__(self, fgraph: FunctionGraph) -> None:
        self.inputs, self.outputs = list(fgraph.inputs), list(fgraph.outputs)
        self.operands: dict[Apply, list[Variable]] = {
            node: list(node.inputs) for node in fgraph.apply_nodes
        }

    def hand_on(self, names: Names, fgraph: FunctionGraph) -> None:
        """Give the names of the variables that are gone to those that stand in their places."""
        pending = [*zip(self.inputs, fgraph.inputs), *zip(self.outputs, fgraph.outputs)]
        seen: set[Apply] = set()
        while pending:
            old, new = pending.pop()
            before, node = old.owner, new.owner
            if old not in fgraph.variables and (before is None) == (node is None):
                names.hand_on(old, new)
            if node and node not in seen:
                seen.add(node)
                is_alike = before and (type(before.op), before.nin) == (type(node.op), node.nin)
                operands = self.operands.get(before if is_alike else node, node.inputs)
                pending += zip(operands, node.inputs)
