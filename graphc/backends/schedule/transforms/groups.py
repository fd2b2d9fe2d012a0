"""Sharing a row, or a tile, among the work-items of a group."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import between, count_up, equal, load, shuffle
from graphc.backends.ir.kernel.walk import (
    map_blocks,
    rewrite_expressions,
    rewrite_loops,
    walk,
    with_parameters,
)
from graphc.backends.schedule.transforms.base import Transform

_IN_LANES = (ir.LoopKind.VECTOR, ir.LoopKind.TAIL)


@dataclass(frozen=True)
class GroupReduce(Transform):
    """Distribute each vector loop, and each loop over ``var``, over a work-group of 2^k items.

    Its totals are combined by shuffles if it has sub-groups of ``lanes`` work-items, and else by a
    tree in local memory. One work-item makes the other stores.
    """

    size: int
    var: ir.Var | None = None
    lanes: int | None = None

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        kernel = with_parameters(super().__call__(kernel))  # it may have new local memory
        return dataclasses.replace(kernel, reduces_in_groups=True)

    def rewritten(self, body: ir.Block) -> ir.Block:
        return tuple(new for statement in body for new in self._shared(statement))

    def _shared(self, statement: ir.Statement) -> Iterator[ir.Statement]:
        match statement:
            case ir.For(var, start, _, step, _, kind) if kind in _IN_LANES or var == self.var:
                first = start + ir.LOCAL_ID * step
                yield dataclasses.replace(statement, start=first, step=step * self.size)
            case ir.Let(var, ir.ReduceLanes() as fold):
                yield from (
                    self._butterfly(var, fold, self.lanes) if self.lanes else self._tree(var, fold)
                )
            case ir.Store():
                yield ir.If(equal(ir.LOCAL_ID, 0), (statement,))
            case _:
                yield map_blocks(statement, self.rewritten)

    def _butterfly(self, var: ir.Var, fold: ir.ReduceLanes, lanes: int) -> Iterator[ir.Statement]:
        part, total = (ir.Var(f"{var.name}_{name}", var.type) for name in ("part", "joint"))
        lane = ir.LOCAL_ID & (lanes - 1)
        yield from (ir.Let(part, fold), ir.Declare(total, part))
        for level in reversed(range(lanes.bit_length() - 1)):
            yield ir.Accumulate(total, fold.combiner, shuffle(total, lane ^ (1 << level)))
        if lanes == self.size:
            yield ir.Let(var, shuffle(total, 0))
            return
        shared = ir.Pointer(
            f"{var.name}_shared", var.type.dtype, ir.Space.LOCAL, self.size // lanes
        )
        own = load(shared, ir.LOCAL_ID >> (lanes.bit_length() - 1))
        yield from (ir.If(equal(lane, 0), (ir.Store(own, total),)), ir.Barrier())
        yield ir.Assign(total, load(shared, 0))
        yield from (
            ir.Accumulate(total, fold.combiner, load(shared, k)) for k in range(1, shared.length)
        )
        yield ir.Let(var, total)

    def _tree(self, var: ir.Var, fold: ir.ReduceLanes) -> Iterator[ir.Statement]:
        shared = ir.Pointer(f"{var.name}_shared", var.type.dtype, ir.Space.LOCAL, self.size)
        own, level, apart = load(shared, ir.LOCAL_ID), ir.Var("level"), ir.Var("apart")
        part = ir.Var(f"{var.name}_part", var.type)
        halve = ir.Accumulate(own, fold.combiner, load(shared, ir.LOCAL_ID + apart))
        body = (
            ir.Let(apart, ir.Literal(self.size // 2) >> level),
            ir.If(apart > ir.LOCAL_ID, (halve,)),
            ir.Barrier(),
        )
        yield from (ir.Let(part, fold), ir.Store(own, part), ir.Barrier())
        yield count_up(level, self.size.bit_length() - 1, body)
        yield ir.Let(var, load(shared, 0))


@dataclass(frozen=True)
class TransposeViaLocal(Transform):
    """Read some operands along ``down`` into local memory, and then work along ``across``.

    The two loops are directly nested, and take at most ``side`` steps, which a work-group shares.
    """

    pointers: tuple[ir.Pointer, ...]
    down: ir.Var
    across: ir.Var
    side: int
    size: int

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        return with_parameters(super().__call__(kernel))

    def rewritten(self, body: ir.Block) -> ir.Block:
        return rewrite_loops(body, self.down, self._transposed)

    def _distributed(self, slow: ir.For, fast: ir.For, body: ir.Block) -> ir.For:
        near, far = ir.LOCAL_ID & (self.side - 1), ir.LOCAL_ID >> (self.side.bit_length() - 1)
        line = between(fast.var, fast.start + near, fast.stop, *body, by=self.side)
        return between(slow.var, slow.start + far, slow.stop, line, by=self.size // self.side)

    def _transposed(self, down: ir.For) -> Iterator[ir.Statement]:
        (across,) = down.body
        assert isinstance(across, ir.For)
        # The gap after each line spreads a column over the banks of local memory.
        line = self.side + 1
        place = (self.across - across.start) * line + (self.down - down.start)
        tiles = {
            x: load(
                ir.Pointer(
                    f"{x.pointer.name}_tile", x.type.dtype, ir.Space.LOCAL, self.side * line
                ),
                place,
            )
            for statement in across.body
            if isinstance(statement, ir.Let)
            for x in walk(statement)
            if isinstance(x, ir.Load) and x.pointer in self.pointers
        }

        def from_tile(x: ir.Expression) -> ir.Expression:
            return tiles.get(x, x) if isinstance(x, ir.Load) else x

        yield self._distributed(across, down, tuple(ir.Store(tile, x) for x, tile in tiles.items()))
        yield ir.Barrier()
        yield self._distributed(
            down, across, tuple(rewrite_expressions(x, from_tile) for x in across.body)
        )
