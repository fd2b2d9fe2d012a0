"""What the stabilising rules make of a graph, found without changing it.

Derivatives are taken of these forms. Rewriting the derivative of a naive form comes too late, as
its parts have by then been spread over the graph.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Hashable, Sequence
from typing import TypeGuard

from graphc.control import OpFromGraph
from graphc.control.checkpointing import Checkpoint
from graphc.control.loop import OpenScan, Scan
from graphc.gradient.route import LINK, link
from graphc.graph import Apply, Constant, Variable
from graphc.graph.traversal import ancestors, toposort
from graphc.opt import rules  # noqa: F401  (importing them registers them)
from graphc.opt.engine import conform
from graphc.opt.extended_range import Analysis
from graphc.opt.log_domain import working_dtype
from graphc.opt.rule import Rule, keys_of, select
from graphc.scalar.dtypes import float_dtypes
from graphc.tensor import Subtensor, TensorType, TensorVariable
from graphc.tensor.flow.branching import IfElse
from graphc.tensor.shaping.shapes import SIZE

_MOST_ROUNDS = 8


@functools.cache
def _rules_by_key() -> dict[object, list[Rule]]:
    """A user's rules are left out, as they may expect the graph of a function."""
    found: dict[object, list[Rule]] = {}
    for rule in select("stabilize", {"fast_run"}, set()):
        for key in rule.keys() if rule.is_built_in else ():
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


def _restored(views: Sequence[Variable], originals: dict[Variable, Variable]) -> list[Variable]:
    """Rebuild stable forms on the variables of the graph itself."""
    made: dict[Variable, Variable] = {}
    for node in toposort(views, originals.keys()):
        inputs = [made.get(x, originals.get(x, x)) for x in node.inputs]
        made.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs))
    return [made.get(view, originals.get(view, view)) for view in views]


def _is_transparent(op: object) -> TypeGuard[OpFromGraph]:
    """Say whether an op is an ``OpFromGraph`` whose derivatives are those of its graph."""
    return isinstance(op, OpFromGraph) and not (
        op.has_own_gradient() or op.has_own_tangents() or op.links or isinstance(op, Checkpoint)
    )


def unpacked(nodes: Sequence[Apply]) -> list[Apply]:
    """Put the nodes of each ``OpFromGraph`` in its place, with links to its outputs."""
    steps, pending = [], list(reversed(nodes))
    while pending:
        node = pending.pop()
        if _is_transparent(node.op):
            results = node.op.graph.applied(node.inputs)
            inner = [*toposort(results, node.inputs), *map(link, results, node.outputs)]
            pending += reversed(inner)
        else:
            steps.append(node)
    return steps


def _stable_body(results: Sequence[Variable], given: dict[Variable, Variable]) -> list[Variable]:
    """Rebuild a loop's body on other inputs, with each value in its stable form."""
    made = dict(given)
    for node in unpacked(toposort(results)):
        inputs = [made.get(x, x) for x in node.inputs]
        if node.op is LINK:
            outputs = inputs
        elif isinstance(node.op, Scan) and (stable := _stable_loop(node.op, inputs)):
            outputs = stable
        else:
            outputs = list(map(_stabilized, node.clone_with_new_inputs(inputs).outputs))
        made.update(zip(node.outputs, outputs))
    return [made.get(y, y) for y in results]


def _holds_exponential(x: TensorVariable) -> bool:
    is_float = isinstance(x.type, TensorType) and x.dtype in float_dtypes
    return is_float and Analysis(working_dtype(x)).of(x).error is not None


def _stable_loop(op: Scan, inputs: Sequence[Variable]) -> list[Variable] | None:
    """A form may begin before a loop and end in its step. If so, return the loop that takes it.

    The body sees a sequence's element as an index into it. Whatever a form indexes so becomes a
    sequence, and whatever else it reads from before the loop an invariant.
    """
    loop, step = OpenScan.of(op, inputs), SIZE.make_variable()
    scanned = {x: outer[step] for x, outer in loop.sequences.items() if _holds_exponential(outer)}
    fixed = {x: outer for x, outer in loop.invariants.items() if _holds_exponential(outer)}
    if not scanned and not fixed:
        return None
    first_new = next(Variable.births)
    results = _stable_body(loop.results(), scanned | fixed)
    own = {*loop.sequences, *loop.initial, *loop.invariants}

    def read_from_outside(stops: Collection[Variable]) -> list[Variable]:
        older = {x for x in ancestors(results, stops) if x.birth < first_new}
        found = ancestors(results, {*older, *stops})
        return [x for x in found if x in older and x not in own and not isinstance(x, Constant)]

    if (shown := {*scanned.values(), *fixed.values()}).issuperset(read_from_outside(shown)):
        return None
    picks = [node for node in toposort(results, shown) if any(x is step for x in node.inputs)]
    picks += [element.owner for element in scanned.values()]
    elements = {node.out: node.inputs[0] for node in picks}
    loop.invariants |= {x: x for x in read_from_outside(elements) if x not in elements}
    loop.sequences |= elements
    loop.set_results(results, len(loop.emitted))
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
    originals: dict[Variable, Variable]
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
        if node.op is LINK:
            seen = inputs
        elif isinstance(node.op, (IfElse, Scan)) or node.nout > 1:
            seen = [y.type.make_variable() for y in node.outputs]
            if isinstance(node.op, Scan) and (stable := _stable_loop(node.op, inputs)):
                forms.update(zip(node.outputs, _restored(stable, originals)))
        else:
            y, key = node.out, (node.op, *map(_identity, inputs))
            if key not in merged or y in opaque:
                is_same = all(map(operator.is_, inputs, node.inputs))
                twin = y if is_same else node.clone_with_new_inputs(inputs).out
                seen = [_stabilized(twin)]
                forms.update({} if seen[0] is twin else {y: _restored(seen, originals)[0]})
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
