"""Each line's share of a call's time: as measured if there is a profile, and else as estimated."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import NamedTuple

from graphc.backends.ir.program.rewriting import bound
from graphc.backends.ir.program.steps import Launch, Merged, Repeat, Steps
from graphc.backends.ir.sizes import hint
from graphc.compile import Function
from graphc.graph import Apply
from graphc.graph.trace import Site, sites_of

_MOST_LINES, _LEAST_SHARE = 3, 0.1


class Share(NamedTuple):
    site: Site
    fraction: float
    slowest: Apply


def is_measured(function: Function) -> bool:
    return bool(function.profile and function.profile.calls)


def _estimates(steps: Steps, repeats: int = 1) -> Iterator[tuple[Apply, float]]:
    """Count all steps of each loop, and both sides of each branch."""
    for step in steps:
        if isinstance(step, Launch) and not isinstance(step, Merged) and step.node:
            yield step.node, repeats * float(step.nanoseconds)
        for block in step.blocks:
            yield from _estimates(
                block, repeats * (hint(step.count) if isinstance(step, Repeat) else 1)
            )


def time_shares(function: Function) -> list[Share]:
    """List the few lines that take the most. An estimate leaves out what Python and NumPy do."""
    if function.profile and is_measured(function):
        times = [(node, entry.own_seconds) for node, entry in function.profile.nodes.items()]
    else:
        times = [pair for x in function.programs() for pair in _estimates(bound(x).steps)]
    lines = collections.defaultdict[Site, dict[Apply, float]](dict)
    for node, duration in times:
        for site in (sites := {x.forward for x in sites_of(node)}):
            lines[site][node] = lines[site].get(node, 0) + duration / len(sites)
    total = sum(duration for _, duration in times)
    shares = [
        Share(site, sum(nodes.values()) / total, max(nodes, key=nodes.__getitem__))
        for site, nodes in lines.items()
        if total
    ]
    shares.sort(key=lambda share: (-share.fraction, share.site))
    return [x for x in shares[:_MOST_LINES] if x.fraction >= _LEAST_SHARE or x is shares[0]]
