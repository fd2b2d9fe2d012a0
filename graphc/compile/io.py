"""Options for a function's inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphc.graph.stable import Rebuilt


@dataclass(eq=False)
class In(Rebuilt):
    """An input with a keyword ``name``, a default ``value``, or leave to overwrite it.

    ``update`` is an expression that replaces the default after each call. ``strict`` refuses any
    value that would need converting, and ``allow_downcast`` accepts one that loses precision.
    """

    variable: Any
    name: str | None = None
    value: Any = None
    update: Any = None
    mutable: bool | None = None
    strict: bool = False
    allow_downcast: bool | None = None
    autoname: bool = True
    implicit: bool | None = None
    borrow: bool | None = None

    def __post_init__(self) -> None:
        if self.name is None and self.autoname:
            self.name = getattr(self.variable, "name", None)


@dataclass(eq=False)
class Out(Rebuilt):
    """An output. With ``borrow`` it may share memory with arguments, other results or shared values.

    With ``device="opencl"`` it is returned as a ``pyopencl.array.Array``.
    """

    variable: Any
    borrow: bool = False
    device: str = "host"

    def __post_init__(self) -> None:
        if self.device not in ("host", "opencl"):
            raise ValueError(f"an output's device is 'host' or 'opencl', got {self.device!r}")
