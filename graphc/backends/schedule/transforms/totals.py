"""Transforms of totals that are kept in memory."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_most, count_up
from graphc.backends.ir.kernel.nodes import statements
from graphc.backends.ir.kernel.walk import defined, map_blocks, rewrite, variables
from graphc.backends.maths.scalar_ops import identity
from graphc.backends.schedule.transforms.base import Transform

_REPEATING = (ir.LoopKind.SERIAL, ir.LoopKind.VECTOR)


@dataclass(frozen=True)
class Privatize(Transform):
    """Give each step of a loop, or each ``LANE``, a copy of some totals, ``stride`` after the last.

    The copies must hold the identity beforehand, and be combined afterwards.
    """

    totals: ir.Pointer
    owner: ir.Expression
    stride: ir.Expression

    @property
    def operands(self) -> tuple[ir.Expression, ...]:
        return (self.stride,)

    def rewritten(self, body: ir.Block) -> ir.Block:
        return rewrite(body, self._moved)

    def _moved(self, statement: ir.Statement) -> Iterator[ir.Statement]:
        match statement:
            case ir.Accumulate(ir.Load(self.totals, index) as total, combiner, value):
                own = dataclasses.replace(total, index=index + self.owner * self.stride)
                yield ir.Accumulate(own, combiner, value)
            case _:
                yield statement


@dataclass(frozen=True)
class Cut(Transform):
    """Run a kernel that only reduces ``count`` times, each for ``span`` steps of the loops over ``var``.

    Each part stores its totals one of ``strides`` after the last. They must be combined afterwards.
    """

    var: ir.Var
    part: ir.Var
    span: ir.Expression
    count: ir.Expression
    totals: tuple[ir.Pointer, ...]
    strides: tuple[ir.Expression, ...]

    @property
    def operands(self) -> tuple[ir.Expression, ...]:
        return self.span, self.count, *self.strides

    def rewritten(self, body: ir.Block) -> ir.Block:
        return (count_up(self.part, self.count, rewrite(body, self._of_part)),)

    def _of_part(self, statement: ir.Statement) -> Iterator[ir.Statement]:
        match statement:
            case ir.For(self.var, _, stop):
                start = self.part * self.span
                stop = at_most(start + self.span, stop)
                yield dataclasses.replace(statement, start=start, stop=stop)
            case ir.Store(total, value) if total.pointer in self.totals:
                shift = self.part * self.strides[self.totals.index(total.pointer)]
                yield ir.Store(dataclasses.replace(total, index=total.index + shift), value)
            case _:
                yield statement


def _stays_in_memory(total: ir.Var | ir.Load, changing: set[ir.Var]) -> bool:
    return isinstance(total, ir.Load) and changing.isdisjoint(variables(total))


def _in_registers(body: ir.Block, numbers: Iterator[int]) -> Iterator[ir.Statement]:
    for statement in body:
        registers: dict[tuple[ir.Var | ir.Load, str], ir.Var] = {}
        if isinstance(statement, ir.For) and statement.kind in _REPEATING:
            inside = defined((statement,))
            for x in statements(statement.body):
                if isinstance(x, ir.Accumulate) and _stays_in_memory(x.target, inside):
                    register = ir.Var(f"total{next(numbers)}", x.target.type)
                    registers.setdefault((x.target, x.combiner), register)
        if registers:
            (statement,) = _redirected((statement,), registers)
        yield from (ir.Declare(var, identity(how, var.type)) for (_, how), var in registers.items())
        yield map_blocks(statement, lambda inner: tuple(_in_registers(inner, numbers)))
        yield from (ir.Accumulate(total, how, var) for (total, how), var in registers.items())


def _redirected(body: ir.Block, registers: dict[tuple[ir.Var | ir.Load, str], ir.Var]) -> ir.Block:
    def redirected(x: ir.Statement) -> Iterator[ir.Statement]:
        if isinstance(x, ir.Accumulate):
            x = dataclasses.replace(x, target=registers.get((x.target, x.combiner), x.target))
        yield x

    return rewrite(body, redirected)


@dataclass(frozen=True)
class KeepInRegisters(Transform):
    """Accumulate in a variable for as long as a total's place in memory stays the same."""

    def rewritten(self, body: ir.Block) -> ir.Block:
        return tuple(_in_registers(body, itertools.count()))
