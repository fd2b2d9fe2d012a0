"""Estimating how long a program's steps take."""

from __future__ import annotations

from graphc.backends.ir.program.steps import Launch, Repeat, Step, Steps, Transfer
from graphc.backends.ir.sizes import Real, Size, larger, smaller, truncated
from graphc.backends.machine import Machine, Machines, Place


def threads_for(duration: Real, machine: Machine) -> Size:
    """Return how many of a CPU's cores to share work among, once it is worth cutting up at all."""
    if machine.units <= 2:
        return machine.units
    paid_for = truncated(duration * (2 / machine.costs.threads_nanoseconds))
    return smaller(larger(paid_for, 2), machine.units)


def threads_of(launch: Launch, machine: Machine) -> Size:
    return smaller(launch.groups, threads_for(launch.nanoseconds, machine))


def own_nanoseconds(step: Step, machines: Machines) -> Real:
    """Estimate a launch or a transfer, from start to end. Any other step counts as nothing."""
    if isinstance(step, Transfer):
        costs = machines[Place.DEVICE].costs
        return costs.launch_nanoseconds + step.source.nbytes / costs.bus_bytes_per_nanosecond
    if not isinstance(step, Launch):
        return 0
    machine = machines[step.place]
    cores = 1 if machine.is_gpu else threads_of(step, machine)
    return machine.costs.launch_nanoseconds + step.nanoseconds / cores


def nanoseconds(steps: Steps, machines: Machines) -> Real:
    """Estimate the most that some steps take: all steps of each loop, and both sides of each branch."""
    total: Real = 0
    for step in steps:
        if isinstance(step, Launch) or not step.blocks:
            total += own_nanoseconds(step, machines)
        else:
            inside = sum((nanoseconds(block, machines) for block in step.blocks), 1)
            total += inside * step.count if isinstance(step, Repeat) else inside
    return total
