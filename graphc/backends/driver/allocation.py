"""Laying a program's temporaries out in one arena, in a way that holds at all its sizes."""

from __future__ import annotations

import collections
import functools
import heapq
from collections.abc import Mapping, Sequence

import numpy as np

from graphc.backends.driver.lifetimes import Lifetime, lifetimes
from graphc.backends.driver.runtimes import Runtimes
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.program.storage import Kind, Storage
from graphc.backends.ir.sizes import Size, hint, larger
from graphc.pool import HostBlock

CHEAPER_TO_COPY = 1 << 14
"""Up to so many bytes, copying an array is quicker than showing it to OpenCL."""
_CACHE_LINE = 64
_NO_LIMIT = 2**63


def _whole_lines(nbytes: Size, spare: int) -> Size:
    return (nbytes + ((spare + 1) * _CACHE_LINE - 1)) // _CACHE_LINE * _CACHE_LINE


def _slots(lives: Mapping[Storage, Lifetime]) -> list[list[Storage]]:
    """Group storages that are never in use at once, and that are of like size for now."""
    slots, busy = list[list[Storage]](), list[tuple[int, int, int]]()
    free = collections.defaultdict[int, list[int]](list)
    for storage in sorted(lives, key=lambda x: lives[x].start):
        while busy and busy[0][0] <= lives[storage].start:
            _, number, scale = heapq.heappop(busy)
            free[scale].append(number)
        own = max(hint(storage.nbytes), _CACHE_LINE).bit_length()
        scale = next((own + gap for gap in (0, 1, -1, 2) if free[own + gap]), own)
        if not free[scale]:
            free[scale].append(len(slots))
            slots.append([])
        slots[number := free[scale].pop()].append(storage)
        heapq.heappush(busy, (lives[storage].end, number, max(scale, own)))
    return slots


class Arena:
    """``starts`` gives each member's place in bytes. Those that would not fit are left out."""

    def __init__(self, lives: Mapping[Storage, Lifetime], limit: int = _NO_LIMIT) -> None:
        self._lay_out(lives)
        while limit < _NO_LIMIT and self.nbytes > limit:
            largest = max(lives, key=lambda storage: hint(storage.nbytes))
            self._lay_out(lives := {x: life for x, life in lives.items() if x is not largest})

    def _lay_out(self, lives: Mapping[Storage, Lifetime]) -> None:
        self.starts: dict[Storage, Size] = {}
        self.nbytes: Size = 0
        for slot in _slots(lives):
            self.starts |= dict.fromkeys(slot, self.nbytes)
            # The gap keeps equally long arrays out of each other's sets in the cache.
            room = functools.reduce(larger, [storage.nbytes for storage in slot])
            self.nbytes += _whole_lines(room, spare=1)


class ConstantBlock:
    """The small constants that are the same for all layouts, in one piece of memory."""

    def __init__(self, storages: Sequence[Storage]) -> None:
        self.starts, nbytes, contents = dict[Storage, int](), 0, dict[int, np.ndarray]()
        for storage in storages:
            if isinstance(storage.elements, np.ndarray) and storage.nbytes <= CHEAPER_TO_COPY:
                self.starts[storage], contents[nbytes] = nbytes, storage.elements.view("uint8")
                nbytes += _whole_lines(storage.nbytes + 1, spare=0)
        self.flat = HostBlock(nbytes).flat
        for start, content in contents.items():
            self.flat[start : start + content.size] = content


class Allocation:
    """What lies in no arena gets memory of its own when it is first needed.

    An OpenCL device that shares the host's memory finds small arguments and results in the arena
    too, as each buffer that a kernel takes slows its launch.
    """

    def __init__(self, program: ir.Program, runtimes: Runtimes) -> None:
        steps = list(ir.all_steps(program.steps))
        self.arguments = {view.memory: view for view in program.arguments}
        self.results = {view.memory: view for view in program.results}
        self.written = ir.written_by(program.steps)
        launches = [step for step in steps if isinstance(step, ir.Launch)]
        self.by_kernels = {view.memory for launch in launches for view in launch.views}
        self.pinned = ir.pinned_by(program.steps)
        shown = [x.memory for each in launches if not each.on_device for x in each.views]
        ends = [x for x in dict.fromkeys(shown) if x in self.arguments or x in self.results]
        self.copied = [] if runtimes.host else list(filter(self._is_cheaper_to_copy, ends))
        self.lives = lifetimes(program.steps, [*self.copied, *self.results])
        members = [x for x in self.lives if self._is_scratch(x) or x in self.copied]
        self.arenas = {
            on_device: Arena(
                {x: self.lives[x] for x in members if x.on_device == on_device},
                machine.largest_allocation
                if (machine := runtimes.machine(on_device))
                else _NO_LIMIT,
            )
            for on_device in (False, True)
        }
        uses = collections.Counter(
            view.memory for view in (*ir.views_in(program.steps), *program.results)
        )
        self.lone = {storage for storage in self.results if uses[storage] == 2}
        """The results that only one step touches."""
        self.constants = ConstantBlock([x for x in self.lives if x not in self.pinned])

    def _is_scratch(self, storage: Storage) -> bool:
        is_apart = storage in self.results or storage in self.pinned
        return storage.kind is Kind.TEMPORARY and not is_apart

    def _is_cheaper_to_copy(self, storage: Storage) -> bool:
        if storage.kind in (Kind.CONSTANT, Kind.POSITIONS) or storage in self.pinned:
            return False
        if storage.kind is Kind.ARGUMENT:
            whole = self.arguments[storage]
            if storage in self.written or not whole.is_dense(whole.order()):
                return False
        return 0 < storage.nbytes <= CHEAPER_TO_COPY

    def start(self, storage: Storage) -> Size | None:
        """Return a storage's place in its arena, if it has one."""
        return self.arenas[storage.on_device].starts.get(storage)

    def owner(self, storage: Storage) -> object:
        """Return what is the same for all storages that share a buffer."""
        if storage in self.constants.starts:
            return self.constants
        return storage if self.start(storage) is None else self.arenas[storage.on_device]

    @property
    def nbytes(self) -> int:
        """How much a call holds at the sizes in hand, the results among it."""
        own = [x for x in self.lives if x.kind is Kind.TEMPORARY and self.start(x) is None]
        return sum(hint(x.nbytes) for x in own) + sum(hint(x.nbytes) for x in self.arenas.values())
