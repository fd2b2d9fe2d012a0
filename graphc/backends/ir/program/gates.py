"""Blocks whose condition is in a device's memory: all their launches are queued, and it skips them.

Each level of such nesting has a gate there, which holds a copy of its condition.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphc.backends.ir.program.steps import (
    Branch,
    Compute,
    HandOver,
    Launch,
    Merged,
    Repeat,
    Step,
    Steps,
    all_steps,
    views_in,
)
from graphc.backends.ir.program.storage import Kind

Gates = tuple[bool, ...]
"""What each gate must hold for a step to be taken, from the outermost."""
MOST_GATES = 8
_ON_DEVICE = (Branch, Compute, HandOver, Launch, Repeat)


def is_gated(step: Step) -> bool:
    return isinstance(step, (Branch, Repeat)) and any(x.memory.on_device for x in step.reads)


def is_queued(steps: Steps) -> bool:
    """Say whether the host has no part in some steps, so that they may lie behind a gate."""
    storages = (x.memory for x in views_in(steps))
    is_alone = all(x.on_device or x.kind in (Kind.CONSTANT, Kind.POSITIONS) for x in storages)
    return is_alone and all(isinstance(step, _ON_DEVICE) for step in all_steps(steps))


def gates_of(steps: Steps, around: Gates = ()) -> Iterator[tuple[Step, Gates]]:
    for step in steps:
        yield step, around
        for number, block in enumerate(() if isinstance(step, Merged) else step.blocks):
            wanted = isinstance(step, Branch) and number == 0
            yield from gates_of(block, (*around, wanted) if is_gated(step) else around)
