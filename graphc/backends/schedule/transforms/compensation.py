"""Sums as accurate as float64 makes them, on a device where that is slow or absent."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from graphc.backends.ir.dtypes import FLOAT32, FLOAT64
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import convert, equal, load, select, shuffle
from graphc.backends.ir.kernel.walk import map_children, rewrite, with_parameters
from graphc.backends.maths.sums import rounding_error
from graphc.backends.schedule.transforms.base import Transform


def _is_double(x: ir.Node) -> bool:
    return isinstance(x, ir.Expression) and x.type.dtype is FLOAT64


def _variables(var: ir.Var) -> tuple[ir.Var, ir.Var]:
    single = var.type.of(FLOAT32)
    return ir.Var(var.name, single), ir.Var(f"{var.name}_error", single)


def _elements(x: ir.Load) -> tuple[ir.Load, ...]:
    """In a parameter's memory, the two lie where the one float64 would."""
    if x.pointer.space is ir.Space.GLOBAL:
        pointer, offsets = dataclasses.replace(x.pointer, dtype=FLOAT32), x.offsets
        if isinstance(offsets, ir.Ramp):
            offsets = dataclasses.replace(offsets, step=offsets.step * 2)
        elif offsets:
            offsets = offsets * 2
        return tuple(load(pointer, x.index * 2 + part, offsets) for part in (0, 1))
    pointers = (
        dataclasses.replace(x.pointer, name=x.pointer.name + suffix, dtype=FLOAT32)
        for suffix in ("", "_error")
    )
    return tuple(ir.Load(p, x.index, x.offsets, x.type.of(FLOAT32)) for p in pointers)


def _pair(x: ir.Expression) -> tuple[ir.Expression, ...]:
    """Return the rounded value and its error."""
    single = x.type.of(FLOAT32)
    match x:
        case ir.Var():
            return _variables(x)
        case ir.Load():
            return _elements(x)
        case ir.Literal(value):
            return ir.literal(value, single), ir.literal(0, single)
        case ir.Operation("convert", (narrow,)):
            return convert(narrow, FLOAT32), ir.literal(0, single)
        case ir.Operation("add", (a, b)):
            (a, a_error), (b, b_error) = _pair(a), _pair(b)
            return a + b, a_error + (rounding_error(a, b) + b_error)
        case ir.Operation("select", (condition, a, b)):
            return tuple(select(condition, *sides) for sides in zip(_pair(a), _pair(b)))
        case ir.Operation("broadcast" | "first" as name, (value,)):
            return tuple(ir.Operation(name, (part,), single) for part in _pair(value))
        case ir.Operation("shuffle", (value, lane)):
            return tuple(shuffle(part, lane) for part in _pair(value))
        case ir.ShuffleXor(value, distance):
            return tuple(ir.ShuffleXor(part, distance, single) for part in _pair(value))
    raise ValueError(f"only a sum can do without float64, not {x}")


def _rounded(x: ir.Node) -> ir.Node:
    if not (isinstance(x, ir.Expression) and _is_double(x)):
        return map_children(x, _rounded)
    total, error = _pair(x)
    return select(equal(error, error), total + error, total)  # an infinite total has no error


def _compensated(statement: ir.Statement) -> Iterator[ir.Statement]:
    """The error is written first, as it is computed from the total that is about to change."""
    match statement:
        case ir.Let(var, value) | ir.Declare(var, value) | ir.Assign(var, value) if _is_double(var):
            yield from reversed([*map(type(statement), _variables(var), _pair(value))])
        case ir.Store(target, value) if _is_double(target):
            yield from reversed([*map(ir.Store, _elements(target), _pair(value))])
        case ir.Let():
            yield map_children(statement, _rounded)
        case _:
            yield statement


@dataclass(frozen=True)
class Compensate(Transform):
    """Hold each float64 total of an expanded kernel as a float32 and the error that it gathers."""

    def __call__(self, kernel: ir.Kernel) -> ir.Kernel:
        return with_parameters(super().__call__(kernel))

    def rewritten(self, body: ir.Block) -> ir.Block:
        return rewrite(body, _compensated)
