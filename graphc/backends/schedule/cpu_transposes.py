"""Choosing how a CPU's loop reaches arrays that are dense along another axis than its vectors."""

from __future__ import annotations

from typing import NamedTuple

from graphc.backends.ir.program.storage import Kind
from graphc.backends.machine import Machine
from graphc.backends.schedule.cpu_vectors import is_worth_packing
from graphc.backends.schedule.nest import Nest, has_indices

_WORTH_TRANSPOSING, _MOST_TRANSPOSED = 1 << 14, 3
_FAR_APART = 16
"""Elements this far apart lie in different lines of the cache."""


def crossing_axes(nest: Nest, vector: int) -> set[int]:
    """Find the long axes along which some view is dense, while its lanes lie far apart."""
    return {
        axis
        for steps in map(nest.loop.steps, nest.views)
        for axis, step in enumerate(steps)
        if step == 1 and abs(steps[vector]) >= _FAR_APART and nest.shape[axis] >= _FAR_APART
    }


class Transposed(NamedTuple):
    """Operands that are dense along another axis than the vectors'."""

    operands: tuple[int, ...]
    axis: int
    register_bytes: int


def transposed_operands(nest: Nest, vector: int, machine: Machine) -> Transposed | None:
    """Find those that are worth transposing in blocks, if that leaves a dense elementwise loop."""
    loop = nest.loop
    if nest.folds or loop.serial or nest.pairs or has_indices(loop.body):
        return None
    if len(axes := crossing_axes(nest, vector)) != 1 or loop.size < _WORTH_TRANSPOSING:
        return None
    (axis,) = axes
    operands = tuple(
        k
        for k, x in enumerate(loop.operands)
        if x.steps[axis] == 1 and x.steps[vector] not in (0, 1)
        if x.memory.kind is not Kind.POSITIONS and not is_worth_packing(nest, x, vector)
    )
    is_dense = all(y.steps[vector] == 1 for y in loop.results)
    fits = 0 < len(operands) <= _MOST_TRANSPOSED
    return Transposed(operands, axis, machine.register_bytes) if is_dense and fits else None
