"""Updating a loop's state in place, where an inner loop or a branch would work on a copy of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence, Set

from graphc.backends.ir.program.rewriting import redirected, rewrite_blocks
from graphc.backends.ir.program.steps import (
    Branch,
    Compute,
    HandOver,
    Repeat,
    Step,
    Steps,
    all_steps,
    given_to_sources,
    views_in,
)
from graphc.backends.ir.program.storage import Kind, Storage, View, motion
from graphc.backends.lower.builder import copying


class _Interference(Exception):
    """A step needs a value that a write to one of its copies would have changed."""


def _whole_copy(step: Step, state: View) -> tuple[Storage, Storage] | None:
    """Return the source and the destination, if a step copies to an array laid out as the state."""
    is_copy = type(step) is Compute and step.loop.body.outputs == step.loop.body.inputs
    if not (is_copy or isinstance(step, HandOver)) or len(step.writes) != 1:
        return None

    def is_like_state(x: View) -> bool:
        is_near = x.memory.kind is Kind.TEMPORARY and x.memory.place is state.memory.place
        if not is_near or x.dtype != state.dtype or motion(x).phases:
            return False
        return _layout(x) == _layout(state) and x.nbytes == x.memory.nbytes

    (source,), (destination,) = step.reads, step.writes
    return (
        (source.memory, destination.memory)
        if all(map(is_like_state, (source, destination)))
        else None
    )


def _layout(x: View) -> list[object]:
    return [x.offset, *[(size, step) for size, step in zip(x.shape, x.steps) if size != 1]]


def _reached(start: Storage, edges: Sequence[tuple[Storage, Storage]]) -> set[Storage]:
    """Follow edges that are listed in the order of the paths."""
    found = {start}
    for source, destination in edges:
        if source in found:
            found.add(destination)
    return found


@dataclasses.dataclass
class _Versions:
    """The storages on the way from a state to its next value, which are to be one."""

    members: Set[Storage]
    copies: dict[Step, tuple[Storage, Storage]]
    """The steps that copy one of them to another."""

    def current_after(self, steps: Steps, current: Set[Storage]) -> Set[Storage]:
        """Follow which members have the value that their common memory would hold."""
        for step in steps:
            read, written = (
                {x.memory for x in xs} & self.members for xs in (step.reads, step.writes)
            )
            is_defined = step in self.copies or isinstance(step, HandOver)
            if not read <= current or not (is_defined or written <= current):
                raise _Interference
            if step in self.copies:
                current = current | written
            elif written and len(read | written) > 1:
                raise _Interference
            elif isinstance(step, Branch):
                if_true, if_false = (self.current_after(arm, current) for arm in step.blocks)
                current = if_true & if_false
            elif isinstance(step, Repeat):
                while not current <= (after := self.current_after(step.body, current)):
                    current &= after
                current = after
            else:
                current = written or current
        return current

    def without_copies(self, block: Steps, loop: Repeat | None) -> Iterator[Step]:
        """A result can no longer be computed where it is handed to, if that memory is in use."""
        kept = tuple(step for step in block if step not in self.copies)
        is_in_use = sum(x.memory in self.members for x in views_in(kept)) > 1
        for step in kept:
            if isinstance(step, HandOver) and (
                step.source.memory in self.members
                or (is_in_use and step.destination.memory in self.members)
            ):
                step = Compute(step.node, copying(step.destination, step.source))
            yield step


def coalesced(
    steps: Steps, state: View, following: View, emitted: Sequence[View], others: Sequence[View]
) -> tuple[Steps, list[View]] | None:
    """Make one array of a state and the copies that lead to its next value, if no step can tell.

    Return the new body, and where ``emitted`` then are. ``others`` are the other states' next values.
    """
    copies = {step: pair for step in all_steps(steps) if (pair := _whole_copy(step, state))}
    edges = list(copies.values())
    members = _reached(state.memory, edges) & _reached(
        following.memory, [(b, a) for a, b in reversed(edges)]
    )
    barred = given_to_sources(steps) | {y.memory for y in others}
    if len(members) < 2 or members & barred or _layout(following) != _layout(state):
        return None
    versions = _Versions(members, {x: pair for x, pair in copies.items() if {*pair} <= members})
    try:
        current = versions.current_after(steps, {state.memory})
    except _Interference:
        return None
    if not {y.memory for y in (following, *emitted)} & members <= current:
        return None
    homes = dict.fromkeys(members, state)
    body = rewrite_blocks(steps, versions.without_copies)
    return redirected(body, homes), list(redirected(tuple(emitted), homes))
