"""The Python for a step of a program, before its views have their memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.backends.ir.program.storage import View


@dataclass(frozen=True)
class InBuffer:
    """In a line, stands for a view's OpenCL buffer and its offset there."""

    view: View


@dataclass(frozen=True)
class UfuncOut:
    """In a line, a ufunc's ``out``. The line must assign what the ufunc returns."""

    view: View


@dataclass(frozen=True)
class Line:
    """Each ``{}`` stands for an argument: a view's array, or any other object."""

    template: str
    arguments: Sequence[object]
    scratch_bytes: int = 0
    """What NumPy's own intermediate arrays hold while the line runs."""
