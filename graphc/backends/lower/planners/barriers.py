"""Lowers a barrier, whose work is done once the graph's nodes are in order."""

from __future__ import annotations

from graphc.backends.ir.program.storage import View
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.control.checkpointing import Barrier
from graphc.graph import Apply


@planner(Barrier)
def plan_barrier(plan: Plan, node: Apply[Barrier], x: View, *earlier: View) -> View:
    return x
