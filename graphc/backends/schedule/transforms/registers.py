"""Transforms that keep a CPU's arithmetic units busy in the loop of a reduction."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.dtypes import FLOAT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_most, load
from graphc.backends.ir.kernel.walk import (
    assigned,
    defined,
    map_blocks,
    rewrite,
    rewrite_loops,
    substitute,
    variables,
    with_parameters,
)
from graphc.backends.schedule.transforms.base import Transform


@dataclass(frozen=True)
class UnrollAndJam(Transform):
    """Take ``count`` steps of an outer loop together, so that they share its inner loops and loads.

    They come from equal parts of its range, as a core fetches distant runs of memory faster than
    neighbouring ones. Steps past the end repeat the last, so a step may neither read what it stores nor add to memory.
    """

    var: ir.Var
    count: int

    def rewritten(self, body: ir.Block) -> ir.Block:
        return rewrite_loops(body, self.var, self._unrolled)

    def _unrolled(self, loop: ir.For) -> Iterator[ir.Statement]:
        copies: list[dict[ir.Var, ir.Expression]] = [{} for _ in range(self.count)]
        first, part = (ir.Var(f"{self.var.name}_{name}") for name in ("first", "part"))
        totals = assigned(loop.body)

        def jammed(body: ir.Block) -> ir.Block:
            return tuple(copy for statement in body for copy in copies_of(statement))

        def copies_of(x: ir.Statement) -> list[ir.Statement]:
            if isinstance(x, ir.For):
                return [map_blocks(x, jammed)]
            if variables(x).isdisjoint(copies[0].keys() | totals):
                return [x]
            if isinstance(x, (ir.Let, ir.Declare)):
                rename(x.var)
            return [substitute(x, names) for names in copies]

        def rename(var: ir.Var) -> list[ir.Var]:
            renamed = [ir.Var(f"{var.name}_copy{k}", var.type) for k in range(self.count)]
            for names, new in zip(copies, renamed):
                names[var] = new
            return renamed

        steps = [at_most(first + k * part, loop.stop - 1) for k in range(self.count)]
        body = *map(ir.Let, rename(self.var), steps), *jammed(loop.body)
        yield ir.Let(part, (loop.stop - loop.start + (self.count - 1)) / self.count)
        yield dataclasses.replace(loop, var=first, stop=loop.start + part, body=body)


@dataclass(frozen=True)
class WidenOnce(Transform):
    """Keep in private memory the numbers that each step of a vector loop would widen anew.

    They are those of the loop within it, which has no more than ``length`` steps.
    """

    length: int

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        return with_parameters(super().__call__(kernel))

    def rewritten(self, body: ir.Block) -> ir.Block:
        return rewrite(body, self._hoisted)

    def _hoisted(self, outer: ir.Statement) -> Iterator[ir.Statement]:
        if not (isinstance(outer, ir.For) and outer.kind is ir.LoopKind.VECTOR):
            yield outer
            return
        inner = next(x for x in outer.body if isinstance(x, ir.For))
        changing, steady = defined((outer,)) - {inner.var}, list[ir.Let]()
        for x in inner.body:
            if isinstance(x, ir.Let) and variables(x.value).isdisjoint(changing):
                steady.append(x)
                changing.remove(x.var)
        wide = [x.var for x in steady if _widens(x.value)]
        kept = ir.Pointer("widened", FLOAT64, ir.Space.PRIVATE, self.length * len(wide))
        places = {x: load(kept, inner.var * len(wide) + k) for k, x in enumerate(wide)}

        def read(x: ir.Statement) -> Iterator[ir.Statement]:
            yield ir.Let(x.var, places[x.var]) if isinstance(x, ir.Let) and x.var in places else x

        if wide:
            yield dataclasses.replace(inner, body=(*steady, *map(ir.Store, places.values(), wide)))
        yield dataclasses.replace(outer, body=rewrite(outer.body, read))


def _widens(x: ir.Expression) -> bool:
    return isinstance(x, ir.Operation) and x.name == "convert" and x.type == ir.ValueType(FLOAT64)


@dataclass(frozen=True)
class FuseMultiplyAdd(Transform):
    """Add each product to its sum with no rounding in between, where the processor can."""

    def rewritten(self, body: ir.Block) -> ir.Block:
        values = {x.var: x.value for x in body if isinstance(x, ir.Let)}

        def fused(x: ir.Statement) -> ir.Statement:
            match x:
                case ir.Accumulate(ir.Var() as total, "add", ir.Var() as term):
                    match values.get(term):
                        case ir.Operation("mul", factors) if term.type.dtype.is_float:
                            return ir.Assign(total, ir.operation("muladd", *factors, total))
            return map_blocks(x, self.rewritten)

        return tuple(map(fused, body))
