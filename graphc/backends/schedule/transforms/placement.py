"""Transforms that decide where a value is computed, and whether at all."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.nodes import statements, written
from graphc.backends.ir.kernel.walk import (
    assigned,
    header,
    map_blocks,
    rewrite,
    variables,
    walk,
)
from graphc.backends.schedule.transforms.base import Transform


def _lifted(loop: ir.Statement) -> Iterator[ir.Statement]:
    if not isinstance(loop, ir.For):
        yield loop
        return
    changing: set[ir.Var | ir.Pointer] = {loop.var, *assigned(loop.body), *written(loop.body)}
    staying = []
    for statement in loop.body:
        if isinstance(statement, ir.Let):
            read = [x for x in walk(statement.value) if isinstance(x, (ir.Var, ir.Load))]
            if changing.isdisjoint(x if isinstance(x, ir.Var) else x.pointer for x in read):
                yield statement
                continue
            changing.add(statement.var)
        staying.append(statement)
    yield dataclasses.replace(loop, body=tuple(staying))


def _without_repeats(body: ir.Block, outside: frozenset[ir.Var] = frozenset()) -> ir.Block:
    visible, kept = set(outside), list[ir.Statement]()
    for statement in body:
        if not isinstance(statement, ir.Let):
            kept.append(map_blocks(statement, lambda b: _without_repeats(b, frozenset(visible))))
        elif statement.var not in visible:
            visible.add(statement.var)
            kept.append(statement)
    return tuple(kept)


@dataclass(frozen=True)
class Hoist(Transform):
    """Compute each value outside the loops that do not change it. No loop may be empty."""

    def rewritten(self, body: ir.Block) -> ir.Block:
        return _without_repeats(rewrite(body, _lifted))


def _pruned(body: ir.Block, live: set[ir.Var]) -> ir.Block:
    """Add the variables that the block reads from outside to ``live``."""
    kept, needed = list[ir.Statement](), set[ir.Var]()
    for statement in reversed(body):
        if not isinstance(statement, ir.Let) or statement.var in needed:
            kept.append(map_blocks(statement, functools.partial(_pruned, live=needed)))
            needed |= variables(*header(statement))
    live |= needed - {statement.var for statement in body if isinstance(statement, ir.Let)}
    return tuple(reversed(kept))


@dataclass(frozen=True)
class Prune(Transform):
    """Leave out the values that nothing reads."""

    def rewritten(self, body: ir.Block) -> ir.Block:
        return _pruned(body, set())


@dataclass(frozen=True)
class Stage(Transform):
    """Keep a value from the pass before the last, where the last will store a result."""

    var: ir.Var
    result: ir.Pointer

    def rewritten(self, body: ir.Block) -> ir.Block:
        every = list(statements(body))
        *_, early, late = (x for x in every if isinstance(x, ir.Let) and x.var == self.var)
        (place,) = (
            x.target for x in every if isinstance(x, ir.Store) and x.target.pointer == self.result
        )

        def staged(statement: ir.Statement) -> ir.Block:
            if statement is early:
                return statement, ir.Store(place, self.var)
            return (ir.Let(self.var, place) if statement is late else statement,)

        return rewrite(body, staged)
