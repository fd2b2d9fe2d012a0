"""Ordering a graph's nodes into segments that can each be planned, and the nodes between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from graphc.backends.plan.planners import planner_for
from graphc.backends.plan.planners.indexing import indices_to_check
from graphc.graph import Apply, Constant, FunctionGraph
from graphc.graph.aliasing import memory_roots
from graphc.tensor import IncSubtensor, Subtensor
from graphc.tensor.shapes import size_arithmetic


@dataclass(eq=False)
class Segment:
    """Nodes that one plan covers. Writes to shared state begin with ``nodes[first_write]``."""

    nodes: list[Apply]
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    keyed: set[Any] = field(default_factory=set)
    """The inputs whose values, not only their layouts, a plan depends on."""
    first_write: int | None = None
    checked_early: list[Apply] = field(default_factory=list)
    """Nodes from ``first_write`` on whose indices are checked before anything is written."""


class Partition:
    """``parts`` holds segments and single nodes, in running order.

    Each node gets a stage: even if it runs by itself, and odd if it is planned.
    """

    def __init__(self, fgraph: FunctionGraph) -> None:
        self.fgraph, self.nodes = fgraph, fgraph.toposort()
        self.sizes = {node for node in size_arithmetic(self.nodes) if planner_for(node)}
        self.planned = {node for node in self.nodes if self._is_planned(node)}
        roots = memory_roots(fgraph)
        states = {fgraph.inputs[position]: position for position in fgraph.shared}
        self.writes = {
            node: written
            for node in self.nodes
            if (
                written := [
                    states[r]
                    for (k,) in node.op.destroy_map.values()
                    if (r := roots.get(node.inputs[k], node.inputs[k])) in states
                ]
            )
        }
        self.tail = set(self.writes)
        for node in self.nodes:
            if not self.tail.isdisjoint(self._earlier(node)):
                self.tail.add(node)
        self.stage: dict[Apply, int] = {}
        self._assign_stages([node for node in self.nodes if node not in self.tail], 0)
        self.last = max(self.stage.values(), default=0) | 1
        self._assign_stages([node for node in self.nodes if node in self.tail], self.last)
        self._delay_views()
        self.nodes.sort(key=lambda node: (self.stage[node], node in self.tail))
        self.parts = self._parts()

    def _is_known(self, x: Any) -> bool:
        return isinstance(x, Constant) or x.owner in self.sizes

    def _needed_sizes(self, node: Apply) -> list[Any]:
        planner = planner_for(node)
        return [node.inputs[k] for k in planner.sizes(node)] if planner else []

    def _is_planned(self, node: Apply) -> bool:
        """A slice that moves with the data runs by itself, so that each position needs no plan."""
        on_host = node.outputs[0].type.device == "host"
        if isinstance(node.op, Subtensor) or (isinstance(node.op, IncSubtensor) and on_host):
            return planner_for(node) is not None and all(
                map(self._is_known, self._needed_sizes(node))
            )
        return planner_for(node) is not None

    def _earlier(self, node: Apply) -> list[Apply]:
        return [x.owner for x in node.inputs if x.owner is not None] + self.fgraph.after.get(
            node, []
        )

    def _assign_stages(self, nodes: Sequence[Apply], lowest: int) -> None:
        for node in nodes:
            stage = max([lowest, *[self.stage[other] for other in self._earlier(node)]])
            if node in self.planned:
                computed = [
                    x.owner for x in self._needed_sizes(node) if x.owner and not self._is_known(x)
                ]
                stage = max([stage, *[self.stage[owner] + 1 for owner in computed]])
            self.stage[node] = stage + (stage % 2 != (node in self.planned))

    def _delay_views(self) -> None:
        """A view is free only inside its reader's plan, so it waits for that."""
        waited_for = {other for others in self.fgraph.after.values() for other in others}
        for node in reversed(self.nodes):
            is_view = node.op.virtual or (node.op.view_map and not node.op.fails_on_values(node))
            if (
                is_view
                and node in self.planned
                and node not in waited_for
                and node not in self.tail
            ):
                readers = [reader for y in node.outputs for reader, _ in y.clients]
                first = min(
                    self.last if reader == "output" else self.stage[reader] for reader in readers
                )
                if not any(
                    y in self._needed_sizes(r)
                    for y in node.outputs
                    for r in readers
                    if r != "output"
                ):
                    self.stage[node] = max(self.stage[node], min(first - 1 + first % 2, self.last))

    def _parts(self) -> list[Segment | Apply]:
        parts: list[Segment | Apply] = []
        for position, node in enumerate(self.nodes):
            if node not in self.planned:
                parts.append(node)
            elif (
                position
                and self.stage[self.nodes[position - 1]] == self.stage[node]
                and isinstance(parts[-1], Segment)
            ):
                parts[-1].nodes.append(node)
            else:
                parts.append(Segment([node]))
        for part in parts:
            if isinstance(part, Segment):
                self._connect(part)
        return parts

    def _connect(self, segment: Segment) -> None:
        inside = set(segment.nodes)
        read = dict.fromkeys(x for node in segment.nodes for x in node.inputs)
        segment.inputs = [x for x in read if x.owner not in inside and not isinstance(x, Constant)]
        made = [y for node in segment.nodes for y in node.outputs]
        segment.outputs = [y for y in made if any(reader not in inside for reader, _ in y.clients)]
        if set(segment.outputs) == set(
            self.fgraph.outputs
        ):  # its list can then be returned as it is
            segment.outputs = list(dict.fromkeys(self.fgraph.outputs))
        needed = {x for node in segment.nodes for x in self._needed_sizes(node)}
        segment.keyed = {x for x in segment.inputs if x in needed or self._is_known(x)}
        if writing := [k for k, node in enumerate(segment.nodes) if node in self.tail]:
            segment.first_write = writing[0]
            segment.checked_early = [
                node for node in segment.nodes[writing[0] :] if self._can_check_early(node)
            ]

    def _can_check_early(self, node: Apply) -> bool:
        found = indices_to_check(node)
        return found is not None and all(node.inputs[k].owner not in self.tail for k in found[1])

    def states_at_risk(self) -> set[int]:
        """Return the shared inputs that a later node could leave half updated, by raising."""
        at_risk: set[int] = set()
        written: set[int] = set()
        for node in self.nodes:
            written.update(self.writes.get(node, ()))
            can_fail = (
                node.op.fails_on_values(node)
                and not self._can_check_early(node)
                and node not in self.sizes
            )
            if node in self.tail and (self.stage[node] != self.last or can_fail):
                at_risk |= written
        return at_risk
