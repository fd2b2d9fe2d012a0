"""``explain``: what the compiler did to a function, in terms of the user's lines."""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from graphc.backends.ir.program.steps import Launch, Merged, all_steps
from graphc.compile import Function
from graphc.graph.trace import Site, sites_of
from graphc.printing.findings import Finding, findings
from graphc.printing.hosts import OnHost, on_host, op_name
from graphc.printing.time_shares import is_measured, time_shares

_WIDTH, _MOST_FINDINGS = 100, 6


class Text(str):
    """A string that shows as itself at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_on_hyphens=False,
    )


def _listed(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


@dataclass
class _Line:
    """What became of one line, and of its gradient."""

    kernels: int = 0
    partners: set[Site] = field(default_factory=set)
    in_place: int = 0
    rules: list[str] = field(default_factory=list)
    apart: dict[str, str] = field(default_factory=dict)
    """For each reason, the first pair of ops that it kept apart."""
    hosts: list[str] = field(default_factory=list)

    def remarks(self, site: Site) -> Iterator[str]:
        others = sorted(self.partners - {site, Site()})
        places = [str(x.line) if x.file == site.file else x.place for x in others]
        parts = {
            f"in {self.kernels} kernel{'s' * (self.kernels > 1)}": self.kernels,
            f"fused with line{'s' * (len(places) > 1)} {_listed(places)}": places,
            f"{self.in_place} in place": self.in_place,
        }
        if summary := "; ".join(text for text, is_so in parts.items() if is_so):
            yield summary
        if self.rules:
            yield f"rewritten by {_listed(self.rules)}"
        yield from (f"{pair} are not fused: {why}" for why, pair in self.apart.items())
        yield from dict.fromkeys(self.hosts)


def _lines(function: Function, hosts: Sequence[OnHost]) -> dict[Site, _Line]:
    lines = collections.defaultdict[Site, _Line](_Line)
    steps = [step for program in function.programs() for step in all_steps(program.steps)]
    launches = [x for x in steps if isinstance(x, Launch) and not isinstance(x, Merged)]
    kernels = {x.node: x.absorbed for x in sorted(launches, key=lambda x: len(x.absorbed))}
    for linked in function.graphs():
        for node in linked.fgraph.toposort():
            sites = {x.forward for each in (node, *kernels.get(node, ())) for x in sites_of(each)}
            for line in map(lines.__getitem__, sites):
                line.kernels += node in kernels
                line.in_place += bool(node.op.destroy_map)
                line.partners |= sites
        for name, trace in linked.log.fired:
            lines[Site.of(trace).forward].rules.append(name)
        for maker, reader, why in linked.log.unfused:
            pair = f"{op_name(maker)} and {op_name(reader)}"
            lines[sites_of(reader)[0].forward].apart.setdefault(why, pair)
    for node, why, *_ in hosts:
        lines[sites_of(node)[0].forward].hosts.append(f"{op_name(node)} is on the host: {why}")
    return lines


def _places(function: Function) -> Iterator[str]:
    for backend in (linked.backend for linked in function.graphs()):
        if (devices := backend.devices) is None:
            yield "NumPy alone, as the mode or config.device asks"
        elif devices.accelerator:
            why = "where that is clearly quicker" if function.reckoner else "as it was asked for"
            yield f"OpenCL on {devices.accelerator}, {why}"
        if devices and not devices.offloads:
            has_other = function.reckoner or function.linked.backend.accelerator
            yield f"{devices.host}, {'for the rest' if has_other else 'as no device is in use'}"
    if function.reckoner and (reckoning := function.reckoner.latest[2]):
        yield str(reckoning)


def _costs(found: Sequence[Finding]) -> Iterator[str]:
    for site, what, remedy in found[:_MOST_FINDINGS]:
        yield from (f"  {site}", *_wrapped(what, 4), *_wrapped(remedy, 4))
    if len(found) > _MOST_FINDINGS:
        yield from _wrapped(f"More at {_listed(x.site.place for x in found[_MOST_FINDINGS:])}", 2)


def _times(function: Function) -> Iterator[str]:
    if shares := time_shares(function):
        how = "of the kernels' time, by an estimate; profile=True measures it"
        yield f"  Shares {'of the measured time' if is_measured(function) else how}:"
    for site, fraction, slowest in shares:
        yield from (f"  {fraction:4.0%} {site}", f"       most of it in {op_name(slowest)}")


def explain(function: Function) -> Text:
    """Say where the time goes and what to do about it, and what became of each line."""
    if not isinstance(function, Function):
        raise TypeError(f"explain takes a compiled function, got {function!r}")
    hosts, graphs = [*on_host(function)], function.graphs()
    times, costs = [*_times(function)], [*_costs(findings(function, hosts))]
    # What Python runs is in no estimate, and tends to outweigh the kernels.
    is_complete = is_measured(function) or not hosts
    leading = [*times, *costs] if is_complete else [*costs, *times]
    text = [
        "What costs time",
        *(leading or ["  Nothing stands out. profile=True measures each line."]),
    ]
    if any(x.executor for x in graphs) and not any(x.latest for g in graphs for x in g.programs):
        text.append("  Kernels and temporaries are undecided until a call gives it shapes.")
    places = dict.fromkeys(_places(function))
    text += ["", "Kernels run as", *[f"  {place}" for place in places], "", "By line"]
    for site, line in sorted(_lines(function, hosts).items(), key=lambda item: item[0]):
        if remarks := [*line.remarks(site)]:
            text += [f"  {site}", *[part for remark in remarks for part in _wrapped(remark, 4)]]
    return Text("\n".join(text))
