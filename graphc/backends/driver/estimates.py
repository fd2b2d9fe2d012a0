"""What a program would cost and return, for any arguments that pass its guards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from graphc.backends.driver.resizing import evaluator
from graphc.backends.driver.source import PerLayout, per_layout
from graphc.backends.ir.program.durations import nanoseconds
from graphc.backends.ir.program.steps import Launch, Program, Transfer, dispatched
from graphc.backends.ir.program.storage import Symbolic, View, known
from graphc.backends.ir.program.waits import Waits
from graphc.backends.ir.sizes import Real
from graphc.backends.machine import Machines, Place

Result = tuple[tuple[int, ...], np.ndarray | None]
"""A shape, and the value if it is known before the program runs."""


class Estimate(NamedTuple):
    nanoseconds: float
    waits: int
    results: Sequence[Result]


def _result(dtype: np.dtype | None, rank: int, *numbers: int) -> Result:
    shape = numbers[:rank]
    return shape, None if dtype is None else np.array(numbers[rank:], dtype).reshape(shape)


def _result_of(view: View) -> object:
    is_small = isinstance(view.memory.elements, Symbolic) or view.size <= 1
    if is_small and (value := known(view)) is not None:
        return per_layout(_result, view.dtype, view.ndim, *view.shape, *value.flat)
    return per_layout(_result, None, view.ndim, *view.shape)


def _estimate(duration: Real, waits: int, *results: Result) -> Estimate:
    return Estimate(cast(float, duration), waits, results)


class Estimator:
    """Needs no kernel to be built."""

    def __init__(self, program: Program, machines: Machines) -> None:
        self.program, steps = program, program.steps
        is_queued = any(
            isinstance(x, Transfer) or (isinstance(x, Launch) and x.place is Place.DEVICE)
            for x in dispatched(steps)
        )
        waits, results = len(Waits(steps).steps) + is_queued, map(_result_of, program.results)
        self._first = PerLayout(_estimate, (nanoseconds(steps, machines), waits, *results))
        every = range(len(program.arguments))
        self._evaluate = evaluator(program.sizes, {"estimate": self._first}, every)

    def __call__(self, arguments: Sequence[object]) -> Estimate | None:
        """Return ``None`` if the arguments fail a guard."""
        if (changes := self._evaluate(arguments)) is None:
            return None
        return cast(Estimate, changes.get("estimate", self._first.hint))
