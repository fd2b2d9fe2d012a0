"""What a function's calls have shown: its arguments' shapes, and each node's time and code."""

from __future__ import annotations

import collections
import functools

from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.kernel.printer import kernel_text
from graphc.backends.ir.program.printer import steps_text
from graphc.backends.ir.program.steps import Step, Steps, launches_in
from graphc.backends.registry import opencl_listing
from graphc.compile import Function
from graphc.compile.shapes import Sizes
from graphc.graph import Apply
from graphc.printing.viewer.scenes import Run


def input_shapes(function: Function) -> dict[int, Sizes]:
    """Return the shapes in the last call, by position among the optimized graph's inputs."""
    seen = {x: s for part in function.linked.programs for x, s in part.last_shapes().items()}
    return {k: seen[x] for k, x in enumerate(function.linked.fgraph.inputs) if x in seen}


def _by_node(steps: Steps) -> dict[Apply, list[Step]]:
    """A step that holds others is listed whole, and those are listed under their own nodes too."""
    found = collections.defaultdict[Apply, list[Step]](list)
    pending: list[tuple[Steps, Apply | None]] = [(steps, None)]
    for block, holder in pending:
        for step in block:
            if step.node and step.node is not holder:
                found[step.node].append(step)
            pending += [(inner, step.node) for inner in step.blocks]
    return found


def _listings(function: Function) -> dict[Apply, dict[str, str]]:
    names, launches_of = function.kernel_names(), {x.kernel: x for x in function.launches()}

    @functools.cache
    def texts(kernel: Kernel) -> tuple[str, str]:
        name = names[kernel]
        return kernel_text(kernel, name), opencl_listing(launches_of[kernel], name)

    listings = {}
    for program in function.programs():
        for node, steps in _by_node(program.steps).items():
            listings[node] = {"Program": steps_text(program, tuple(steps), names)}
            launches = [x for x in launches_in(tuple(steps)) if x.node is node]
            if kernels := dict.fromkeys(x.kernel for x in launches if x.kernel in names):
                ir, source = map("\n\n".join, zip(*map(texts, kernels)))
                listings[node] |= {"Kernel": ir, "Source": source}
    return listings


def last_run(function: Function) -> Run:
    inner = {node: x for linked in function.graphs() for node, x in linked.inner.items()}
    profile = function.profile
    seconds = (
        {node: x.seconds / profile.calls for node, x in profile.nodes.items() if x.calls}
        if profile and profile.calls
        else {}
    )
    return Run(inner, seconds, _listings(function))
