"""Launches that follow one another, as one call of the native runtime."""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.program.arguments import Settings, moving_words, numbers, packed
from graphc.backends.ir.program.steps import Launch, all_steps
from graphc.backends.ir.sizes import Size, derived, fixed, smaller
from graphc.backends.machine import Machine
from graphc.backends.native.kernels import load_kernel
from graphc.backends.native.processor import Processor, machine_of, processor_for, thread_count
from graphc.backends.native.renderer import KERNEL_NAME
from graphc.backends.native.runtime import runtime
from graphc.config import config

Place = tuple[str, Size | str]
"""The expression for an array, and a view's offset from its first element, or the text of that."""

_ENTRY_HEAD = 4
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


def _timed(run: Callable[..., int], timer: Callable[[float], None], *arrays: np.ndarray) -> int:
    started = time.perf_counter()
    outcome = run(*arrays)
    timer(time.perf_counter() - started)
    return outcome


class Script:
    """Making one builds its kernels."""

    def __init__(
        self, launches: Sequence[Launch], host: Host, timer: Callable[[float], None] | None
    ) -> None:
        self.launches, self.host, self.timer = launches, host, timer
        self.code = [load_kernel(launch.kernel, host.processor) for launch in launches]

    def bind(self, places: Sequence[Place]) -> tuple[Callable[..., int], list[object], Settings]:
        """Return the built-in, the expressions for its arguments, and the words to set first."""
        slots = {array: slot for slot, array in enumerate(dict.fromkeys(x for x, _ in places), 1)}
        duration = sum(launch.nanoseconds for launch in self.launches)
        words: list[Size | str] = [derived(operator.gt, duration, _WORTH_RELEASING)]
        remaining = iter(places)
        for launch, code in zip(self.launches, self.code):
            pointers = [(slots[array], at) for _, (array, at) in zip(launch.views, remaining)]
            own = numbers(list[Size | str](launch.scalars), pointers)
            threads = smaller(self.host.threads, launch.groups)
            words += [code.address(KERNEL_NAME), _ENTRY_HEAD + len(own), launch.groups, threads]
            words += own
        launches = [x for x in all_steps(tuple(self.launches)) if isinstance(x, Launch)]
        every = [
            self.host.threads if x.kernel.shares_tasks and not x.blocks else x.groups
            for x in launches
        ]
        most = smaller(self.host.threads, derived(max, 1, *every))
        fixed(derived(runtime().start_workers, most))  # as a guard, it is done for each layout
        run, script = runtime().run, packed([*words, 0])
        run = functools.partial(_timed, run, self.timer) if self.timer else run
        return run, [script, *slots], moving_words(script, words)

    def fail(self, outcome: int) -> None:
        """Raise for what the built-in returned."""
        fault, entry = divmod(outcome, 1 << 32)
        raise self.launches[entry - 1].failures[fault - 1].exception()
