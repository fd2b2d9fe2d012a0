"""Converts what earlier releases wrote into archives and pickles, as it is loaded."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphc.compile.definition import Definition, Positions
from graphc.compile.io import In, Out
from graphc.config import change_flags
from graphc.control import OpFromGraph
from graphc.control.inner import Conditional
from graphc.control.loop import OpenScan
from graphc.graph import Op, Variable
from graphc.graph.stable import NAMES, Superseded
from graphc.scalar import Composite
from graphc.tensor import Elemwise
from graphc.tensor.indexing import slicing

NAMES["Branch"] = Conditional
sys.modules["graphc.tensor.slicing"] = slicing  # where their pickles look for Slice


def _definition(
    inputs: list[In],
    outputs: list[Out],
    updates: list[tuple[Variable, Variable]],
    returns: Positions = 0,
    arguments: list[Positions] | None = None,
    packing: str | list[str] = "one",
) -> Definition:
    """In place of ``returns`` there was ``packing``: "one", "list", or the keys of a dict."""
    if packing != "one":
        places = range(len(outputs))
        returns = list(places) if packing == "list" else dict(zip(packing, places))
    return Definition(inputs, outputs, updates, returns, arguments)


NAMES["Definition"] = _definition


@dataclass
class Recurrence(Superseded):
    """An elementwise loop in a saved optimized graph. It becomes a ``Scan``.

    The inputs are an array as long as the loop, the first states, and the sequences and invariants.
    States and invariants have a leading axis of size 1.
    """

    body: Composite
    n_states: int
    last_only: tuple[bool, ...]

    def successor(self, inputs: Sequence[Variable]) -> Op:
        clock, *operands = [x.type.make_variable() for x in inputs]
        with change_flags(compute_test_value="off"):
            loop = OpenScan(clock.shape[0], keep=[1 if flag else None for flag in self.last_only])
            rows = [x[0].type.make_variable() for x in operands]
            for position, (row, x) in enumerate(zip(rows, operands)):
                if position < self.n_states:
                    loop.initial[row] = x[0]
                elif x.broadcastable[0]:
                    loop.invariants[row] = x[0]
                else:
                    loop.sequences[row] = x
            results = Elemwise(self.body)(np.False_, *rows, return_list=True)
            loop.set_results(results, len(self.last_only))
            return OpFromGraph([clock, *operands], loop.build()[1])
