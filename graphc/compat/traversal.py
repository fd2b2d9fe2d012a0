"""Theano's functions over graphs, in Theano's order: libraries number their parameters by it."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from graphc.graph import Apply, Constant, Variable, traversal
from graphc.graph.cloning import substitute
from graphc.testing import same_graph

Item = TypeVar("Item")
Expander = Callable[[Item], Iterable[Item] | None]


def stack_search(
    start: Iterable[Item], expand: Expander[Item], mode: str = "bfs", build_inv: bool = False
) -> list[Item] | tuple[list[Item], dict[Item, list[Item]]]:
    """List all that ``expand`` reaches, breadth or depth first; optionally with who reached each."""
    if mode not in ("bfs", "dfs"):
        raise ValueError(f"the mode is 'bfs' or 'dfs', got {mode!r}")
    steps = _search(start, expand, mode == "bfs")
    found = [item for item, _ in steps]
    return (found, _inverse(steps)) if build_inv else found


def _search(
    start: Iterable[Item], expand: Expander[Item], is_broad: bool
) -> list[tuple[Item, list[Item]]]:
    pending = collections.deque(start)
    found: dict[int, tuple[Item, list[Item]]] = {}
    while pending:
        item = pending.popleft() if is_broad else pending.pop()
        if id(item) not in found:
            found[id(item)] = item, (neighbours := list(expand(item) or ()))
            pending.extend(neighbours)
    return list(found.values())


def _inverse(steps: Iterable[tuple[Item, list[Item]]]) -> dict[Item, list[Item]]:
    reached_from: dict[Item, list[Item]] = {}
    for item, neighbours in steps:
        for neighbour in neighbours:
            reached_from.setdefault(neighbour, []).append(item)
    return reached_from


def walk(
    nodes: Iterable[Item], expand: Expander[Item], bfs: bool = True, return_children: bool = False
) -> Iterable[Item | tuple[Item, list[Item]]]:
    """Theano-PyMC's form of ``stack_search``."""
    return (step if return_children else step[0] for step in _search(nodes, expand, bfs))


def ancestors(
    variable_list: Iterable[Variable], blockers: Collection[Variable] | None = None
) -> list[Variable]:
    """List the variables and all they are computed from, beginning with the last of them."""
    return traversal.ancestors(list(variable_list)[::-1], blockers or ())


def inputs(
    variable_list: Iterable[Variable], blockers: Collection[Variable] | None = None
) -> list[Variable]:
    return [x for x in ancestors(variable_list, blockers) if x.owner is None]


def variables(i: Collection[Variable], o: Iterable[Variable]) -> list[Variable]:
    """Like ``ancestors``, with the other outputs of each node."""

    def neighbours(x: Variable) -> Sequence[Variable]:
        return [*x.owner.inputs, *x.owner.outputs][::-1] if x.owner and x not in i else []

    return [x for x, _ in _search(o, neighbours, is_broad=False)]


def orphans(i: Collection[Variable], o: Iterable[Variable]) -> list[Variable]:
    return [x for x in variables(i, o) if x.owner is None and x not in i]


def variables_and_orphans(
    i: Collection[Variable], o: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    return variables(i, o), orphans(i, o)


def ops(i: Collection[Variable], o: Iterable[Variable]) -> set[Apply]:
    return set(traversal.toposort(o, i))


def _sources(node: Apply, inputs: Collection[Variable]) -> list[Apply]:
    return [x.owner for x in node.inputs if x.owner and x not in inputs]


def list_of_nodes(inputs: Collection[Variable], outputs: Iterable[Variable]) -> list[Apply]:
    last = [y.owner for y in outputs if y.owner]
    return [node for node, _ in _search(last, lambda node: _sources(node, inputs), is_broad=True)]


def is_in_ancestors(l_node: Apply, f_node: Apply) -> bool:
    return f_node in traversal.toposort(l_node.outputs)


def general_toposort(outputs: Iterable[Item], deps: Expander[Item]) -> list[Item]:
    """List the outputs and all they depend on, each after its ``deps``."""
    steps = _search(outputs, deps, is_broad=False)
    readers, waiting = _inverse(steps), {item: len(needs) for item, needs in steps}
    order = [item for item, needs in steps if not needs]
    for item in order:
        for reader in readers.get(item, ()):
            waiting[reader] -= 1
            if not waiting[reader]:
                order.append(reader)
    if len(order) < len(steps):
        raise ValueError("the graph has a cycle")
    return order


def io_toposort(
    inputs: Collection[Variable],
    outputs: Sequence[Variable],
    orderings: Mapping[Apply, Sequence[Apply]] | None = None,
) -> list[Apply]:
    """List the nodes in running order; of a node's operands, the last is computed first."""
    stop = set(inputs)
    if orderings:
        return traversal.toposort(outputs, stop, after=orderings)
    order: dict[Apply, None] = {}
    stack = [y.owner for y in reversed(outputs) if y.owner and y not in stop]
    while stack:
        if missing := [node for node in _sources(stack[-1], stop) if node not in order]:
            stack += missing
        else:
            order[stack.pop()] = None
    return list(order)


def clone_get_equiv(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    copy_inputs: bool = True,
    copy_orphans: bool = True,
    memo: dict[Variable | Apply, Variable | Apply] | None = None,
) -> dict[Variable | Apply, Variable | Apply]:
    """Copy a graph, and return the twin of each variable and node. ``memo`` gives some already."""
    twins = {} if memo is None else memo
    for leaves, is_copied in ((inputs, copy_inputs), (orphans(inputs, outputs), copy_orphans)):
        for x in leaves:
            twins.setdefault(x, x.clone() if is_copied else x)
    for node in io_toposort(inputs, outputs):
        twins[node] = twin = node.clone_with_new_inputs([twins[x] for x in node.inputs])
        for old, new in zip(node.outputs, twin.outputs):
            twins.setdefault(old, new)
    return twins


def clone(
    i: Sequence[Variable],
    o: Sequence[Variable],
    copy_inputs: bool = True,
    copy_orphans: bool | None = None,
) -> tuple[list[Variable | Apply], list[Variable | Apply]]:
    twins = clone_get_equiv(
        i, o, copy_inputs, copy_inputs if copy_orphans is None else copy_orphans
    )
    return [twins[x] for x in i], [twins[y] for y in o]


def is_same_graph(
    var1: Variable, var2: Variable, givens: Mapping[Variable, Variable] | None = None
) -> bool:
    return same_graph(*substitute([var1, var2], dict(givens or {})))


def map_variables(
    replacer: Callable[[Variable], Variable],
    graphs: Iterable[Variable],
    additional_inputs: Sequence[Variable] = (),
) -> list[Variable]:
    """Rebuild the graphs with what ``replacer`` makes of each variable outside inner graphs."""
    outputs = list(graphs)
    new = {x: replacer(x) for x in inputs(outputs) if not isinstance(x, Constant)}
    for node in io_toposort([], outputs):
        operands = [new.get(x, x) for x in node.inputs]
        is_same = all(a is b for a, b in zip(operands, node.inputs))
        twin = node if is_same else node.clone_with_new_inputs(operands)
        new.update(zip(node.outputs, map(replacer, twin.outputs)))
    return [new.get(y, y) for y in outputs]
