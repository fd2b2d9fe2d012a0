"""Moving the host's part in a loop, such as the checks of its indices, into the device's memory."""

from __future__ import annotations

from collections.abc import Iterator, Set

import numpy as np

from graphc.backends.ir.dtypes import FLOAT64
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.ir.kernel.walk import walk
from graphc.backends.ir.program.rewriting import redirected, rewrite_blocks
from graphc.backends.ir.program.steps import (
    Branch,
    Launch,
    Read,
    Repeat,
    Step,
    Steps,
    Transfer,
    all_steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.ir.strided import Strided
from graphc.backends.lower.builder import Plan, copying
from graphc.backends.lower.launches import launch
from graphc.backends.machine import Machines, Place


def _bytes_of(storage: Storage) -> View:
    return Strided(storage, np.dtype("uint8"), (storage.nbytes,), (1,))


def _can_move(step: Launch, has_fp64: bool) -> bool:
    """Only scalar code is the same for every machine."""
    values = (x for x in walk(*step.kernel.body) if isinstance(x, Expression))
    return step.is_plain and (has_fp64 or all(x.type.dtype is not FLOAT64 for x in values))


def on_device(step: Step, machines: Machines, shared: Set[Storage]) -> tuple[Steps, Step] | None:
    """Return some uploads and the step with all its values on the device, if that can be had.

    ``shared`` holds the storages that other steps use too, which it may read but not write.
    """
    if not all(isinstance(x, (Branch, Launch, Read, Repeat, Transfer)) for x in all_steps((step,))):
        return None
    storages = dict.fromkeys(x.memory for x in views_in((step,)))
    on_host, written = (
        [x for x in storages if x.is_placed and x.place is Place.HOST],
        written_by((step,)),
    )
    launches = [x for x in all_steps((step,)) if isinstance(x, Launch) and x.place is Place.HOST]
    if not all(_can_move(x, machines[Place.DEVICE].fp64) for x in launches):
        return None
    if any(x in written and (x in shared or x.kind is Kind.ARGUMENT) for x in on_host):
        return None
    twins = {x: _bytes_of(Storage(Kind.TEMPORARY, x.nbytes, Place.DEVICE)) for x in on_host}
    uploads = tuple(
        Transfer(step.node, twins[x], _bytes_of(x)) for x in on_host if x not in written
    )

    def with_copies(block: Steps, loop: Repeat | None) -> Iterator[Step]:
        for inner in block:
            if isinstance(inner, Transfer):
                plan = Plan(machines, inner.node, Place.DEVICE)
                launch(plan, copying(inner.destination, inner.source))
                yield from plan.steps
            else:
                yield inner

    (moved,) = rewrite_blocks(redirected((step,), twins), with_copies)
    return uploads, moved
