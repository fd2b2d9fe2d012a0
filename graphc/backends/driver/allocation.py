"""Deciding how long each storage lives, and which ones a program keeps between calls, and where."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graphc.backends.driver.lines import Line
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.ir.program.steps import Launch, Program, SourceLaunch, all_steps
from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.opencl.arrays import DeviceBlock
from graphc.pool import HostBlock

CHEAPER_TO_COPY = 1 << 14
"""Up to so many bytes, copying an array is quicker than showing it to OpenCL."""
KEPT_SIZE = 1 << 18
_KEPT_TOTAL = 1 << 22
"""A program keeps temporaries up to the first size for itself, up to the second in all."""
_CACHE_LINE = 64


class Traits:
    """What a program's steps say of its storages."""

    def __init__(self, program: Program) -> None:
        steps = list(all_steps(program.steps))
        self.arguments = {view.memory: view for view in program.arguments}
        self.written = {view.memory for step in steps for view in step.writes}
        apart = [
            step
            for step in steps
            if isinstance(step, SourceLaunch) or (isinstance(step, Launch) and step.on_device)
        ]
        self.own_buffer = {view.memory for step in apart for view in (*step.reads, *step.writes)}
        """Those that OpenCL gets with no offset, or in the device's own memory."""

    def is_tiny(self, storage: Storage) -> bool:
        """Say whether kernels find it in the block of memory that the program keeps for itself."""
        is_apart = storage.on_device or storage in self.own_buffer
        if is_apart or not 0 < storage.nbytes <= CHEAPER_TO_COPY:
            return False
        if storage.kind is Kind.ARGUMENT:
            whole = self.arguments[storage]
            return storage not in self.written and whole.is_dense(whole.order())
        return storage.kind is not Kind.POSITIONS


@dataclass
class Usage:
    """How a program uses one storage."""

    count: int = 0
    layouts: set[object] = field(default_factory=set)
    """The views of it that NumPy gets."""
    by_kernels: bool = False
    escapes: bool = False


@dataclass
class Slot:
    """Kept memory, from ``start`` bytes into a block; by default, into the shared one."""

    block: HostBlock | DeviceBlock | None
    start: int = 0

    def array(self, view: View) -> np.ndarray:
        assert isinstance(self.block, HostBlock)
        return view.array_in(self.block.flat[self.start :])


class Allocation:
    """Most kept storages share one block, as each buffer that a kernel takes slows its launch.

    A storage lives in the innermost block of lines that holds all its uses. ``starting`` and
    ``ending`` give, for a line of that block, those that it is the first or the last to need.
    """

    def __init__(
        self,
        lines: Sequence[Line],
        results: Sequence[View],
        traits: Traits,
        runtimes: Runtimes,
    ) -> None:
        self.traits, self.runtimes = traits, runtimes
        self.usage: dict[Storage, Usage] = collections.defaultdict(Usage)
        for view, by_kernel in (use for line in lines for x in line.within() for use in x.uses()):
            usage = self.usage[view.memory]
            usage.count, usage.by_kernels = usage.count + 1, usage.by_kernels or by_kernel
            usage.layouts.update([] if by_kernel else [view.layout])
        self.results = {view.memory: view for view in results}
        for view in results:
            self.usage[view.memory].escapes = True
            self.usage[view.memory].layouts.add(view.layout)
        self.starting: dict[Line, list[Storage]] = collections.defaultdict(list)
        self.ending: dict[Line, list[Storage]] = collections.defaultdict(list)
        self.slots: dict[Storage, Slot] = {}
        self._kept_bytes = self._shared_bytes = 0
        self._free: dict[object, list[Slot]] = collections.defaultdict(list)
        self._assign(lines, set())
        shared = HostBlock(self._shared_bytes) if self._shared_bytes else None
        for storage, slot in self.slots.items():
            slot.block = slot.block or shared
            if storage.elements is not None and shared:
                shared.flat[slot.start :][: storage.nbytes] = storage.elements.view("uint8")

    def _assign(self, lines: Sequence[Line], outside: set[Storage]) -> None:
        last: dict[Storage, Line] = {}
        for line in lines:
            for storage in self._needed(line):
                if storage not in outside:
                    self.starting[line] += [storage] * (storage not in last)
                    last[storage] = line
        for storage, line in last.items():
            self.ending[line] += [storage] * (not self.usage[storage].escapes)
        for line in lines:
            for storage in filter(self._is_worth_keeping, self.starting[line]):
                self._keep(storage)
            for block in filter(None, (line.body, line.otherwise)):
                self._assign(block, outside | last.keys())
            for storage in self.ending[line]:
                if storage in self.slots and storage.kind is not Kind.CONSTANT:
                    self._free[self._size_class(storage)].append(self.slots[storage])

    def _needed(self, line: Line) -> list[Storage]:
        """List the storages that a line touches, but for those that live within its blocks."""
        inner = [_use_counts(block) for block in (line.body, line.otherwise) if block]
        needed = [view.memory for view, _ in line.uses()]
        for storage, count in (pair for counts in inner for pair in counts.items()):
            usage = self.usage[storage]
            if storage.kind is not Kind.TEMPORARY or usage.escapes or count < usage.count:
                needed.append(storage)
        return needed

    def _is_worth_keeping(self, storage: Storage) -> bool:
        """A tiny argument is copied in, and a tiny result out, if that saves OpenCL buffers or views."""
        usage, is_tiny = self.usage[storage], self.traits.is_tiny(storage)
        if is_tiny and usage.by_kernels and not self.runtimes.host:
            return True
        if storage.kind is Kind.ARGUMENT:
            return is_tiny and len(usage.layouts) > 2
        has_room = self._free[self._size_class(storage)] or self._kept_bytes < _KEPT_TOTAL
        is_scratch = storage.kind is Kind.TEMPORARY and not usage.escapes
        return bool(is_scratch and 0 < storage.nbytes <= KEPT_SIZE and has_room)

    def _keep(self, storage: Storage) -> None:
        size, on_device, is_apart = key = self._size_class(storage)
        if self._free[key] and storage.kind is not Kind.CONSTANT:
            self.slots[storage] = self._free[key].pop()
            return
        self._kept_bytes += size
        if on_device or is_apart:
            self.slots[storage] = Slot(
                self.runtimes.device.allocate(size) if on_device else HostBlock(size)
            )
        else:
            self.slots[storage] = Slot(None, self._shared_bytes)
            # The gap keeps equally long arrays out of each other's sets in the cache.
            self._shared_bytes += size + _CACHE_LINE

    def _size_class(self, storage: Storage) -> tuple[int, bool, bool]:
        size = 1 << max(storage.nbytes - 1, _CACHE_LINE - 1).bit_length()
        return size, storage.on_device, not storage.on_device and storage in self.traits.own_buffer

    def peak_bytes(self, lines: Sequence[Line]) -> int:
        """Count the most that is held at once in temporaries, the results among them."""
        live = peak = 0
        for line in lines:
            live += _temporary_bytes(self.starting[line])
            inner = [self.peak_bytes(block) for block in (line.body, line.otherwise) if block]
            peak = max(peak, live + max(inner, default=0) + line.scratch_bytes)
            live -= _temporary_bytes(self.ending[line])
        return peak


def _use_counts(lines: Sequence[Line]) -> collections.Counter[Storage]:
    every = (x for line in lines for x in line.within())
    return collections.Counter(view.memory for line in every for view, _ in line.uses())


def _temporary_bytes(storages: Sequence[Storage]) -> int:
    return sum(storage.nbytes for storage in storages if storage.kind is Kind.TEMPORARY)
