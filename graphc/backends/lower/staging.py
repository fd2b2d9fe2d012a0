"""Sending large arrays to and from a GPU through pinned memory.

A driver stages pageable memory on one core. Several cores copy faster than that, and from pinned
memory the bus runs at its full speed.
"""

from __future__ import annotations

import dataclasses

from graphc.backends.ir.program.steps import Program, Step, Steps, Transfer, views_in
from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.builder import Plan, copying
from graphc.backends.lower.launches import launch
from graphc.backends.machine import Machines, Place

_FEWEST_CORES = 4
_SMALLEST, _MOST_PINNED = 1 << 22, 1 << 30


def _copy(step: Step, destination: View, source: View, machines: Machines) -> list[Step]:
    launch(plan := Plan(machines, step.node), copying(destination, source))
    return plan.steps


def stage_transfers(program: Program, machines: Machines) -> Steps:
    """The copy after a download is put off until it is needed, since it has to wait for the device."""
    host = machines[Place.HOST]
    if not (machines[Place.DEVICE].pins_memory and host.units >= _FEWEST_CORES):
        return program.steps
    steps, copies = list[Step](), dict[Storage, list[Step]]()
    room: Size = _MOST_PINNED
    for step in program.steps:
        for storage in dict.fromkeys(x.memory for x in views_in((step,))):
            steps += copies.pop(storage, [])
        if not (isinstance(step, Transfer) and _SMALLEST <= step.source.nbytes <= room):
            steps.append(step)
            continue
        room -= step.source.nbytes
        memory = Storage(Kind.TEMPORARY, step.source.nbytes, is_pinned=True)
        pinned = dataclasses.replace(step.source, memory=memory, offset=0)
        if step.source.memory.place is Place.HOST:
            steps += _copy(step, pinned, step.source, machines)
            steps.append(Transfer(step.node, step.destination, pinned))
        else:
            steps.append(Transfer(step.node, pinned, step.source))
            copies[step.destination.memory] = _copy(step, step.destination, pinned, machines)
    return *steps, *[step for own in copies.values() for step in own]
