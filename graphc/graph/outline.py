"""Scopes for a graph that has none, made from the calls of the user's functions that built it."""

from __future__ import annotations

import collections
from collections.abc import Sequence

_FEW_NODES = 20
"""So many are read more easily side by side than in boxes."""
_MOST_BOXES, _BUNCHES = 32, 16

Path = tuple[str, ...]


def _name(call: str) -> str:
    return call.rpartition(":")[0]


def _opened(calls: Sequence[Path]) -> Sequence[Path]:
    """Drop each outer call that holds a large part, such as the whole model, unless it is repeated."""
    while True:
        repeats = collections.Counter(map(_name, {path[0] for path in calls if path}))
        sizes = collections.Counter(path[0] for path in calls if len(path) > 1)
        large = {x for x, size in sizes.items() if 3 * size > len(calls) and repeats[_name(x)] == 1}
        if not large:
            return calls
        calls = [path[1:] if path and path[0] in large else path for path in calls]


def _labels(calls: set[str]) -> dict[str, Path]:
    """Number a function's calls in their order. Very many go in bunches, such as "cell 1-50"."""
    by_name = collections.defaultdict[str, list[str]](list)
    for call in sorted(calls, key=lambda call: int(call.rpartition(":")[2])):
        by_name[_name(call)].append(call)
    size = -(-len(calls) // _BUNCHES) if len(calls) > _MOST_BOXES else 1
    labels = {}
    for name, own in by_name.items():
        for k, call in enumerate(own):
            first = k - k % size
            last = min(first + size, len(own))
            bunch = (f"{name} {first + 1}-{last}",) * (last - first > 1)
            labels[call] = *bunch, f"{name} {k + 1}" if len(own) > 1 else name
    return labels


def scopes_from_calls(calls: Sequence[Path]) -> list[Path]:
    """Given the calls that built each node, from the outermost, return each node's scopes."""
    scopes: list[Path] = [() for _ in calls]
    pending = [dict(enumerate(_opened(calls)))]
    while pending:
        if len(paths := pending.pop()) <= _FEW_NODES:
            continue
        parts = collections.defaultdict[str, dict[int, Path]](dict)
        for k, path in paths.items():
            if path:
                parts[path[0]][k] = path[1:]
        for call, label in _labels(set(parts)).items():
            for k in parts[call]:
                scopes[k] += label
        pending += parts.values()
    return scopes
