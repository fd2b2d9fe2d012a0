"""The interface between the driver and whatever runs kernels.

A ``Device`` builds kernels, and records their launches in a command list. An ``Accelerator`` has
memory of its own too, which it allocates and copies. The ``Host`` runs each command list, whichever
devices it has commands for.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from graphc.backends.ir.commands import CommandList, Operand, Value
from graphc.backends.ir.program.failures import Failure
from graphc.backends.ir.program.gates import Gates
from graphc.backends.ir.program.steps import Launch, SourceLaunch
from graphc.backends.ir.routine import Routine
from graphc.backends.ir.sizes import Size, fixed
from graphc.backends.ir.strided import Strided, dense_strides
from graphc.backends.machine import Machine, Machines, Place
from graphc.forking import new_lock


class Buffer:
    """Memory that an accelerator's kernels can reach. Commands name it by its ``handle``."""

    def __init__(self, device: Accelerator, handle: int) -> None:
        self.device, self.handle = device, handle


class Location(NamedTuple):
    """Where a view starts: a buffer's handle or an address on the host, and bytes from there."""

    base: Operand
    offset: Operand


class Dispatch(NamedTuple):
    """A launch with its arguments, for so many of its ``groups``, from the ``first`` on."""

    launch: Launch
    locations: Sequence[Location]
    first: Operand
    groups: Operand
    failures: Sequence[Failure]
    """What each of the kernel's faults stands for."""
    gates: Gates
    """It does nothing unless the queue's gates hold these."""
    timer: Operand | None
    """The address of a word that a queue adds the kernel's nanoseconds to."""


class GroupTooLarge(Exception):
    """A kernel, now that it is built, allows no more than ``limit`` work-items in a group."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


class Recorder(ABC):
    """Adds one device's work to a command list, and keeps alive all that those commands use."""

    @abstractmethod
    def launch(self, dispatch: Dispatch) -> None:
        """Record a launch. A fault raises its failure, at once or at the next wait."""

    def laps(self, launch: Launch) -> np.ndarray:
        """Return, and clear, the ticks and the runs of each kernel that a timed launch invoked."""
        return np.zeros((0, 2), "int64")


class Queue(Recorder):
    """Records work that runs in order, but may end later. A call holds ``lock`` to replay it."""

    def __init__(self) -> None:
        self.lock = new_lock()

    @abstractmethod
    def launch_source(self, step: SourceLaunch, buffers: Sequence[Operand]) -> None:
        """Record the launch of a kernel that a user wrote."""

    @abstractmethod
    def upload(self, destination: Location, address: Operand, nbytes: Size) -> None: ...

    @abstractmethod
    def download(self, address: Operand, source: Location, nbytes: Size) -> None: ...

    @abstractmethod
    def set_gate(self, level: int, flag: Location | None) -> None:
        """Record the copy of a bool to a gate, or else the gate's clearing."""

    @abstractmethod
    def read_gates(self) -> Value:
        """Record a download of the gates, and return the address of their bytes."""

    @abstractmethod
    def halt_on_fault(self) -> None:
        """Have all later kernels do nothing, if an earlier one has faulted."""

    @abstractmethod
    def wait(self) -> None:
        """Record a wait for all that is queued, which raises if any of it failed."""

    @abstractmethod
    def abandon(self) -> None:
        """Clean up now after a call that has raised. No work may outlive the memory that it writes."""


class Device(ABC):
    @property
    @abstractmethod
    def machine(self) -> Machine:
        """What schedules know of it."""

    @abstractmethod
    def build(self, launches: Sequence[Launch], commands: CommandList, is_timed: bool) -> Recorder:
        """Build the launches' kernels, and return what records them."""


class Counts(ctypes.Structure):
    """What an accelerator has done in this process. Command lists add to it."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in ("launches", "builds", "uploads", "downloads", "bytes_moved", "waits")
    )

    def address(self, name: str) -> int:
        return ctypes.addressof(self) + getattr(Counts, name).offset

    def __repr__(self) -> str:
        return f"Counts({', '.join(f'{x[0]}={getattr(self, x[0])}' for x in self._fields_)})"


class Accelerator(Device):
    """A device whose kernels work on buffers. It raises ``GroupTooLarge`` from ``build``."""

    is_lost = False
    """Whether it belongs to the process that this one was forked from."""

    @abstractmethod
    def build(self, launches: Sequence[Launch], commands: CommandList, is_timed: bool) -> Queue: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """Return a buffer, which is free again once nothing refers to it."""

    @abstractmethod
    def share(self, array: np.ndarray, is_written: bool = False) -> Buffer:
        """Return a buffer of a contiguous array: itself if the machine shares memory, else a copy."""

    @abstractmethod
    def copy(
        self, destination: Buffer | np.ndarray, source: Buffer | np.ndarray, start: int, nbytes: int
    ) -> None:
        """Copy now, from a byte of the source to the first of the destination."""

    def pinned(self, nbytes: int) -> np.ndarray:
        """Return host bytes that transfers reach at full speed, and that are free again like a buffer."""
        return np.empty(nbytes, "uint8")

    def save_kernels(self) -> None:
        """Keep the kernels that were built for later processes. It is called once they have run."""


Pattern = tuple[np.dtype, Sequence[Size | None], Sequence[Size | None]]
"""A dtype, a shape and strides in bytes, where ``None`` fits any number."""


class Builtins(NamedTuple):
    """Native functions that Python calls directly. Each takes an array of words first."""

    run: Callable[..., int]
    """``run(words, frame, *arguments)`` returns 0 at the end, or the number of a handler from 1."""
    resume: Callable[[np.ndarray, np.ndarray], int]
    differs: Callable[..., int]
    """``differs(words, *arrays)`` says whether some array does not fit its pattern."""


class Host(Device):
    """The processor that Python runs on. Its kernels take addresses."""

    @property
    @abstractmethod
    def builtins(self) -> Builtins: ...

    @abstractmethod
    def pattern_words(self, patterns: Sequence[Pattern]) -> list[Size]:
        """Return the words for ``differs``. The caller must keep the dtypes alive."""


class Loaded(ABC):
    """A routine in this process. All its addresses hold for as long as this lives."""

    @abstractmethod
    def address(self) -> int:
        """Return that of ``int run(workspace, state, sizes..., pointers...)``."""

    @abstractmethod
    def shapes(self, sizes: Sequence[int], count: int) -> tuple[int, list[int]]:
        """Return a status, and the ``count`` lengths of the results' axes."""

    @abstractmethod
    def workspace(self) -> np.ndarray:
        """Return a new one. The memory that calls give it is freed with the array."""

    @abstractmethod
    def closure(self, state: int, places: Sequence[tuple[int, int]], length: int) -> int:
        """Return the address of the data that a callback needs to call the routine.

        For each pointer, ``places`` has the number of one of the callback's arrays, from 1, and the
        bytes from its start; or 0 and an address. ``length`` is that of the first array.
        """

    @abstractmethod
    def callback(self, name: str) -> int:
        """Return the address of a function with a signature that some library asks for."""


class Linker(Host):
    """A processor on which a call has one thread, and no Python."""

    @property
    @abstractmethod
    def triple(self) -> str:
        """The architecture and the system, in LLVM's words."""

    @abstractmethod
    def load(self, routine: Routine) -> Loaded: ...

    @abstractmethod
    def object_file(self, routine: Routine, name: str, messages: Sequence[str]) -> bytes:
        """Return code for the functions ``<name>_run``, ``_shapes``, ``_release`` and ``_message``."""


@dataclass(frozen=True)
class Devices:
    """What runs a program."""

    host: Host
    accelerator: Accelerator | None = None
    offloads: bool = False
    """Whether the accelerator runs the kernels on the host's memory too."""
    group_limit: int | None = None
    """What a kernel has turned out to allow, where that is less than the accelerator does."""

    def at(self, place: Place) -> Device:
        """Return the device that runs the kernels on a place's memory."""
        if self.accelerator and (self.offloads or place is Place.DEVICE):
            return self.accelerator
        return self.host

    @property
    def machines(self) -> Machines:
        limit = self.group_limit
        found = {place: self.at(place).machine for place in Place}
        return {k: replace(x, group_limit=limit) if limit else x for k, x in found.items()}


class DeviceArray(Strided[Buffer]):
    """An array in an accelerator's own memory."""

    __slots__ = ()

    @classmethod
    def from_host(cls, device: Accelerator, array: np.ndarray) -> DeviceArray:
        buffer = device.allocate(array.nbytes)
        if array.size:
            device.copy(buffer, np.ascontiguousarray(array), 0, array.nbytes)
        return cls(buffer, array.dtype, array.shape, dense_strides(array.shape))

    def _copy_span(self, destination: Buffer | np.ndarray) -> None:
        (low, high), item = map(fixed, self.span()), self.dtype.itemsize
        if self.size:
            self.memory.device.copy(destination, self.memory, low * item, (high - low) * item)

    def to_host(self) -> np.ndarray:
        low, high = self.span()
        self._copy_span(flat := np.empty(high - low, self.dtype))
        array = self.view(self.shape, self.strides, -low).array_in(flat)
        return array if self.is_dense(self.order()) else array.copy()

    def __deepcopy__(self, memo: object) -> DeviceArray:
        low, high = map(fixed, self.span())
        self._copy_span(buffer := self.memory.device.allocate((high - low) * self.dtype.itemsize))
        return DeviceArray(buffer, self.dtype, self.shape, self.strides, self.offset - low)
