"""Computing a group's cheap intermediate values again where they are read, in place of storing them.

A gradient reads most of what its forward pass went through, and much of that follows in a few
operations from one array that is in memory anyway.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from graphc.graph import Apply, FunctionGraph
from graphc.graph.variable import applies
from graphc.opt.fusion.group import Group, behind_shuffles, is_literal, reads_of, result_axes
from graphc.tensor import Elemwise, Gather, TensorVariable
from graphc.tensor.lowered.region import Axes

_MOST_COST = 12


@dataclass
class _Recipe:
    """The members that make a value, each after its inputs, and what they start from."""

    nodes: list[Apply[Elemwise]] = field(default_factory=list)
    arrays: set[TensorVariable] = field(default_factory=set)
    """Those that are as large as the value."""
    smaller: set[TensorVariable] = field(default_factory=set)


def _recipe(group: Group, value: TensorVariable) -> _Recipe | None:
    recipe, pending = _Recipe(), [value]
    while pending:
        x = pending.pop()
        source, _ = behind_shuffles(x, tuple(range(x.ndim)))
        is_stored = source.owner not in group.members or (source in group.offers and x is not value)
        if x.broadcastable != value.broadcastable:
            if not is_stored and group.missing(_axes_of(group, source)) != group.row:
                return None
            recipe.smaller.add(source)
        elif is_stored:
            recipe.arrays.add(source)
        elif applies(x.owner, Elemwise) and x.owner.nout == 1:
            if x.owner not in recipe.nodes:
                recipe.nodes.append(x.owner)
                pending += x.owner.inputs
        else:
            return None
    is_cheap = sum(node.op.scalar_op.cost for node in recipe.nodes) <= _MOST_COST
    bytes_read = sum(np.dtype(x.dtype).itemsize for x in recipe.arrays)
    return recipe if is_cheap and bytes_read <= np.dtype(value.dtype).itemsize else None


def _axes_of(group: Group, x: TensorVariable) -> Axes:
    assert x.owner is not None
    return result_axes(x.owner, group.members[x.owner])


def _read_along(group: Group, reader: Apply, at: int) -> Axes:
    return reads_of(reader, group.members[reader])[at][1]


@dataclass
class Recomputation:
    fgraph: FunctionGraph
    homes: dict[Apply, Group]
    position: dict[Apply, int]
    """A topological order, in which a twin takes its original's place."""
    max_operands: int

    def has_room(self, group: Group, recipe: _Recipe) -> bool:
        more = sum(not is_literal(x) for x in recipe.arrays | recipe.smaller)
        return len(group.reads) + len(group.offers) + more <= self.max_operands

    def give_twins(self, recipe: _Recipe, reader: Apply, at: int) -> None:
        """Twins of one node are one step in the group's body."""
        twins: dict[object, TensorVariable] = {}
        axes = _read_along(group := self.homes[reader], reader, at)
        for node in sorted(recipe.nodes, key=self.position.__getitem__):
            twin = node.clone_with_new_inputs([twins.get(x, x) for x in node.inputs])
            group.members[twin], self.position[twin] = axes, self.position[node]
            twins[node.out], self.homes[twin] = twin.out, group
            reads = (x for x in reads_of(twin, axes) if not is_literal(x[0]))
            group.reads.update(x for x in reads if x[0].owner not in group.members)
        self.fgraph.change_input(reader, at, twins[reader.inputs[at]])

    def could_take(self, recipe: _Recipe, reader: Apply | str, at: int) -> bool:
        if isinstance(reader, str) or isinstance(reader.op, Gather) or reader not in self.homes:
            return False
        group = self.homes[reader]
        return self.has_room(group, recipe) and not group.missing(_read_along(group, reader, at))

    def drop_offers(self, group: Group) -> None:
        for node in sorted(group.members, key=self.position.__getitem__):
            if node.nout > 1 or node.out not in group.offers:
                continue
            outside = [(x, at) for x, at in node.out.clients if x not in group.members]
            is_whole = group.ndim > 0 and not group.missing(_axes_of(group, node.out))
            is_intermediate = len(outside) < len(node.out.clients)
            recipe = _recipe(group, node.out) if is_whole and is_intermediate else None
            if not (recipe and self.has_room(group, recipe)):
                continue
            if all(self.could_take(recipe, *client) for client in outside):
                for reader, position in outside:
                    assert reader != "output"
                    self.give_twins(recipe, reader, position)
                del group.offers[node.out]
                for x in (x for x in recipe.smaller if x.owner in group.members):
                    group.offers.setdefault(x, (_axes_of(group, x), 1))
