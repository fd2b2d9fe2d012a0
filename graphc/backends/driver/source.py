"""Writing Python functions.

Only numbered names appear in the code; every object, and so all of the user's text, is a global.
"""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import TypeVar, cast

import numpy as np

from graphc.backends.ir.sizes import Size, Term

Result = TypeVar("Result")


class PerLayout:
    """An object that is made from sizes, and so is made again for each layout."""

    def __init__(self, make: Callable[..., object], operands: Sequence[object]) -> None:
        self.make, self.operands = make, operands
        self.hint: object = make(
            *[x.hint if type(x) in VARYING else x for x in cast(list[Term], operands)]
        )


VARYING = Term, PerLayout


def per_layout(make: Callable[..., Result], *operands: object) -> Result | PerLayout:
    """Call a function: once if no operand varies with the layout, and else for each."""
    if any(type(x) in VARYING for x in operands):
        return PerLayout(make, operands)
    return make(*operands)


def _filled(layout: struct.Struct, rest: bytes, sources: np.ndarray, *values: int) -> np.ndarray:
    return np.frombuffer(layout.pack(*values) + rest, np.int64).take(sources)


def packed(words: Sequence[Size]) -> np.ndarray | PerLayout:
    """Return an array of words, in which a new layout costs only as much as its distinct terms."""
    blank = np.array([0 if isinstance(x, Term) else x for x in words], "int64")
    found = {k: x for k, x in enumerate(list[object](words)) if isinstance(x, Term)}
    if not found:
        return blank
    terms = {x.number: x for x in found.values()}
    ranks = {number: rank for rank, number in enumerate(terms)}
    sources = np.arange(len(words)) + len(terms)
    sources[list(found)] = [ranks[x.number] for x in found.values()]
    layout = struct.Struct(f"{len(terms)}q")
    return per_layout(_filled, layout, blank.tobytes(), sources, *terms.values())


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<graphc program>", "exec")


def _tuple(*items: object) -> tuple[object, ...]:
    return items


def listed(expressions: Iterable[str]) -> str:
    """Put a comma after each, so that any number of them can stand in brackets."""
    return "".join(f"{expression}, " for expression in expressions)


def argument_names(count: int) -> list[str]:
    return [f"a{position}" for position in range(count)]


class Code:
    """The body of a function that is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.globals: dict[str, object] = {}
        self.varying: dict[str, Term | PerLayout] = {}
        """The globals that differ from layout to layout. They start as their hints."""
        self.indent = ""

    def name(self, thing: object) -> str:
        """Make an object a global, and return its name."""
        name = f"g{len(self.globals)}"
        thing = per_layout(_tuple, *thing) if type(thing) is tuple else thing
        if isinstance(thing, VARYING):
            self.varying[name], thing = thing, thing.hint
        self.globals[name] = thing
        return name

    def add(self, line: str) -> None:
        self.lines.append(self.indent + line)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        start, outside = len(self.lines), self.indent
        self.indent += "    "
        yield
        if len(self.lines) == start:
            self.add("pass")
        self.indent = outside

    def function(self, parameters: str) -> FunctionType:
        source = "\n    ".join([f"def run({parameters}):", *self.lines])
        exec(_compiled(source), self.globals)
        return cast(FunctionType, self.globals.pop("run"))
