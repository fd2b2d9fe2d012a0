"""A cache that is bounded by bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    """Evicts what was used least recently, but never the newest entry."""

    def __init__(self, budget: int) -> None:
        self.budget, self.nbytes = budget, 0
        self._entries: dict[Key, tuple[Value, int]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Key) -> Value | None:
        if (entry := self._entries.pop(key, None)) is None:
            return None
        self._entries[key] = entry
        return entry[0]

    def latest_first(self) -> list[tuple[Key, Value]]:
        return [(key, value) for key, (value, _) in reversed(self._entries.items())]

    def put(self, key: Key, value: Value, nbytes: int) -> list[Key]:
        """Add an entry under a new key, and return the keys that had to go."""
        self._entries[key], self.nbytes, evicted = (value, nbytes), self.nbytes + nbytes, []
        while self.nbytes > self.budget and len(self._entries) > 1:
            evicted.append(oldest := next(iter(self._entries)))
            self.nbytes -= self._entries.pop(oldest)[1]
        return evicted

    def discard(self, is_stale: Callable[[Value], bool]) -> None:
        for key in [key for key, (value, _) in self._entries.items() if is_stale(value)]:
            self.nbytes -= self._entries.pop(key)[1]
