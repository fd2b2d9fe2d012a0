"""What the stabilising rules make of a graph, found without changing it.

Derivatives are taken of these forms. Rewriting the derivative of a naive form comes too late, as
its parts have by then been spread over the graph.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Sequence

from graphc import scalar
from graphc.control.loop import OpenScan, Scan
from graphc.graph import Apply, Constant, Variable
from graphc.graph.traversal import toposort
from graphc.opt import rules  # noqa: F401  (importing them registers them)
from graphc.opt.engine import conform
from graphc.opt.rule import Rule, keys_of, select
from graphc.tensor import DimShuffle, Elemwise, Subtensor
from graphc.tensor.flow.branching import IfElse
from graphc.tensor.reductions.softmax import Softmax

_MOST_ROUNDS = 8
_REACH = 3
_EXPONENTIALS = scalar.exp, scalar.sigmoid, scalar.erfc


@functools.cache
def _rules_by_key() -> dict[object, list[Rule]]:
    """A user's rules are left out, as they may expect the graph of a function."""
    found: dict[object, list[Rule]] = {}
    for rule in select("stabilize", {"fast_run"}, set()):
        for key in rule.keys() if rule.function.__module__.startswith("graphc.") else ():
            found.setdefault(key, []).append(rule)
    return found


def _stabilized(y: Variable) -> Variable:
    for _ in range(_MOST_ROUNDS):
        if (node := y.owner) is None or node.nout > 1:
            break
        keys = keys_of(node.op)
        proposals = (rule.propose(node) for key in keys for rule in _rules_by_key().get(key, ()))
        if (better := next((x for x in proposals if x is not None), None)) is None:
            break
        y = conform(y, better)
    return y


def _identity(x: Variable) -> Hashable:
    return x.signature() if isinstance(x, Constant) and getattr(x.data, "size", 0) == 1 else x


def _restored(view: Variable, originals: dict[Variable, Variable]) -> Variable:
    """Rebuild a stable form on the variables of the graph itself."""
    made: dict[Variable, Variable] = {}
    for node in toposort([view], originals.keys()):
        inputs = [made.get(x, originals.get(x, x)) for x in node.inputs]
        made.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs))
    return made.get(view, originals.get(view, view))


def _holds_exponential(x: Variable, opaque: Collection[Variable], depth: int) -> bool:
    """Say whether a value is an exponential, or a few cheap ops after one."""
    op = None if x.owner is None or x in opaque or not depth else x.owner.op
    if isinstance(op, Softmax) or (isinstance(op, Elemwise) and op.scalar_op in _EXPONENTIALS):
        return True
    is_cheap = isinstance(op, (DimShuffle, Elemwise))
    operands = x.owner.inputs if x.owner and is_cheap and x.owner.nout == 1 else ()
    return any(_holds_exponential(operand, opaque, depth - 1) for operand in operands)


def _stable_loop(node: Apply, opaque: Collection[Variable]) -> list[Variable] | None:
    """A form may begin before a loop. If so, return the loop with that beginning in its body."""
    loop = OpenScan.of(node.op, node.inputs)

    def inside(x: Variable) -> Variable:
        if x.owner is not None and _holds_exponential(x, opaque, _REACH):
            return x.owner.clone_with_new_inputs(list(map(inside, x.owner.inputs))).out
        if isinstance(x, Constant):
            return x
        loop.invariants[inner := x.type.make_variable()] = x
        return inner

    def count() -> int:
        inputs = [*loop.sequences, *loop.initial, *loop.invariants]
        return len(stable_forms(toposort(loop.results()), inputs, ()))

    moved = [x for x, outer in loop.invariants.items() if _holds_exponential(outer, opaque, _REACH)]
    if not moved:
        return None
    before = count()
    loop.replace({x: inside(loop.invariants[x]) for x in moved})
    if count() <= before:
        return None
    finals, stacks = loop.build()
    return [*finals.values(), *stacks]


def stable_forms(
    nodes: Sequence[Apply], wrt: Collection[Variable], blockers: Collection[Variable]
) -> dict[Variable, Variable]:
    """Map the variables that depend on ``wrt`` and have a stabler form to that form.

    The rules see a view of each variable, in which the earlier ones are stable already. No form
    reaches behind one of ``wrt`` or ``blockers``, where a derivative has to pass or to stop.
    """
    reached, opaque = set(wrt), {*wrt, *blockers}
    originals = {x: x for node in nodes for x in (*node.inputs, *node.outputs)}
    views = {x: x.type.make_variable() for x in opaque if x.owner is not None}
    originals.update({view: x for x, view in views.items()})
    forms: dict[Variable, Variable] = {}
    merged: dict[tuple[Hashable, ...], Variable] = {}
    for node in nodes:
        if reached.isdisjoint(node.inputs):
            continue
        reached.update(node.outputs)
        inputs = [views.get(x, x) for x in node.inputs]
        if isinstance(node.op, (IfElse, Scan)) or node.nout > 1:
            seen = [y.type.make_variable() for y in node.outputs]
            if isinstance(node.op, Scan):
                forms.update(zip(node.outputs, _stable_loop(node, opaque) or ()))
        else:
            y, key = node.out, (node.op, *map(_identity, inputs))
            if key not in merged or y in opaque:
                twin = y if inputs == node.inputs else node.clone_with_new_inputs(inputs).out
                seen = [_stabilized(twin)]
                forms.update({} if seen[0] is twin else {y: _restored(seen[0], originals)})
                merged.update({} if y in opaque else {key: y})
            else:
                # Equal slices share one array of zeros in the gradient, and others one form.
                seen = [views[first := merged[key]]]
                forms.update({y: first} if first in forms or isinstance(node.op, Subtensor) else {})
        for y, view in zip(node.outputs, seen):
            if y not in opaque:
                views[y] = view
                originals.setdefault(view, y)
    return forms
