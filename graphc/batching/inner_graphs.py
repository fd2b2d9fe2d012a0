"""Batching the ops that hold a graph: a batch of loops is one loop over batches."""

from __future__ import annotations

import dataclasses

from graphc import scalar
from graphc.batching.batcher import GRAPH_RULES, Batcher, Tensors
from graphc.batching.branches import among, choose
from graphc.control import OpFromGraph
from graphc.control.checkpointing import Checkpoint, checkpointed
from graphc.control.loop import OpenScan, Scan
from graphc.graph import Apply, Variable
from graphc.graph.markers import is_disconnected
from graphc.tensor import Subtensor, TensorType, TensorVariable, swapaxes, unbroadcast, zeros
from graphc.tensor.creation.ranges import positions
from graphc.tensor.shaping.shapes import ShapeAt, size_at


def batch_of(x: TensorVariable) -> TensorVariable:
    """Make a variable for a batch of values like ``x``."""
    return TensorType(x.dtype, shape=(None, *x.type.shape)).make_variable(x.name)


def _step_batcher(inputs: Tensors, varying: set[TensorVariable]) -> Batcher:
    given = {x: batch_of(x) if x in varying else x for x in inputs}
    return Batcher(given, size_at(next(given[x] for x in inputs if x in varying), 0))


def _around(batcher: Batcher, loop: OpenScan, step: Batcher) -> OpenScan:
    """Return a loop with the batched operands, and as yet no results."""

    def operands(part: dict[Variable, TensorVariable]) -> dict[TensorVariable, TensorVariable]:
        return {
            step.twin(x): batcher.spread(outer) if step.varies(x) else batcher.twin(outer)  # type: ignore[arg-type]
            for x, outer in part.items()
        }

    sequences = {
        x: outer if x in loop.sequences else swapaxes(outer, 0, 1)
        for x, outer in operands(loop.sequences).items()
    }
    return dataclasses.replace(
        loop,
        n_steps=batcher.twin(loop.n_steps),
        sequences=sequences,
        initial=operands(loop.initial),
        invariants=operands(loop.invariants),
    )


def batch_loop(batcher: Batcher, node: Apply[Scan]) -> None:
    loop, inputs = OpenScan.of(node.op, node.inputs), node.op.body.inputs
    if batcher.varies(loop.n_steps):
        batcher.defer(node)
        return
    varying = {x for x, outer in zip(inputs, node.inputs[1:]) if batcher.varies(outer)}
    while True:
        step = _step_batcher(inputs, varying)
        step(loop.results())
        reached = {x for x, y in loop.following.items() if step.varies(y)}
        if reached <= varying:
            break
        varying |= reached
    if loop.condition is not None and step.varies(loop.condition):
        _until_all_stop(batcher, node, _step_batcher(inputs, varying | {*loop.initial}))
        return
    new = _around(batcher, loop, step)
    following = [
        step.spread(y) if x in varying else step.twin(y) for x, y in loop.following.items()
    ]
    new.set_results([*following, *step(loop.results()[len(following) :])], len(loop.emitted))
    finals, stacks = new.build()
    stacks = [swapaxes(s, 0, 1) if step.varies(y) else s for y, s in zip(loop.emitted, stacks)]
    batcher.record(node.outputs, [*finals.values(), *stacks])


def _until_all_stop(batcher: Batcher, node: Apply[Scan], step: Batcher) -> None:
    """Each example keeps the states at which it stopped. Its stacks have a length of their own."""
    loop = OpenScan.of(node.op, node.inputs)
    new = _around(batcher, loop, step)
    running, count = TensorType("bool", [False])(), TensorType("int64", [False])()
    active = among(step, running, node.op.body.inputs, loop.results())
    active(loop.results())
    new.following = {
        step.twin(x): choose(running, active.spread(y), step.twin(x))
        for x, y in loop.following.items()
    }
    goes_on = running & scalar.eq(active.spread(loop.condition), 0)
    none = unbroadcast(zeros([batcher.size], "int64"), 0)
    new.initial |= {running: scalar.eq(none, 0), count: none}
    new.following |= {running: goes_on, count: count + running}
    new.emitted, new.condition = [active.spread(y) for y in loop.emitted], ~goes_on.any()
    finals, stacks = new.build()
    batcher.record(node.outputs[: len(loop.initial)], [finals[step.twin(x)] for x in loop.initial])
    last_states = {y: finals[step.twin(x)] for x, y in loop.following.items()}
    for output, y, stack in zip(node.outputs[len(loop.initial) :], loop.emitted, stacks):
        last = stack[finals[count] - 1, positions(batcher.size)]
        batcher.ragged[output] = {0}
        batcher.shortcuts[Subtensor((-1,)), output] = last_states.get(y, last)
        batcher.shortcuts[ShapeAt(0), output] = finals[count]


def batch_packed_graph(batcher: Batcher, node: Apply[OpFromGraph]) -> None:
    if node.op.has_own_gradient():
        batcher.record(node.outputs, _with_own_gradient(batcher, node))
        return
    inner = Batcher(dict(zip(node.op.graph.inputs, map(batcher.twin, node.inputs))), batcher.size)
    batcher.record(node.outputs, inner(node.op.graph.outputs))


def batch_checkpoint(batcher: Batcher, node: Apply[Checkpoint]) -> None:
    twins, graph = [*map(batcher.twin, node.inputs)], node.op.graph
    first_new = next(Variable.births)
    results = Batcher(dict(zip(graph.inputs, twins)), batcher.size)(graph.outputs)
    batcher.record(node.outputs, checkpointed(results, first_new))


def _with_own_gradient(batcher: Batcher, node: Apply[OpFromGraph]) -> Tensors:
    """Every operand is spread, so that each example's gradient is computed before they add up."""
    op, graph = node.op, node.op.graph

    def for_each(function_of: Tensors, given: Tensors, results: Tensors) -> list[TensorVariable]:
        inner = Batcher(dict(zip(function_of, given)), size_at(given[0], 0))
        tensors = [y for y in results if isinstance(y.type, TensorType)]
        inner(tensors)
        return [inner.spread(y) if y in tensors else y for y in results]

    def gradient(inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> list[TensorVariable]:
        results = [y.type.make_variable() for y in graph.outputs]
        seeds = [g if is_disconnected(g) else y.clone() for y, g in zip(results, output_grads)]
        terms = op.L_op(graph.inputs, results, seeds)
        return for_each(
            [*graph.inputs, *results, *seeds], [*inputs, *outputs, *output_grads], terms
        )

    inputs = [batch_of(x) for x in graph.inputs]
    outputs = for_each(graph.inputs, inputs, graph.outputs)
    packed = OpFromGraph(inputs, outputs, lop_overrides=gradient, name=op.name)
    return packed(*map(batcher.spread, node.inputs), return_list=True)


GRAPH_RULES.update(
    {Scan: batch_loop, Checkpoint: batch_checkpoint, OpFromGraph: batch_packed_graph}
)
