"""One program's traffic with a device: queued without waiting, and with one word for all faults."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc.backends.ir.program.arguments import numbers, packed
from graphc.backends.ir.program.failures import Failure
from graphc.backends.ir.program.gates import MOST_GATES, Gates, gates_of
from graphc.backends.ir.program.steps import Launch, Steps
from graphc.backends.ir.sizes import Size, derived
from graphc.backends.opencl.arguments import FAULTED, GATES, HALTED, ZERO
from graphc.backends.opencl.device import Device
from graphc.graph import Apply

if TYPE_CHECKING:
    import pyopencl as cl

_WORD = np.dtype("int32")
_MOST_QUEUED = 4096
"""Beyond so many commands that are under way, the older half is awaited, and its memory let go."""
_FIRST_LOOK, _STEPS_BETWEEN_LOOKS = 16, 256
"""The host looks whether a loop has stopped after twice as many steps each time, up to a limit."""


def _word(flags: Gates) -> int:
    return int.from_bytes(bytes(flags).ljust(MOST_GATES, b"\0"), sys.byteorder)


class Channel:
    """A run holds it in a ``with`` block, which ends in a wait. Only one run may at a time."""

    def __init__(self, device: Device, steps: Steps) -> None:
        self.device, self.gates = device, dict(gates_of(steps))
        self.words: list[Size] = []
        """The numbers of all launches, which reach the device as one block."""
        self.failures: list[tuple[Launch, Failure]] = []
        self.around: dict[Launch, tuple[Apply, ...]] = {}
        self.fault, self.may_have_faulted, self.is_busy = np.zeros(1, _WORD), False, False
        self.events: list[cl.Event] = []
        """That of a transfer keeps its array alive, and waits when it is dropped."""

    @functools.cached_property
    def status(self) -> cl.Buffer:
        return self.device.buffer_of(np.zeros(ZERO + 1, _WORD))

    def enrol(self, launch: Launch) -> int:
        """Return where a launch's numbers start. The first counts the failures before its own."""
        gates = self.gates[launch]
        self.words += [_word((True,) * len(gates)), _word(gates)]
        start = len(self.words)
        self.words += [len(self.failures), *numbers(launch.scalars)[1:]]
        self.failures += [(launch, failure) for failure in launch.failures]
        return start

    def surround(self, launch: Launch, nodes: Sequence[Apply]) -> None:
        """Note the loops and choices that a launch is in, as its fault shows only after them."""
        self.around[launch] = tuple(nodes)

    @functools.cached_property
    def block(self) -> cl.Buffer:
        """The buffer of the numbers, or a term for it, once all launches are enrolled."""
        return derived(self.device.buffer_of, packed(self.words))

    def queued(self, event: cl.Event) -> None:
        self.is_busy = True
        self.events.append(event)
        if len(self.events) > _MOST_QUEUED:
            self.events[_MOST_QUEUED // 2].wait()
            del self.events[: _MOST_QUEUED // 2]

    def upload(self, buffer: cl.Buffer, offset: int, array: np.ndarray, may_change: bool) -> None:
        source = array.copy() if may_change else array
        self.queued(self.device.upload(buffer, offset, source, waits=False))

    def download(self, buffer: cl.Buffer, offset: int, array: np.ndarray) -> None:
        self.queued(self.device.download(buffer, offset, array, waits=False))

    def halt_on_fault(self) -> None:
        """Kernels read another word than they write, so that all of a group agree on it."""
        size = _WORD.itemsize
        self.device.copy(self.status, self.status, FAULTED * size, size, HALTED * size)

    def set_gate(self, level: int, buffer: cl.Buffer, offset: int) -> None:
        """Copy a bool to a gate."""
        self.is_busy = True
        self.device.copy(self.status, buffer, offset, 1, GATES * _WORD.itemsize + level)

    def clear_gate(self, level: int) -> None:
        self.set_gate(level, self.status, ZERO * _WORD.itemsize)

    def finds_shut(self, gates: Gates, done: int) -> bool:
        """Now and then, wait to see if the device skips the steps of a loop, after so many."""
        is_due = done.bit_count() == 1 or not done % _STEPS_BETWEEN_LOOKS
        if done < _FIRST_LOOK or not is_due:
            return False
        held = np.empty(len(gates), bool)
        self.queued(self.device.read(self.status, GATES * _WORD.itemsize, held, waits=False))
        self.wait()
        return tuple(held) != gates

    def _finish(self) -> Failure | None:
        device = self.device
        if not self.is_busy:
            return None
        if self.may_have_faulted:
            self.events.append(device.read(self.status, FAULTED, self.fault, waits=False))
        device.wait()
        self.events.clear()
        if number := int(self.fault[0]):
            device.write(self.status, 0, np.zeros(2, _WORD))
        self.fault[0], self.may_have_faulted, self.is_busy = 0, False, False
        if not number:
            return None
        launch, failure = self.failures[number - 1]
        return Failure(failure.error, failure.nodes + self.around.get(launch, ()))

    def wait(self) -> None:
        """Return once all that is queued is done, or raise for the first kernel that faulted."""
        if failure := self._finish():
            raise failure.exception()

    def __enter__(self) -> None:
        self._finish()  # Ctrl-C may have cut the last run's end short

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        """Even after an error, no kernel or transfer may outlive the memory that it writes."""
        (self._finish if kind else self.wait)()
