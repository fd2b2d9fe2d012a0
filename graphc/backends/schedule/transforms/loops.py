"""Transforms that reshape the nest of loops."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel.build import count_up, select
from graphc.backends.ir.kernel.nodes import (
    Block,
    Expression,
    For,
    Let,
    Literal,
    LoopKind,
    Statement,
    Var,
)
from graphc.backends.ir.kernel.walk import map_blocks, rewrite_loops, variables
from graphc.backends.schedule.transforms.base import Transform


@dataclass(frozen=True)
class Split(Transform):
    """Cut a loop into ``count`` tiles of ``span`` steps. The last takes all that is left."""

    var: Var
    tile: Var
    span: Expression
    count: Expression | None = None
    """By default, so many that the last is no longer than the others."""

    @property
    def operands(self) -> tuple[Expression, ...]:
        return (self.span, self.count) if self.count else (self.span,)

    def rewritten(self, body: Block) -> Block:
        return rewrite_loops(body, self.var, self._split)

    def _split(self, loop: For) -> Iterator[Statement]:
        tile, span = self.tile, self.span
        start, stop = Var(f"{tile.name}_start"), Var(f"{tile.name}_stop")
        count = self.count or (loop.stop - loop.start + (span - 1)) / span
        bounds = (
            Let(start, loop.start + tile * span),
            Let(stop, select(tile + 1 < count, start + span, loop.stop)),
        )
        yield count_up(tile, count, (*bounds, dataclasses.replace(loop, start=start, stop=stop)))


@dataclass(frozen=True)
class SplitCyclic(Transform):
    """Cut a loop into bands of at most ``span`` steps, one from each equal part of its range."""

    var: Var
    band: Var
    span: Expression

    @property
    def operands(self) -> tuple[Expression, ...]:
        return (self.span,)

    def rewritten(self, body: Block) -> Block:
        return rewrite_loops(body, self.var, self._split)

    def _split(self, loop: For) -> Iterator[Statement]:
        count = (loop.stop - loop.start + (self.span - 1)) / self.span
        start, step = Var(f"{self.band.name}_start"), Var(f"{self.band.name}_step")
        bounds = Let(start, loop.start + self.band), Let(step, count)
        yield count_up(
            self.band, count, (*bounds, dataclasses.replace(loop, start=start, step=step))
        )


@dataclass
class _Chain:
    """Loops that lie directly within one another, and the names that are given between them."""

    loops: dict[Var, For]
    lets: list[Let]
    body: Block


def _chain(loop: For, members: Collection[Var]) -> _Chain:
    chain = _Chain({loop.var: loop}, [], loop.body)
    while len(chain.loops) < len(members):
        *before, inner = chain.body
        lets = [statement for statement in before if isinstance(statement, Let)]
        if not (isinstance(inner, For) and inner.var in members and len(lets) == len(before)):
            raise ValueError(f"the loops {[var.name for var in members]} are not directly nested")
        chain = _Chain({**chain.loops, inner.var: inner}, chain.lets + lets, inner.body)
    return chain


def _rewrite_chains(
    body: Block, members: Collection[Var], rule: Callable[[_Chain], Statement]
) -> Block:
    return tuple(
        rule(_chain(statement, members))
        if isinstance(statement, For) and statement.var in members
        else map_blocks(statement, lambda inner: _rewrite_chains(inner, members, rule))
        for statement in body
    )


@dataclass(frozen=True)
class Reorder(Transform):
    """Put directly nested loops in this order, from the outermost."""

    order: tuple[Var, ...]

    def rewritten(self, body: Block) -> Block:
        return _rewrite_chains(body, self.order, self._reordered)

    def _reordered(self, chain: _Chain) -> Statement:
        depth = {var: position for position, var in enumerate(self.order)}
        for let in chain.lets:
            depth[let.var] = max((depth.get(x, 0) for x in variables(let.value)), default=0)
        body = chain.body
        for var in reversed(self.order):
            lets = [let for let in chain.lets if depth[let.var] == depth[var]]
            body = (dataclasses.replace(chain.loops[var], body=(*lets, *body)),)
        return body[0]


@dataclass(frozen=True)
class Parallelize(Transform):
    """Fuse directly nested loops, each from 0, into one whose steps are tasks."""

    loops: tuple[Var, ...]
    kind: LoopKind = LoopKind.PARALLEL

    def rewritten(self, body: Block) -> Block:
        return _rewrite_chains(body, self.loops, self._fused)

    def _fused(self, chain: _Chain) -> Statement:
        outermost, *others = chain.loops.values()
        task = rest = Var("task")
        lets = []
        for loop in reversed(others):
            above = Var(f"above_{loop.var.name}")
            lets += [Let(above, rest / loop.stop), Let(loop.var, rest - above * loop.stop)]
            rest = above
        count = math.prod((loop.stop for loop in others), start=outermost.stop)
        body = *lets, Let(outermost.var, rest), *chain.lets, *chain.body
        return For(task, Literal(0), count, Literal(1), body, self.kind)


@dataclass(frozen=True)
class Unroll(Transform):
    """Have a loop with literal bounds written out."""

    var: Var

    def rewritten(self, body: Block) -> Block:
        return rewrite_loops(
            body, self.var, lambda loop: [dataclasses.replace(loop, kind=LoopKind.UNROLLED)]
        )
