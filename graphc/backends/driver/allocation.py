"""Laying a program's temporaries out in one arena, in a way that holds at all its sizes."""

from __future__ import annotations

import collections
import functools
import heapq
from collections.abc import Mapping

from graphc.backends.driver.lifetimes import Lifetime, lifetimes
from graphc.backends.ir.program import steps as ir
from graphc.backends.ir.program.storage import Kind, Storage
from graphc.backends.ir.sizes import Size, hint, larger
from graphc.backends.machine import Machines, Place

_CACHE_LINE = 64
_NO_LIMIT = 2**63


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
            self.nbytes += (room + (2 * _CACHE_LINE - 1)) // _CACHE_LINE * _CACHE_LINE


class Allocation:
    """An arena for each place. A temporary that lies in none gets memory of its own."""

    def __init__(self, program: ir.Program, machines: Machines) -> None:
        self.results = {view.memory: view for view in program.results}
        # An upload may still be under way when later steps run.
        transfers = (x for x in ir.all_steps(program.steps) if isinstance(x, ir.Transfer))
        uploaded = [x.source.memory for x in transfers if x.source.memory.place is Place.HOST]
        self.lives = lifetimes(program.steps, uploaded)
        apart = {*self.results, *ir.given_to_sources(program.steps)}
        apart.update(x for x in self.lives if x.is_pinned)
        members = [x for x in self.lives if x.kind is Kind.TEMPORARY and x not in apart]
        self.arenas = {
            place: Arena(
                {x: self.lives[x] for x in members if x.place is place},
                machines[place].largest_allocation,
            )
            for place in Place
        }

    def start(self, storage: Storage) -> Size | None:
        """Return a storage's place in its arena, if it has one."""
        return self.arenas[storage.place].starts.get(storage)

    @property
    def nbytes(self) -> int:
        """How much a call holds at the sizes in hand, the results among it."""
        own = [x for x in self.lives if x.kind is Kind.TEMPORARY and self.start(x) is None]
        return sum(hint(x.nbytes) for x in own) + sum(hint(x.nbytes) for x in self.arenas.values())
