"""The base of ops that hold graphs, and the op for a lazy branch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph import Apply, FunctionGraph, Op
from graphc.graph.cloning import clone_graph, substitute
from graphc.graph.interpreter import evaluate
from graphc.graph.op import Cells, parametrized
from graphc.graph.stable import Rebuilt

Evaluator = Callable[..., Sequence[Any]]
"""Maps the values of a graph's inputs to those of its outputs."""


class InnerGraph(Rebuilt):
    """A graph whose only leaves are ``inputs`` and constants."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)

    @classmethod
    def cut_out(cls, inputs: Sequence[Any], outputs: Sequence[Any]) -> InnerGraph:
        """Copy the part of a larger graph that lies between the inputs and the outputs."""
        return cls(*clone_graph(inputs, outputs))

    def applied(self, arguments: Sequence[Any]) -> list[Any]:
        """Return the outputs, rebuilt on other variables."""
        return substitute(self.outputs, dict(zip(self.inputs, arguments, strict=True)))

    def interpret(self, *values: Any) -> list[Any]:
        return evaluate(self.inputs, self.outputs, values)


class InnerGraphOp(Op):
    """An op that runs other graphs. A function compiles those in its own mode."""

    def set_ownership(self, fgraph: FunctionGraph) -> None:
        """Say what one of the graphs may overwrite, and which outputs need no memory of their own."""

    @property
    def graphs(self) -> Sequence[InnerGraph]:
        raise NotImplementedError

    def run(
        self, evaluators: Sequence[Evaluator], node: Apply, values: Sequence[Any]
    ) -> Sequence[Any]:
        """Compute the outputs, given an evaluator for each of ``graphs``."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        evaluators = [graph.interpret for graph in self.graphs]
        for cell, value in zip(outputs, self.run(evaluators, node, inputs)):
            cell[0] = value

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return type(self).__name__


@parametrized
class Conditional(InnerGraphOp):
    """Runs one of two graphs on its other inputs, as its first is true or false."""

    if_true: InnerGraph
    if_false: InnerGraph

    @property
    def graphs(self) -> Sequence[InnerGraph]:
        return self.if_true, self.if_false

    def set_ownership(self, fgraph: FunctionGraph) -> None:
        fgraph.is_arm = True

    def make_node(self, *inputs: Any) -> Apply:
        pairs = zip(self.if_true.outputs, self.if_false.outputs)
        kinds = [
            a.type if a.type == b.type else a.type.clone(broadcastable=a.broadcastable)
            for a, b in pairs
        ]
        return Apply(self, inputs, [kind.make_variable() for kind in kinds])

    def run(
        self, evaluators: Sequence[Evaluator], node: Apply, values: Sequence[Any]
    ) -> Sequence[Any]:
        return evaluators[0 if values[0] else 1](*values[1:])
