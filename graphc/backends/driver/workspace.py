"""The memory behind the arenas on the host."""

from __future__ import annotations

from graphc.forking import new_lock
from graphc.pool import HOST_POOL, HostBlock

KEPT_BYTES = 1 << 18
"""A larger arena comes from the pool at each call."""
_ROUNDED_BYTES = 1 << 23


def _power_of_two(nbytes: int) -> int:
    return 1 << max(nbytes - 1, 0).bit_length()


def pooled_bytes(nbytes: int) -> int:
    """With few different sizes, a new shape seldom meets pages that were never touched."""
    return _power_of_two(nbytes) if nbytes < _ROUNDED_BYTES else nbytes


def pooled_block(nbytes: int) -> tuple[HostBlock, object]:
    return HOST_POOL.take(pooled_bytes(nbytes))


class Workspace:
    """What all programs of one segment share. Only the holder of ``lock`` may use it."""

    def __init__(self) -> None:
        self.lock, self.block = new_lock(), HostBlock(0)

    def kept(self, nbytes: int) -> tuple[HostBlock, None] | None:
        """Return a block as a pool does, if it is small enough to keep."""
        if nbytes > KEPT_BYTES:
            return None
        if (block := self.block).flat.size < nbytes:
            block = self.block = HostBlock(_power_of_two(nbytes))
        return block, None
