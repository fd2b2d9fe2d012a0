"""When each storage is in use, counted in steps as they stand in the program's text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.backends.ir.program.steps import Inlined, Repeat, Step, Steps, views_in
from graphc.backends.ir.program.storage import Storage

Path = tuple[Step, ...]
"""A step, after those that it lies within."""


class Lifetime(NamedTuple):
    """How many steps have begun before its first, and by the end of its last."""

    start: int
    end: int


def _common_level(a: Path, b: Path) -> tuple[Step, Step]:
    pairs = list(zip(a, b))
    return next((pair for pair in pairs if pair[0] is not pair[1]), pairs[-1])


def lifetimes(steps: Steps, lasting: Sequence[Storage] = ()) -> dict[Storage, Lifetime]:
    """A storage lives in the innermost block that holds all its uses, or throughout if ``lasting``."""
    firsts, lasts = dict[Storage, Path](), dict[Storage, Path]()
    starts, ends = dict[Step, int](), dict[Step, int]()

    def use(storage: Storage, path: Path) -> None:
        firsts.setdefault(storage, path)
        lasts[storage] = path

    def visit(block: Steps, around: Path) -> None:
        for step in block:
            starts[step], path = len(starts), (*around, step)
            for view in () if isinstance(step, Repeat) else (*step.reads, *step.writes):
                use(view.memory, path)
            for view in views_in(step.steps) if isinstance(step, Inlined) else ():
                use(view.memory, path)
            for inner in () if isinstance(step, Inlined) else step.blocks:
                visit(inner, path)
            if isinstance(step, Repeat) and step.stop:
                use(step.stop.memory, (*path, step.body[-1]))
            ends[step] = len(starts)

    visit(steps, ())
    spans = {storage: _common_level(firsts[storage], lasts[storage]) for storage in firsts}
    spans |= {storage: (steps[0], steps[-1]) for storage in lasting if storage in spans}
    return {
        storage: Lifetime(starts[first], ends[last]) for storage, (first, last) in spans.items()
    }
