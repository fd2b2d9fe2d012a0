"""Rebuilding a program with other steps, views or sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar, cast

import numpy as np

from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.counters import Moving, Phase
from graphc.backends.ir.program.steps import Branch, Program, Repeat, Step, Steps
from graphc.backends.ir.program.storage import Storage, Symbolic, View
from graphc.backends.ir.sizes import SizeTable, Term
from graphc.backends.ir.strided import Strided

Part = TypeVar("Part")
_RECORDS = (Step, Loop, Strided, Moving, Phase)


def map_blocks(step: Step, change: Callable[[Steps], Steps]) -> Step:
    match step:
        case Repeat(node, counter, count, body, stop):
            return Repeat(node, counter, count, change(body), stop)
        case Branch(node, condition, if_true, if_false):
            return Branch(node, condition, change(if_true), change(if_false))
    return step


def rewrite_blocks(
    steps: Steps, rule: Callable[[Steps, Repeat | None], Iterable[Step]], loop: Repeat | None = None
) -> Steps:
    """Apply a rule to each list of steps and the innermost loop around it, from the inside out."""

    def inside(step: Step) -> Step:
        around = step if isinstance(step, Repeat) else loop
        return map_blocks(step, lambda block: rewrite_blocks(block, rule, around))

    return tuple(rule(tuple(map(inside, steps)), loop))


def map_parts(part: Part, rule: Callable[[object], object]) -> Part:
    """Apply a rule to all that steps, views or tuples of them hold, from the leaves up."""

    def visit(x: object) -> object:
        if type(x) is tuple:
            return tuple(map(visit, x))
        if isinstance(x, _RECORDS):
            rebuild: Callable[..., object] = type(x)
            x = rebuild(*[visit(getattr(x, name)) for name in x.__dataclass_fields__])
        return rule(x)

    return cast(Part, visit(part))


def redirected(part: Part, homes: Mapping[Storage, View]) -> Part:
    """Move each of some storages to where a view starts."""

    def rule(x: object) -> object:
        if not isinstance(x, Strided) or x.memory not in homes:
            return x
        home = homes[x.memory]
        start = home.offset * (home.dtype.itemsize // x.dtype.itemsize)
        return Strided(home.memory, x.dtype, x.shape, x.strides, start + x.offset)

    return map_parts(part, rule) if homes else part


def bound(program: Program) -> Program:
    """Return the program with plain numbers, for the layout that it was planned for."""
    storages: dict[Storage, Storage] = {}

    def value_of(x: object) -> object:
        if type(x) is Term:
            return x.hint
        if type(x) is not Storage:
            return x
        if x not in storages:
            flat = x.elements
            if isinstance(flat, Symbolic):
                flat = np.array([*map(value_of, flat.values)], flat.dtype)
            storages[x] = dataclasses.replace(
                x, nbytes=map_parts(x.nbytes, value_of), elements=flat
            )
        return storages[x]

    arguments, steps, results = map_parts(
        (program.arguments, program.steps, program.results), value_of
    )
    return Program(arguments, steps, results, SizeTable(), program.refusal)
