"""Where a function spends its time."""

from __future__ import annotations

import collections
import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from graphc.graph import Apply
from graphc.graph.trace import origin
from graphc.opt.log import RewriteLog

_EVENTS_KEPT = 100_000


@dataclass
class NodeTime:
    calls: int = 0
    seconds: float = 0.0
    kernel_seconds: float = 0.0
    """The part that OpenCL's profiling events report."""
    nbytes: int = 0
    """What one call reads and writes, at the shapes that were planned last."""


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
        self.seconds = self.compile_seconds = self.planning_seconds = self._mark = 0.0
        self.events: collections.deque[tuple[Any, float, float]] = collections.deque(
            maxlen=_EVENTS_KEPT
        )
        self.log = RewriteLog()

    # Theano's names.
    fct_callcount = property(lambda self: self.calls)
    fct_call_time = property(lambda self: self.seconds)
    compile_time = property(lambda self: self.compile_seconds)

    def attach(
        self, call: Callable[..., Any], log: RewriteLog, seconds: float
    ) -> Callable[..., Any]:
        self.log, self.compile_seconds = log, self.compile_seconds + seconds

        def timed_call(*arguments: object, **named: object) -> object:
            started = self._mark = time.perf_counter()
            try:
                return call(*arguments, **named)
            finally:
                self.calls += 1
                self.seconds += time.perf_counter() - started

        return timed_call

    def planned(self, peak_bytes: int) -> None:
        now = time.perf_counter()
        self.planning_seconds, self._mark = self.planning_seconds + now - self._mark, now
        self.peak_bytes = max(self.peak_bytes, peak_bytes)

    def note_traffic(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.nodes[node].nbytes = (
            0 if node.op.view_map else sum(map(_own_bytes, [*inputs, *outputs]))
        )

    def add_kernel(self, node: Apply, seconds: float) -> None:
        self.nodes[node].kernel_seconds += seconds

    def ticker(self, node: Apply) -> Callable[[], None]:
        """Return what charges the node with the time since the last tick."""

        def tick() -> None:
            now, entry = time.perf_counter(), self.nodes[node]
            entry.calls, entry.seconds = entry.calls + 1, entry.seconds + now - self._mark
            self.events.append((node, self._mark, now))
            self._mark = now

        return tick

    def timed(self, run_node: Callable[..., Any]) -> Callable[..., Any]:
        def run(node: Apply, values: Sequence[object]) -> Sequence[object]:
            results = run_node(node, values)
            self.note_traffic(node, values, results)
            self.ticker(node)()
            return results

        return run

    def __str__(self) -> str:
        ran = sorted(
            ((n, t) for n, t in self.nodes.items() if t.calls), key=lambda pair: -pair[1].seconds
        )
        total = sum(entry.seconds for _, entry in ran) or 1.0
        moved = [entry for node, entry in ran if type(node.op).__name__ in ("ToDevice", "ToHost")]
        lines = [
            f"{self.name}: {self.calls} calls in {self.seconds * 1e3:.3f} ms, "
            f"of which {self.planning_seconds * 1e3:.3f} ms planning and building kernels",
            f"peak working memory {self.peak_bytes:,} bytes; {sum(entry.calls for entry in moved)} transfers "
            f"of {sum(entry.calls * entry.nbytes // 2 for entry in moved):,} bytes",
            "",
            f"{'share':>6} {'us a call':>10} {'in kernels':>10} {'bytes':>13} {'GB/s':>7}  node",
        ]
        for node, entry in ran:
            each = entry.seconds / entry.calls
            in_kernels = entry.kernel_seconds / entry.calls
            figures = f"{entry.seconds / total:6.1%} {each * 1e6:10.1f} {in_kernels * 1e6:10.1f}"
            lines.append(
                f"{figures} {entry.nbytes:13,} {entry.nbytes / max(each, 1e-9) / 1e9:7.2f}  {str(node.op)[:70]}"
            )
            lines.append(f"{'':52}{origin(node.outputs[0])}")
        lines += ["", f"compiled in {self.compile_seconds * 1e3:.1f} ms"]
        lines += [
            f"{seconds * 1e3:9.2f} ms  stage {name}"
            for name, seconds in self.log.seconds_by_stage.items()
        ]
        slowest = sorted(self.log.seconds_by_rule.items(), key=lambda item: -item[1])[:8]
        return "\n".join(
            [*lines, *[f"{seconds * 1e3:9.2f} ms  rule {name}" for name, seconds in slowest]]
        )

    def summary(self, file: TextIO | None = None, **_: object) -> None:
        """Print the table."""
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
