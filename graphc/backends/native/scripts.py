"""Launches that follow one another, as one call of the native runtime."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from graphc.backends.ir.program.arguments import Settings, moving_words, numbers, packed
from graphc.backends.ir.program.steps import Launch, all_steps
from graphc.backends.ir.sizes import Size, derived, fixed, smaller
from graphc.backends.machine import Machine
from graphc.backends.native.compiler import MachineCode
from graphc.backends.native.kernels import load_kernel
from graphc.backends.native.processor import Processor, machine_of, processor_for, thread_count
from graphc.backends.native.renderer import KERNEL_NAME, LAPS
from graphc.backends.native.runtime import runtime
from graphc.config import config

Place = tuple[str, Size | str]
"""The expression for an array, and a view's offset from its first element, or the text of that."""

_TICKS, _ENTRY_HEAD = 4, 5
_WORTH_RELEASING = 5_000
"""For fewer nanoseconds, another thread would keep the GIL far longer than the work takes."""


@dataclass(frozen=True)
class Host:
    """The processor as the settings offered it when a function was compiled."""

    vectors: str
    threads: int

    @classmethod
    def now(cls) -> Host:
        return cls(config.native.vectors, thread_count())

    @property
    def processor(self) -> Processor:
        return processor_for(self.vectors)

    @functools.cached_property
    def machine(self) -> Machine:
        return machine_of(self.processor, self.threads)

    def __str__(self) -> str:
        name = f"{self.processor.name}, {self.processor.vectors}"
        return f"native code ({name}, {self.threads} thread{'s' * (self.threads > 1)})"


Laps = Sequence[tuple[int, np.ndarray]]
"""For each launch, its ticks of the clock; and the ticks and the runs of each that it invokes."""


class Timer(Protocol):
    def __call__(self, seconds: float, laps: Laps = ()) -> None: ...


def _taken_laps(code: MachineCode, launch: Launch) -> np.ndarray:
    """Each launch within that is not plain has a pair of words, which are cleared."""
    inner = (x for block in launch.blocks for x in all_steps(block) if isinstance(x, Launch))
    count = sum(not x.is_plain for x in inner)
    words = code.words(LAPS, 2 * count) if count else np.zeros(0, "int64")
    laps, words[:] = words.reshape(count, 2).copy(), 0
    return laps


class Script:
    """Making one builds its kernels."""

    def __init__(self, launches: Sequence[Launch], host: Host, timer: Timer | None) -> None:
        self.launches, self.host, self.timer = launches, host, timer
        self.code = [
            load_kernel(x.kernel, host.processor, is_timed=bool(timer and x.blocks))
            for x in launches
        ]

    def _timed(self, starts: Sequence[int], script: np.ndarray, *arrays: np.ndarray) -> int:
        assert self.timer is not None
        started = time.perf_counter()
        outcome = runtime().run(script, *arrays)
        seconds, laps = time.perf_counter() - started, []
        for start, launch, code in zip(starts, self.launches, self.code):
            laps.append((script[start + _TICKS], _taken_laps(code, launch)))
        self.timer(seconds, laps)
        return outcome

    def bind(self, places: Sequence[Place]) -> tuple[Callable[..., int], list[object], Settings]:
        """Return the built-in, the expressions for its arguments, and the words to set first."""
        slots = {array: slot for slot, array in enumerate(dict.fromkeys(x for x, _ in places), 1)}
        duration = sum(launch.nanoseconds for launch in self.launches)
        words: list[Size | str] = [derived(operator.gt, duration, _WORTH_RELEASING)]
        remaining, starts = iter(places), []
        for launch, code in zip(self.launches, self.code):
            pointers = [(slots[array], at) for _, (array, at) in zip(launch.views, remaining)]
            own = numbers(list[Size | str](launch.scalars), pointers)
            threads = smaller(self.host.threads, launch.groups)
            starts.append(len(words))
            words += [code.address(KERNEL_NAME), _ENTRY_HEAD + len(own), launch.groups, threads]
            words += [int(self.timer is not None), *own]
        launches = [x for x in all_steps(tuple(self.launches)) if isinstance(x, Launch)]
        every = [
            self.host.threads if x.kernel.shares_tasks and not x.blocks else x.groups
            for x in launches
        ]
        most = smaller(self.host.threads, derived(max, 1, *every))
        fixed(derived(runtime().start_workers, most))  # as a guard, it is done for each layout
        run = functools.partial(self._timed, starts) if self.timer else runtime().run
        script = packed([*words, 0])
        return run, [script, *slots], moving_words(script, words)

    def fail(self, outcome: int) -> None:
        """Raise for what the built-in returned."""
        fault, entry = divmod(outcome, 1 << 32)
        raise self.launches[entry - 1].failures[fault - 1].exception()
