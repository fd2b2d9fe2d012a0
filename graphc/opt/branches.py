"""Making ``ifelse`` lazy, by moving the work that only a branch needs into an inner graph.

Whatever two inner graphs both need is copied into each. If that holds another ``ifelse``, a chain
of them doubles the graph at each link, so such work is kept out of them wherever it can be.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from graphc import scalar
from graphc.control.demand import Arm, Demand, is_choice, sides
from graphc.control.inner import Branch, InnerGraph, InnerGraphOp
from graphc.graph import Constant, FunctionGraph, Variable
from graphc.graph.cloning import substitute
from graphc.graph.traversal import ancestors, toposort
from graphc.tensor import TensorType
from graphc.tensor.branching import IfElse

Stage = tuple[int, Variable | None]
"""How many times the condition changes on the way to a value, and the last one if it is only one."""


def _one_output_each(fgraph: FunctionGraph) -> None:
    for node in fgraph.toposort():
        if isinstance(node.op, IfElse) and node.nout > 1:
            for y in [y for y in node.outputs if y.clients]:
                fgraph.replace(y, IfElse(1)(*sides(y)))


def _shared_choices(demand: Demand) -> tuple[list[Variable], list[Arm]]:
    """Find the last choices that several arms need, though no run need take any of those arms."""
    sources = functools.cache(lambda condition: set(ancestors([condition])))
    found: dict[tuple[Arm, ...], list[Variable]] = {}
    for choice in reversed(demand.choices):
        if not demand.is_certain(choice) and isinstance(choice.type, TensorType):
            arms = demand.arms_needing(choice)
            arms = [arm for arm in arms if len(arms) > 1 and choice not in sources(arm[0])]
            if len(arms) > 1:
                found.setdefault(tuple(arms), []).append(choice)
    return next(((choices, list(arms)) for arms, choices in found.items()), ([], []))


def _compute_once(
    fgraph: FunctionGraph, demand: Demand, shared: Sequence[Variable], arms: Sequence[Arm]
) -> list[Variable]:
    """Give the arms the shared values from new choices, which compute them if any arm is taken."""
    taken = [(scalar.neq if outcome else scalar.eq)(condition, 0) for condition, outcome in arms]
    is_wanted = functools.reduce(scalar.or_, taken)
    once = {
        y: IfElse(1)(
            is_wanted,
            y,
            y.type.make_constant(np.zeros([n or 0 for n in y.type.shape], y.type.dtype)),
        )
        for y in shared
    }
    slots = [
        (choice.owner, 2 - outcome)
        for choice in filter(demand.is_certain, demand.choices)
        for condition, outcome in arms
        if choice.owner and sides(choice)[0] is condition
    ]
    certain = [x for x in fgraph.variables if demand.is_certain(x)]
    values = substitute([node.inputs[k] for node, k in slots], once, blockers=certain)
    for (node, position), value in zip(slots, values):
        if value is not node.inputs[position]:
            fgraph.change_input(node, position, value)
    return list(once.values())


def _stages(fgraph: FunctionGraph, demand: Demand) -> dict[Variable, Stage]:
    """Choices of one stage have no other choice, and no loop, between them, so they can be merged."""
    stages: dict[Variable, Stage] = {}
    for node in fgraph.toposort():
        earlier = {stages[x] for x in node.inputs if x in stages}
        level = max((level for level, _ in earlier), default=0)
        last = {condition for own, condition in earlier if own == level}
        if is_choice(node.outputs[0]) and demand.is_certain(node.outputs[0]):
            stages[node.out] = level + bool(last - {node.inputs[0]}), node.inputs[0]
        elif last:
            is_plain = len(last) == 1 and not isinstance(node.op, InnerGraphOp)
            stages.update(dict.fromkeys(node.outputs, (level, last.pop() if is_plain else None)))
    return stages


def _decided(choices: Sequence[Variable], outcome: bool, ready: set[Variable]) -> list[Variable]:
    """Return the choices as they are when their common condition has this outcome."""
    condition, new = sides(choices[0])[0], dict[Variable, Variable]()
    for node in toposort(choices, ready):
        operands = [new.get(x, x) for x in node.inputs]
        if isinstance(node.op, IfElse) and node.inputs[0] is condition:
            new[node.out] = operands[2 - outcome]
        elif operands != node.inputs:
            new.update(zip(node.outputs, node.clone_with_new_inputs(operands).outputs))
    return [new[y] for y in choices]


def _replace_by_branch(
    fgraph: FunctionGraph, choices: Sequence[Variable], ready: set[Variable]
) -> None:
    branches = [_decided(choices, outcome, ready) for outcome in (True, False)]
    captured = [x for x in ancestors(branches[0] + branches[1], ready) if x in ready]
    op = Branch(*[InnerGraph.cut_out(captured, outputs) for outputs in branches])
    results = op(sides(choices[0])[0], *captured, return_list=True)
    for old, new in reversed(list(zip(choices, results))):
        fgraph.replace(old, new)


def make_branches_lazy(fgraph: FunctionGraph) -> None:
    """Neighbouring choices with one condition become one node. Nested ones follow when it is compiled."""
    if not any(isinstance(node.op, IfElse) for node in fgraph.apply_nodes):
        return
    _one_output_each(fgraph)
    demand, added = Demand(fgraph.outputs), list[Variable]()
    while (found := _shared_choices(demand))[0]:
        added += _compute_once(fgraph, demand, *found)
        demand = Demand([*fgraph.outputs, *[y for y in added if y in fgraph.variables]])
    stages, groups = _stages(fgraph, demand), dict[Stage, list[Variable]]()
    for choice in filter(demand.is_certain, demand.choices):
        groups.setdefault(stages[choice], []).append(choice)
    certain = [x for x in fgraph.variables if demand.is_certain(x) and not isinstance(x, Constant)]
    for stage in sorted(groups, key=lambda stage: -stage[0]):
        _replace_by_branch(fgraph, groups[stage], {x for x in certain if stages.get(x) != stage})
