"""The steps from a graph as written to the graph that runs, recorded by optimizing it again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from graphc.compile import Function
from graphc.compile.linking import link
from graphc.compile.shapes import Shapes
from graphc.graph import Apply, FunctionGraph, Variable
from graphc.graph.traversal import toposort
from graphc.opt.log import RewriteLog
from graphc.printing.viewer.cards import Card
from graphc.printing.viewer.names import Names, Outline
from graphc.printing.viewer.running import input_shapes
from graphc.printing.viewer.scenes import Scenes
from graphc.tensor import DimShuffle

_DRAWN_OF_A_RULE = 20
"""So many of its rewrites in each stage; the others are only counted."""


@dataclass
class Firings:
    count: int = 0
    scenes: list[int] = field(default_factory=list)


@dataclass
class Stage:
    name: str
    scene: int
    rules: dict[str, Firings] = field(default_factory=dict)


def _dropped(olds: Sequence[Variable], kept: Collection[Variable]) -> set[Apply]:
    """Find the nodes that nothing will need once ``olds`` are replaced."""
    gone = {x.owner for x in olds if x.owner}
    pending = [x.owner for node in gone for x in node.inputs]
    while pending:
        node = pending.pop()
        if node is None or node in gone or any(y in kept for y in node.outputs):
            continue
        if all(reader in gone for y in node.outputs for reader, _ in y.clients):
            gone.add(node)
            pending += [x.owner for x in node.inputs]
    return gone


def _with_views(nodes: Collection[Apply], outputs: Sequence[Variable]) -> list[Apply]:
    """Put nodes in order, with the transposes and broadcasts that they read."""
    read = [*outputs, *(x for node in nodes for x in node.inputs)]
    shown = {*nodes, *(x.owner for x in read if x.owner and isinstance(x.owner.op, DimShuffle))}
    operands = [*outputs, *(x for node in shown for x in node.inputs)]
    return toposort(outputs, {x for x in operands if x.owner not in shown})


class _Recorder(RewriteLog):
    def __init__(self, function: Function, fgraph: FunctionGraph, scenes: Scenes) -> None:
        super().__init__()
        self.scenes, self.names = scenes, Names("t", fgraph.variables)
        self.input_shapes = input_shapes(function)
        self.shapes = self._shapes_of(fgraph)
        self.outline = Outline(fgraph)
        self.stages: list[Stage] = []
        self.rules: dict[str, Firings] = {}
        self.contents: set[object] = set()
        self.add_stage("as written", fgraph, shows_changes=False)

    def _shapes_of(self, fgraph: FunctionGraph) -> Shapes:
        return Shapes({fgraph.inputs[k]: sizes for k, sizes in self.input_shapes.items()})

    def add_stage(self, name: str, fgraph: FunctionGraph, shows_changes: bool) -> None:
        self.outline.hand_on(self.names, fgraph)
        self.outline, self.shapes = Outline(fgraph), self._shapes_of(fgraph)
        roles = [
            f"update {self.names[fgraph.inputs[fgraph.updates[k]]]}"
            if k in fgraph.updates
            else f"output {k}"
            for k in range(len(fgraph.outputs))
        ]
        dealer = self.scenes.dealer(cards := list[Card](), self.names, self.shapes)
        dealer.shared = {fgraph.inputs[k] for k in fgraph.shared}
        dealer.deal(fgraph.toposort(), fgraph.outputs, roles)
        before, self.contents = self.contents, {card.content() for card in cards}
        if shows_changes and before == self.contents and not self.rules:
            return
        for card in cards:
            card.is_changed = shows_changes and bool(card.formula) and card.content() not in before
        self.stages.append(Stage(name, self.scenes.add_folded(cards), self.rules))
        self.rules = {}

    def finished(self, stage: str, fgraph: FunctionGraph, seconds: float) -> None:
        self.add_stage(stage, fgraph, shows_changes=True)

    def check(
        self, name: str, fgraph: FunctionGraph, pairs: Sequence[tuple[Variable, Variable]]
    ) -> None:
        olds, news = [old for old, _ in pairs], [new for _, new in pairs]
        added = toposort(news, fgraph.variables)
        kept = {*news, *(x for node in added for x in node.inputs)}
        firings = self.rules.setdefault(name or "move into the body", Firings())
        firings.count += 1
        cards: list[Card] = []

        def draw(nodes: Collection[Apply], outputs: Sequence[Variable]) -> range:
            start = len(cards)
            if firings.count <= _DRAWN_OF_A_RULE:
                dealer = self.scenes.dealer(cards, self.names, self.shapes)
                dealer.deal(_with_views(nodes, outputs), outputs)
            return range(start, len(cards))

        before = draw(_dropped(olds, kept), olds)
        self.shapes.infer(added)
        for old, new in pairs:
            if old not in kept and new.owner and new not in fgraph.variables:
                self.names.hand_on(old, new)
        if after := draw(added, news):
            for card in (cards[k] for k in after if cards[k].formula):
                card.is_changed, card.origins = True, cards[before[-1]].origins
            firings.scenes.append(self.scenes.add(cards, {"before": before, "after": after}))


def history(function: Function, scenes: Scenes) -> list[Stage]:
    """List the stages that changed the graph, and last the function's own graph."""
    fgraph = function.definition.graph(function.get_shared())
    recorder = _Recorder(function, fgraph, scenes)
    link(fgraph, function.mode, function.device_request, log=recorder)
    recorder.add_stage("as it runs", function.linked.fgraph, shows_changes=False)
    return recorder.stages
