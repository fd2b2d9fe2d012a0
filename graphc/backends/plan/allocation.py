"""Deciding which of a plan's storages the plan keeps between calls, and where."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphc.backends.opencl.commands import Command
from graphc.backends.plan.memory import Kind, Storage, Value
from graphc.backends.plan.steps import Pointer, Step
from graphc.pool import HostBlock

KEPT_SIZE = 1 << 18
_KEPT_TOTAL = 1 << 22
"""A plan keeps temporaries up to the first size for itself, up to the second in all."""
_CACHE_LINE = 64


@dataclass
class Usage:
    """How a plan uses one storage."""

    last_step: int = -1
    layouts: set[Any] = field(default_factory=set)
    """The views of it that NumPy gets."""
    by_kernels: bool = False
    escapes: bool = False


@dataclass
class Place:
    """Kept memory, from ``start`` bytes into a block."""

    block: Any
    start: int = 0

    def array(self, value: Value) -> np.ndarray:
        return value.array_in(self.block.flat[self.start :])


class Allocation:
    """Most kept storages share one block, as each buffer that a kernel takes slows its launch."""

    def __init__(
        self, steps: Sequence[Step], outputs: Sequence[Value], device: Callable[[], Any]
    ) -> None:
        self.device = device
        self.usage: dict[Storage, Usage] = collections.defaultdict(Usage)
        for index, step in enumerate(steps):
            for value, through in step.uses():
                usage = self.usage[value.memory]
                usage.last_step = index
                if isinstance(through, (Command, Pointer)):
                    usage.by_kernels = True
                else:
                    usage.layouts.add(value.layout)
        for value in outputs:
            self.usage[value.memory].escapes = True
            self.usage[value.memory].layouts.add(value.layout)
        self.places: dict[Storage, Place] = {}
        self.peak_bytes = self._kept_bytes = self._shared_bytes = 0
        self._free: dict[Any, list[Place]] = collections.defaultdict(list)
        self._assign(steps)

    def ending(self, step: Step, index: int) -> list[Storage]:
        """List the storages that nothing needs after a step."""
        touched = dict.fromkeys(value.memory for value, _ in step.uses())
        return [
            storage
            for storage in touched
            if self.usage[storage].last_step == index and not self.usage[storage].escapes
        ]

    def _assign(self, steps: Sequence[Step]) -> None:
        started, live_bytes = set(), 0
        for index, step in enumerate(steps):
            for storage in (value.memory for value, _ in step.uses()):
                if storage not in started:
                    started.add(storage)
                    live_bytes += storage.nbytes * (storage.kind is Kind.TEMPORARY)
                    if self._is_worth_keeping(storage):
                        self._keep(storage)
            self.peak_bytes = max(self.peak_bytes, live_bytes)
            for storage in self.ending(step, index):
                live_bytes -= storage.nbytes * (storage.kind is Kind.TEMPORARY)
                if storage in self.places and storage.kind is not Kind.CONSTANT:
                    self._free[_size_class(storage)].append(self.places[storage])
        shared = HostBlock(self._shared_bytes) if self._shared_bytes else None
        for storage, place in self.places.items():
            place.block = place.block or shared
            if storage.kind is Kind.CONSTANT:
                place.block.flat[place.start :][: storage.nbytes] = storage.source.view("uint8")

    def _is_worth_keeping(self, storage: Storage) -> bool:
        """A tiny argument is copied in, and a tiny result out, if that saves buffers or views."""
        usage = self.usage[storage]
        if storage.is_tiny and usage.by_kernels:
            return True
        if storage.kind is Kind.ARGUMENT:
            return storage.is_tiny and len(usage.layouts) > 2
        has_room = self._free[_size_class(storage)] or self._kept_bytes < _KEPT_TOTAL
        is_scratch = storage.kind is Kind.TEMPORARY and not usage.escapes
        return bool(is_scratch and 0 < storage.nbytes <= KEPT_SIZE and has_room)

    def _keep(self, storage: Storage) -> None:
        size, on_device, is_apart = key = _size_class(storage)
        if self._free[key] and storage.kind is not Kind.CONSTANT:
            self.places[storage] = self._free[key].pop()
            return
        self._kept_bytes += size
        if on_device or is_apart:
            self.places[storage] = Place(
                self.device().allocate(size) if on_device else HostBlock(size)
            )
        else:
            self.places[storage] = Place(None, self._shared_bytes)
            # The gap keeps equally long arrays out of each other's sets in the cache.
            self._shared_bytes += size + _CACHE_LINE


def _size_class(storage: Storage) -> tuple[int, bool, bool]:
    size = 1 << max(storage.nbytes - 1, _CACHE_LINE - 1).bit_length()
    return size, storage.on_device, storage.needs_own_buffer
