"""Warning of the parts of a function that return to Python."""

from __future__ import annotations

from graphc.compile.function import Function
from graphc.control.loop import Scan
from graphc.graph.trace import sites_of
from graphc.printing.hosts import on_host
from graphc.pytensor.foreign import Foreign
from graphc.pytensor.lines import warn


class UntranslatedOpWarning(UserWarning):
    """An op has no translation, so each call returns to Python for it."""


class PythonLoopWarning(UserWarning):
    """A loop returns to Python at each of its steps."""


def warn_of_untranslated(function: Function) -> None:
    ops = [node.op for linked in function.graphs() for node in linked.fgraph.toposort()]
    names = sorted({str(op) for op in ops if isinstance(op, Foreign) and not op.is_expected})
    if names:
        message = f"graphc has no translation of {', '.join(names)}, so it will call perform"
        warn(message, UntranslatedOpWarning)


def warn_of_python_loop(function: Function) -> bool:
    """Say whether there is one. Those that depend on shapes are known only after a call."""
    for node, why, is_steered, _ in on_host(function):
        if is_steered and isinstance(node.op, Scan) and not node.op.has_open_length:
            place = f" at {site.place}" if (site := sites_of(node)[0]).file else ""
            warn(f"the loop{place} is slow: {why}", PythonLoopWarning)
            return True
    return False
