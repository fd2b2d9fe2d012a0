"""Optimizing a graph for a backend, and making it runnable there."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphc.backends.device import DeviceArray
from graphc.backends.lower.partition import Partition
from graphc.backends.numpy.reference import NodeRunner, Reference
from graphc.compile.backend import Backend, choose_backend
from graphc.compile.executor import Context, Executor, perform_quietly
from graphc.compile.mode import Mode
from graphc.compile.profiling import Profile
from graphc.compile.programs import Programs, Runner
from graphc.control.blocks import ScanInBlocks, Stretch, run_in_stretches
from graphc.control.inner import InnerGraph, InnerGraphOp
from graphc.control.loop import Scan
from graphc.graph import Apply, FunctionGraph
from graphc.graph.trace import add_node_context
from graphc.graph.variable import applies
from graphc.opt.log import RewriteLog
from graphc.opt.pipeline import optimize
from graphc.opt.placement import holds_values, place
from graphc.opt.target import Target


@dataclass
class Linked:
    """An optimized graph, and what runs it: an ``executor`` of programs, or else the ``reference``."""

    fgraph: FunctionGraph
    log: RewriteLog
    target: Target
    backend: Backend
    executor: Executor | None = None
    reference: Runner | None = None
    inner: dict[Apply, list[Linked]] = field(default_factory=dict)

    @property
    def run(self) -> Runner:
        """The function from the graph's input values to its output values."""
        run = self.executor.run if self.executor else self.reference
        assert run is not None
        return run

    @property
    def programs(self) -> list[Programs]:
        return list(self.executor.programs.values()) if self.executor else []

    def with_inner(self) -> list[Linked]:
        """List this graph, and all that lie within its nodes."""
        graphs = [self]
        for linked in graphs:
            graphs += [inner for group in linked.inner.values() for inner in group]
        return graphs


def link(
    fgraph: FunctionGraph,
    mode: Mode,
    request: str,
    profile: Profile | None = None,
    log: RewriteLog | None = None,
    backend: Backend | None = None,
) -> Linked:
    """Optimize the graph in place, for the device that a value of ``config.device`` requests."""
    needs_device = bool(fgraph.resident or fgraph.arriving)
    needs_device |= any(x.type.device != "host" for x in fgraph.inputs)
    backend = backend or choose_backend(mode, request, needs_device)
    target, moves = backend.target, backend.moves
    linked = Linked(fgraph, log or mode.new_log(), target, backend)
    optimize(
        fgraph,
        mode.include | {"gpu"} if moves else mode.include - {"gpu"},
        mode.exclude,
        target,
        linked.log,
    )

    runners: dict[Apply, NodeRunner] = {}
    for node in fgraph.toposort():
        if applies(node, InnerGraphOp):
            linked.inner[node], runners[node] = _link_inner(node, mode, request, backend, profile)
    if backend.devices and (mode.uses_kernels or moves):
        partitions = {
            node: [inner.executor.context.partition for inner in graphs if inner.executor]
            for node, graphs in linked.inner.items()
            if all(inner.executor for inner in graphs)
        }
        for node in [x for x in partitions if applies(x, Scan) and x.op.has_open_length]:
            stretch = _stretch(node, linked.inner[node][0], mode, request, profile)
            linked.inner[node].append(stretch)
            runners[node] = functools.partial(run_in_stretches, stretch.run)
        context = Context(Partition(fgraph, partitions), backend.devices, runners, profile)
        linked.executor = Executor.of_graph(context)
    else:
        run_node = mode.watch(lambda n, values: runners.get(n, perform_quietly)(n, values), linked)
        reference = Reference(fgraph, profile.timed(run_node) if profile else run_node)
        linked.reference = mode.checked_program(reference, linked)
    return linked


def _inner_graph(op: InnerGraphOp, graph: InnerGraph) -> FunctionGraph:
    op.set_ownership(fgraph := FunctionGraph(graph.inputs, graph.outputs))
    return fgraph


def _on_device(node: Apply[InnerGraphOp], graph: InnerGraph) -> FunctionGraph:
    """Place a graph's inputs and outputs as the node's are. A loop's condition may be anywhere."""
    fgraph = _inner_graph(node.op, graph)
    given = node.inputs[node.nin - len(fgraph.inputs) :]
    fgraph.arriving = {position for position, x in enumerate(given) if x.type.device != "host"}
    last = len(fgraph.outputs) - 1
    fgraph.unplaced = {last} if getattr(node.op, "stops", False) else set()
    fgraph.resident = set(range(last + 1)) - fgraph.unplaced
    return fgraph


def _link_inner(
    node: Apply[InnerGraphOp], mode: Mode, request: str, backend: Backend, profile: Profile | None
) -> tuple[list[Linked], NodeRunner]:
    """Return a node's graphs, and what runs it if it does not become a step of a program."""

    @functools.cache
    def on_host() -> list[Linked]:
        """A loop that the device cannot hold must not go there for a part of each step."""
        is_loop = isinstance(node.op, (Scan, ScanInBlocks))
        stays = not backend.moves or (is_loop and not holds_values(node, backend.target))
        own = replace(backend, moves=False) if stays else None
        graphs = [_inner_graph(node.op, graph) for graph in node.op.graphs]
        return [link(fgraph, mode, request, profile, backend=own) for fgraph in graphs]

    def through_host(node: Apply, values: Sequence[object]) -> Sequence[object]:
        arrays = [x.to_host() if isinstance(x, DeviceArray) else x for x in values]
        results = _run_inner([inner.run for inner in on_host()], node, arrays)
        assert backend.accelerator is not None
        return [DeviceArray.from_host(backend.accelerator, np.asarray(y)) for y in results]

    if node.outputs[0].type.device == "host":
        return on_host(), functools.partial(_run_inner, [inner.run for inner in on_host()])
    graphs = [_on_device(node, graph) for graph in node.op.graphs]
    return [link(x, mode, request, profile, backend=backend) for x in graphs], through_host


def _stretch(
    node: Apply[Scan], body: Linked, mode: Mode, request: str, profile: Profile | None
) -> Linked:
    """Link a part of a loop that stops, around the body that is linked already.

    Its values stay on a device for as long as it lasts, which takes another body.
    """
    inputs = [x.type.make_variable() for x in node.inputs]
    part = Stretch.of(node.op).make_node(*inputs)
    for old, new in zip(node.outputs, part.outputs):
        vars(new.tag).update(vars(old.tag))
    fgraph = FunctionGraph(inputs, part.outputs, clone=False)
    runner: NodeRunner = functools.partial(_run_inner, [body.run])
    if body.backend.moves:
        place(fgraph, body.target)
        if part.outputs[0].type.device != "host":
            (body,), runner = _link_inner(part, mode, request, body.backend, profile)
    assert body.executor is not None
    partition = Partition(fgraph, {part: [body.executor.context.partition]})
    executor = Executor.of_graph(
        Context(partition, body.executor.context.devices, {part: runner}, profile)
    )
    return Linked(fgraph, RewriteLog(), body.target, body.backend, executor)


def _run_inner(graphs: Sequence[Runner], node: Apply, values: Sequence[object]) -> Sequence[object]:
    assert isinstance(node.op, InnerGraphOp)
    try:
        return node.op.run(graphs, node, values)
    except Exception as error:
        add_node_context(error, node, values)
        raise
