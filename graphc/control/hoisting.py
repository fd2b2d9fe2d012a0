"""Moving work that is the same at every step to before its loop."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from graphc import scalar
from graphc.control.demand import Demand
from graphc.control.loop import OpenScan
from graphc.control.sizes import inferred_sizes, own_sizes
from graphc.graph import Apply, Constant, SharedVariable, Variable
from graphc.graph.cloning import clone_graph, substitute
from graphc.graph.traversal import ancestors, graph_inputs, toposort
from graphc.tensor import (
    CAReduce,
    DimShuffle,
    Elemwise,
    Gather,
    Reshape,
    Subtensor,
    TensorType,
    as_tensor_variable,
    zeros,
)
from graphc.tensor.flow.branching import ifelse
from graphc.tensor.indexing.slicing import Slice
from graphc.tensor.known import uniform_value
from graphc.tensor.reductions.reduction import ArgExtremum
from graphc.tensor.reductions.softmax import Softmax
from graphc.tensor.shaping.shapes import ShapeAt, constant_size

_ARITHMETIC = (CAReduce, DimShuffle, Elemwise, Gather, Reshape, Subtensor)


def can_refuse(node: Apply) -> bool:
    """Say whether a node can raise on operands whose shapes fit each other."""
    if isinstance(node.op, Subtensor):
        return not all(isinstance(entry, Slice) for entry in node.op.pattern)
    if isinstance(node.op, (CAReduce, ArgExtremum)):
        return node.op.scalar_op.name in ("maximum", "minimum")  # of nothing
    return bool(node.op.fails_on_values(node))


def _cannot_raise(node: Apply) -> bool:
    if isinstance(node.op, Elemwise) and not can_refuse(node):
        patterns = [x.broadcastable for x in set(node.inputs)]
        return all(flags.count(False) <= 1 for flags in zip(*patterns))
    return isinstance(node.op, DimShuffle)


def _invariant_nodes(loop: OpenScan, pinned: Collection[Variable] = ()) -> list[Apply]:
    invariant, nodes = set(loop.invariants), []
    for node in toposort(loop.results(), loop.invariants):
        if node.outputs[0] not in pinned and all(
            x in invariant or isinstance(x, Constant) for x in node.inputs
        ):
            invariant.update(node.outputs)
            nodes.append(node)
    return nodes


def extreme_factors(loop: OpenScan) -> set[Variable]:
    """Find the invariant exponentials, sigmoids and softmaxes that a step takes a logarithm of.

    They stay in the body until the rules have seen them, as moving may put a guard in between.
    """
    invariant, found = set(_invariant_nodes(loop)), set[Variable]()
    wanted = set[Variable]()
    for node in reversed(toposort(loop.results(), loop.invariants)):
        op, is_wanted = getattr(node.op, "scalar_op", None), node.outputs[0] in wanted
        if is_wanted and (op in (scalar.exp, scalar.sigmoid) or isinstance(node.op, Softmax)):
            found.update(node.outputs if node in invariant else ())
        elif (is_wanted and isinstance(node.op, _ARITHMETIC)) or (
            op in (scalar.log, scalar.log1p) and node not in invariant
        ):
            wanted.update(node.inputs)
    return found


def _is_fill(x: Variable) -> bool:
    is_second = x.owner is not None and getattr(x.owner.op, "scalar_op", None) == scalar.second
    return is_second and uniform_value(x) is not None


def _movable(loop: OpenScan, pinned: Collection[Variable], speculates: bool) -> list[Variable]:
    """List the last invariant values on the way to the results that may be computed early."""
    demand, movable = Demand(loop.results(), loop.invariants), set(loop.invariants)
    for node in _invariant_nodes(loop, pinned):
        is_ready = all(x in movable or isinstance(x, Constant) for x in node.inputs)
        is_harmless = speculates and is_ready and _cannot_raise(node)
        movable.update(y for y in node.outputs if is_harmless or demand.is_certain(y))
    # A fill costs nothing where it is read, and adding to parts of zeros must be seen for that.
    movable -= {x for x in movable if x not in loop.invariants and _is_fill(x)}
    reached = ancestors(loop.results(), movable)
    return [x for x in reached if x in movable and x not in loop.invariants]


def _behind_views(x: Variable) -> Variable:
    while x.owner is not None and x.owner.op.view_map and x.owner.nout == 1:
        x = x.owner.inputs[0]
    return x


def _may_need_a_step(loop: OpenScan, work: Variable, known: Collection[Variable]) -> bool:
    """Say whether work can fail on data that may be empty when the loop is: what it scans, or an argument."""
    scanned = set(map(_behind_views, loop.sequences.values()))
    operands = [x for node in toposort([work], known) if can_refuse(node) for x in node.inputs]
    return any(
        x in scanned or (x.owner is None and not isinstance(x, (Constant, SharedVariable)))
        for x in map(_behind_views, ancestors(operands, known))
    )


def if_any_step(
    loop: OpenScan, work: Sequence[Variable], known: Collection[Variable] = ()
) -> list[Variable]:
    """Put zeros in place of values that are computed from ``known``, if the loop has no steps."""
    if not work:
        return []
    leaves = [*known, *graph_inputs(work, known)]
    sizes = inferred_sizes(work, {x: own_sizes(x) for x in leaves}, {x: x for x in leaves}, True)
    blanks = [zeros([size or 0 for size in sizes[y]], as_tensor_variable(y).dtype) for y in work]
    guarded = [y.type.filter_variable(blank) for y, blank in zip(work, blanks)]
    guarded = ifelse(loop.n_steps > 0, list(work), guarded)
    for y in guarded:
        y.tag.awaits_a_step = True
    return guarded


def hoist(loop: OpenScan, pinned: Collection[Variable] = (), speculates: bool = False) -> bool:
    """Make invariants of the body's invariant work, and say whether there was any.

    Work that an ``ifelse`` guards stays, unless it cannot raise and the caller ``speculates``.
    """
    movable = _movable(loop, pinned, speculates)
    # A size costs nothing in the body's plan, and is of use there.
    moved = [x for x in movable if not (x.owner and isinstance(x.owner.op, ShapeAt))]
    if not moved:
        return False
    known, work = list(loop.invariants.values()), moved
    if known != list(loop.invariants) or not known:
        inputs, copies = clone_graph(list(loop.invariants), moved)
        work = substitute(copies, dict(zip(inputs, known)))
    outer = dict(zip(moved, work))
    if not constant_size(loop.n_steps):
        risky = [
            x
            for x in moved
            if isinstance(x.type, TensorType) and _may_need_a_step(loop, outer[x], known)
        ]
        outer.update(zip(risky, if_any_step(loop, [outer[x] for x in risky], known)))
    loop.invariants.update(outer)
    return True
