"""The table of all that a page can show: graphs, the graphs within their nodes, and long texts."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphc.compile.linking import Linked
from graphc.compile.shapes import Shapes, loop_inputs
from graphc.control.blocks import ScanInBlocks
from graphc.control.inner import Conditional, InnerGraph, InnerGraphOp
from graphc.control.loop import Scan
from graphc.graph import Apply, FunctionGraph, Variable
from graphc.graph.traversal import ancestors, toposort
from graphc.printing.notation import Formula
from graphc.printing.viewer.cards import Card, Dealer
from graphc.printing.viewer.folding import folded, scoped_by_function
from graphc.printing.viewer.layout import Layout
from graphc.printing.viewer.names import Names
from graphc.tensor import Reshape

_LETTERS = "tsrqp"
"""For the unnamed values at each depth of nesting."""


@dataclass(frozen=True)
class Run:
    """What is known of the nodes that a function runs, and of no others."""

    inner: Mapping[Apply, Sequence[Linked]] = field(default_factory=dict)
    seconds: Mapping[Apply, float] = field(default_factory=dict)
    listings: Mapping[Apply, Mapping[str, str]] = field(default_factory=dict)


def _captions(op: InnerGraphOp) -> list[str]:
    if isinstance(op, Conditional):
        return ["if true", "if false"]
    return ["block of steps" if isinstance(op, ScanInBlocks) else "body"]


def _roles(node: Apply, states: Sequence[str], results: Sequence[str]) -> list[str]:
    is_loop = isinstance(node.op, (Scan, ScanInBlocks))
    others = [f"{'append to' if is_loop else 'return as'} {y}" for y in results[len(states) :]]
    return [*(f"next {x}" for x in states), *others, "stop if true"]


class Scenes:
    def __init__(self, run: Run | None = None) -> None:
        self.run, self.layout = run or Run(), Layout()
        self.scenes: dict[str, int] = {}
        """Each as JSON, so that equal ones are stored once."""
        self.texts: dict[str, int] = {}

    def dealer(self, cards: list[Card], names: Names, shapes: Shapes) -> Dealer:
        return Dealer(cards, names, shapes, functools.partial(self._complete, names, shapes))

    def add_folded(self, cards: Sequence[Card]) -> int:
        """Add a scene in which each scope is one card, and a scene for each of those."""
        return self.add(folded(scoped_by_function(cards), self.add))

    def add(self, cards: Sequence[Card], parts: dict[str, range] | None = None) -> int:
        sheets = self.layout.sheets(cards, parts or {"": range(len(cards))})
        described = [card.described() for card in cards]
        scene = json.dumps(
            {"cards": described, "sheets": [*map(vars, sheets)]}, separators=(",", ":")
        )
        return self.scenes.setdefault(scene, len(self.scenes))

    def _complete(
        self, names: Names, shapes: Shapes, card: Card, node: Apply, operands: Sequence[Formula]
    ) -> None:
        card.seconds = self.run.seconds.get(node)
        listings = self.run.listings.get(node, {})
        if card.kind == "view" and isinstance(node.op, Reshape) and "Kernel" in listings:
            card.kind, card.notes = "other", [*card.notes, "copies"]
        for caption, text in listings.items():
            card.listings[caption] = self.texts.setdefault(text, len(self.texts))
        if isinstance(node.op, InnerGraphOp):
            optimized = [linked.fgraph for linked in self.run.inner.get(node, ())]
            graphs: Sequence[InnerGraph | FunctionGraph] = optimized or node.op.graphs
            for caption, graph in zip(_captions(node.op), graphs):
                card.inner[caption] = self._inner(node, graph, operands, names, shapes)

    def _inner(
        self,
        node: Apply,
        graph: InnerGraph | FunctionGraph,
        operands: Sequence[Formula],
        outer: Names,
        shapes: Shapes,
    ) -> int:
        """Its inputs are named after what the node gives them."""
        letter = _LETTERS[(_LETTERS.index(outer.letter) + 1) % len(_LETTERS)]
        names, results = Names(letter, ancestors(graph.outputs)), [outer[y] for y in node.outputs]
        sequences, states = loop_inputs(node, graph.inputs)
        given: dict[Variable, Formula] = dict(zip(graph.inputs[::-1], operands[::-1]))
        for x, operand in given.items():
            if x in states:
                names.give(x, results[states.index(x)])
            elif x in sequences:
                names.give(x, operand.within() + ("[i]" if isinstance(node.op, Scan) else "[i:j]"))
            else:
                names.give(x, operand.within())
        cards: list[Card] = []
        nodes = graph.toposort() if isinstance(graph, FunctionGraph) else toposort(graph.outputs)
        roles = _roles(node, [names[x] for x in states], results)
        self.dealer(cards, names, shapes.inside(node, graph)).deal(nodes, graph.outputs, roles)
        return self.add_folded(cards)
