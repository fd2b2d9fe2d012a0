"""Nested blocks of a kernel that is being written, and the loops that they belong to."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from graphc.backends.opencl.nest import Schedule


@dataclass
class Scope:
    axis: int | None = None
    """The axis whose loop this is the body of."""
    is_tail: bool = False
    lines: list[str] = field(default_factory=list)
    names: dict[Any, str] = field(default_factory=dict)
    closing: list[Callable[[], None]] = field(default_factory=list)


class Blocks:
    """The open scopes, outermost first. A line added to an outer one lands before the open loop.

    Along axis ``k``, ``ik`` runs from ``fromk`` to ``tok``. The vector's loop is followed by a
    tail, in which only ``count`` lanes are new: the last if the schedule overlaps, else the first.
    """

    def __init__(self, schedule: Schedule, repeatable: bool, has_lanes: bool) -> None:
        self.has_lanes = has_lanes
        self.skew: str | None = None
        """By how many lanes the vectors after a tile's first step back, to lie on cache lines."""
        self.needs_tail = not (schedule.overlaps and repeatable)
        self.schedule, self.stack, self.counter = schedule, [Scope()], 0

    @property
    def in_tail(self) -> bool:
        return any(scope.is_tail for scope in self.stack)

    def new_lanes(self) -> str:
        """Return the mask of the lanes that count in a tail."""
        lanes = self.schedule.lanes
        numbers = range(lanes)[::-1] if self.schedule.overlaps else range(lanes)
        return f"((int{lanes})({', '.join(map(str, numbers))}) < count)"

    def add(self, line: str, scope: Scope | None = None) -> None:
        (scope or self.stack[-1]).lines.append(line)

    def declare(self, kind: str, expression: str, scope: Scope | None = None) -> str:
        self.counter += 1
        self.add(f"{kind} v{self.counter} = {expression};", scope)
        return f"v{self.counter}"

    def find(self, key: Any) -> str | None:
        return next(
            (scope.names[key] for scope in reversed(self.stack) if key in scope.names), None
        )

    def outermost_for(self, axes: Any) -> Scope:
        """Return the outermost scope in which the position along all these axes is known."""
        return next((scope for scope in reversed(self.stack) if scope.axis in axes), self.stack[0])

    def block(self, header: str, scope: Scope, body: Callable[[], None]) -> None:
        self.stack.append(scope)
        body()
        for close in scope.closing:
            close()
        self.stack.pop()
        self.stack[-1].lines += [
            f"{header} {{".lstrip(),
            *[f"    {line}" for line in scope.lines],
            "}",
        ]

    def loops(self, axes: tuple[int, ...], body: Callable[[], None]) -> None:
        """Write loops over the axes around a body, which is written once for each variant."""
        if not axes:
            body()
            return
        axis, schedule = axes[0], self.schedule
        start, end = (f"from{axis}", f"to{axis}") if axis in schedule.outer else ("0", f"n{axis}")
        i, inside = f"i{axis}", functools.partial(self.loops, axes[1:], body)
        if axis == schedule.vector:
            self._vector_loop(axis, start, end, inside)
        elif axis == schedule.banded:
            steps = f"for (long {i} = band; {i} < band_end; {i}++)"

            def band() -> None:
                self.block(steps, Scope(axis), body)

            limit = f"const long band_end = band + band_size < {end} ? band + band_size : {end};"
            header = f"for (long band = {start}; band < {end}; band += band_size)"
            self.block(header, Scope(lines=[limit]), lambda: self.loops(axes[1:], band))
        elif schedule.team and axis in schedule.outer:
            self.block(f"const long {i} = {start};", Scope(axis), inside)
        else:
            self.block(f"for (long {i} = {start}; {i} < {end}; {i}++)", Scope(axis), inside)

    def _vector_loop(self, axis: int, start: str, end: str, body: Callable[[], None]) -> None:
        schedule, i, lanes = self.schedule, f"i{axis}", self.schedule.lanes
        start = f"member * {lanes}" if schedule.team else start
        step = lanes * (schedule.team or 1)
        if not self.has_lanes:
            self.block("", Scope(axis), body)
        elif self.needs_tail:
            header = f"for ({i} = {start}; {i} + {lanes} <= {end}; {i} += {step})"
            self.block(header, Scope(axis), body)
            lines = [
                f"const int count = {end} - {i};",
                *[f"{i} = {end} - {lanes};"] * schedule.overlaps,
            ]
            self.block(f"if ({i} < {end})", Scope(axis, True, lines), body)
        else:
            first, place = start, f"next + {lanes} <= {end} ? next : {end} - {lanes}"
            if self.skew:
                first, place = f"{start} - {self.skew}", f"next < {start} ? {start} : {place}"
            header = f"for (long next = {first}; next < {end}; next += {step})"
            self.block(header, Scope(axis, lines=[f"{i} = {place};"]), body)
