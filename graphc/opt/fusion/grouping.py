"""Choosing what to fuse: each node in turn joins its producers, and then its siblings."""

from __future__ import annotations

import collections
from typing import Any

from graphc.graph import Apply, FunctionGraph
from graphc.opt.fusion.emit import fused_outputs
from graphc.opt.fusion.group import CHEAP, Group
from graphc.opt.fusion.order import Order
from graphc.opt.fusion.recomputation import Recomputation
from graphc.opt.log import RewriteLog
from graphc.opt.target import Target
from graphc.tensor import CAReduce, DimShuffle, Elemwise, Gather, TensorVariable
from graphc.tensor.shaping.shapes import size_arithmetic

_SIBLINGS_TRIED = 3


def _is_fusable(node: Apply, target: Target) -> bool:
    if not isinstance(node.op, (Elemwise, CAReduce, Gather)) or node.op.destroy_map:
        return False
    if isinstance(node.op, Gather) and any(node.inputs[0].broadcastable[: node.nin - 1]):
        return False  # an indexed axis that a shuffle added cannot be traced to its source
    has_kernel = target.has_kernel(node) or target.has_host_kernel(node)
    return getattr(node.op, "pre_scalar_op", None) is None and (has_kernel or not target.has_device)


def _recompute_expansions(fgraph: FunctionGraph, fusable: set[Apply]) -> None:
    """Give each reader its own copy of a cheap node that is larger than all of its inputs."""
    for node in reversed(fgraph.toposort()):
        if node not in fusable or not isinstance(node.op, Elemwise) or node.nout != 1:
            continue
        stored = [
            x
            for x in node.inputs
            if not (x.owner and x.owner.op.virtual and not x.owner.op.view_map)
        ]
        if node.op.scalar_op.cost > CHEAP or any(
            x.broadcastable == node.out.broadcastable for x in stored
        ):
            continue
        for reader, _ in list(node.out.clients):
            if isinstance(reader, Apply) and isinstance(reader.op, DimShuffle):
                for client, position in reader.out.clients[1:]:
                    fgraph.change_input(
                        client, position, reader.clone_with_new_inputs(reader.inputs).out
                    )
        for reader, position in node.out.clients[1:]:
            if len(node.out.clients) > 1:
                twin = node.clone_with_new_inputs(node.inputs)
                fgraph.change_input(reader, position, twin.out)
                fusable.add(twin)


def _source(x: TensorVariable) -> TensorVariable:
    while x.owner is not None and isinstance(x.owner.op, DimShuffle):
        x = x.owner.inputs[0]
    return x


class _Grouper:
    """A group is known by its leader, one of its nodes. Other nodes are their own leaders."""

    def __init__(self, target: Target, log: RewriteLog) -> None:
        self.target, self.log, self.order = target, log, Order()
        self.groups: dict[Apply, Group] = {}
        self.on_device: dict[Apply, bool] = {}
        self.leader: dict[Apply, Apply] = {}
        self.readers: dict[Any, list[Apply]] = collections.defaultdict(list)

    def add(self, node: Apply, group: Group | None) -> None:
        producers = [x.owner for x in map(_source, node.inputs) if x.owner is not None]
        self.leader[node] = node
        self.order.append(node, [self.leader[producer] for producer in producers])
        if group is None:
            return
        self.groups[node], self.on_device[node] = group, self.target.has_kernel(node)
        sources = [x for x, _ in group.reads if not all(x.broadcastable)]
        siblings = [other for x in sources for other in self.readers[x][-_SIBLINGS_TRIED:]]
        # A second round, as a producer may only fit once the node has joined another.
        for other in (*producers, *siblings):
            self.join(node, other)
        for producer in producers:
            if why := self.join(node, producer):
                self.log.unfused.append((producer, node, why))
        for x in sources:
            self.readers[x].append(node)

    def join(self, node: Apply, other: Apply) -> str | None:
        pair = self.leader[node], self.leader[other]
        if pair[0] is pair[1] or pair[1] not in self.groups:
            return None
        if self.on_device[node] != self.on_device[other]:
            return "the device can compute only one of them"
        gone, kept = sorted(pair, key=lambda n: (self.groups[n].ndim, len(self.groups[n].members)))
        outcome = self.groups[kept].joined(self.groups[gone], self.target.max_operands)
        if isinstance(outcome, str):
            return outcome
        if not self.order.contract(kept, gone):
            return "other work has to run between them"
        self.groups[kept], absorbed = outcome[0], self.groups.pop(gone)
        self.groups[kept].absorb(absorbed, outcome[1])
        self.leader.update(dict.fromkeys(absorbed.members, kept))
        return None


def fuse(fgraph: FunctionGraph, target: Target, log: RewriteLog) -> None:
    # Arithmetic on sizes stays apart, so that a plan can do it once and for all.
    sizes = size_arithmetic(fgraph.toposort())
    fusable = {
        node for node in fgraph.apply_nodes if node not in sizes and _is_fusable(node, target)
    }
    _recompute_expansions(fgraph, fusable)
    nodes = [node for node in fgraph.toposort() if not isinstance(node.op, DimShuffle)]
    uses = collections.Counter(_source(x) for node in nodes for x in node.inputs)
    uses.update(map(_source, fgraph.outputs))
    grouper = _Grouper(target, log)
    for node in nodes:
        grouper.add(node, Group.of(node, uses) if node in fusable else None)
    position = {node: k for k, node in enumerate(nodes)}
    leaders = sorted(grouper.groups, key=grouper.order.rank.__getitem__, reverse=True)
    if target.has_device:
        homes = {node: group for group in grouper.groups.values() for node in group.members}
        recomputation = Recomputation(fgraph, homes, position, target.max_operands)
        for leader in reversed(leaders):
            recomputation.drop_offers(grouper.groups[leader])
    for leader in leaders:
        group = grouper.groups[leader]
        if len(group.members) > 1:
            members = sorted(group.members, key=position.__getitem__)
            pairs = fused_outputs(group, members)
            log.check("fusion", fgraph, pairs)
            for old, new in pairs:
                fgraph.replace(old, new)
