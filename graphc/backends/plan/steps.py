"""The lines of a plan, before its storages have their memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphc.backends.opencl.commands import Command
from graphc.backends.plan.memory import Value
from graphc.backends.strided import Strided
from graphc.graph import Apply


@dataclass(frozen=True)
class Pointer:
    """In a step, stands for a value's OpenCL buffer and its offset there."""

    value: Value


@dataclass(frozen=True)
class Out:
    """In a step, a ufunc's ``out``. The step's line must assign what the ufunc returns."""

    value: Value


@dataclass
class Step:
    """A line of Python. Each ``{}`` stands for an argument: a value's array, or any other object."""

    template: str
    arguments: Sequence[Any]
    node: Apply | None

    def uses(self) -> Iterator[tuple[Value, Any]]:
        """Yield each value that the step touches, and the argument through which it does."""
        for item in self.arguments:
            if isinstance(item, Command):
                yield from ((value, item) for value in item.values)
            elif isinstance(item, (Pointer, Out)):
                yield item.value, item
            elif isinstance(item, Strided):
                yield item, item
