"""Batching ``ifelse``. No example ever runs through a branch that it does not take."""

from __future__ import annotations

from collections.abc import Collection

from graphc import scalar
from graphc.batching.batcher import GRAPH_RULES, Batcher, Tensors
from graphc.graph import Apply
from graphc.graph.traversal import toposort
from graphc.tensor import CAReduce, DimShuffle, Elemwise, TensorVariable, cast, shape_padright
from graphc.tensor.creation.ranges import positions
from graphc.tensor.flow.branching import IfElse, ifelse


def choose(mask: TensorVariable, a: TensorVariable, b: TensorVariable) -> TensorVariable:
    """For each example, take ``a`` if its flag is set, and else ``b``."""
    return scalar.switch(shape_padright(mask, a.ndim - 1), a, b)


def is_harmless(outputs: Tensors, inputs: Collection[TensorVariable]) -> bool:
    """Say whether a graph cannot raise, and a ``switch`` after it keeps nan out of its gradient."""
    return all(
        isinstance(node.op, (DimShuffle, Elemwise)) and not node.op.fails_on_values(node)
        for node in toposort(outputs, inputs)
    )


def among(batcher: Batcher, mask: TensorVariable, inputs: Tensors, outputs: Tensors) -> Batcher:
    """Batch a graph for the flagged examples. Each of the others repeats one of those."""
    given = {x: batcher.twin(x) for x in inputs}
    if not is_harmless(outputs, inputs):
        own = positions(batcher.size)
        donor = CAReduce(scalar.maximum, [0], "int64", "int64", allow_empty=True)(own * mask)
        picks = scalar.switch(mask, own, donor)
        given |= {x: given[x][picks] for x in inputs if batcher.varies(x)}
    inner = Batcher(given, batcher.size)
    inner.visit(outputs)
    return inner


def batch_choice(batcher: Batcher, node: Apply) -> None:
    condition, *values = node.inputs
    arms = values[: node.nout], values[node.nout :]
    if not batcher.varies(condition):
        varies = [batcher.varies(a) or batcher.varies(b) for a, b in zip(*arms)] * 2
        twins = [batcher.spread(x) if own else batcher.twin(x) for x, own in zip(values, varies)]
        batcher.record(node.outputs, node.op(batcher.twin(condition), *twins, return_list=True))
        return
    mask, inputs = cast(batcher.twin(condition), "bool"), batcher.before_branches(values)
    sides = [among(batcher, flags, inputs, arm) for flags, arm in zip((mask, ~mask), arms)]
    if any(x in side.ragged for side, arm in zip(sides, arms) for x in arm):
        for waiting in toposort(values, batcher.twins.keys()):
            batcher.ragged.update({y: set(range(y.type.ndim)) for y in waiting.outputs})
        batcher.defer(node)
        return
    if_true, if_false = ([side.spread(x) for x in arm] for side, arm in zip(sides, arms))
    mixed = [choose(mask, a, b) for a, b in zip(if_true, if_false)]
    if not is_harmless(values, inputs):
        mixed = ifelse(mask.all(), if_true, ifelse(mask.any(), mixed, if_false))
    batcher.record(node.outputs, mixed)


GRAPH_RULES[IfElse] = batch_choice
