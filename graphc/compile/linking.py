"""Optimizing a graph for a backend, and making it runnable there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc.backends.numpy.reference import Reference
from graphc.compile.mode import Mode
from graphc.graph import FunctionGraph
from graphc.opt import Target
from graphc.opt.pipeline import optimize

Program = Callable[..., list[Any]]
"""Maps the values of a graph's inputs to those of its outputs."""


def link(fgraph: FunctionGraph, mode: Mode) -> Program:
    """Optimize the graph in place, and return its program."""
    optimize(fgraph, mode.include, mode.exclude, Target())
    return Reference(fgraph)
