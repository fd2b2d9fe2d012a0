"""The schedule of a loop so small that it is best written out, a scalar at a time."""

from __future__ import annotations

from dataclasses import dataclass

from graphc.backends.ir.loop import Loop
from graphc.backends.ir.sizes import Real, Size, are_plain
from graphc.backends.machine import Machine
from graphc.backends.schedule.nest import Nest
from graphc.backends.schedule.signature import Signature
from graphc.backends.schedule.tiling import Schedule, Tiling
from graphc.backends.schedule.transforms.base import Transform
from graphc.backends.schedule.transforms.placement import Hoist

LONG_BATCH = 256
"""From so many tiny matrices on, a loop over them is worth a kernel for their very size."""
_MOST_OPERATIONS = 400
_OPERATION_NANOSECONDS, _LATENCY = 0.3, 4


@dataclass(frozen=True)
class PlainSchedule(Schedule):
    def transforms(self, signature: Signature) -> list[Transform]:
        return [Hoist(), *self.last_steps()]


def is_tiny(operations: Size) -> bool:
    """Only a loop's body has sizes that are the same for a whole class."""
    return are_plain([operations]) and operations <= _MOST_OPERATIONS


def suits(loop: Loop) -> bool:
    return are_plain(loop.shape) and (loop.size == 1 or is_tiny(loop.size * (1 + loop.body.cost)))


def nanoseconds(operations: Real) -> Real:
    return operations * _OPERATION_NANOSECONDS


def chain_nanoseconds(operations: Real, machine: Machine) -> Real:
    """Estimate the time of operations that each wait for the one before."""
    return nanoseconds(operations) * (_LATENCY * machine.costs.work_item_slowness)


def tile(nest: Nest, machine: Machine) -> Tiling | None:
    """Schedule a nest, or return ``None`` if it must first be split into simpler ones."""
    loop, folds = nest.loop, set(nest.folds)
    if len(folds) > 1:
        return None
    row = frozenset(loop.serial) if loop.carries else folds.pop() if folds else frozenset()
    outer = tuple(axis for axis in range(len(nest.shape)) if axis not in row)
    return Tiling(PlainSchedule(outer, tuple(sorted(row)), None, 1, machine.fp64))
