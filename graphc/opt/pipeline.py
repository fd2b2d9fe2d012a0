"""The optimizer's stages, in order."""

from __future__ import annotations

from collections.abc import Set

from graphc.graph import FunctionGraph
from graphc.opt.target import Target


def optimize(fgraph: FunctionGraph, include: Set[str], exclude: Set[str], target: Target) -> None:
    """Apply each rule and pass that has a name or tag in ``include`` and none in ``exclude``."""
