"""A topological order that is kept valid as vertices are contracted (after Pearce and Kelly)."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

_SEARCH_LIMIT = 100


class Order:
    def __init__(self) -> None:
        self.rank: dict[Hashable, int] = {}
        self.before: dict[Hashable, set[Hashable]] = {}
        self.after: dict[Hashable, set[Hashable]] = {}
        self.count = 0

    def append(self, vertex: Hashable, predecessors: Iterable[Hashable]) -> None:
        self.rank[vertex], self.count = self.count, self.count + 1
        self.before[vertex], self.after[vertex] = set(predecessors), set()
        for other in self.before[vertex]:
            self.after[other].add(vertex)

    def _between(
        self, start: Hashable, end: Hashable, edges: dict[Hashable, set[Hashable]]
    ) -> list[Hashable] | None:
        """List what ``start`` reaches within their ranks; ``None`` if that may lead on to ``end``."""
        low, high = sorted((self.rank[start], self.rank[end]))
        found = {v for v in edges[start] if low < self.rank[v] < high}
        stack = list(found)
        while stack:
            neighbours = edges[stack.pop()]
            if end in neighbours or len(found) > _SEARCH_LIMIT:
                return None
            fresh = {v for v in neighbours if low < self.rank[v] < high} - found
            found |= fresh
            stack.extend(fresh)
        return sorted(found, key=self.rank.__getitem__)

    def contract(self, kept: Hashable, gone: Hashable) -> bool:
        """Merge two vertices, unless a path through a third could join them."""
        first, last = sorted((kept, gone), key=self.rank.__getitem__)
        later = self._between(first, last, self.after)
        earlier = self._between(last, first, self.before) if later else []
        if later is None or earlier is None:
            return False
        ranks = sorted(self.rank[v] for v in (*earlier, *later, first, last))
        del ranks[len(earlier)]
        self.rank.update(zip([*earlier, kept, *later], ranks))
        del self.rank[gone]
        for edges, opposite in ((self.before, self.after), (self.after, self.before)):
            for neighbour in edges.pop(gone) - {kept}:
                opposite[neighbour].discard(gone)
                opposite[neighbour].add(kept)
                edges[kept].add(neighbour)
            edges[kept].discard(gone)
        return True
