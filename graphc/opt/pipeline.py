"""The optimizer's stages, in order."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Set

from graphc.config import change_flags
from graphc.control.loop import Scan
from graphc.graph import FunctionGraph
from graphc.graph.trace import fill_traces, untraced
from graphc.opt import rules  # noqa: F401  (importing them registers them)
from graphc.opt.bodies import Rewrite, rewrite_bodies
from graphc.opt.branches import make_branches_lazy
from graphc.opt.engine import Rewriter
from graphc.opt.fusion import fuse
from graphc.opt.inplace import work_in_place
from graphc.opt.log import RewriteLog
from graphc.opt.ownership import copy_aliased_outputs, protect_from_overwrites
from graphc.opt.placement import label_placed_ops, place
from graphc.opt.rule import is_selected, select
from graphc.opt.target import Target

# Folding sizes would move a body's fills out of it; slicing factors would move products back in.
_NOT_ACROSS_LOOPS = frozenset({"fold_size", "slice_factors"})
_IN_DOUBLES = frozenset({"widen_norm"})
"""These are left out on a device whose float64 is slow or absent."""


def _stages(
    fgraph: FunctionGraph, include: Set[str], exclude: Set[str], target: Target, log: RewriteLog
) -> Iterator[tuple[str, Callable[[], None]]]:
    def wanted(*labels: str) -> bool:
        return labels[0] in include or is_selected(set(labels), include, exclude)

    merge = wanted("merge", "fast_run", "fast_compile")

    def rules_of(*stages: str, without: Set[str] = frozenset()) -> Rewrite:
        chosen = [
            r for stage in stages for r in select(stage, include, exclude) if r.name not in without
        ]
        return lambda graph, record: Rewriter(graph, chosen, record, merge).run()

    def rewriting(*stages: str) -> Callable[[], None]:
        return lambda: rules_of(*stages)(fgraph, log)

    # A user's pattern is a graph as written, which the built-in rules would change before it is tried.
    patterns = [r for r in select("canonicalize", include, exclude) if r.is_users_pattern]

    def as_written(graph: FunctionGraph, record: RewriteLog) -> None:
        if patterns:
            Rewriter(graph, patterns, record, merge).run()

    def until_stable(body: FunctionGraph, record: RewriteLog) -> None:
        as_written(body, record)
        rules_of("canonicalize", without=_NOT_ACROSS_LOOPS)(body, record)
        rules_of("canonicalize", "stabilize", without=_NOT_ACROSS_LOOPS)(body, record)

    if patterns:
        yield "your patterns", lambda: as_written(fgraph, log)
    yield "canonicalize", rewriting("canonicalize")
    if select("stabilize", include, exclude):
        yield "stabilize", rewriting("canonicalize", "stabilize")
    if any(isinstance(node.op, Scan) for node in fgraph.apply_nodes):
        yield "bodies", lambda: rewrite_bodies(fgraph, until_stable, log)
        yield "loops", rewriting("canonicalize", "loops")
    yield "branches", lambda: make_branches_lazy(fgraph)
    if select("specialize", include, exclude):
        without = frozenset() if target.has_fast_doubles else _IN_DOUBLES
        yield (
            "specialize",
            lambda: rules_of("canonicalize", "specialize", without=without)(fgraph, log),
        )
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
    with change_flags(compute_test_value="off"), untraced():
        fill_traces(fgraph.toposort())
        protect_from_overwrites(fgraph)
        for name, run in _stages(fgraph, include, exclude, target, log):
            started = time.perf_counter()
            run()
            log.finished(name, fgraph, time.perf_counter() - started)
    fill_traces(fgraph.toposort())
    label_placed_ops(fgraph)
