"""Prints a kernel as indented pseudocode."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from graphc.backends.ir.dtypes import FLOAT32
from graphc.backends.ir.kernel import nodes as ir


def type_text(kind: ir.ValueType) -> str:
    return kind.dtype.name + f"x{kind.lanes}" * (kind.lanes > 1)


def needs_brackets(parent: str, position: int, operand: ir.Expression) -> bool:
    """Say whether an operand needs brackets: always, except in a left-to-right sum of products."""
    if not isinstance(operand, ir.Operation) or operand.name not in ir.INFIX:
        return False
    if operand.name == "mul":
        return parent not in ("add", "sub") and (parent, position) != ("mul", 0)
    return not (position == 0 and {parent, operand.name} <= {"add", "sub"})


def _operand(parent: str, position: int, x: ir.Expression) -> str:
    return f"({expression_text(x)})" if needs_brackets(parent, position, x) else expression_text(x)


def _listed(items: Iterable[ir.Expression | None]) -> str:
    return ", ".join(expression_text(x) for x in items if x)


def expression_text(expression: ir.Expression) -> str:
    match expression:
        case ir.Var(name):
            return name
        case ir.Literal(value, kind):
            return str(np.float32(value) if kind.dtype is FLOAT32 else value)
        case ir.Operation(name, (a, b)) if name in ir.INFIX:
            return f"{_operand(name, 0, a)} {ir.INFIX[name]} {_operand(name, 1, b)}"
        case ir.Operation("convert", (x,), kind):
            return f"{kind.dtype}({expression_text(x)})"
        case ir.Operation(name, operands):
            return f"{name}({_listed(operands)})" if operands else name
        case ir.Ramp(step, count):
            return f"ramp({_listed([step, count])})"
        case ir.ShuffleXor(value, distance):
            return f"swap({expression_text(value)}, {distance})"
        case ir.Load(pointer, index, offsets):
            return (
                f"{pointer.name}[{' + '.join(expression_text(x) for x in (index, offsets) if x)}]"
            )
        case ir.Address(pointer, index):
            return f"&{pointer.name}[{expression_text(index)}]"
        case ir.Call(subroutine, arguments):
            return f"{subroutine.name}({_listed(arguments)})"
        case ir.ReduceLanes(combiner, total):
            return f"fold({combiner}, {total.name})"
    raise TypeError(f"{expression!r} is not an expression")


def _block(header: str, body: ir.Block) -> Iterator[str]:
    yield f"{header}:"
    yield from (f"  {line}" for statement in body for line in lines(statement))


def lines(statement: ir.Statement) -> Iterator[str]:
    match statement:
        case ir.Let(var, value):
            yield f"let {var.name}: {type_text(var.type)} = {expression_text(value)}"
        case ir.Declare(var, value):
            yield f"var {var.name}: {type_text(var.type)} = {expression_text(value)}"
        case ir.Assign(var, value):
            yield f"{var.name} = {expression_text(value)}"
        case ir.Store(target, value, streams):
            yield f"{'stream ' * streams}{expression_text(target)} = {expression_text(value)}"
        case ir.Accumulate(target, combiner, value):
            yield f"{expression_text(target)} {combiner}= {expression_text(value)}"
        case ir.For(var, start, stop, step, body, kind):
            how = "" if kind is ir.LoopKind.SERIAL else f"{kind.name.lower()} "
            by = "" if step == ir.Literal(1) else f" by {expression_text(step)}"
            yield from _block(
                f"{how}for {var.name} in {expression_text(start)} .. {expression_text(stop)}{by}",
                body,
            )
        case ir.While(condition, body):
            yield from _block(f"while {expression_text(condition)}", body)
        case ir.If(condition, body, otherwise):
            yield from _block(f"if {expression_text(condition)}", body)
            yield from _block("else", otherwise) if otherwise else ()
        case ir.Invoke(_, addresses, scalars, tasks):
            yield f"invoke({_listed([*addresses, *scalars])}) in {expression_text(tasks)} tasks"
        case ir.Abort(failure):
            yield f"abort {failure}"
        case ir.Prefetch(address):
            yield f"prefetch {expression_text(address)}"
        case _:
            yield type(statement).__name__.lower()


def kernel_text(kernel: ir.Kernel, name: str = "k") -> str:
    parameters = [f"{p.name}: {p.dtype}[]" for p in kernel.pointers]
    parameters += [scalar.name for scalar in kernel.scalars]
    header, *body = _block(f"kernel {name}({', '.join(parameters)})", kernel.body)
    shared = [f"  {p.space.name.lower()} {p.name}: {p.dtype}[{p.length}]" for p in kernel.arrays]
    return "\n".join([*[f"# {step}" for step in kernel.schedule], header, *shared, *body])
