"""Making ``ifelse`` lazy, by moving the work that only a branch needs into an inner graph."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.control.demand import Demand, is_choice, sides
from graphc.control.inner import Conditional, InnerGraph, InnerGraphOp
from graphc.graph import Constant, FunctionGraph, Variable
from graphc.graph.traversal import ancestors, toposort
from graphc.opt.gates import gate_shared_choices
from graphc.tensor.flow.branching import IfElse

Stage = tuple[int, Variable | None]
"""How many times the condition changes on the way to a value, and the last one if it is only one."""


def _one_output_each(fgraph: FunctionGraph) -> None:
    for node in fgraph.toposort():
        if isinstance(node.op, IfElse) and node.nout > 1:
            for y in [y for y in node.outputs if y.clients]:
                fgraph.replace(y, IfElse(1)(*sides(y)))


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
    op = Conditional(*[InnerGraph.cut_out(captured, outputs) for outputs in branches])
    results = op(sides(choices[0])[0], *captured, return_list=True)
    for old, new in reversed(list(zip(choices, results))):
        fgraph.replace(old, new)


def make_branches_lazy(fgraph: FunctionGraph) -> None:
    """Neighbouring choices with one condition become one node. Nested ones follow when it is compiled."""
    if not any(isinstance(node.op, IfElse) for node in fgraph.apply_nodes):
        return
    _one_output_each(fgraph)
    demand = Demand([*fgraph.outputs, *gate_shared_choices(fgraph)])
    stages, groups = _stages(fgraph, demand), dict[Stage, list[Variable]]()
    for choice in filter(demand.is_certain, demand.choices):
        groups.setdefault(stages[choice], []).append(choice)
    certain = [x for x in fgraph.variables if demand.is_certain(x) and not isinstance(x, Constant)]
    for stage in sorted(groups, key=lambda stage: -stage[0]):
        _replace_by_branch(fgraph, groups[stage], {x for x in certain if stages.get(x) != stage})
