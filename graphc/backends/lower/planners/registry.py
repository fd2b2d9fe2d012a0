"""The table of planners."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from graphc.backends.ir.program.storage import View
from graphc.graph import Apply
from graphc.tensor import IncSubtensor, Subtensor, TensorType
from graphc.tensor.indexing.slicing import SYMBOLIC

PlanningFunction = Callable[..., View | list[View]]
Function = TypeVar("Function", bound=PlanningFunction)


@dataclass(frozen=True)
class Planner:
    function: PlanningFunction
    """Takes the plan, the node and the inputs' views, and returns the output's view or a list."""
    first_size: int | Callable[[Apply], int] | None
    """The inputs from this position on are sizes, whose values must be known while planning."""

    def sizes(self, node: Apply) -> range:
        first = node.nin if self.first_size is None else self.first_size
        first = first(node) if callable(first) else first
        return range(first + indices_on_device(node), node.nin)


def indices_on_device(node: Apply) -> int:
    """Count a slice's leading indices that stay on the device, for a kernel to read."""
    if not isinstance(node.op, (Subtensor, IncSubtensor)):
        return 0
    count = len([*itertools.takewhile(lambda entry: entry == SYMBOLIC, node.op.pattern)])
    first = 1 + isinstance(node.op, IncSubtensor)
    is_there = count and all(node.inputs[k].type.device != "host" for k in (0, first))
    return count if is_there else 0


PLANNERS: dict[type, Planner] = {}


def planner(
    *kinds: type, first_size: int | Callable[[Apply], int] | None = None
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        PLANNERS.update(dict.fromkeys(kinds, Planner(function, first_size)))
        return function

    return register


def planner_for(node: Apply) -> Planner | None:
    """Return the planner for a node's op. A user's subclass gets none, as it may compute otherwise."""
    kind = type(node.op)
    if not all(isinstance(x.type, TensorType) for x in (*node.inputs, *node.outputs)):
        return None
    inherited = kind.__mro__ if kind.__module__.startswith("graphc.") else (kind,)
    return next((PLANNERS[base] for base in inherited if base in PLANNERS), None)
