"""Gathering a GPU's launches into fewer, as each costs microseconds however little it does.

A wave is one launch. Its chains are independent, and the launches of a chain run in turn in one
work-group. Each launch joins the earliest wave that its dependences allow.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from graphc.backends.ir.commands import WORD
from graphc.backends.ir.program.steps import (
    Launch,
    Read,
    Step,
    Steps,
    Transfer,
    all_steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage
from graphc.backends.lower.merging.groups import (
    can_embed,
    local_bytes,
    nanoseconds_in_one_group,
    side_by_side,
)
from graphc.backends.machine import Machine, Place

_FURTHEST_MOVE = 12
"""A step moves ahead of at most so many others, as its results then take memory for longer."""
_MOST_LAUNCHES, _HEADER_WORDS = 24, 8
_HEAVY = 4
"""A wave holds one launch that takes longer than so many launches, as its registers limit all."""


@dataclass
class _Effects:
    """What some steps touch."""

    used: set[Storage]
    written: set[Storage]
    may_raise: bool

    @classmethod
    def of(cls, steps: Steps) -> _Effects:
        is_safe = all(
            not x.kernel.may_fault if isinstance(x, Launch) else isinstance(x, Transfer) or x.blocks
            for x in all_steps(steps)
        )
        return cls({x.memory for x in views_in(steps)}, written_by(steps), not is_safe)

    @property
    def writes_state(self) -> bool:
        return any(storage.kind is Kind.ARGUMENT for storage in self.written)

    def must_wait_for_faults_of(self, other: _Effects) -> bool:
        return (self.writes_state and other.may_raise) or (self.may_raise and other.writes_state)

    def depend_on(self, other: _Effects) -> bool:
        is_apart = self.written.isdisjoint(other.used) and self.used.isdisjoint(other.written)
        return not is_apart or self.must_wait_for_faults_of(other)


@dataclass
class _Chain:
    steps: Steps
    is_light: bool = True
    is_small: bool = False
    """Whether one work-group takes it as soon as a launch of its own would."""
    effects: _Effects = field(init=False)

    def __post_init__(self) -> None:
        self.effects = _Effects.of(self.steps)


@dataclass
class _Wave:
    chains: list[_Chain]
    is_open: bool
    """If not, it is one step that stays as it is."""

    def needed_by(self, chain: _Chain) -> list[_Chain]:
        """All that follows a ``Read`` may use its counter."""
        return [
            x
            for x in self.chains
            if isinstance(x.steps[0], Read) or chain.effects.depend_on(x.effects)
        ]


def _fits(chains: Sequence[_Chain], machine: Machine) -> bool:
    launches = [x for chain in chains for x in chain.steps if isinstance(x, Launch)]
    words = sum(len(x.scalars) + 3 * len(x.views) for x in launches) + _HEADER_WORDS
    return (
        len(launches) <= _MOST_LAUNCHES
        and sum(not chain.is_light for chain in chains) <= 1
        and WORD * words <= machine.argument_bytes
        and 2 * local_bytes(launches, machine) <= machine.local_bytes
    )


def _chain_of(launch: Launch, machine: Machine) -> _Chain:
    overhead = machine.costs.launch_nanoseconds
    is_small = nanoseconds_in_one_group((launch,), machine) <= launch.nanoseconds + overhead
    return _Chain((launch,), launch.nanoseconds <= _HEAVY * overhead, is_small)


def _join(chain: _Chain, waves: list[_Wave], first: int, machine: Machine) -> bool:
    """Add a chain to the end of those that it needs, or else beside others from ``first`` on."""
    if chain.is_small and first and (last := waves[first - 1]).is_open:
        needed = last.needed_by(chain)
        if needed and all(
            x.is_small and not chain.effects.must_wait_for_faults_of(x.effects) for x in needed
        ):
            longer = _Chain(tuple(step for x in (*needed, chain) for step in x.steps), True, True)
            chains = [*(x for x in last.chains if all(x is not y for y in needed)), longer]
            if _fits(chains, machine):
                last.chains = chains
                return True
    for wave in waves[first if chain.is_light else max(first, len(waves) - 1) :]:
        if wave.is_open and _fits([*wave.chains, chain], machine):
            wave.chains.append(chain)
            return True
    return False


def in_waves(steps: Steps, machine: Machine) -> Iterator[Step]:
    """Reorder and merge the launches of one block that are in the device's memory."""
    waves = list[_Wave]()
    for step in steps:
        is_launch = isinstance(step, Launch) and step.place is Place.DEVICE
        launch = (
            step if isinstance(step, Launch) and is_launch and can_embed(step, machine) else None
        )
        chain, first = _chain_of(launch, machine) if launch else _Chain((step,)), len(waves)
        while first > max(len(waves) - _FURTHEST_MOVE, 0) and not waves[first - 1].needed_by(chain):
            first -= 1
        if isinstance(step, Transfer) and step.destination.memory.place is Place.DEVICE:
            waves.insert(first, _Wave([chain], is_open=False))
        elif not (launch and _join(chain, waves, first, machine)):
            waves.append(_Wave([chain], is_open=bool(launch)))
    for wave in waves:
        chains = [chain.steps for chain in wave.chains]
        yield chains[0][0] if sum(map(len, chains)) == 1 else side_by_side(chains, machine)
