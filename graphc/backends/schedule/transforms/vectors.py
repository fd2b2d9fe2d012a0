"""Running neighbouring steps of a loop at once, in the lanes of vectors."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from graphc.backends.ir.dtypes import BOOL, INDEX, INT32
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    any_lane,
    at_most,
    broadcast,
    convert,
    first_lane,
    select,
)
from graphc.backends.ir.kernel.nodes import statements
from graphc.backends.ir.kernel.walk import (
    assigned,
    defined,
    map_blocks,
    rewrite,
)
from graphc.backends.maths.scalar_ops import identity
from graphc.backends.schedule.transforms.base import Transform

_ZERO, _ONE = ir.Literal(0), ir.Literal(1)


class Tail(enum.Enum):
    """What becomes of the steps that do not fill a vector. All but the last need one that is full."""

    REPEATED = "the last vector steps back, and does some steps again"
    MASKED = "it steps back, and the steps that were done change nothing"
    MERGED = "it steps back, and shares the code of the others, which are all masked"
    SHORT = "it reads and writes only its first lanes"


def _widened(var: ir.Var, lanes: int) -> ir.Var:
    return ir.Var(var.name, ir.ValueType(var.type.dtype, lanes))


def _terms(index: ir.Expression) -> list[ir.Expression]:
    if isinstance(index, ir.Operation) and index.name == "add":
        return [term for operand in index.operands for term in _terms(operand)]
    return [index]


def _factors(term: ir.Expression) -> tuple[ir.Expression, ...]:
    return term.operands if isinstance(term, ir.Operation) and term.name == "mul" else (term, _ONE)


class _Widener:
    """Rewrites scalar code for the lanes of ``counter``. What is equal in all lanes stays scalar.

    In a tail, only the ``fresh`` lanes count, and memory has only the first ``count``, if given.
    """

    def __init__(
        self,
        lanes: int,
        varying: Iterable[ir.Var],
        counter: ir.Var | None = None,
        fresh: ir.Var | None = None,
        count: ir.Var | None = None,
    ) -> None:
        self.lanes, self.counter, self.fresh, self.count = lanes, counter, fresh, count
        self.varying, self.own = set(varying), set[ir.Var]()
        self.index = ir.ValueType(INDEX, lanes)

    def vector(self, x: ir.Expression) -> ir.Expression:
        return broadcast(self.value(x), self.lanes)

    def value(self, x: ir.Expression) -> ir.Expression:
        kind = ir.ValueType(x.type.dtype, self.lanes)
        match x:
            case ir.Var() if x == self.counter:
                return broadcast(x, self.lanes) + ir.Ramp(_ONE, self.count, self.index)
            case ir.Var() if x in self.varying:
                return _widened(x, self.lanes)
            case ir.Load():
                return self.load(x)
            case ir.ReduceLanes(combiner, total):
                return ir.ReduceLanes(combiner, _widened(total, self.lanes), kind)
            case ir.Operation("any", (mask,)):
                return any_lane(self.value(mask))
            case ir.Operation(name, operands) if vectors := self.vectors(operands):
                return ir.Operation(name, vectors, kind)
            case ir.Call(called, arguments) if vectors := self.vectors(arguments):
                return ir.Call(widened_subroutine(called, self.lanes), vectors, kind)
        return x

    def vectors(self, operands: Iterable[ir.Expression]) -> tuple[ir.Expression, ...]:
        """Return them all as vectors, or nothing if none varies."""
        values = [self.value(x) for x in operands]
        varies = any(x.type.lanes > 1 for x in values)
        return tuple([broadcast(x, self.lanes) for x in values]) if varies else ()

    def load(self, x: ir.Load) -> ir.Load:
        base: ir.Expression = _ZERO
        spreads: list[ir.Expression] = []
        for term in _terms(x.index):
            factor, step = _factors(term)
            if term == ir.LANE:
                spreads.append(ir.Ramp(_ONE, None, self.index))
            elif factor == self.counter:
                spreads.append(ir.Ramp(step, self.count, self.index))
                base += term
            elif (value := self.value(term)).type.lanes > 1:
                spreads.append(value)
            else:
                base += term
        if not spreads:
            return x
        offsets = sum(spreads[1:], spreads[0])
        return ir.Load(x.pointer, base, offsets, ir.ValueType(x.type.dtype, self.lanes))

    def statement(self, statement: ir.Statement) -> ir.Statement:
        match statement:
            case ir.Let(var, given):
                if (value := self.value(given)).type.lanes > 1:
                    self.varying.add(var)
                return ir.Let(ir.Var(var.name, value.type), value)
            case ir.Declare(var, given) | ir.Assign(var, given):
                self.varying.add(var)
                self.own.add(var)
                return type(statement)(_widened(var, self.lanes), self.vector(given))
            case ir.Store(target, given):
                return self.store(self.load(target), given)
            case ir.Accumulate(total, combiner, given):
                value = self.vector(given)
                if self.fresh and total not in self.own:
                    value = select(self.fresh, value, identity(combiner, value.type))
                wide = (
                    self.load(total) if isinstance(total, ir.Load) else _widened(total, self.lanes)
                )
                return ir.Accumulate(wide, combiner, value)
            case ir.If(condition) | ir.While(condition):
                statement = dataclasses.replace(statement, condition=self.value(condition))
        return map_blocks(statement, self.block)

    def store(self, target: ir.Load, given: ir.Expression) -> ir.Store:
        if target.offsets is None:
            return ir.Store(target, first_lane(self.value(given)))
        if self.fresh and not self.count:
            return ir.Store(target, select(self.fresh, self.vector(given), target))
        return ir.Store(target, self.vector(given))

    def block(self, body: ir.Block) -> ir.Block:
        return tuple(map(self.statement, body))


@functools.cache
def widened_subroutine(called: ir.Subroutine, lanes: int) -> ir.Subroutine:
    widener = _Widener(lanes, called.parameters)
    parameters = tuple(_widened(x, lanes) for x in called.parameters)
    body = widener.block(called.body)
    return ir.Subroutine(
        called.name, parameters, body, widener.vector(called.result), called.is_inlined
    )


@dataclass(frozen=True)
class Vectorize(Transform):
    """Take so many steps at once in each loop over a variable. They must be independent."""

    var: ir.Var
    lanes: int
    tail: Tail = Tail.SHORT

    def rewritten(self, body: ir.Block) -> ir.Block:
        loops = tuple(x for x in statements(body) if isinstance(x, ir.For) and x.var == self.var)
        totals = assigned(loops) - defined(loops)

        def widened(statement: ir.Statement) -> Iterator[ir.Statement]:
            match statement:
                case ir.For(self.var):
                    yield from self._loops(statement)
                case ir.Declare(total, start) if total in totals:
                    yield ir.Declare(_widened(total, self.lanes), broadcast(start, self.lanes))
                case ir.Let(var, ir.ReduceLanes(combiner, total, kind)) if total in totals:
                    yield ir.Let(var, ir.ReduceLanes(combiner, _widened(total, self.lanes), kind))
                case _:
                    yield statement

        return rewrite(body, widened)

    def _loops(self, loop: ir.For) -> Iterator[ir.For]:
        var, lanes, start, stop = self.var, self.lanes, loop.start, loop.stop
        reached, step = ir.Var(f"{var.name}_reached"), ir.Literal(lanes)
        stepped_back = at_most(reached, stop - lanes)
        if self.tail is Tail.MERGED:
            body = self._masked(loop.body, stepped_back, at_most(stop - reached, lanes))
            yield ir.For(reached, start, stop, step, body, ir.LoopKind.VECTOR)
            return
        whole = _Widener(lanes, (), var).block(loop.body)
        if self.tail is Tail.REPEATED:
            yield ir.For(
                reached, start, stop, step, (ir.Let(var, stepped_back), *whole), ir.LoopKind.VECTOR
            )
            return
        yield ir.For(var, start, stop - (lanes - 1), step, whole, ir.LoopKind.VECTOR)
        body = self._masked(
            loop.body, reached if self.tail is Tail.SHORT else stop - lanes, stop - reached
        )
        yield ir.For(
            reached, stop - ((stop - start) & (lanes - 1)), stop, step, body, ir.LoopKind.TAIL
        )

    def _masked(self, body: ir.Block, first: ir.Expression, new_steps: ir.Expression) -> ir.Block:
        lanes, is_short = self.lanes, self.tail is Tail.SHORT
        count, fresh = ir.Var("count"), ir.Var("fresh", ir.ValueType(BOOL, lanes))
        lane = convert(ir.Ramp(_ONE, None, ir.ValueType(INDEX, lanes)), INT32)
        rank = lane if is_short else lanes - 1 - lane
        return (
            ir.Let(count, new_steps),
            ir.Let(self.var, first),
            ir.Let(fresh, rank < broadcast(convert(count, INT32), lanes)),
            *_Widener(lanes, (), self.var, fresh, count if is_short else None).block(body),
        )
