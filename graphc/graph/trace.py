"""Which line of the user's program built a variable, and error text that says so."""

from __future__ import annotations

import contextlib
import contextvars
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from graphc.graph.calls import NOT_THE_USERS, call_path

if TYPE_CHECKING:
    from graphc.graph.variable import Apply, Variable

Frame = tuple[str, int, str, None]
"""File, line number, function and text, as ``traceback.format_list`` takes them."""
Trace = list[list[Frame]]

_MARK, _STABLE_FORM, _SCOPE, _CALLS = "<gradient>", "<stable form>", "<scope>", "<calls>"
NO_SCOPE = "(the rest)"
"""What profiles and reports call the work that lies beside scopes."""
_BOOKED = contextvars.ContextVar[Trace | None]("booked", default=None)
_SCOPES = contextvars.ContextVar[tuple[Frame, ...]]("scopes", default=())


def scope(name: str) -> contextlib._GeneratorContextManager[None]:
    """Label all that is built inside a ``with`` block, or inside a decorated function.

    A profile adds up the time of each scope, and a report draws each as one box that opens on a
    click. Scopes nest, and a gradient belongs to the scope of what it differentiates. They change
    neither results nor speed.

    Examples:
        >>> import graphc, graphc.tensor as T
        >>> x, w = T.dmatrices("x", "w")
        >>> for k in range(3):
        ...     with graphc.scope(f"layer {k}"):
        ...         x = T.tanh(x @ w)
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"a scope needs a name, as in scope('attention'); got {name!r}")
    return _scope(name)


@contextlib.contextmanager
def _scope(name: str) -> Iterator[None]:
    token = _SCOPES.set((*_SCOPES.get(), (_SCOPE, 0, name, None)))
    try:
        yield
    finally:
        _SCOPES.reset(token)


def _labels(x: Variable, kind: str) -> list[str]:
    trace = getattr(x.tag, "trace", None)
    return [frame[2] for frame in (trace[0] if trace else ()) if frame[0] == kind]


def scope_of(x: Variable) -> tuple[str, ...]:
    """Name the scopes that a variable was built in, from the outermost."""
    return tuple(map(printable, _labels(x, _SCOPE)))


def calls_of(x: Variable) -> tuple[str, ...]:
    """List the calls of the user's functions that built a variable, from the outermost."""
    return tuple(call for path in _labels(x, _CALLS) for call in path.split())


def user_trace() -> Trace:
    """Return the open scopes and calls, and the innermost line outside graphc, as a ``tag.trace``."""
    if (booked := _BOOKED.get()) == []:
        return []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(NOT_THE_USERS):
        frame = frame.f_back
    if frame is None:
        return []
    line = frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, None
    if booked and booked[0][0][:2] == line[:2]:
        return booked
    return [[*_SCOPES.get(), (_CALLS, 0, call_path(frame), None), line]]


@contextlib.contextmanager
def _booked(trace: Trace | None) -> Iterator[None]:
    token = _BOOKED.set(trace)
    try:
        yield
    finally:
        _BOOKED.reset(token)


def gradient_of(y: Variable) -> contextlib.AbstractContextManager[None]:
    """Give what graphc builds meanwhile the call of ``grad``, and the scopes and the line of ``y``."""
    caller, forward = user_trace(), getattr(y.tag, "trace", None)
    if not (caller and forward and forward[0]):
        return contextlib.nullcontext()
    call = caller[0][0 if caller[0][0][2] == _MARK else -1]
    scopes = [frame for frame in forward[0] if frame[0] in (_SCOPE, _CALLS)]
    return _booked([[(*call[:2], _MARK, None), *scopes, forward[0][-1]]])


def untraced() -> contextlib.AbstractContextManager[None]:
    """What the optimizer builds is not the work of the line that called ``function``."""
    return _booked([])


def copy_trace(source: Variable, targets: Iterable[Variable]) -> None:
    for y in targets:
        y.tag.trace = getattr(source.tag, "trace", [])


def mark_stable_form(y: Variable, nodes: Iterable[Apply]) -> None:
    """Give the nodes within a stable form of ``y`` its line, and a mark that their gradients inherit."""
    trace = getattr(y.tag, "trace", None)
    *outer, (file, line, _, _) = trace[0] if trace and trace[0] else [("", 0, "", None)]
    marked = [[*outer, (file, line, _STABLE_FORM, None)]]
    for node in nodes:
        for output in node.outputs:
            output.tag.trace = marked


def is_in_stable_form(x: Variable) -> bool:
    trace = getattr(x.tag, "trace", None)
    return bool(trace and trace[0] and trace[0][-1][2] == _STABLE_FORM)


def fill_traces(nodes: Sequence[Apply]) -> None:
    """Give each of some sorted nodes that has no trace that of one that reads it."""
    for node in reversed(nodes):
        if trace := getattr(node.outputs[0].tag, "trace", None):
            for y in (y for x in node.inputs if x.owner for y in x.owner.outputs):
                y.tag.trace = getattr(y.tag, "trace", None) or trace


def printable(text: str) -> str:
    """Keep a label on one line, and free of control characters."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Site(NamedTuple):
    """A line of the user's, or the gradient of what it built."""

    file: str = ""
    line: int = 0
    is_gradient: bool = False

    @classmethod
    def of(cls, trace: Trace | None) -> Site:
        return cls(*trace[0][-1][:2], trace[0][0][2] == _MARK) if trace and trace[0] else cls()

    @property
    def forward(self) -> Site:
        return Site(self.file, self.line)

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def place(self) -> str:
        where = f"{os.path.basename(self.file)}:{self.line}" if self.file else "an unknown line"
        return printable(where) + " (gradient)" * self.is_gradient

    def __str__(self) -> str:
        return f"{self.place}: {printable(self.code)}" if self.code else self.place


def sites_of(node: Apply) -> list[Site]:
    """List the lines whose work a node does, of which a fused one may have several."""
    fused = [Site.of([frames]) for frames in getattr(node.tag, "traces", ())]
    return [*dict.fromkeys(fused)] or [Site.of(getattr(node.outputs[0].tag, "trace", None))]


def origin(variable: Variable) -> str:
    """Say where the variable was built, as ``file:line: code``."""
    return line_of(getattr(variable.tag, "trace", None))


def line_of(trace: Trace | None) -> str:
    if not (site := Site.of(trace)).file:
        return site.place
    text = f"{site.file}:{site.line}" + f": {site.code}" * bool(site.code)
    return text + " (its gradient)" * site.is_gradient


def describe(variable: Variable) -> str:
    """Name a variable in an error message, with its type and its origin."""
    label = repr(variable.name) if variable.name else str(variable)
    return f"{label} ({variable.type}, built at {origin(variable)})"


def add_node_context(error: BaseException, node: Apply, values: Sequence[Any] = ()) -> None:
    """Note on an exception which op raised it, on what, and which line built the op."""
    lines = [f"in {node.op}, built at {origin(node.outputs[0])}"]
    for position, variable in enumerate(node.inputs):
        shape = getattr(values[position], "shape", None) if position < len(values) else None
        size = "" if shape is None else f", shape {tuple(shape)}"
        lines.append(f"  input {position}: {variable}, {variable.type}{size}")
    error.add_note("\n".join(lines))
