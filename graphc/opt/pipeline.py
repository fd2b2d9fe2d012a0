"""The optimizer's stages, in order."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Set

from graphc.config import change_flags
from graphc.graph import FunctionGraph
from graphc.opt import rules  # noqa: F401  (importing them registers them)
from graphc.opt.branches import make_branches_lazy
from graphc.opt.engine import Rewriter
from graphc.opt.fusion import fuse
from graphc.opt.inplace import work_in_place
from graphc.opt.log import RewriteLog
from graphc.opt.ownership import copy_aliased_outputs, protect_from_overwrites
from graphc.opt.placement import place
from graphc.opt.rule import is_selected, select
from graphc.opt.target import Target


def _stages(
    fgraph: FunctionGraph, include: Set[str], exclude: Set[str], target: Target, log: RewriteLog
) -> Iterator[tuple[str, Callable[[], None]]]:
    def wanted(*labels: str) -> bool:
        return labels[0] in include or is_selected(set(labels), include, exclude)

    def rewriting(*stages: str) -> Callable[[], None]:
        chosen = [rule for stage in stages for rule in select(stage, include, exclude)]
        merge = wanted("merge", "fast_run", "fast_compile")
        return lambda: Rewriter(fgraph, chosen, log, merge).run()

    yield "canonicalize", rewriting("canonicalize")
    if select("stabilize", include, exclude):
        yield "stabilize", rewriting("canonicalize", "stabilize")
    yield "branches", lambda: make_branches_lazy(fgraph)
    if any(hasattr(node.op, "body") for node in fgraph.apply_nodes):
        yield "loops", rewriting("canonicalize", "loops")
    if select("specialize", include, exclude):
        yield "specialize", rewriting("canonicalize", "specialize")
    yield "lower", rewriting("lower")
    if wanted("fusion", "fast_run"):
        yield "fusion", lambda: fuse(fgraph, target, log)
    if wanted("gpu") and target.has_device:
        yield "placement", lambda: place(fgraph, target)
    yield "ownership", lambda: copy_aliased_outputs(fgraph)
    if wanted("inplace", "fast_run"):
        yield "inplace", lambda: work_in_place(fgraph)


def optimize(
    fgraph: FunctionGraph, include: Set[str], exclude: Set[str], target: Target, log: RewriteLog
) -> None:
    """Apply each rule and pass that has a name or tag in ``include`` and none in ``exclude``."""
    with change_flags(compute_test_value="off"):
        protect_from_overwrites(fgraph)
        for name, run in _stages(fgraph, include, exclude, target, log):
            started = time.perf_counter()
            run()
            log.finished(name, fgraph, time.perf_counter() - started)
