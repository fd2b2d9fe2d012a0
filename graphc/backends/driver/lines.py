"""The Python for each step of a program, before its storages have their memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphc.backends.ir.program.storage import View
from graphc.backends.ir.strided import Strided
from graphc.backends.native.scripts import Script
from graphc.backends.opencl.commands import Command
from graphc.graph import Apply


@dataclass(frozen=True)
class InBuffer:
    """In a line, stands for a view's OpenCL buffer and its offset there."""

    view: View


@dataclass(frozen=True)
class UfuncOut:
    """In a line, a ufunc's ``out``. The line must assign what the ufunc returns."""

    view: View


@dataclass(eq=False)
class Line:
    """Each ``{}`` stands for an argument: a view's array, or any other object.

    A line with a ``body`` is the header of a block, and may have an ``else`` too.
    """

    template: str
    arguments: Sequence[object]
    node: Apply | None
    body: Sequence[Line] | None = None
    otherwise: Sequence[Line] | None = None
    scratch_bytes: int = 0
    """What NumPy's own intermediate arrays hold while the line runs."""

    def uses(self) -> Iterator[tuple[View, bool]]:
        """Yield each view that the line itself touches, and whether a kernel does so."""
        for item in self.arguments:
            if isinstance(item, (Command, Script)):
                yield from ((view, True) for launch in item.launches for view in launch.views)
            elif isinstance(item, (InBuffer, UfuncOut)):
                yield item.view, isinstance(item, InBuffer)
            elif isinstance(item, Strided):
                yield item, False

    def within(self) -> Iterator[Line]:
        """Yield the line, and all in its blocks."""
        yield self
        for line in (*(self.body or ()), *(self.otherwise or ())):
            yield from line.within()
