"""Choosing between computing a value in two passes along a row, and keeping it from the first."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from graphc.backends.opencl.access import Operand
from graphc.graph.traversal import ancestors

_WORTH_STASHING = 12


def choose_stash(
    earlier: Sequence[Any],
    later: Sequence[Any],
    results: Sequence[Any],
    folded: Sequence[Any],
    along_row: Collection[Any],
    spare: Sequence[Operand],
) -> dict[Any, Operand]:
    """Give costly values that both passes need a place in ``spare``, the results' own memory.

    ``earlier`` and ``later`` are what the passes compute; ``folded`` values are known before them.
    """
    free, computed_before = list(spare), set(ancestors(earlier, folded))
    chosen: dict[Any, Operand] = {}
    for x in ancestors(later, folded):
        if x not in computed_before or x in folded or x not in along_row:
            continue
        known = [*folded, *chosen]
        cost = sum(v.owner.op.cost for v in ancestors([x], known) if v.owner and v not in known)
        place = next((operand for operand in free if operand.dtype == x.dtype), None)
        if place and cost >= _WORTH_STASHING and x in ancestors(results, known):
            chosen[x] = place
            free.remove(place)
    return chosen
