"""``report``: one HTML page, which needs no network, for looking through a graph."""

from __future__ import annotations

import dataclasses
import html
import json
import os
from importlib import resources
from pathlib import Path
from string import Template

from graphc.compile import Function
from graphc.compile.shapes import Shapes
from graphc.config import change_flags
from graphc.graph import Variable
from graphc.graph.traversal import ancestors, toposort
from graphc.printing.subjects import outputs_of
from graphc.printing.viewer.cards import Card
from graphc.printing.viewer.history import Stage, history
from graphc.printing.viewer.names import Names
from graphc.printing.viewer.running import last_run
from graphc.printing.viewer.scenes import Scenes


def _as_written(subject: object, scenes: Scenes) -> Stage:
    outputs, cards = outputs_of(subject), list[Card]()
    dealer = scenes.dealer(cards, Names("t", ancestors(outputs)), Shapes({}))
    dealer.deal(toposort(outputs), outputs, [f"output {k}" for k in range(len(outputs))])
    return Stage("as written", scenes.add_folded(cards))


def _contents(subject: object) -> dict[str, object]:
    if isinstance(subject, Function):
        scenes = Scenes(last_run(subject))
        title, stages = subject.name or "function", history(subject, scenes)
    else:
        scenes = Scenes()
        title, stages = "graph", [_as_written(subject, scenes)]
    return {
        "title": title,
        "stages": [*map(dataclasses.asdict, stages)],
        "scenes": [*map(json.loads, scenes.scenes)],
        "texts": list(scenes.texts),
    }


def report(subject: object, path: str | os.PathLike[str] | None = None) -> str:
    """Return a page that draws a function or a graph, and write it to ``path`` if one is given.

    For a function it steps through the rewrites. Shapes and kernels show once the function has
    been called, and times if it has ``profile=True``.
    """
    with change_flags(compute_test_value="off"):
        contents = json.dumps(_contents(subject), separators=(",", ":"))
    files = resources.files("graphc.printing.viewer")
    frame, style, *scripts = (
        files.joinpath(name).read_text("utf-8")
        for name in ("page.html", "page.css", "drawing.js", "camera.js", "panel.js", "page.js")
    )
    page = Template(frame).substitute(
        style=style, script="\n".join(scripts), contents=contents.replace("<", "\\u003c")
    )
    if path is not None:
        Path(path).write_text(page, encoding="utf-8")
    return page


def inline_html(subject: object) -> str:
    """Return the page in a frame, as Jupyter shows it."""
    style = "width: 100%; height: 520px; border: 1px solid #ccc"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(report(subject))}"></iframe>'


for _shown in Function, Variable:
    _shown._repr_html_ = inline_html  # type: ignore[union-attr]
