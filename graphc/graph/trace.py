"""Which line of the user's program built a variable, and error text that says so."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphc.graph.variable import Apply, Variable

Frame = tuple[str, int, str, None]
"""File, line number, function and text, as ``traceback.format_list`` takes them."""

_NOT_THE_USERS = os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__


def user_trace() -> list[list[Frame]]:
    """Return the innermost caller outside graphc, in the form of ``tag.trace``."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    if frame is None:
        return []
    return [[(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, None)]]


def origin(variable: Variable) -> str:
    """Say where the variable was built, as ``file:line: code``."""
    return line_of(getattr(variable.tag, "trace", None))


def line_of(trace: list[list[Frame]] | None) -> str:
    if not trace:
        return "an unknown line"
    file, line = trace[0][-1][:2]
    code = linecache.getline(file, line).strip()
    return f"{file}:{line}: {code}" if code else f"{file}:{line}"


def describe(variable: Variable) -> str:
    """Name a variable in an error message, with its type and its origin."""
    label = repr(variable.name) if variable.name else str(variable)
    return f"{label} ({variable.type}, built at {origin(variable)})"


def add_node_context(error: BaseException, node: Apply, values: Sequence[Any] = ()) -> None:
    """Note on an exception which op raised it, on what, and which line built the op."""
    lines = [f"in {node.op}, built at {origin(node.outputs[0])}"]
    for position, variable in enumerate(node.inputs):
        shape = getattr(values[position], "shape", None) if values else None
        size = "" if shape is None else f", shape {tuple(shape)}"
        lines.append(f"  input {position}: {variable}, {variable.type}{size}")
    error.add_note("\n".join(lines))
