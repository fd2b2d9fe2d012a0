"""One self-contained HTML page: the graph after each stage, and each node's kernel, time and origin."""

from __future__ import annotations

import html
import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

from graphc.backends.opencl.arguments import Entry
from graphc.backends.opencl.renderer import entry_source
from graphc.compile import Function
from graphc.compile.linking import link
from graphc.graph import Apply, FunctionGraph
from graphc.graph.trace import origin
from graphc.graph.traversal import graph_inputs, toposort
from graphc.opt.log import RewriteLog
from graphc.printing.subjects import marks, outputs_of, printable


def _snapshot(
    name: str, outputs: list[Any], notes: dict[Any, list[str]] | None = None
) -> dict[str, Any]:
    items = [*graph_inputs(outputs), *toposort(outputs)]
    numbers = {item: number for number, item in enumerate(items)}
    nodes = []
    for item in items:
        is_node = isinstance(item, Apply)
        x: Any = item.outputs[0] if is_node else item
        details = [
            " ".join([str(y.type), *marks(y), y.name or ""])
            for y in (item.outputs if is_node else [x])
        ]
        nodes.append(
            {
                "label": printable(str(item.op if is_node else x)),
                "inputs": [numbers[v.owner or v] for v in item.inputs] if is_node else [],
                "details": "\n".join(
                    [*details, f"built at {origin(x)}", *(notes or {}).get(item, [])]
                ),
            }
        )
    return {"name": name, "nodes": nodes}


class _Snapshots(RewriteLog):
    def __init__(self) -> None:
        super().__init__()
        self.stages: list[dict[str, Any]] = []

    def finished(self, stage: str, fgraph: FunctionGraph, seconds: float) -> None:
        self.stages.append(_snapshot(stage, fgraph.outputs))


def _stages(subject: Any) -> list[dict[str, Any]]:
    if not isinstance(subject, Function):
        return [_snapshot("as written", outputs_of(subject))]
    fgraph, log = subject.definition.graph(subject.get_shared()), _Snapshots()
    first = _snapshot("as written", fgraph.outputs)
    link(fgraph, subject.mode, subject.device_request, log=log)
    notes: dict[Any, list[str]] = {}
    for node, entry in subject.profile.nodes.items() if subject.profile else ():
        if entry.calls:
            notes[node] = [
                f"{entry.seconds / entry.calls * 1e6:.1f} us a call, {entry.nbytes:,} bytes"
            ]
    for launch in subject.launches():
        notes.setdefault(launch.node, []).append(
            "\n" + entry_source(Entry(launch.kernel, is_routine=False), "k")
        )
    return [first, *log.stages[:-1], _snapshot("as it runs", subject.maker.fgraph.outputs, notes)]


def report(subject: Any, path: str | os.PathLike[str] | None = None) -> str:
    """Return the page for a function or a graph, and write it to ``path`` if one is given.

    Kernels show once the function has been called, and times if it has ``profile=True``.
    """
    data = json.dumps(_stages(subject)).replace("<", "\\u003c")
    page = (
        resources.files("graphc.printing")
        .joinpath("report.html")
        .read_text("utf-8")
        .replace("STAGES_AS_JSON", data)
    )
    if path is not None:
        Path(path).write_text(page, encoding="utf-8")
    return page


def inline_html(subject: Any) -> str:
    """Return the page in a frame, as Jupyter shows it."""
    style = "width: 100%; height: 420px; border: 1px solid #ccc"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(report(subject))}"></iframe>'
