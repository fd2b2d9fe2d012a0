"""Computing a choice once where several branches may need it, and only if one of them does.

It would otherwise be copied into each of them, and a chain of such choices would double the graph
at each link. A gate is an ``ifelse`` between the choice and a blank that nothing then reads.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np

from graphc import scalar
from graphc.control.demand import Arm, Demand, is_choice
from graphc.graph import Apply, FunctionGraph, Variable
from graphc.graph.traversal import ancestors
from graphc.tensor import TensorType, constant
from graphc.tensor.flow.branching import IfElse

Path = tuple[Arm, ...]
"""The arms that lead to a use of a value, outermost first."""


def _fewest(paths: Iterable[Path]) -> list[Path]:
    """Join the two arms of a condition, and drop each path that goes on from another."""
    kept: dict[Path, None] = {}
    for path in paths:
        while path and (*path[:-1], (path[-1][0], not path[-1][1])) in kept:
            path = path[:-1]
        kept[path] = None
    return [path for path in kept if not any(path[:end] in kept for end in range(len(path)))]


class _Gates:
    def __init__(self, fgraph: FunctionGraph) -> None:
        self.fgraph = fgraph
        self.flags: dict[Path, Variable] = {}
        self.made: list[Variable] = []

    def is_taken(self, path: Path) -> Variable:
        """A condition is not evaluated unless the arms that lead to it are taken."""
        for end, (condition, outcome) in enumerate(path, 1):
            if path[:end] not in self.flags:
                flag = (scalar.neq if outcome else scalar.eq)(condition, 0)
                if end > 1:
                    flag = IfElse(1)(self.flags[path[: end - 1]], flag, constant(False))
                self.flags[path[:end]] = flag
        return self.flags[path]

    def gate(self, choice: Variable, paths: list[Path]) -> list[Path] | None:
        """Return the one path to the choice that is left, or ``None`` if it can have no gate."""
        is_wanted = functools.reduce(scalar.or_, map(self.is_taken, paths))
        if not isinstance(kind := choice.type, TensorType) or choice in ancestors([is_wanted]):
            return None
        blank = kind.make_constant(np.zeros([size or 0 for size in kind.shape], kind.dtype))
        self.made.append(gate := IfElse(1)(is_wanted, choice, blank))
        for reader, position in list(choice.clients):
            self.fgraph.change_input(reader, position, gate)
        return [((is_wanted, True),)]


def gate_shared_choices(fgraph: FunctionGraph) -> list[Variable]:
    """Return the gates and their flags, which are to run ahead of any branch that reads them."""
    demand, gates = Demand(fgraph.outputs), _Gates(fgraph)
    uses: dict[Apply, list[Path] | None] = {}
    for node in reversed(fgraph.toposort()):
        y, found = node.outputs[0], uses.get(node)
        paths: list[Path] | None = [()] if demand.is_certain(y) else found and _fewest(found)
        if is_choice(y) and paths and len(paths) > 1:
            paths = gates.gate(y, paths)
        for position, x in enumerate(node.inputs):
            if x.owner is None or demand.is_certain(x):
                continue
            arm: Path = ((node.inputs[0], position == 1),) if is_choice(y) and position else ()
            earlier = uses.setdefault(x.owner, [])
            if paths is None or earlier is None:
                uses[x.owner] = None
            else:
                earlier += [path + arm for path in paths]
    return [x for x in (*gates.made, *gates.flags.values()) if x in fgraph.variables]
