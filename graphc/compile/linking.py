"""Optimizing a graph for a backend, and making it runnable there."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from graphc.backends.lower import support
from graphc.backends.lower.partition import Partition
from graphc.backends.machine import Machine
from graphc.backends.numpy.reference import NodeRunner, Reference
from graphc.backends.opencl import discovery
from graphc.compile.backend import Backend
from graphc.compile.executor import Context, Executor, perform_quietly
from graphc.compile.mode import Mode
from graphc.compile.profiling import Profile
from graphc.compile.programs import Programs, Runner
from graphc.control.inner import InnerGraph, InnerGraphOp
from graphc.errors import DeviceWarning
from graphc.graph import Apply, FunctionGraph
from graphc.graph.trace import add_node_context
from graphc.opt.log import RewriteLog
from graphc.opt.pipeline import optimize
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


@functools.cache
def _warn_of_doubles(device: str) -> None:
    message = (
        f"{device} has no double precision, so float64 work runs on the host; set floatX=float32"
    )
    warnings.warn(message, DeviceWarning, stacklevel=2)


def _target(info: discovery.DeviceInfo, argument_bytes: int = Machine.argument_bytes) -> Target:
    def has_kernel(node: Apply) -> bool:
        found = support.has_kernel(node, info.fp64)
        if not found and not info.fp64 and support.has_kernel(node, True):
            _warn_of_doubles(str(info))
        return found

    # An operand takes a pointer and an offset, twice over if it is complex.
    return Target(True, has_kernel, support.host_inputs, min((argument_bytes - 32) // 32, 40))


def _choose_backend(mode: Mode, request: str, needs_device: bool) -> tuple[Backend, Target, bool]:
    """Return the backend, what the optimizer may know of it, and whether values move to it."""
    asked = needs_device or "gpu" in mode.include
    if not mode.uses_kernels and not asked:
        return Backend(), Target(), False
    if request == "auto" and not asked and mode.linker != "opencl":
        found = discovery.candidates(request)
        if all(info.kind == "cpu" and info.fp64 for info in found):
            # On host memory a kernel is only ever an option, so the runtime loads when one pays.
            lazy = Backend(functools.partial(discovery.device_for, request), is_optional=True)
            return lazy, _target(found[0]) if found else Target(), False
    device = discovery.device_for(request, required=needs_device or mode.linker == "opencl")
    if device is None:
        return Backend(), Target(), False
    moves = asked or (not device.shares_memory and "gpu" not in mode.exclude)
    return (
        Backend(lambda: device, asked or mode.linker == "opencl"),
        _target(device.info, device.limits.argument_bytes),
        moves,
    )


def link(
    fgraph: FunctionGraph,
    mode: Mode,
    request: str,
    profile: Profile | None = None,
    log: RewriteLog | None = None,
) -> Linked:
    """Optimize the graph in place, for the device that a value of ``config.device`` requests."""
    needs_device = bool(fgraph.resident) or any(x.type.device != "host" for x in fgraph.inputs)
    backend, target, moves = _choose_backend(mode, request, needs_device)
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
        if isinstance(node.op, InnerGraphOp):
            graphs = [link(_inner_graph(node.op, g), mode, request) for g in node.op.graphs]
            linked.inner[node] = graphs
            runners[node] = functools.partial(_run_inner, [inner.run for inner in graphs])
    if mode.uses_kernels or moves:
        partitions = {
            node: [inner.executor.context.partition for inner in graphs if inner.executor]
            for node, graphs in linked.inner.items()
            if all(inner.executor for inner in graphs)
        }
        context = Context(Partition(fgraph, partitions), backend, runners, profile)
        linked.executor = Executor.of_graph(context)
    else:
        run_node = mode.watch(lambda n, values: runners.get(n, perform_quietly)(n, values), linked)
        reference = Reference(fgraph, profile.timed(run_node) if profile else run_node)
        linked.reference = mode.checked_program(reference, linked)
    return linked


def _inner_graph(op: InnerGraphOp, graph: InnerGraph) -> FunctionGraph:
    fgraph = FunctionGraph(graph.inputs, graph.outputs)
    fgraph.borrowed = set(range(len(graph.outputs))) if op.borrows_outputs else set()
    return fgraph


def _run_inner(graphs: Sequence[Runner], node: Apply, values: Sequence[object]) -> Sequence[object]:
    try:
        return node.op.run(graphs, node, values)
    except Exception as error:
        add_node_context(error, node, values)
        raise
