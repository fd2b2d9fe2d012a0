"""``explain``: what the compiler did to a function, in terms of the user's lines."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.program.steps import Launch, all_steps
from graphc.backends.lower.planners import planner_for
from graphc.compile import Function
from graphc.compile.backend import Backend
from graphc.compile.linking import Linked
from graphc.control.inner import InnerGraphOp
from graphc.graph import Apply
from graphc.graph.trace import line_of, origin
from graphc.printing.subjects import printable
from graphc.tensor.shaping.shapes import size_arithmetic


class Text(str):
    """A string that shows as itself at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def _at(node: Any) -> str:
    return f"{str(node.op)[:100]} at {origin(node.outputs[0])}"


def _section(title: str, entries: Iterable[str]) -> list[str]:
    counted = collections.Counter(map(printable, entries))
    return [
        title,
        *([f"  {entry}{f' (x{n})' * (n > 1)}" for entry, n in counted.items()] or ["  nothing"]),
        "",
    ]


def _refusals(graphs: Iterable[Linked]) -> dict[Apply | None, NeedsHost]:
    """Say for each loop or choice whose steps Python takes why it must."""
    found: dict[Apply | None, NeedsHost] = {}
    for linked in graphs:
        if linked.executor:
            found.update(linked.executor.context.partition.obstacles.items())
        variants = [variant for programs in linked.programs for variant in programs.last_used()]
        found.update({x.refusal.node: x.refusal for x in variants if x.refusal})
    return found


def _why_on_host(
    node: Apply, linked: Linked, refusal: NeedsHost | None, has_run: bool
) -> str | None:
    if node.op.view_map or node.op.virtual or node.outputs[0].type.device != "host":
        return None
    if refusal:
        culprit = "" if refusal.culprit in (None, node) else f": {_at(refusal.culprit)}"
        return f"Python steers it, as {refusal.reason}{culprit}"
    if not linked.target.has_device:
        return "the mode or config.device asks for NumPy"
    if isinstance(node.op, InnerGraphOp):
        return None
    if planner_for(node) is None:
        return "it has no kernel"
    if not linked.target.has_kernel(node):
        return "it has no kernel for these dtypes"
    if not has_run:
        return "undecided until a call gives it shapes"
    return "NumPy or its libraries are quicker at the shapes of the last call"


def _places(backend: Backend) -> Iterator[str]:
    device, host = backend.runtimes.opencl, backend.runtimes.host
    if device:
        why = "it is a GPU" if backend.is_by_choice else "it was asked for"
        yield f"OpenCL on {device.info}, as {why}"
    if host:
        why = "for small calls, and what the device lacks" if device else "as no device is in use"
        yield f"{host}, {why}"


def explain(function: Function) -> Text:
    """Say which rules fired, what fused and what did not, what is in place, and what is on the host."""
    if not isinstance(function, Function):
        raise TypeError(f"explain takes a compiled function, got {function!r}")
    graphs = function.graphs()
    nodes = [(node, linked) for linked in graphs for node in linked.fgraph.toposort()]
    refusals, steps = (
        _refusals(graphs),
        [s for x in function.programs() for s in all_steps(x.steps)],
    )
    accounted = {step.node for step in steps if isinstance(step, Launch)} - refusals.keys()
    accounted = accounted.union(*[size_arithmetic(g.fgraph.toposort()) for g in graphs])
    has_run, fused = any(programs.latest for g in graphs for programs in g.programs), []
    for node, _ in nodes:
        if traces := getattr(node.tag, "traces", None):
            lines = [line_of([frames]) for frames in traces]
            fused += [str(node.op)[:200], *[f"  from {line}" for line in lines]]
    sections = [
        _section("Kernels run as", dict.fromkeys(x for g in graphs for x in _places(g.backend))),
        _section(
            "Rules that fired",
            (f"{name} at {line_of(trace)}" for g in graphs for name, trace in g.log.fired),
        ),
        _section("Fused", fused),
        _section(
            "Not fused",
            (f"{_at(a)} and {_at(b)}: {why}" for g in graphs for a, b, why in g.log.unfused),
        ),
        _section("In place", (_at(node) for node, _ in nodes if node.op.destroy_map)),
        _section(
            "On the host",
            (
                f"{_at(n)}: {why}"
                for n, g in nodes
                if n not in accounted and (why := _why_on_host(n, g, refusals.get(n), has_run))
            ),
        ),
    ]
    return Text("\n".join(line for section in sections for line in section))
