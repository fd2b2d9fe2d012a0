"""Where a function spends its time."""

from __future__ import annotations

import collections
import json
import os
import time
from collections.abc import Callable, Sequence
from typing import TextIO, TypeVar

from graphc.backends.driver.timing import Charge
from graphc.backends.ir.program.steps import Step
from graphc.backends.numpy.reference import NodeRunner
from graphc.compile.ceilings import Ceilings
from graphc.compile.profile_tables import NodeTime, compile_times, tables
from graphc.graph import Apply
from graphc.graph.trace import origin
from graphc.opt.log import RewriteLog

Result = TypeVar("Result")
_EVENTS_KEPT = 100_000


def _own_bytes(value: object) -> int:
    """Count an array's bytes, without the repeats along axes of stride 0."""
    total = getattr(value, "nbytes", 0)
    for size, stride in zip(getattr(value, "shape", ()), getattr(value, "strides", ())):
        total //= size if size and not stride else 1
    return total


class Profile:
    """Filled in by a function that was compiled with ``profile=True``."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or "function"
        self.nodes: dict[Apply, NodeTime] = collections.defaultdict(NodeTime)
        self.calls = self.peak_bytes = 0
        self.seconds = self.compile_seconds = self.planning_seconds = self.overhead_seconds = 0.0
        self.events = collections.deque[tuple[Apply, float, float]](maxlen=_EVENTS_KEPT)
        self.log = RewriteLog()
        self.ceilings: Ceilings | None = None
        self._mark, self._around = 0.0, tuple[Apply, ...]()

    # Theano's names.
    fct_callcount = property(lambda self: self.calls)
    fct_call_time = property(lambda self: self.seconds)
    compile_time = property(lambda self: self.compile_seconds)

    def attach(
        self, call: Callable[..., Result], log: RewriteLog, seconds: float
    ) -> Callable[..., Result]:
        """Return the call that this profile times, of a graph that took so long to compile."""
        self.log, self.compile_seconds = log, self.compile_seconds + seconds

        def timed_call(*arguments: object, **named: object) -> Result:
            started = self._mark = time.perf_counter()
            try:
                return call(*arguments, **named)
            finally:
                self.calls += 1
                self.overhead_seconds += self.lap()
                self.seconds += time.perf_counter() - started

        return timed_call

    def lap(self) -> float:
        """Return the seconds that nothing has been charged with yet."""
        return time.perf_counter() - self._mark

    def planned(self) -> None:
        """Book the time up to now as planning and building."""
        self.planning_seconds += self.lap()
        self._mark = time.perf_counter()

    def note_memory(self, nbytes: int) -> None:
        """Take note of a program's working memory."""
        self.peak_bytes = max(self.peak_bytes, nbytes)

    def charge(self, charges: Sequence[Charge], overhead: float, is_first: bool) -> None:
        """Book a program's time. A runtime may finish building a kernel at its first launch."""
        self.planning_seconds += overhead * is_first
        self.overhead_seconds += overhead * (not is_first)
        start = self._mark + overhead
        for each in charges:
            path = [*dict.fromkeys(x for x in (*self._around, *each.within, each.step.node) if x)]
            for outer, node in zip([None, *path], path):
                self.nodes[node].include(each, self.calls, outer)
            if path:
                self.nodes[path[-1]].own(each)
                self.events.append((path[-1], start, start := start + each.seconds))
        self._mark = time.perf_counter()  # so the bookkeeping is nobody's time

    def timed(self, run_node: NodeRunner) -> NodeRunner:
        """Return a runner that times the nodes that Python runs."""

        def run(node: Apply, values: Sequence[object]) -> Sequence[object]:
            outside, self._around = self._around, (*self._around, node)
            try:
                results = run_node(node, values)
            finally:
                self._around = outside
            seconds, moves = self.lap(), not node.op.view_map
            nbytes = sum(map(_own_bytes, [*values, *results])) * moves
            self.charge([Charge(Step(node), (), seconds, nbytes)], 0, False)
            return results

        return run

    def __str__(self) -> str:
        ran = {node: entry for node, entry in self.nodes.items() if entry.calls}
        running, calls = sum(x.own_seconds for x in ran.values()), max(self.calls, 1)
        moved = [x for node, x in ran.items() if type(node.op).__name__ in ("ToDevice", "ToHost")]
        lines = [
            f"{self.name}: {self.calls} calls, each {running / calls * 1e3:.3f} ms of work "
            f"and {self.overhead_seconds / calls * 1e3:.3f} ms of Python and launches",
            f"apart from that, {self.planning_seconds * 1e3:.1f} ms of planning and building kernels",
            f"peak working memory {self.peak_bytes:,} bytes; " * bool(self.peak_bytes)
            + f"{sum(x.calls for x in moved)} transfers of {sum(x.traffic for x in moved) // 2:,} bytes",
            *tables(ran, calls, self.ceilings),
            *compile_times(self.log, self.compile_seconds),
        ]
        return "\n".join(lines)

    def summary(self, file: TextIO | None = None, **_: object) -> None:
        """Print the tables."""
        print(self, file=file)

    def chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the latest calls in the format that Perfetto and ``chrome://tracing`` open."""
        events = [
            {
                "name": str(node.op)[:200],
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "ts": start * 1e6,
                "dur": (end - start) * 1e6,
                "args": {"line": origin(node.outputs[0])},
            }
            for node, start, end in self.events
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)
