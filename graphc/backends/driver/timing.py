"""Timing each step of a command list, for a profile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from graphc.backends.device import Recorder
from graphc.backends.driver.source import Code
from graphc.backends.ir.commands import WORD, CommandList, Operand, operand
from graphc.backends.ir.program.steps import Launch, Merged, Repeat, Step, Steps, all_steps
from graphc.backends.ir.program.storage import Kind, Storage
from graphc.backends.ir.sizes import Real, Size, larger, smaller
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
    total: Size = 0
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


class _Timed(NamedTuple):
    parts: list[_Part]
    recorder: Recorder | None

    def sizes(self) -> Iterator[Real]:
        """Yield the bytes, the operations and the estimated time of each part."""
        for step, _, trips in self.parts:
            if isinstance(step, Merged):
                yield from (0, 0, 0)
            elif isinstance(step, Launch):
                yield from (_traffic(step), step.operations, trips * step.nanoseconds)
            else:
                yield from (_traffic(step), 0, 0)

    def charges(self, seconds: float, ticks: int, runs: int, sizes: np.ndarray) -> Iterator[Charge]:
        """Share a step's time out among its parts: by their own ticks, or else by estimate."""
        nbytes, operations, estimates = sizes.T
        weights, counts = estimates + _ALMOST_NOTHING, np.zeros(len(self.parts), int)
        counts[0], step = runs, self.parts[0].step
        if self.recorder and isinstance(step, Launch) and len(laps := self.recorder.laps(step)):
            timed = np.array([k > 0 and not _is_plain(x.step) for k, x in enumerate(self.parts)])
            weights[~timed] *= max(ticks - laps[:, 0].sum(), 1) / weights[~timed].sum()
            weights[timed], counts[timed] = laps.T
        figures = (
            seconds * weights / weights.sum(),
            nbytes * counts,
            operations * counts,
            counts == 0,
        )
        for part, time, moved, done, is_guess in zip(self.parts, *[x.tolist() for x in figures]):
            if time > seconds * _ALMOST_NOTHING or not is_guess:
                yield Charge(part.step, part.within, time, int(moved), int(done), is_guess)


class Stopwatch:
    """Records the commands that time each step of a program, and books their totals after a call."""

    def __init__(self, timing: Timing, steps: Steps, commands: CommandList, nbytes: int) -> None:
        self.profile, self.commands, self.nbytes = timing, commands, nbytes
        self.timed, self.is_first = list[_Timed](), True
        self.totals = np.zeros((1 + len([*all_steps(steps)]), 3), "int64")
        """For each step its ticks, its runs and a queue's nanoseconds; last, the ticks of all."""
        self.started, self.seconds = commands.read_clock(), 0.0

    def _add_ticks(self, row: int, started: Operand) -> Operand:
        address = operand(self.totals[row].ctypes.data)
        elapsed = self.commands.multiply_add(started, -1, self.commands.read_clock())
        self.commands.atomic_add(address, elapsed)
        return address

    @contextlib.contextmanager
    def timing(
        self, step: Step, within: tuple[Apply, ...], recorder: Recorder | None
    ) -> Iterator[Operand]:
        """Time the commands of a step. Yield the address for its nanoseconds on a queue."""
        row, started = len(self.timed), self.commands.read_clock()
        self.timed.append(_Timed([*_parts(step, within)], recorder))
        yield operand(self.totals[row].ctypes.data + 2 * WORD)
        self.commands.atomic_add(self._add_ticks(row, started) + WORD, 1)

    @contextlib.contextmanager
    def running(self, code: Code) -> Iterator[None]:
        """Add the lines before and after the replay of the whole list."""
        self._add_ticks(-1, self.started)
        code.add(f"{code.name(self._start)}()")
        yield
        sizes = tuple(size for each in self.timed for size in each.sizes())
        code.add(f"{code.name(self._stop)}({code.name(sizes)})")

    def _start(self) -> None:
        self.totals[:] = 0
        self.seconds = self.profile.lap()

    def _stop(self, sizes: Sequence[float]) -> None:
        elapsed, charges, rest = self.profile.lap(), list[Charge](), np.reshape(sizes, (-1, 3))
        tick = (elapsed - self.seconds) / max(self.totals[-1, 0], 1)
        for each, (ticks, runs, nanoseconds) in zip(self.timed, self.totals.tolist()):
            own, rest = rest[: len(each.parts)], rest[len(each.parts) :]
            if runs:
                charges += each.charges(nanoseconds * 1e-9 or ticks * tick, ticks, runs, own)
        overhead = max(elapsed - sum(x.seconds for x in charges), 0)
        self.profile.note_memory(self.nbytes)
        self.profile.charge(charges, overhead, self.is_first)
        self.is_first = False


def _is_plain(step: Step) -> bool:
    return isinstance(step, Launch) and step.is_plain
