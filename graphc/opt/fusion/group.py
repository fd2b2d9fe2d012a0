"""Sets of nodes that share a domain of iteration, and the conditions for joining two."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from graphc.graph import Apply, Constant, Variable
from graphc.tensor import CAReduce, DimShuffle, Gather, TensorVariable
from graphc.tensor.lowered.region import Axes
from graphc.tensor.reductions.reduction import without_axes

MAX_COST = 1500
MAX_NODES = 200
CHEAP = 2

Read = tuple[Any, Axes]
"""A variable, and the axis of the domain that each of its axes runs along."""


def is_literal(x: Any) -> bool:
    return isinstance(x, Constant) and all(x.broadcastable)  # type: ignore[attr-defined]


def behind_shuffles(x: TensorVariable, axes: Axes) -> Read:
    """Trace a read back through the ``DimShuffle``s that lead to it."""
    axes = tuple([None if flag and (a or 0) >= 0 else a for flag, a in zip(x.broadcastable, axes)])
    while x.owner is not None and isinstance(x.owner.op, DimShuffle):
        order = x.owner.op.new_order
        x = x.owner.inputs[0]
        axes = tuple([axes[order.index(k)] if k in order else None for k in range(x.ndim)])
    return x, axes


def domain_pattern(node: Apply) -> tuple[bool, ...]:
    return (node.inputs[0] if isinstance(node.op, CAReduce) else node.outputs[0]).broadcastable


def reads_of(node: Apply, axes: Axes) -> list[Read]:
    """List what a node reads, when its own domain lies along these axes."""
    if isinstance(node.op, Gather):
        table, *indices = node.inputs
        leading, trailing = axes[: indices[0].ndim], axes[indices[0].ndim :]
        first = behind_shuffles(table, (*range(-len(indices), 0), *trailing))
        return [first, *[behind_shuffles(index, leading) for index in indices]]
    return [behind_shuffles(x, axes) for x in node.inputs]


def result_axes(node: Apply, axes: Axes) -> Axes:
    return without_axes(axes, node.op.axis) if isinstance(node.op, CAReduce) else axes


def _renamed(axes: Axes, names: dict[int, int]) -> Axes:
    return tuple([axis if axis is None or axis < 0 else names[axis] for axis in axes])


@dataclass(eq=False)
class Group:
    """Each member runs over the whole domain, or once for each row: all axes but ``row``.

    Only reductions along ``row`` can be read inside the group. Others are its results.
    """

    ndim: int
    members: dict[Apply, Axes]
    reads: collections.Counter[Read]
    offers: dict[Any, tuple[Axes, int]]
    """The members' outputs that are read outside: their axes, and how many times."""
    folds: set[frozenset[int]]
    """The axes of each reduction over the whole domain."""
    cost: int
    row: frozenset[int] | None = None

    @classmethod
    def of(cls, node: Apply, uses: collections.Counter[Any]) -> Group:
        numbers = iter(range(len(domain_pattern(node))))
        axes = tuple([None if flag else next(numbers) for flag in domain_pattern(node)])
        reads = collections.Counter(
            r for r in reads_of(node, axes) if not is_literal(r[0]) or r[1].count(None) < len(r[1])
        )
        offers = {y: (result_axes(node, axes), uses[y]) for y in node.outputs}
        group = cls(len(axes) - axes.count(None), {node: axes}, reads, offers, set(), 6)
        if isinstance(node.op, CAReduce):
            group.folds.add(group.missing(offers[node.out][0]))
        group.cost = node.op.scalar_op.cost if hasattr(node.op, "scalar_op") else 6
        return group

    def missing(self, axes: Iterable[int | None]) -> frozenset[int]:
        return frozenset(range(self.ndim)).difference(axes)

    def _correspondence(self, other: Group) -> dict[int, int]:
        """Match the other's axes to ours, by the values that pass between us or that both read."""
        links = [(self.offers[x][0], axes) for x, axes in other.reads if x in self.offers]
        links += [(axes, other.offers[x][0]) for x, axes in self.reads if x in other.offers]
        links += [(ours, axes) for x, axes in other.reads for y, ours in self.reads if x is y]
        names: dict[int, int] = {}
        for ours, theirs in links:
            for a, b in zip(ours, theirs):
                if a is not None and b is not None and min(a, b) >= 0 and a not in names.values():
                    names.setdefault(b, a)
        return names

    def is_cheap_expansion_for(self, reader: Group) -> bool:
        """Say whether it is cheap, larger than all that it reads, and of use to the reader alone."""
        uses = collections.Counter[Variable]()
        for (x, _), count in reader.reads.items():
            uses[x] += count
        is_expansion = bool(self.reads) and all(self.missing(axes) for _, axes in self.reads)
        is_private = all(uses[x] == count for x, (_, count) in self.offers.items())
        return is_expansion and is_private and not self.folds and self.cost <= CHEAP

    def joined(self, other: Group, max_operands: int) -> tuple[Group, dict[int, int]] | str:
        """Return the union, less the other's members, and the other's axes in it; or why not.

        The other group must not have more axes.
        """
        if self.cost + other.cost > MAX_COST or len(self.members) + len(other.members) > MAX_NODES:
            return "the kernel would be too long"
        names = self._correspondence(other)
        if len(names) < other.ndim:
            return "they run over different axes"
        rows, folds = {self.row}, set(self.folds)
        if other.ndim < self.ndim and other.is_cheap_expansion_for(self):
            pass  # computing it again is less work than reading it, and takes no memory
        elif other.ndim < self.ndim:
            rows.add(self.missing(names.values()))
            if self.missing(names.values()) not in folds or other.row is not None:
                return "one is broadcast, and would be computed many times over"
        else:
            folds.update(frozenset(names[axis] for axis in fold) for fold in other.folds)
            rows.add(None if other.row is None else frozenset(names[axis] for axis in other.row))
        offers = {
            **self.offers,
            **{x: (_renamed(a, names), n) for x, (a, n) in other.offers.items()},
        }
        reads = self.reads + collections.Counter(
            {(x, _renamed(a, names)): n for (x, a), n in other.reads.items()}
        )
        for x, axes in [read for read in reads if read[0] in offers]:
            if offers[x][0] != axes:
                return "one reads the other's result in another order"
            if isinstance(x.owner.op, CAReduce):
                own = self.members[x.owner] if x.owner in self.members else other.members[x.owner]
                if len(own) - own.count(None) < self.ndim:
                    return "a reduction of a reduction must be complete before it is read"
                rows.add(self.missing(axes))
            offers[x] = axes, offers[x][1] - reads.pop((x, axes))
        rows.discard(None)
        if len(rows) > 1:
            return "they reduce along different axes"
        offers = {x: offer for x, offer in offers.items() if offer[1]}
        if len(reads) + len(offers) > max_operands:
            return "the kernel would have too many operands"
        row = rows.pop() if rows else None
        return Group(
            self.ndim, self.members, reads, offers, folds, self.cost + other.cost, row
        ), names

    def absorb(self, other: Group, names: dict[int, int]) -> None:
        self.members.update({node: _renamed(axes, names) for node, axes in other.members.items()})
