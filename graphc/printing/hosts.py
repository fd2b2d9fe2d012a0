"""Which of a function's nodes Python or NumPy runs, and why."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphc.backends.ir.program.failures import NeedsHost
from graphc.backends.ir.program.steps import HostCall, all_steps
from graphc.backends.lower.planners import planner_for
from graphc.compile import Function
from graphc.compile.linking import Linked
from graphc.control.inner import InnerGraphOp
from graphc.graph import Apply
from graphc.graph.trace import printable, sites_of
from graphc.tensor import Elemwise
from graphc.tensor.shaping.shapes import size_arithmetic


class OnHost(NamedTuple):
    node: Apply
    why: str
    is_steered: bool = False
    """Whether it is a loop or a choice whose steps Python takes."""
    lacks_kernel: bool = False


def op_name(node: Apply) -> str:
    """Name an op in one word."""
    if getattr(node.tag, "traces", None):
        return "a fused kernel"
    op = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
    return printable(str(op).partition("{")[0])


def _refusals(graphs: Iterable[Linked]) -> dict[Apply | None, NeedsHost]:
    """Say for each loop or choice whose steps Python takes why it must."""
    found: dict[Apply | None, NeedsHost] = {}
    for linked in graphs:
        if linked.executor:
            found.update(linked.executor.context.partition.obstacles.items())
        variants = [variant for programs in linked.programs for variant in programs.last_used()]
        found.update({x.refusal.node: x.refusal for x in variants if x.refusal})
    return found


def _refused(node: Apply, refusal: NeedsHost) -> OnHost:
    why, culprit = f"Python steers it, as {refusal.reason}", refusal.culprit
    if culprit and culprit is not node:
        why += f": {op_name(culprit)} at {sites_of(culprit)[0].place}"
    return OnHost(node, why, is_steered=isinstance(node.op, InnerGraphOp))


def on_host(function: Function) -> Iterator[OnHost]:
    """Before the first call, what depends on shapes is left out. So is all of a NumPy mode."""
    graphs = [linked for linked in function.graphs() if linked.target.has_device]
    steps = [step for program in function.programs() for step in all_steps(program.steps)]
    performed = {x.node for x in steps if isinstance(x, HostCall)}
    refusals = _refusals(graphs)
    for linked in graphs:
        sizes = size_arithmetic(nodes := linked.fgraph.toposort())
        for node in nodes:
            is_free = node in sizes or node.op.view_map or node.op.virtual
            if node in refusals and not is_free:
                yield _refused(node, refusals[node])
            elif (
                is_free
                or isinstance(node.op, InnerGraphOp)
                or node.outputs[0].type.device != "host"
            ):
                continue
            elif planner_for(node) is None:
                yield OnHost(node, "it has no kernel", lacks_kernel=True)
            elif not linked.target.has_kernel(node):
                if not linked.target.has_host_kernel(node):
                    yield OnHost(node, "it has no kernel for these dtypes", lacks_kernel=True)
            elif node in performed:
                yield OnHost(node, "at the last call's shapes and dtypes, a library does it")
