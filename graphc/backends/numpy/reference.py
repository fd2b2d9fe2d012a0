"""The reference: every node through ``Op.perform``, one after another."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.graph import Apply, Constant, FunctionGraph
from graphc.graph.aliasing import overwritten_inputs
from graphc.graph.interpreter import perform

NodeRunner = Callable[[Apply, Sequence[Any]], Sequence[Any]]


class Reference:
    """Maps a graph's input values to its output values. ``run_node`` may wrap ``perform``."""

    def __init__(self, fgraph: FunctionGraph, run_node: NodeRunner = perform) -> None:
        self.fgraph, self.run_node = fgraph, run_node
        self.nodes = fgraph.toposort()
        self.constants = {v: v.data for v in fgraph.variables if isinstance(v, Constant)}
        self.last_reader = {x: node for node in self.nodes for x in node.inputs}
        for output in fgraph.outputs:
            self.last_reader.pop(output, None)
        self.overwritten = overwritten_inputs(fgraph)

    def __call__(self, *arguments: object) -> list[Any]:
        values = {**self.constants, **dict(zip(self.fgraph.inputs, arguments))}
        # Working on copies leaves the shared state whole if a later node raises.
        for position in self.overwritten:
            values[self.fgraph.inputs[position]] = copy.deepcopy(arguments[position])
        with np.errstate(all="ignore"):
            for node in self.nodes:
                results = self.run_node(node, [values[x] for x in node.inputs])
                values.update(zip(node.outputs, results))
                for x in node.inputs:
                    if self.last_reader.get(x) is node:
                        values.pop(x, None)
        return [values[output] for output in self.fgraph.outputs]
