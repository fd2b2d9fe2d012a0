"""Shorthands for expressions that have no Python operator."""

from __future__ import annotations

from graphc.backends.ir.dtypes import BOOL, DType
from graphc.backends.ir.kernel.nodes import (
    Block,
    Expression,
    For,
    If,
    Literal,
    Load,
    LoopKind,
    Operand,
    Operation,
    Pointer,
    Statement,
    ValueType,
    Var,
    alike,
    operation,
)


def equal(a: Operand, b: Operand) -> Expression:
    return operation("eq", a, b)


def unequal(a: Operand, b: Operand) -> Expression:
    return operation("ne", a, b)


def select(condition: Expression, a: Operand, b: Operand) -> Expression:
    sides = alike(a, b)
    return Operation("select", (condition, *sides), sides[0].type)


def at_most(x: Expression, limit: Operand) -> Expression:
    """Return ``min(x, limit)``, or ``x`` if that is nan."""
    return select(x > limit, limit, x)


def at_least(x: Expression, limit: Operand) -> Expression:
    return select(x < limit, limit, x)


def convert(x: Expression, dtype: DType) -> Expression:
    """Convert between numbers, as C does."""
    return x if x.type.dtype == dtype else Operation("convert", (x,), x.type.of(dtype))


def bitcast(x: Expression, dtype: DType) -> Expression:
    return x if x.type.dtype == dtype else Operation("bitcast", (x,), x.type.of(dtype))


def broadcast(x: Expression, lanes: int) -> Expression:
    kind = ValueType(x.type.dtype, lanes)
    if x.type == kind:
        return x
    return Literal(x.value, kind) if isinstance(x, Literal) else Operation("broadcast", (x,), kind)


def first_lane(x: Expression) -> Expression:
    return x if x.type.lanes == 1 else Operation("first", (x,), ValueType(x.type.dtype))


def any_lane(mask: Expression) -> Expression:
    return Operation("any", (mask,), ValueType(BOOL))


def shuffle(x: Expression, lane: Operand) -> Expression:
    """Return the scalar that another work-item of the sub-group has."""
    return Operation("shuffle", (x, alike(lane)[0]), x.type)


def load(pointer: Pointer, index: Operand, offsets: Expression | None = None) -> Load:
    lanes = offsets.type.lanes if offsets else 1
    return Load(pointer, alike(index)[0], offsets, ValueType(pointer.dtype.loaded, lanes))


def count_up(var: Var, stop: Operand, body: Block, kind: LoopKind = LoopKind.SERIAL) -> For:
    return For(var, Literal(0), alike(stop)[0], Literal(1), body, kind)


def scoped(body: Block) -> If:
    """Wrap a block in its own scope."""
    return If(Literal(True, ValueType(BOOL)), body)


def between(var: Var, start: Operand, stop: Operand, *body: Statement, by: Operand = 1) -> For:
    first, end, step = alike(start, stop, by)
    return For(var, first, end, step, body)
