"""Gathering launches that follow one another into commands, and building their kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from graphc.backends.driver.allocation import Allocation
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.ir.program.steps import Launch, Steps
from graphc.backends.ir.program.waits import Waits
from graphc.backends.native.scripts import Script, Timer
from graphc.backends.opencl.channel import Channel
from graphc.backends.opencl.commands import Command, commands_for
from graphc.backends.opencl.dispatcher import FEWEST_BUFFERS


def _groups(steps: Steps, may_join: Callable[[list[Launch]], bool]) -> Iterator[list[Launch]]:
    group: list[Launch] = []
    for step in steps:
        if not isinstance(step, Launch):
            group = []
            yield from (each for block in step.blocks for each in _groups(block, may_join))
        elif group and may_join([*group, step]):
            group.append(step)
        else:
            yield (group := [step])


def commands_of(
    steps: Steps,
    waits: Waits,
    allocation: Allocation,
    runtimes: Runtimes,
    channel: Channel | None,
    timer: Callable[[Sequence[Launch]], Timer | None],
) -> dict[Launch, Command | Script]:
    """Return each command by its first launch."""

    def buffer_count(group: Sequence[Launch]) -> int:
        return len({allocation.owner(view.memory) for launch in group for view in launch.views})

    def may_join(group: list[Launch]) -> bool:
        ends = group[0], group[-1]
        if group[-1] in waits.steps:  # the wait would come after the whole command
            return False
        if runtimes.host:
            return all(map(runtimes.is_native, ends))
        # A long kernel stays by itself, so that other programs find it built.
        is_apart = any(x.is_threaded or x.kernel.arrays for x in ends)
        return not is_apart and buffer_count(group) <= FEWEST_BUFFERS

    groups, commands = [*_groups(steps, may_join)], list[Command | Script]()
    if queued := [group for group in groups if not runtimes.is_native(group[0])]:
        buffers = max((buffer_count(group) for group in queued if group[0].is_routine), default=0)
        assert channel is not None
        commands += commands_for(queued, buffers, channel, [*map(timer, queued)])
    if host := runtimes.host:
        commands += [Script(g, host, timer(g)) for g in groups if runtimes.is_native(g[0])]
    return {command.launches[0]: command for command in commands}
