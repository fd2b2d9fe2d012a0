"""The ways in which planning a program, or running it, can end early."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphc.backends.ir.commands import Stop
from graphc.graph import Apply
from graphc.graph.trace import add_node_context

Error = Callable[[], Exception]


def out_of_range() -> Exception:
    return IndexError("an index is out of range for the axis that it indexes")


class NeedsHost(Exception):
    """No one set of shapes describes the work of ``node``, so Python must take its steps.

    ``culprit`` is the node within it that the reason applies to.
    """

    def __init__(
        self, reason: str, node: Apply | None = None, culprit: Apply | None = None
    ) -> None:
        self.reason, self.node, self.culprit = reason, node, culprit


@dataclass(frozen=True)
class Failure:
    """What a kernel's fault stands for. ``nodes`` are at work, from the innermost graph out."""

    error: Error
    nodes: tuple[Apply | None, ...]

    def exception(self) -> Exception:
        error = self.error()
        for node in filter(None, self.nodes):
            add_node_context(error, node)
        return error


@dataclass(frozen=True)
class Raise:
    """The handler of a kernel, whose faults are numbered from 1."""

    failures: Sequence[Failure] = ()

    def __call__(self, stop: Stop) -> None:
        raise self.failures[stop.status - 1].exception()
