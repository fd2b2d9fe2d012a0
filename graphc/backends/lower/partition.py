"""Ordering a graph's nodes into segments that each become a program, and the nodes between them.

The graph runs in rounds. In each, the nodes that need Python come first, and then one segment.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.lower.moving import scalar_sources
from graphc.backends.lower.planners import planner_for
from graphc.backends.lower.planners.indexing import indices_to_check
from graphc.control.blocks import ScanInBlocks
from graphc.control.inner import Conditional
from graphc.control.loop import Scan
from graphc.graph import Apply, Constant, FunctionGraph, Variable
from graphc.graph.aliasing import memory_roots
from graphc.tensor import IncSubtensor, Subtensor, TensorType, TensorVariable
from graphc.tensor.indexing.slicing import fill_pattern
from graphc.tensor.shaping.shapes import size_arithmetic

_DEEPEST_NESTING = 8
"""Python compiles no more than twenty nested blocks."""


@dataclass(frozen=True, eq=False)
class Segment:
    """Nodes that one program covers."""

    nodes: list[Apply]
    inputs: list[TensorVariable]
    outputs: list[TensorVariable]
    keyed: set[TensorVariable]
    """The inputs whose values, not only their layouts, the program depends on."""


class Partition:
    """``parts`` holds segments and single nodes, in running order.

    ``inner`` has the partitions of the graphs that lie within nodes.
    """

    def __init__(self, fgraph: FunctionGraph, inner: Mapping[Apply, Sequence[Partition]]) -> None:
        self.fgraph, self.nodes = fgraph, fgraph.toposort()
        self.obstacles = {node: why for node in inner if (why := _obstacle(node, inner[node]))}
        self.inlined = {node: inner[node] for node in inner if node not in self.obstacles}
        self.depth: int = max((g.depth + 1 for gs in self.inlined.values() for g in gs), default=0)
        self.sizes = {node for node in size_arithmetic(self.nodes) if planner_for(node)}
        self.planned = {node for node in self.nodes if self._is_planned(node)}
        self.writes = self._find_writes()
        self.tail = self._find_tail()
        self.round: dict[Apply, int] = {}
        self._assign_rounds([node for node in self.nodes if node not in self.tail], 0)
        self.last_round = max(self.round.values(), default=0)
        self._assign_rounds([node for node in self.nodes if node in self.tail], self.last_round)
        self._sink_views()
        self.nodes.sort(
            key=lambda node: (self.round[node], node in self.planned, node in self.tail)
        )
        self.parts = self._cut_segments()

    def _is_known(self, x: Variable) -> bool:
        return isinstance(x, Constant) or x.owner in self.sizes

    @functools.cached_property
    def keyed_inputs(self) -> set[int]:
        """The positions of the inputs that must be known, if they can be, when it is inlined."""
        needed = [
            x for node in self.nodes for x in self._needed_sizes(node) if not _is_index(node, x)
        ]
        sources = set(scalar_sources(needed))
        return {position for position, x in enumerate(self.fgraph.inputs) if x in sources}

    def _needed_sizes(self, node: Apply) -> list[TensorVariable]:
        if node not in self.inlined:
            planner = planner_for(node)
            return [node.inputs[k] for k in planner.sizes(node)] if planner else []
        graphs, op = self.inlined[node], node.op
        first = node.nin - len(graphs[0].fgraph.inputs)
        inside = {first + k for graph in graphs for k in graph.keyed_inputs}
        if isinstance(op, (Scan, ScanInBlocks)):
            inside = {0, *inside} - set(range(1, 1 + op.n_sequences + op.n_states))
        return [node.inputs[k] for k in sorted(inside)]

    def has_loop(self, nodes: Sequence[Apply]) -> bool:
        return any(
            not isinstance(node.op, Conditional) or graph.has_loop(graph.nodes)
            for node in nodes
            for graph in self.inlined.get(node, ())
        )

    def _is_planned(self, node: Apply) -> bool:
        """A slice that moves with the data runs by itself, so that each position needs no plan."""
        on_host = node.outputs[0].type.device == "host"
        is_slice = isinstance(node.op, Subtensor) or (isinstance(node.op, IncSubtensor) and on_host)
        if is_slice and not all(map(self._is_known, self._needed_sizes(node))):
            return False
        return node in self.inlined or planner_for(node) is not None

    def _earlier(self, node: Apply) -> list[Apply]:
        return [*(x.owner for x in node.inputs if x.owner), *self.fgraph.after.get(node, [])]

    def _find_writes(self) -> dict[Apply, list[int]]:
        """Find the shared inputs that each node overwrites."""
        roots = memory_roots(self.fgraph)
        states = {self.fgraph.inputs[position]: position for position in self.fgraph.shared}
        writes: dict[Apply, list[int]] = {}
        for node in self.nodes:
            for (k,) in node.op.destroy_map.values():
                if (root := roots.get(node.inputs[k], node.inputs[k])) in states:
                    writes.setdefault(node, []).append(states[root])
        return writes

    def _find_tail(self) -> set[Apply]:
        """Writes to shared state, and all that waits for them, come after everything else."""
        tail = set(self.writes)
        for node in self.nodes:
            if not tail.isdisjoint(self._earlier(node)):
                tail.add(node)
        return tail

    def _round_after(self, node: Apply) -> int:
        """Return the first round in which Python has a node's results."""
        return self.round[node] + (node in self.planned)

    def _assign_rounds(self, nodes: Sequence[Apply], first: int) -> None:
        """Run each node as early as it can be."""
        for node in nodes:
            if node in self.planned:
                computed = [x for x in self._needed_sizes(node) if not self._is_known(x)]
                rounds = [self.round[other] for other in self._earlier(node)]
                rounds += [self._round_after(x.owner) for x in computed if x.owner]
            else:
                rounds = [self._round_after(other) for other in self._earlier(node)]
            self.round[node] = max([first, *rounds])

    def _sink_views(self) -> None:
        """A view is free only inside its reader's segment, so it waits for that."""
        held = self.tail.union(*self.fgraph.after.values())
        sizes = {x for node in self.planned for x in self._needed_sizes(node)}
        for node in reversed(self.nodes):
            is_view = node.op.virtual or (node.op.view_map and not node.op.fails_on_values(node))
            if (
                is_view
                and node in self.planned
                and node not in held
                and sizes.isdisjoint(node.outputs)
            ):
                readers = [r for y in node.outputs for r, _ in y.clients if isinstance(r, Apply)]
                latest = [self.round[r] - (r not in self.planned) for r in readers]
                self.round[node] = max(self.round[node], min([self.last_round, *latest]))

    def _cut_segments(self) -> list[Segment | Apply]:
        parts: list[Segment | Apply] = []
        for (_, is_planned), group in itertools.groupby(
            self.nodes, lambda node: (self.round[node], node in self.planned)
        ):
            nodes = list(group)
            parts += [self.segment_of(nodes)] if is_planned else nodes
        return parts

    def segment_of(self, nodes: list[Apply]) -> Segment:
        inside = set(nodes)
        read = dict.fromkeys(x for node in nodes for x in node.inputs)
        inputs = [x for x in read if x.owner not in inside and not isinstance(x, Constant)]
        made = [y for node in nodes for y in node.outputs]
        outputs = [y for y in made if any(reader not in inside for reader, _ in y.clients)]
        if set(outputs) == set(self.fgraph.outputs):  # its list can then be returned as it is
            outputs = list(dict.fromkeys(self.fgraph.outputs))
        needed = {x for node in nodes for x in self._needed_sizes(node)}
        return Segment(
            nodes, inputs, outputs, {x for x in inputs if x in needed or self._is_known(x)}
        )

    def obstacle(self) -> NeedsHost | None:
        """Say why no one program can take all of the graph, whatever its shapes are."""
        for node in self.nodes:
            if found := self.obstacles.get(node):
                return found
            if node not in self.inlined and not planner_for(node):
                return NeedsHost("an op in it needs Python", node, node)
        return None

    def as_one_segment(self) -> Segment:
        inputs, outputs = list[TensorVariable](self.fgraph.inputs), list(self.fgraph.outputs)
        return Segment(self.nodes, inputs, outputs, {inputs[k] for k in self.keyed_inputs})

    def around(self, node: Apply, segment: Segment) -> list[Segment | Apply]:
        """Cut a segment, so that one of its nodes runs by itself."""
        position = segment.nodes.index(node)
        sides = segment.nodes[:position], segment.nodes[position + 1 :]
        before, after = ([self.segment_of(nodes)] if nodes else [] for nodes in sides)
        return [*before, node, *after]

    def is_checked_early(self, node: Apply) -> bool:
        """Say whether a node in the tail has its indices checked before anything is written."""
        if node not in self.tail or (found := indices_to_check(node)) is None:
            return False
        return all(node.inputs[k].owner not in self.tail for k in found[1])

    def states_at_risk(self) -> set[int]:
        """Return the shared inputs that a later node could leave half updated, by raising."""
        at_risk: set[int] = set()
        written: set[int] = set()
        for node in (node for node in self.nodes if node in self.tail):
            written.update(self.writes.get(node, ()))
            is_safe = self.is_checked_early(node) or node in self.sizes
            can_fail = node.op.fails_on_values(node) and not is_safe
            if self.round[node] != self.last_round or can_fail:
                at_risk |= written
        return at_risk


def _is_index(node: Apply, bound: Variable) -> bool:
    """Say whether a bound only picks rows, which it may do while the program runs."""
    if not isinstance(node.op, (Subtensor, IncSubtensor)):
        return False
    key = fill_pattern(node.op.pattern, node.inputs[1 + isinstance(node.op, IncSubtensor) :])
    cuts = [entry for entry in key if isinstance(entry, slice)]
    return all(part is not bound for cut in cuts for part in (cut.start, cut.stop, cut.step))


def _obstacle(node: Apply, graphs: Sequence[Partition]) -> NeedsHost | None:
    """Say why a loop or a choice cannot become a step, whatever its shapes are."""
    op = node.op
    if not isinstance(op, (Conditional, Scan, ScanInBlocks)):
        return NeedsHost("it is a graph of its own", node, node)
    if not isinstance(op, Conditional) and op.has_open_length:
        return NeedsHost("the length of its results is known only once it stops", node, node)
    if any(type(x.type) is not TensorType for x in (*node.inputs, *node.outputs)):
        return NeedsHost("not all of its values are tensors", node, node)
    for graph in graphs:
        if found := graph.obstacle():
            return NeedsHost(found.reason, node, found.culprit)
        if graph.depth >= _DEEPEST_NESTING:
            return NeedsHost("it is nested too deeply", node, node)
    return None
