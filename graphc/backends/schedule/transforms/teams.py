"""Sharing a row among the work-items of a group."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import count_up, equal, load
from graphc.backends.ir.kernel.walk import map_blocks, with_parameters
from graphc.backends.schedule.transforms.base import Transform


@dataclass(frozen=True)
class Share(Transform):
    """Deal the steps of each vector loop out to a team, whose size is a power of two.

    Its totals are combined by a tree in local memory, and one member makes the other stores.
    """

    size: int

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        return with_parameters(super().__call__(kernel))  # it has new local memory

    def rewritten(self, body: ir.Block) -> ir.Block:
        return tuple(new for statement in body for new in self._shared(statement))

    def _shared(self, statement: ir.Statement) -> Iterator[ir.Statement]:
        match statement:
            case ir.For(_, start, _, step, _, ir.LoopKind.VECTOR | ir.LoopKind.TAIL):
                first = start + ir.MEMBER * step
                yield dataclasses.replace(statement, start=first, step=step * self.size)
            case ir.Let(var, ir.Fold() as fold):
                yield from self._tree(var, fold)
            case ir.Store():
                yield ir.If(equal(ir.MEMBER, 0), (statement,))
            case _:
                yield map_blocks(statement, self.rewritten)

    def _tree(self, var: ir.Var, fold: ir.Fold) -> Iterator[ir.Statement]:
        shared = ir.Pointer(f"{var.name}_shared", var.type.dtype, ir.Space.LOCAL, self.size)
        own, level, apart = load(shared, ir.MEMBER), ir.Var("level"), ir.Var("apart")
        part = ir.Var(f"{var.name}_part", var.type)
        halve = ir.Accumulate(own, fold.combiner, load(shared, ir.MEMBER + apart))
        body = (
            ir.Let(apart, ir.Literal(self.size // 2) >> level),
            ir.If(apart > ir.MEMBER, (halve,)),
            ir.Barrier(),
        )
        yield from (ir.Let(part, fold), ir.Store(own, part), ir.Barrier())
        yield count_up(level, self.size.bit_length() - 1, body)
        yield ir.Let(var, load(shared, 0))
