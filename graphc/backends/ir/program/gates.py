"""Blocks whose condition is in a device's memory: all their launches are queued, and it skips them.

Each level of such nesting has a gate there, which holds a copy of its condition.
"""

from __future__ import annotations

from graphc.backends.ir.program.steps import (
    Branch,
    Compute,
    HandOver,
    Launch,
    Repeat,
    Step,
    Steps,
    all_steps,
    views_in,
)
from graphc.backends.machine import Place

Gates = tuple[bool, ...]
"""What each gate must hold for a step to be taken, from the outermost."""
MOST_GATES = 8
_ON_DEVICE = (Branch, Compute, HandOver, Launch, Repeat)


def is_gated(step: Step) -> bool:
    return isinstance(step, (Branch, Repeat)) and any(
        x.memory.place is Place.DEVICE for x in step.reads
    )


def is_queued(steps: Steps) -> bool:
    """Say whether the host has no part in some steps, so that they may lie behind a gate."""
    storages = (x.memory for x in views_in(steps))
    is_alone = all(x.place is Place.DEVICE or not x.is_placed for x in storages)
    return is_alone and all(isinstance(step, _ON_DEVICE) for step in all_steps(steps))
