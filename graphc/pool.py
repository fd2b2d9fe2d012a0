"""Recycling large blocks of memory, as a fresh one costs a page fault for each page."""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from graphc.config import config
from graphc.forking import new_lock

_BLOCKS_PER_SIZE = 64
_ALIGNMENT = 64
_WORTH_POOLING = 1 << 16


class _Block(Protocol):
    @property
    def token(self) -> object: ...


Block = TypeVar("Block", bound=_Block)


class Pool(Generic[Block]):
    """Hands a block out again once nothing else refers to its token.

    ``make`` returns a block of so many bytes, with a ``token`` that each of its users holds.
    ``capacity`` is the size of a GPU's memory, of which the pool may keep a share.
    """

    def __init__(self, make: Callable[[int], Block], capacity: int = 0) -> None:
        self.make, self.capacity, self.held = make, capacity, 0
        self.blocks: dict[int, list[tuple[Block, int]]] = {}
        self.lock = new_lock()

    def take(self, nbytes: int) -> tuple[Block, object]:
        """Return a block of at least this size, and its token."""
        grain = 1 << max(nbytes.bit_length() - 5, 6)
        size = max(-(-nbytes // grain), 1) * grain
        with self.lock:
            blocks = self.blocks[size] = self.blocks.pop(size, [])
            for block, idle_count in blocks:
                if sys.getrefcount(block.token) == idle_count:
                    return block, block.token
            if not blocks:
                del self.blocks[size]
            block = self.make(size)
            blocks = self.blocks.setdefault(size, [])
            blocks.append((block, sys.getrefcount(block.token)))
            self.held += size
            if len(blocks) > _BLOCKS_PER_SIZE:
                self._drop(size)
            share = self.capacity * config.opencl.pool_percent // 100
            while self.held > max(config.pool_megabytes << 20, share):
                self._drop(next(iter(self.blocks)))
            return block, block.token

    def _drop(self, size: int) -> None:
        del self.blocks[size][0]
        self.held -= size
        if not self.blocks[size]:
            del self.blocks[size]

    def disown(self, token: object) -> None:
        """Never hand out the block with this token again."""
        with self.lock:
            for size, blocks in list(self.blocks.items()):
                blocks.sort(key=lambda entry: entry[0].token is not token)
                if blocks and blocks[0][0].token is token:
                    self._drop(size)

    def clear(self) -> None:
        with self.lock:
            self.blocks, self.held = {}, 0


class HostBlock:
    """Aligned host memory. Every view of it refers to ``token``, the array that owns it."""

    def __init__(self, nbytes: int) -> None:
        self.token = np.empty(nbytes + _ALIGNMENT, "uint8")
        start = -self.token.ctypes.data % _ALIGNMENT
        self.flat = self.token[start : start + nbytes]


HOST_POOL = Pool(HostBlock)


def reserved(nbytes: int) -> np.ndarray:
    """Return bytes that, like a stack's, take memory only once they are touched."""
    return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), "uint8")


def _from_pool(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    block, _held = HOST_POOL.take(math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, block.flat)


def allocator_for(nbytes: int) -> Callable[[Sequence[int], np.dtype], np.ndarray]:
    """Return ``np.empty``, or for a large array the like that takes it from the pool."""
    return np.empty if nbytes <= _WORTH_POOLING else _from_pool


def pooled_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    return allocator_for(0 if dtype.hasobject else math.prod(shape) * dtype.itemsize)(shape, dtype)
