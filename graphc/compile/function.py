"""``graphc.function``."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from graphc.compile.linking import link
from graphc.compile.mode import get_mode
from graphc.graph import FunctionGraph, SharedVariable
from graphc.graph.cloning import substitute
from graphc.graph.traversal import graph_inputs


class Function:
    def __init__(
        self, inputs: Sequence[Any], outputs: Any, updates: Any, givens: Any, mode: Any
    ) -> None:
        self.single = not isinstance(outputs, (list, tuple))
        results = [outputs] if self.single else list(outputs)
        self.inputs, self.updates = list(inputs), dict(updates or {})
        self.count = len(results)
        results = substitute([*results, *self.updates.values()], dict(givens or {}))
        leaves = graph_inputs([*results, *self.updates], self.inputs)
        self.shared = [x for x in leaves if isinstance(x, SharedVariable)]
        every = [*self.inputs, *self.shared]
        fgraph = FunctionGraph(every, results)
        fgraph.shared = set(range(len(self.inputs), len(every)))
        fgraph.updates = {self.count + k: every.index(x) for k, x in enumerate(self.updates)}
        self.maker = SimpleNamespace(fgraph=fgraph, mode=get_mode(mode))
        self.program = link(fgraph, self.maker.mode)

    def __call__(self, *arguments: Any) -> Any:
        values = [x.type.filter(value) for x, value in zip(self.inputs, arguments, strict=True)]
        results = self.program(*values, *(x.container.value for x in self.shared))
        results = [copy.deepcopy(result) for result in results]
        for variable, value in zip(self.updates, results[self.count :]):
            variable.container.value = value
        return results[0] if self.single else results[: self.count]


def function(
    inputs: Sequence[Any],
    outputs: Any = (),
    mode: Any = None,
    updates: Any = None,
    givens: Any = None,
    on_unused_input: str | None = None,
) -> Function:
    """Compile a graph into a callable."""
    return Function(inputs, outputs, updates, givens, mode)
