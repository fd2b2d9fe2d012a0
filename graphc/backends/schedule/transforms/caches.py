"""Transforms that tell a CPU's caches what vector loops are about to do. None changes a result."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_least, equal, select
from graphc.backends.ir.kernel.nodes import statements
from graphc.backends.ir.kernel.walk import (
    map_blocks,
    rewrite,
    substitute,
    walk,
)
from graphc.backends.schedule.transforms.base import Transform

_ASKED_ROW, _ASKED_COLUMN = ir.Var("asked_row"), ir.Var("asked_column")


def _element_bytes(access: ir.Load) -> int:
    return access.pointer.dtype.itemsize


def _vector_bytes(access: ir.Load) -> int:
    return access.type.lanes * _element_bytes(access)


@dataclass(frozen=True)
class _Fetch(Transform):
    """Wherever an innermost loop reaches whole vectors of these pointers, ask for later lines."""

    pointers: tuple[ir.Pointer, ...]
    line_bytes: int

    def wanted(self, address: ir.Expression) -> ir.Expression:
        raise NotImplementedError

    def rewritten(self, body: ir.Block) -> ir.Block:
        if any(isinstance(statement, ir.For) for statement in body):
            return tuple(
                x if getattr(x, "kind", None) is ir.LoopKind.TAIL else map_blocks(x, self.rewritten)
                for x in body
            )
        return tuple(self._with_requests(body))

    def _with_requests(self, body: ir.Block) -> Iterator[ir.Statement]:
        waiting = set(self.pointers)
        for statement in body:
            for x in walk(statement) if waiting else ():
                if isinstance(x, ir.Load) and x.pointer in waiting and x.is_dense:
                    waiting.remove(x.pointer)
                    for line in range(0, _vector_bytes(x), self.line_bytes):
                        yield ir.Prefetch(self.wanted(ir.Address(x.pointer, x.index) + line))
            yield statement


@dataclass(frozen=True)
class FetchAhead(_Fetch):
    distance: int
    """In bytes."""

    def wanted(self, address: ir.Expression) -> ir.Expression:
        return address + self.distance


@dataclass(frozen=True)
class FetchLater(_Fetch):
    """Ask for what the loop over ``var`` reaches so many ``steps`` later."""

    var: ir.Var
    steps: ir.Expression

    @property
    def operands(self) -> tuple[ir.Expression, ...]:
        return (self.steps,)

    def wanted(self, address: ir.Expression) -> ir.Expression:
        return substitute(address, {self.var: self.var + self.steps})


@dataclass(frozen=True)
class FetchInRuns(_Fetch):
    """A core fetches several runs of memory faster than one.

    So as a lone run passes through a block, it asks for the next block as ``runs``, which take
    turns line by line. Both numbers are powers of two.
    """

    block_bytes: int
    runs: int

    def wanted(self, address: ir.Expression) -> ir.Expression:
        within = address & (self.block_bytes - 1)
        run = (within >> (self.line_bytes.bit_length() - 1)) & (self.runs - 1)
        along = within >> (self.runs.bit_length() - 1)
        return address - within + self.block_bytes + run * (self.block_bytes // self.runs) + along


@dataclass(frozen=True)
class FetchNextBand(_Fetch):
    """As a vector loop goes down each column of a band of rows, ask for the next band row by row.

    In that order the processor sees one run of memory, and fetches ahead of the requests.
    """

    rows: ir.Var
    columns: ir.Var
    band_rows: ir.Expression
    lanes: int

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        return super().__call__(
            dataclasses.replace(kernel, body=rewrite(kernel.body, self._placed))
        )

    def _placed(self, loop: ir.Statement) -> Iterator[ir.Statement]:
        if isinstance(loop, ir.For) and loop.kind is ir.LoopKind.VECTOR:
            top = next(x.start for x in loop.body if isinstance(x, ir.For))
            asked = (loop.var - loop.start) * self.band_rows
            width = loop.stop + (self.lanes - 1) - loop.start
            row = ir.Let(_ASKED_ROW, top + self.band_rows + asked / width)
            column = ir.Let(_ASKED_COLUMN, loop.start + asked % width - top * self.lanes)
            loop = dataclasses.replace(loop, body=(row, column, *loop.body))
        yield loop

    def wanted(self, address: ir.Expression) -> ir.Expression:
        column = _ASKED_COLUMN + self.rows * self.lanes
        return substitute(address, {self.rows: _ASKED_ROW, self.columns: column})


@dataclass(frozen=True)
class Stream(Transform):
    """Unless ``enabled`` is 0, write whole vectors past the cache, so that no line is read first.

    After their first, the vectors of a loop with a ``Tail.REPEATED`` step back to lie on lines.
    """

    enabled: ir.Expression

    @property
    def operands(self) -> tuple[ir.Expression, ...]:
        return (self.enabled,)

    def rewritten(self, body: ir.Block) -> ir.Block:
        fence = ir.If(self.enabled > 0, (ir.Fence(),))
        return *rewrite(body, self._aligned), fence

    def _aligned(self, loop: ir.Statement) -> Iterator[ir.Statement]:
        match loop:
            case ir.For(_, start, _, _, (ir.Let(var, place), *rest), ir.LoopKind.VECTOR):
                store = next(x for x in statements(loop.body) if isinstance(x, ir.Store))
                first = store.target
                address = substitute(ir.Address(first.pointer, first.index), {var: start})
                skew = (address & (store.alignment - 1)) / _element_bytes(first)
                body = ir.Let(var, at_least(place, start)), *rewrite(tuple(rest), self._streamed)
                start -= select(self.enabled > 0, skew, 0)
                yield dataclasses.replace(loop, start=start, body=body)
            case _:
                yield loop

    def _streamed(self, store: ir.Statement) -> Iterator[ir.Statement]:
        if not (isinstance(store, ir.Store) and (target := store.target).is_dense):
            yield store
            return
        skew = ir.Address(target.pointer, target.index) & (store.alignment - 1)
        streamed = dataclasses.replace(store, streams=True)
        yield ir.If((self.enabled > 0) & equal(skew, 0), (streamed,), (store,))
