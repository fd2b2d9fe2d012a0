"""Rebuilding a program with other steps, views or sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.counters import Moving, Phase
from graphc.backends.ir.program.steps import Branch, Program, Repeat, Step, Steps
from graphc.backends.ir.program.storage import Storage
from graphc.backends.ir.sizes import Term
from graphc.backends.ir.strided import Strided

Part = TypeVar("Part")
_RECORDS = (Step, Loop, Strided, Moving, Phase)


def rewrite_blocks(steps: Steps, rule: Callable[[Steps], Iterable[Step]]) -> Steps:
    """Apply a rule to each list of steps, from the innermost outward."""

    def inside(step: Step) -> Step:
        blocks = [rewrite_blocks(block, rule) for block in step.blocks]
        if isinstance(step, Repeat):
            return Repeat(step.node, step.counter, step.count, *blocks)
        return Branch(step.node, step.condition, *blocks) if isinstance(step, Branch) else step

    return tuple(rule(tuple(map(inside, steps))))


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


def bound(program: Program, values: Sequence[object]) -> Program:
    """Return the program for one layout, from the value of each of its terms."""
    storages: dict[Storage, Storage] = {}

    def value_of(x: object) -> object:
        if type(x) is Term:
            return values[x.number]
        if type(x) is not Storage:
            return x
        if x not in storages:
            nbytes, elements = map_parts((x.nbytes, x.elements), value_of)
            storages[x] = dataclasses.replace(x, nbytes=nbytes, elements=elements)
        return storages[x]

    return Program(*map_parts((program.arguments, program.steps, program.results), value_of))
