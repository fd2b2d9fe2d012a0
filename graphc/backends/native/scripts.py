"""Launches that follow one another, as one call of the native runtime."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.program.arguments import OUT_OF_RANGE, numbers
from graphc.backends.ir.program.steps import Launch
from graphc.backends.machine import Machine
from graphc.backends.native import compiler
from graphc.backends.native.processor import Processor, machine_of, processor_for, thread_count
from graphc.backends.native.renderer import KERNEL_NAME
from graphc.backends.native.runtime import runtime, words_of
from graphc.config import config
from graphc.graph.trace import add_node_context

Place = tuple[np.ndarray | str, int | str]
"""An array, and a view's offset from its first element. Either may be the text of an expression."""

_ENTRY_HEAD = 4
_WORTH_RELEASING = 1 << 14
"""For fewer elements, another thread would keep the GIL far longer than the work takes."""


@dataclass(slots=True)
class NativeCounts:
    """What the native backend has done in this process."""

    builds: int = 0


counts = NativeCounts()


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
        self.launches, self.host, self.timer, self.code = launches, host, timer, []
        for launch in launches:
            code, is_new = compiler.load_kernel(launch.kernel, host.processor)
            self.code.append(code)
            counts.builds += is_new

    def bind(
        self, places: Sequence[Place]
    ) -> tuple[Callable[..., int], list[str], list[tuple[int, str]]]:
        """Return the built-in, the expressions for its arguments, and the words to set first."""
        arguments = list(dict.fromkeys(array for array, _ in places if isinstance(array, str)))
        addresses = list(dict.fromkeys(x.ctypes.data for x, _ in places if not isinstance(x, str)))
        slots = {key: slot for slot, key in enumerate([*arguments, *addresses])}
        views = [view for launch in self.launches for view in launch.views]
        is_long = sum(view.size for view in views) > _WORTH_RELEASING
        words: list[int | str] = [is_long, len(addresses), *addresses]
        remaining = iter(places)
        for launch, code in zip(self.launches, self.code):
            pointers = [
                (slots[array if isinstance(array, str) else array.ctypes.data], offset)
                for _, (array, offset) in zip(launch.views, remaining)
            ]
            own = numbers(list[int | str](launch.scalars), pointers)
            threads = min(self.host.threads, launch.groups)
            runtime().start_workers(threads)
            words += [
                code.address(KERNEL_NAME),
                _ENTRY_HEAD + len(own),
                launch.groups,
                threads,
                *own,
            ]
        fixed = [0 if isinstance(word, str) else word for word in words]
        self.words = words_of([*fixed, 0], (self.code, places))
        moving = [(k, word) for k, word in enumerate(words) if isinstance(word, str)]
        run = runtime().built_in("run", self.words)
        return functools.partial(_timed, run, self.timer) if self.timer else run, arguments, moving

    def fail(self, number: int) -> None:
        """Raise for what the built-in returned."""
        error, node = IndexError(OUT_OF_RANGE), self.launches[number - 1].node
        if node and len(self.launches) > 1:  # the caller names the node of a lone launch
            add_node_context(error, node)
        raise error
