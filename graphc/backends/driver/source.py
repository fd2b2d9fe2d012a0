"""Writing Python functions.

Only numbered names appear in the code; every object, and so all of the user's text, is a global.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any, cast

from graphc.backends.ir.sizes import Term, derived, hint


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<graphc program>", "exec")


def _tuple(*items: object) -> tuple[object, ...]:
    return items


def listed(expressions: Iterable[str]) -> str:
    """Put a comma after each, so that any number of them can stand in brackets."""
    return "".join(f"{expression}, " for expression in expressions)


class Code:
    """The body of a function that is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.globals: dict[str, object] = {}
        self.terms: dict[str, Term] = {}
        """The globals that differ from layout to layout. They start as their hints."""
        self.indent = ""

    def name(self, thing: object) -> str:
        name = f"g{len(self.globals)}"
        thing = derived(_tuple, *thing) if type(thing) is tuple else thing
        if isinstance(thing, Term):
            self.terms[name] = thing
        self.globals[name] = hint(thing)
        return name

    def add(self, line: str) -> int:
        """Add a line, and return the number that a traceback gives it."""
        self.lines.append(self.indent + line)
        return len(self.lines) + 1

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        start, outside = len(self.lines), self.indent
        self.indent += "    "
        yield
        if len(self.lines) == start:
            self.add("pass")
        self.indent = outside

    def function(self, parameters: str) -> Callable[..., Any]:
        source = "\n    ".join([f"def run({parameters}):", *self.lines])
        exec(_compiled(source), self.globals)
        return cast(Callable[..., Any], self.globals.pop("run"))
