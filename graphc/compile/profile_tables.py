"""What a profile holds for each node, and its tables: by scope, by the user's line, and by node."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from graphc.backends.driver.timing import Charge
from graphc.backends.ir.program.steps import Launch
from graphc.compile.ceilings import Ceilings
from graphc.graph import Apply
from graphc.graph.outline import scopes_from_calls
from graphc.graph.trace import NO_SCOPE, Site, calls_of, printable, scope_of, sites_of
from graphc.opt.log import RewriteLog

_LEAST_SHARE, _SLOWEST_RULES, _LONGEST_LABEL = 0.005, 5, 48
_HEADING = f"{'share':>6} {'us forward':>11} {'gradient':>10}"
_WORTH_RATING = 20e-6
"""A shorter kernel's rate says little."""


@dataclass
class NodeTime:
    """Totals over all the function's calls. A loop's take in those of the nodes within it."""

    calls: int = 0
    """The function's calls in which it ran."""
    seconds: float = 0.0
    kernel_seconds: float = 0.0
    own_seconds: float = 0.0
    """Without the nodes within it. So are the next two."""
    traffic: int = 0
    operations: int = 0
    is_estimate: bool = False
    """Whether some of its time is a share, by estimated work, of what was timed together."""
    within: Apply | None = None
    absorbed: tuple[Apply, ...] = ()
    """The other nodes whose work its kernel does."""
    last_call: int = -1

    @property
    def nbytes(self) -> int:
        """What it reads and writes in one of the function's calls."""
        return self.traffic // max(self.calls, 1)

    def include(self, charge: Charge, call: int, within: Apply | None) -> None:
        self.calls, self.last_call = self.calls + (call != self.last_call), call
        self.seconds, self.within = self.seconds + charge.seconds, within or self.within
        self.kernel_seconds += charge.seconds * isinstance(charge.step, Launch)

    def own(self, charge: Charge) -> None:
        self.own_seconds += charge.seconds
        self.traffic += charge.nbytes
        self.operations += charge.operations
        self.is_estimate |= charge.is_estimate
        if isinstance(charge.step, Launch) and charge.step.absorbed:
            self.absorbed = charge.step.absorbed


def seconds_by_line(ran: Mapping[Apply, NodeTime]) -> collections.defaultdict[Site, float]:
    """A fused kernel's time goes to its lines in equal parts, but a product's all to its own."""
    seconds = collections.defaultdict[Site, float](float)
    for node, entry in ran.items():
        for site in (sites := sites_of(node)):
            seconds[site] += entry.own_seconds / len(sites)
    return seconds


def _row(label: object, pair: Sequence[float], calls: int, total: float) -> str:
    forward, backward = (seconds / calls * 1e6 for seconds in pair)
    return f"{sum(pair) / total:6.1%} {forward:11.1f} {backward:10.1f}  {label}"


def _by_scope(ran: Mapping[Apply, NodeTime], calls: int, total: float) -> Iterator[str]:
    """A scope's time takes in that of the scopes within it. They are listed in running order."""
    pairs = collections.defaultdict[tuple[str, ...], list[float]](lambda: [0.0, 0.0])
    results = [node.outputs[0] for node in ran]
    heading, scopes = "scope", [*map(scope_of, results)]
    if not any(scopes):
        heading, scopes = "function", scopes_from_calls([*map(calls_of, results)])
    for y, scope, entry in zip(results, scopes, ran.values()):
        path, site = scope or (NO_SCOPE,), Site.of(getattr(y.tag, "trace", None))
        for depth in range(len(path)):
            pairs[path[: depth + 1]][site.is_gradient] += entry.own_seconds
    if not any(scopes) or (heading == "function" and len(pairs) == 1):
        return
    yield from ("", f"{_HEADING}  {heading}")
    places = {path: k for k, path in enumerate(pairs)}
    for path in sorted(pairs, key=lambda p: [places[p[: k + 1]] for k in range(len(p))]):
        if len(path) == 1 or sum(pairs[path]) >= _LEAST_SHARE * total:
            yield _row("  " * (len(path) - 1) + path[-1], pairs[path], calls, total)


def _by_line(ran: Mapping[Apply, NodeTime], calls: int, total: float) -> Iterator[str]:
    pairs = collections.defaultdict[Site, list[float]](lambda: [0.0, 0.0])
    for site, seconds in seconds_by_line(ran).items():
        pairs[site.forward][site.is_gradient] += seconds
    yield f"{_HEADING}  line"
    for site, pair in sorted(pairs.items(), key=lambda item: -sum(item[1])):
        if sum(pair) >= _LEAST_SHARE * total:
            yield _row(site, pair, calls, total)


def _rate(node: Apply, entry: NodeTime, ceilings: Ceilings | None) -> str:
    """A kernel is held against the bandwidth or the peak, whichever it comes nearer to."""
    if entry.is_estimate or not entry.traffic or entry.seconds > 2 * entry.own_seconds:
        return ""
    moving, computing = (
        x / max(entry.own_seconds, 1e-9) for x in (entry.traffic, entry.operations)
    )
    texts = f"{moving / 1e9:.1f} GB/s", f"{computing / 1e9:.1f} GFLOP/s"
    if not ceilings or entry.kernel_seconds < _WORTH_RATING * entry.calls:
        return texts[computing > 0]
    of_peak = computing and computing / ceilings.peak(node.outputs[0].type.dtype)
    share, text = max(zip((moving / ceilings.bandwidth, of_peak), texts))
    return f"{text} {share:4.0%}"


def _with_inner(ran: Mapping[Apply, NodeTime]) -> collections.defaultdict[Apply, float]:
    """Count for a loop what was moved before it, too."""
    seconds = collections.defaultdict[Apply, float](float)
    for node, entry in ran.items():
        outer: Apply | None = node
        while outer:
            seconds[outer], outer = seconds[outer] + entry.own_seconds, ran[outer].within
    return seconds


def _formula(node: Apply) -> str:
    return printable(re.sub(r"^\w+\{Composite\{(.*)\}\}$", r"\1", str(node.op)))


def _by_node(
    ran: Mapping[Apply, NodeTime], calls: int, total: float, ceilings: Ceilings | None
) -> Iterator[str]:
    inside, seconds = collections.defaultdict[Apply | None, list[Apply]](list), _with_inner(ran)
    for node in sorted(ran, key=seconds.__getitem__):
        inside[ran[node].within].append(node)
    yield f"{'share':>6} {'us a call':>11} {'rate, of the most':>20}  node"
    pending, hidden = [(node, 0) for node in inside[None]], list[float]()
    while pending:
        node, depth = pending.pop()
        if (time := seconds[node]) < _LEAST_SHARE * total:
            hidden.append(time)
            continue
        entry = ran[node]
        each = f"{'~' * entry.is_estimate}{time / calls * 1e6:.1f}"
        ops = " + ".join(map(_formula, (node, *entry.absorbed)))
        ops = ops if len(ops) <= _LONGEST_LABEL else f"{ops[: _LONGEST_LABEL - 3]}..."
        label = f"{'  ' * depth}{ops} at {sites_of(node)[-1].place}"
        yield f"{time / total:6.1%} {each:>11} {_rate(node, entry, ceilings):>20}  {label}"
        pending += [(x, depth + 1) for x in inside[node]]
    if hidden:
        figures = f"{sum(hidden) / total:6.1%} {sum(hidden) / calls * 1e6:11.1f}"
        yield f"{figures} {'':20}  {len(hidden)} more"


def tables(ran: Mapping[Apply, NodeTime], calls: int, ceilings: Ceilings | None) -> list[str]:
    total = sum(entry.own_seconds for entry in ran.values()) or 1.0
    by_line, by_node = _by_line(ran, calls, total), _by_node(ran, calls, total, ceilings)
    return [*_by_scope(ran, calls, total), "", *by_line, "", *by_node]


def compile_times(log: RewriteLog, seconds: float) -> list[str]:
    rules = collections.Counter(log.seconds_by_rule).most_common(_SLOWEST_RULES)
    parts = [(f"stage {name}", time) for name, time in log.seconds_by_stage.items()]
    parts += [(f"rule {name}", time) for name, time in rules]
    heading = f"compiled in {seconds * 1e3:.1f} ms"
    return ["", heading, *[f"{time * 1e3:9.2f} ms  {name}" for name, time in parts]]
