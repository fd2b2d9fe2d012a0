"""What the optimizer did to one graph, for ``explain``, profiles and reports."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from graphc.graph import FunctionGraph


class RewriteLog:
    """A subclass may also watch each replacement, and each stage's result."""

    def __init__(self) -> None:
        self.fired: list[tuple[str, Any]] = []
        """Each rule that fired, with the trace of what it replaced."""
        self.unfused: list[tuple[Any, Any, str]] = []
        """Neighbours that were not fused: a producer, its reader, and why."""
        self.seconds_by_rule: collections.defaultdict[str, float] = collections.defaultdict(float)
        self.seconds_by_stage: dict[str, float] = {}

    def check(self, name: str, fgraph: FunctionGraph, pairs: Sequence[tuple[Any, Any]]) -> None:
        """Called before the named rule replaces the first of each pair by the second."""

    def absorb(self, inner: RewriteLog) -> None:
        """Take in what was done to a loop's body."""
        self.fired += inner.fired
        for name, seconds in inner.seconds_by_rule.items():
            self.seconds_by_rule[name] += seconds

    def finished(self, stage: str, fgraph: FunctionGraph, seconds: float) -> None:
        """Called after each stage."""
        self.seconds_by_stage[stage] = seconds
