"""Optimizing a graph for a backend, and making it runnable there."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphc.backends.numpy.reference import NodeRunner, Reference
from graphc.backends.opencl import discovery, support
from graphc.backends.plan.builder import Backend
from graphc.compile.executor import Program
from graphc.compile.mode import Mode
from graphc.control.inner import InnerGraphOp
from graphc.errors import DeviceWarning
from graphc.graph import Apply, FunctionGraph
from graphc.graph.interpreter import perform
from graphc.graph.trace import add_node_context
from graphc.opt.log import RewriteLog
from graphc.opt.pipeline import optimize
from graphc.opt.target import Target


@dataclass
class Linked:
    """An optimized graph, and what runs it: a ``program`` of plans, or else the ``reference``."""

    fgraph: FunctionGraph
    log: RewriteLog
    target: Target
    backend: Backend
    program: Program | None = None
    reference: Any = None
    inner: dict[Apply, list[Linked]] = field(default_factory=dict)

    @property
    def run(self) -> Callable[..., list[Any]]:
        """The function from the graph's input values to its output values."""
        return self.program.run if self.program else self.reference

    @property
    def plans(self) -> list[Any]:
        return list(self.program.plans.values()) if self.program else []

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


def _target(info: Any, argument_bytes: int = 1024) -> Target:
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
            lazy = Backend(functools.partial(discovery.device_for, request), optional=True)
            return lazy, _target(found[0]) if found else Target(), False
    device = discovery.device_for(request, required=needs_device or mode.linker == "opencl")
    if device is None:
        return Backend(), Target(), False
    moves = asked or (not device.shares_memory and "gpu" not in mode.exclude)
    return (
        Backend(lambda: device, asked or mode.linker == "opencl"),
        _target(device.info, device.argument_bytes),
        moves,
    )


def _quietly(node: Apply, values: Sequence[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        return perform(node, values)


def link(
    fgraph: FunctionGraph,
    mode: Mode,
    request: str,
    profile: Any = None,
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

    def runner_for(node: Apply) -> NodeRunner:
        if not isinstance(node.op, InnerGraphOp):
            return _quietly
        linked.inner[node] = [
            link(_inner_graph(node.op, graph), mode, request) for graph in node.op.graphs
        ]
        return functools.partial(_run_inner, [inner.run for inner in linked.inner[node]])

    if mode.uses_kernels or moves:
        linked.program = Program(fgraph, backend, runner_for, profile)
    else:
        runners = {node: runner_for(node) for node in fgraph.apply_nodes}
        run_node = mode.watch(lambda node, values: runners[node](node, values), linked)
        reference = Reference(fgraph, profile.timed(run_node) if profile else run_node)
        linked.reference = mode.checked_program(reference, linked)
    return linked


def _inner_graph(op: InnerGraphOp, graph: Any) -> FunctionGraph:
    fgraph = FunctionGraph(graph.inputs, graph.outputs)
    fgraph.borrowed = set(range(len(graph.outputs))) if op.borrows_outputs else set()
    return fgraph


def _run_inner(programs: Sequence[Any], node: Apply, values: Sequence[Any]) -> Sequence[Any]:
    try:
        return node.op.run(programs, node, values)
    except Exception as error:
        add_node_context(error, node, values)
        raise
