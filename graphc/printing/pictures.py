"""Graphs for networkx and for Graphviz."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from graphc.graph import Apply
from graphc.graph.trace import printable
from graphc.graph.traversal import ancestors
from graphc.printing.subjects import marks, outputs_of


def to_networkx(subject: Any) -> Any:
    """Return a ``MultiDiGraph`` of the nodes and the leaf variables, each with a ``label``.

    An edge's key is the position of the input, and its ``variable`` is what flows along it.
    """
    import networkx

    graph: Any = networkx.MultiDiGraph()
    for x in ancestors(outputs_of(subject)):
        graph.add_node(x.owner or x, label=str(x.owner.op if x.owner else x))
    for node in [item for item in graph if isinstance(item, Apply)]:
        for position, x in enumerate(node.inputs):
            graph.add_edge(x.owner or x, node, position, variable=x)
    return graph


def _quoted(text: str, limit: int) -> str:
    text = printable(text if len(text) <= limit else text[: limit - 3] + "...")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def to_dot(subject: Any, max_label_size: int = 70) -> str:
    """Return the graph in Graphviz's language."""
    graph, lines = to_networkx(subject), ["digraph {"]
    numbers = {item: number for number, item in enumerate(graph)}
    for item, label in graph.nodes(data="label"):
        is_node = isinstance(item, Apply)
        label = " ".join(
            [label, *[f"({mark})" for mark in marks(item.outputs[0] if is_node else item)]]
        )
        lines.append(
            f"  n{numbers[item]} [label={_quoted(label, max_label_size)}, shape={'box' if is_node else 'ellipse'}];"
        )
    for source, reader, x in graph.edges(data="variable"):
        label = f"{x.name}: {x.type}" if x.name and x.owner else str(x.type)
        lines.append(
            f"  n{numbers[source]} -> n{numbers[reader]} [label={_quoted(label, max_label_size)}];"
        )
    return "\n".join([*lines, "}", ""])


def pydotprint(
    fct: Any,
    outfile: str | os.PathLike[str] | None = None,
    format: str | None = None,
    max_label_size: int = 70,
    return_image: bool = False,
    **_: Any,
) -> bytes | None:
    """Draw a graph into a file. Any format but ``dot`` needs Graphviz's ``dot`` program."""
    format = format or (Path(outfile).suffix[1:] if outfile else "") or "png"
    image = to_dot(fct, max_label_size).encode()
    if format != "dot":
        if shutil.which("dot") is None:
            raise RuntimeError(
                "drawing needs Graphviz's `dot`; install it, or use format='dot' or graphc.report"
            )
        done = subprocess.run(["dot", f"-T{format}"], input=image, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"dot failed: {done.stderr.decode(errors='replace')}")
        image = done.stdout
    if return_image:
        return image
    Path(outfile or f"graph.{format}").write_bytes(image)
    return None
