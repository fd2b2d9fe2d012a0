"""Which values a graph needs whichever way its conditions turn out."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Collection, Iterable, Sequence

from graphc.graph import Variable
from graphc.graph.traversal import toposort
from graphc.tensor.flow.branching import IfElse

Arm = tuple[Variable, bool]
"""A condition, and the outcome for which ``ifelse`` takes one side."""


def sides(choice: Variable) -> tuple[Variable, Variable, Variable]:
    """Return the condition of an ``ifelse``'s output, and its value if that is true, and false."""
    assert choice.owner is not None
    condition, *values = choice.owner.inputs
    if_true, if_false = values[choice.index :: choice.owner.nout]
    return condition, if_true, if_false


def is_choice(x: Variable) -> bool:
    return x.owner is not None and isinstance(x.owner.op, IfElse)


class Demand:
    """A set of values is an integer here, with a bit for each value that the graph computes."""

    def __init__(self, outputs: Sequence[Variable], blockers: Collection[Variable] = ()) -> None:
        computed: list[Variable] = [y for node in toposort(outputs, blockers) for y in node.outputs]
        self.choices = [y for y in computed if is_choice(y)]
        """The outputs of each ``ifelse``, in running order."""
        self._positions = {y: k for k, y in enumerate(computed)} if self.choices else {}
        self._needs: dict[Variable, int] = {}
        for y, position in self._positions.items():
            if is_choice(y):
                condition, if_true, if_false = (self._needs.get(x, 0) for x in sides(y))
                self._needs[y] = 1 << position | condition | (if_true & if_false)
            elif y.owner:
                siblings = sum(1 << self._positions[other] for other in y.owner.outputs)
                self._needs[y] = siblings | self._needed_by(y.owner.inputs)
        self._always = self._needed_by(outputs)
        while self._add_what_both_arms_need():
            pass

    def _needed_by(self, variables: Iterable[Variable]) -> int:
        return functools.reduce(operator.or_, [self._needs.get(x, 0) for x in variables], 0)

    def _add_what_both_arms_need(self) -> bool:
        before, arms = self._always, collections.defaultdict[Arm, int](int)
        for choice in reversed(self.choices):
            if self.is_certain(choice):
                condition, if_true, if_false = sides(choice)
                arms[condition, True] |= self._needs.get(if_true, 0)
                arms[condition, False] |= self._needs.get(if_false, 0)
                self._always |= arms[condition, True] & arms[condition, False]
        return self._always != before

    def is_certain(self, x: Variable) -> bool:
        """Say whether every run of the graph needs one of its values."""
        return x not in self._positions or bool(self._always >> self._positions[x] & 1)
