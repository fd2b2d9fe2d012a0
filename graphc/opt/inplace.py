"""Letting nodes overwrite inputs that nothing will read again."""

from __future__ import annotations

import collections
from typing import Any

from graphc.graph import Apply, FunctionGraph, Variable
from graphc.graph.aliasing import Copy, memory_roots, passes_through_virtual
from graphc.graph.op import UpdateOp
from graphc.tensor import Elemwise, Subtensor
from graphc.tensor.shaping.shapes import Shape, ShapeAt, size_arithmetic

_SEARCH_LIMIT = 1000


def _chain(update: Variable, state: Variable) -> list[tuple[Apply, int, int]]:
    """List the (node, output, input) from a state to its update that could each be one array."""
    links, current = list[tuple[Apply, int, int]](), update
    while (node := current.owner) is not None and (output := current.index) is not None:
        candidates = [k for out, k in node.op.inplace_candidates(node) if out == output]
        for position in candidates:
            if node.inputs[position] is state:
                return [(node, output, position), *reversed(links)]
        is_shared = len(node.inputs[0].clients) != 1 if node.inputs else True
        if candidates != [0] or (is_shared and not isinstance(node.op, UpdateOp)):
            break
        links.append((node, output, 0))
        current = node.inputs[0]
    return []


def _is_read_before(part: Variable, write: Apply) -> bool:
    """Say whether a view is read only to compute the value that a node writes, as a stencil's are."""
    maker = write.inputs[1].owner if write.nin > 1 else None
    is_fresh = maker is not None and not maker.op.view_map
    return is_fresh and all(client is maker for client, _ in part.clients)


def _copy_rows(fgraph: FunctionGraph, update: Variable, state: Variable) -> None:
    """Where a step writes to parts of its state, a copy of each part that it reads frees the whole."""
    for node, _, _ in _chain(update, state):
        readers = node.inputs[0].clients if isinstance(node.op, UpdateOp) else ()
        for reader, position in list(readers):
            if not (isinstance(reader, Apply) and isinstance(reader.op, Subtensor)) or position:
                continue
            if not _is_read_before(reader.out, node):
                clients, copied = list(reader.out.clients), Copy().make_node(reader.out).out
                vars(copied.tag).update(vars(reader.out.tag))
                for client, place in clients:
                    fgraph.change_input(client, place, copied)


class _Overwriter:
    def __init__(self, fgraph: FunctionGraph) -> None:
        self.fgraph = fgraph
        self.roots = memory_roots(fgraph, through_overwrites=False)
        self.readers: dict[Any, list[Apply]] = collections.defaultdict(list)
        for node in fgraph.toposort():
            if not isinstance(node.op, (Shape, ShapeAt)):
                for x in node.inputs:
                    self.readers[self.root(x)].append(node)
        # A plan works sizes out once, so they have no memory to overwrite or to write to.
        self.sizes = size_arithmetic(fgraph.toposort())
        fixed = [y for node in self.sizes for y in node.outputs]
        self.kept = {self.root(y) for y in (*fgraph.outputs, *fixed)}
        self.chosen: dict[Apply, dict[int, int]] = collections.defaultdict(dict)
        self.waiting: dict[Apply, list[Apply]] = collections.defaultdict(list)

    def root(self, x: Any) -> Any:
        return self.roots.get(x, x)

    def is_free(self, node: Apply, output: int, position: int) -> bool:
        """Say whether this node, and the caller, can do without the input's memory."""
        x = node.inputs[position]
        root = self.root(x)
        if root in self.kept or output in self.chosen.get(node, ()) or passes_through_virtual(x):
            return False
        aliases = [other for other in node.inputs if self.root(other) is root]
        return len(aliases) == 1 or (isinstance(node.op, Elemwise) and set(aliases) == {x})

    def overwrite(self, node: Apply, output: int, position: int) -> None:
        root = self.root(node.inputs[position])
        self.chosen[node][output] = position
        self.kept.add(root)
        self.run_last(node, root)

    def run_last(self, node: Apply, root: Variable) -> None:
        for reader in self.readers[root]:
            if reader is not node:
                self.fgraph.after.setdefault(node, []).append(reader)
                self.waiting[reader].append(node)

    def can_run_last(self, node: Apply, root: Any) -> bool:
        """Say whether no other reader of the memory has to come after the node."""
        others, seen, stack = set(self.readers[root]) - {node}, {node}, [node]
        while stack and others:
            current = stack.pop()
            later = [c for y in current.outputs for c, _ in y.clients if isinstance(c, Apply)]
            for successor in (*later, *self.waiting.get(current, ())):
                if successor in others or len(seen) > _SEARCH_LIMIT:
                    return False
                if successor not in seen:
                    seen.add(successor)
                    stack.append(successor)
        return True

    def update_state(self, update: Any, state: Any, is_carried: bool) -> None:
        """Overwrite the state at the start of the chain that updates it; a loop's, all along."""
        for node, output, position in _chain(update, state)[: None if is_carried else 1]:
            root = self.root(node.inputs[position])
            if not (self.is_free(node, output, position) and self.can_run_last(node, root)):
                return
            self.overwrite(node, output, position)

    def reuse_temporaries(self) -> None:
        order = {node: k for k, node in enumerate(self.fgraph.toposort())}
        last = {
            root: max(nodes, key=order.__getitem__) for root, nodes in self.readers.items() if nodes
        }
        # Shared state must not end up in memory that the caller can still reach.
        given = (
            set() if self.fgraph.updates else {self.fgraph.inputs[k] for k in self.fgraph.mutable}
        )
        for node in order:
            for output, position in node.op.inplace_candidates(node):
                root = self.root(node.inputs[position])
                is_ours = root.owner is not None or root in given
                if is_ours and last[root] is node and self.is_free(node, output, position):
                    self.overwrite(node, output, position)


def _partial_updates(fgraph: FunctionGraph) -> list[tuple[Variable, Apply]]:
    """List the outputs that are an input with some parts changed, each with its first change."""
    found = []
    for y in fgraph.outputs:
        first = None
        while (node := first.inputs[0].owner if first else y.owner) and isinstance(
            node.op, UpdateOp
        ):
            first = node
        if first and first.inputs[0] in fgraph.inputs:
            found.append((y, first))
    return found


def work_in_place(fgraph: FunctionGraph) -> None:
    # An arm cannot overwrite its input, but reads it as if it did, so that planning may let it.
    partial = _partial_updates(fgraph) if fgraph.is_arm else []
    for y, first in partial:
        _copy_rows(fgraph, y, first.inputs[0])
    for output, state in fgraph.updates.items():
        if state not in fgraph.shared:
            _copy_rows(fgraph, fgraph.outputs[output], fgraph.inputs[state])
    overwriter = _Overwriter(fgraph)
    for output, state in fgraph.updates.items():
        is_carried = state not in fgraph.shared
        overwriter.update_state(fgraph.outputs[output], fgraph.inputs[state], is_carried)
    for _, first in partial:
        if overwriter.can_run_last(first, first.inputs[0]):
            overwriter.run_last(first, first.inputs[0])
    overwriter.reuse_temporaries()
    for node, pairs in overwriter.chosen.items():
        node.op = node.op.with_inplace(pairs)
