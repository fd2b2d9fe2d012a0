"""Sharing a command's time out among its steps, so that a profile need not take it apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from graphc.backends.ir.program.steps import Launch, Merged, Repeat, Step
from graphc.backends.ir.program.storage import Kind, Storage
from graphc.backends.ir.sizes import Size, larger, smaller
from graphc.backends.native.scripts import Laps
from graphc.graph import Apply

_ALMOST_NOTHING = 1e-9


class Charge(NamedTuple):
    """The time of a step, with all that it moved and computed meanwhile, if that is known."""

    step: Step
    within: tuple[Apply, ...]
    """The loops and choices around it, from the outermost."""
    seconds: float
    nbytes: int = 0
    operations: int = 0
    is_estimate: bool = False


class Timing(Protocol):
    """What a profile offers to a program."""

    def lap(self) -> float:
        """Return the seconds since the last charges."""

    def charge(self, charges: Sequence[Charge], overhead: float, is_first: bool) -> None: ...

    def note_memory(self, nbytes: int) -> None: ...


def _traffic(step: Step) -> Size:
    """Count what is read, and what is written. Views of one storage are taken to overlap."""
    total = 0
    writes = step.writes
    for views in (writes, [x for x in step.reads if not any(x is y for y in writes)]):
        each = dict[Storage, Size]()
        for x in (x for x in views if x.memory.kind is not Kind.POSITIONS):
            each[x.memory] = larger(each.get(x.memory, 0), smaller(x.nbytes, x.memory.nbytes))
        total += sum(each.values())
    return total


class _Part(NamedTuple):
    step: Step
    within: tuple[Apply, ...]
    trips: Size


def _parts(step: Step, within: tuple[Apply, ...], trips: Size = 1) -> Iterator[_Part]:
    """A merged launch comes first, and stands for its own steering."""
    if isinstance(step, Launch) or not step.blocks:
        yield _Part(step, within, trips)
    if step.node and not isinstance(step, Merged):
        within = *within, step.node
    for inner in (x for block in step.blocks for x in block if isinstance(x, Launch) or x.blocks):
        yield from _parts(inner, within, trips * step.count if isinstance(step, Repeat) else trips)


class Stopwatch:
    """Times one step of the host's, or the launches of one command."""

    def __init__(self, timing: Timing, steps: Sequence[Step]) -> None:
        self.timing, self.steps, self.parts = timing, steps, list[list[_Part]]()
        self.seconds: float | None = None
        self.laps: Laps = []
        self.is_first = True

    def placed(self, within: tuple[Apply, ...]) -> tuple[float, ...]:
        """Return what ``stop`` takes: the bytes, operations and estimated time of each part."""
        self.parts = [[*_parts(step, within)] for step in self.steps]
        sizes = list[float]()
        for step, _, trips in (part for parts in self.parts for part in parts):
            if isinstance(step, Merged):
                sizes += 0, 0, 0
            elif isinstance(step, Launch):
                sizes += _traffic(step), step.operations, trips * step.nanoseconds
            else:
                sizes += _traffic(step), 0, 0
        return tuple(sizes)

    def read(self, seconds: float, laps: Laps = ()) -> None:
        """Take the time that the runtime reports."""
        self.seconds, self.laps = seconds, laps

    def _shares(self, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each part's weight, and how often it ran; or 0 where the weight is a guess."""
        weights, runs = (
            estimates + _ALMOST_NOTHING,
            np.full(len(estimates), len(estimates) == 1, int),
        )
        first = 0
        for parts, (ticks, invoked) in zip(self.parts, self.laps):
            is_invoked = np.array([k > 0 and not _is_plain(x.step) for k, x in enumerate(parts)])
            own = np.arange(first, first := first + len(parts))
            timed, rest = own[is_invoked], own[~is_invoked]
            weights[rest] *= max(ticks - invoked[:, 0].sum(), 1) / weights[rest].sum()
            weights[timed], runs[timed] = invoked.T
            runs[own[0]] = 1
        return weights, runs

    def stop(self, sizes: Sequence[float]) -> None:
        elapsed = self.timing.lap()
        seconds = elapsed if self.seconds is None else self.seconds
        nbytes, operations, estimates = np.reshape(sizes, (-1, 3)).T
        weights, runs = self._shares(estimates)
        parts = (part for parts in self.parts for part in parts)
        figures = seconds * weights / weights.sum(), nbytes * runs, operations * runs, runs == 0
        charges = [
            Charge(part.step, part.within, time, int(moved), int(done), is_guess)
            for part, time, moved, done, is_guess in zip(parts, *[x.tolist() for x in figures])
            if time > seconds * _ALMOST_NOTHING or not is_guess
        ]
        self.timing.charge(charges, max(elapsed - seconds, 0), self.is_first)
        self.is_first = False


def _is_plain(step: Step) -> bool:
    return isinstance(step, Launch) and step.is_plain
