"""Giving a loop's body the rules before any of its work moves out of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from graphc.control.demand import Demand, is_choice, sides
from graphc.control.hoisting import can_refuse, if_any_step
from graphc.control.inner import InnerGraphOp
from graphc.control.loop import OpenScan, Scan
from graphc.graph import Apply, Constant, FunctionGraph, Variable
from graphc.graph.cloning import clone_graph, substitute
from graphc.graph.traversal import ancestors, toposort
from graphc.graph.variable import applies
from graphc.opt.log import RewriteLog
from graphc.tensor import Assert, CAReduce, DimShuffle, Elemwise, Gather, Rebroadcast, Subtensor
from graphc.tensor.creation.ranges import positions
from graphc.tensor.shaping.shapes import SIZE

Rewrite = Callable[[FunctionGraph, RewriteLog], None]

_CONTEXT_DEPTH = 6
"""So many ops before a loop are shown with its body, since a pattern may begin among them."""
_CHEAP_TO_REPEAT = (Assert, CAReduce, DimShuffle, Elemwise, Gather, Rebroadcast, Subtensor)


class _Context:
    """Copies of the work that leads up to a loop. ``originals`` says what each stands for."""

    def __init__(self) -> None:
        self.copies: dict[Variable, Variable] = {}
        self.originals: dict[Variable, Variable] = {}
        self.unguarded: set[Variable] = set()
        """Those whose originals must not be computed if the loop has no steps."""

    def copy(self, x: Variable, depth: int = 0, awaits_a_step: bool = False) -> Variable:
        if isinstance(x, Constant) or x in self.copies:
            return self.copies.get(x, x)
        node, is_near = x.owner, depth < _CONTEXT_DEPTH
        if is_near and is_choice(x) and getattr(x.tag, "awaits_a_step", False):
            self.copies[x] = self.copy(sides(x)[1], depth, True)
            if (twin := self.copies[x]) in self.unguarded:
                self.unguarded.remove(twin)
                self.originals[twin] = x
            return twin
        if (
            node
            and is_near
            and node.nout == 1
            and not (is_choice(x) or isinstance(node.op, InnerGraphOp))
        ):
            twin = node.clone_with_new_inputs(
                [self.copy(v, depth + 1, awaits_a_step) for v in node.inputs]
            ).out
        else:
            twin = x.type.make_variable(x.name)
        self.copies[x], self.originals[twin] = twin, x
        if awaits_a_step and node:
            self.unguarded.add(twin)
        return twin


def _too_risky(results: Sequence[Variable], copies: Collection[Variable]) -> set[Variable]:
    """Find the copies that can raise, that only a branch needs, and that are cheap to run there."""
    demand, risky = Demand(results), set[Variable]()
    for node in toposort(results):
        y = node.outputs[0]
        is_cheap = y in copies and isinstance(node.op, _CHEAP_TO_REPEAT)
        if is_cheap and not demand.is_certain(y) and (can_refuse(node) or risky & {*node.inputs}):
            risky.add(y)
    return risky


def _rewritten(node: Apply[Scan], rewrite: Rewrite, log: RewriteLog) -> list[Variable] | None:
    """Rewrite the body as one step of the unrolled loop would be. Work outside it stays outside."""
    loop, context, step = OpenScan.of(node.op, node.inputs), _Context(), SIZE.make_variable()
    elements = {x: context.copy(outer)[step] for x, outer in loop.sequences.items()}  # type: ignore[index]
    invariants = {x: context.copy(outer) for x, outer in loop.invariants.items()}
    results = substitute(loop.results(), elements | invariants)

    marked = [step, *loop.initial, *elements.values(), *context.originals]
    leaves = [x for x in marked if x.owner is None]
    _, copies = clone_graph(leaves, [*marked, *results])
    twins = dict(zip(marked, copies))
    body = FunctionGraph([twins[x] for x in leaves], copies[len(marked) :], clone=False)
    rewrite(body, log)
    found = _too_risky(body.outputs, {twins[x] for x in context.originals})
    risky = {x for x in context.originals if twins[x] in found}
    is_merged_away = any(twins[x] not in body.variables for x in invariants.values() if x in twins)
    if not (log.fired or risky or is_merged_away):
        return None

    new = OpenScan(loop.n_steps, keep=loop.keep, truncate_gradient=loop.truncate_gradient)
    new.sequences = {twins[elements[x]]: outer for x, outer in loop.sequences.items()}
    new.sequences[twins[step]] = positions(loop.n_steps)
    new.initial = {twins[x]: first for x, first in loop.initial.items()}
    new.invariants = {twins[x]: outer for x, outer in context.originals.items() if x not in risky}
    read = set(ancestors(body.outputs, [*new.sequences, *new.invariants]))
    exposed = [
        twins[x] for x in context.originals if x in context.unguarded - risky and twins[x] in read
    ]
    new.invariants.update(zip(exposed, if_any_step(loop, [new.invariants[x] for x in exposed])))
    new.set_results(body.outputs, len(loop.emitted))
    finals, stacks = new.build()
    return [*finals.values(), *stacks]


def rewrite_bodies(fgraph: FunctionGraph, rewrite: Rewrite, log: RewriteLog) -> None:
    """Rewrite each body together with what leads up to it, and then the bodies within it."""

    def throughout(body: FunctionGraph, inner: RewriteLog) -> None:
        rewrite(body, inner)
        rewrite_bodies(body, rewrite, inner)

    for node in [node for node in fgraph.toposort() if applies(node, Scan)]:
        inner = RewriteLog()
        if node in fgraph.apply_nodes and (outputs := _rewritten(node, throughout, inner)):
            pairs = [(old, new) for old, new in zip(node.outputs, outputs) if old.clients]
            log.check(", ".join(dict.fromkeys(name for name, _ in inner.fired)), fgraph, pairs)
            for old, new in pairs:
                fgraph.replace(old, new)
        log.absorb(inner)
