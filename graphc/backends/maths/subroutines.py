"""Decorators that trace a Python formula into a ``Subroutine`` of the kernel IR."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import any_lane, select
from graphc.backends.ir.kernel.nodes import Expression
from graphc.backends.ir.kernel.walk import children, map_children

Formula = Callable[..., Expression]
_Definition = Callable[..., tuple[ir.Block, Expression]]


def _contract(x: ir.Node) -> ir.Node:
    if not isinstance(x, ir.Operation) or not x.type.dtype.is_float:
        return x
    match x.name, x.operands:
        case ("add", (ir.Operation("mul", (a, b)), c) | (c, ir.Operation("mul", (a, b)))):
            return ir.operation("muladd", a, b, c)
        case "sub", (ir.Operation("mul", (a, b)), c):
            return ir.operation("muladd", a, b, -c)
        case "sub", (c, ir.Operation("mul", (a, b))):
            return ir.operation("muladd", -a, b, c)
    return x


def _bind_shared(roots: Sequence[Expression], prefix: str) -> tuple[ir.Block, list[Expression]]:
    """Bind each shared subexpression with a ``Let``, and contract the products that are used once."""
    reads: collections.Counter[int] = collections.Counter()
    pending: list[ir.Node] = list(roots)
    while pending:
        reads[id(node := pending.pop())] += 1
        pending += children(node) if reads[id(node)] == 1 else ()
    lets: list[ir.Statement] = []
    done: dict[int, Expression] = {}

    def visit(x: ir.Node) -> Expression:
        if id(x) not in done:
            value = _contract(map_children(x, visit))
            assert isinstance(value, Expression)
            done[id(x)] = value
            if reads[id(x)] > 1 and not isinstance(x, (ir.Var, ir.Literal)):
                done[id(x)] = var = ir.Var(f"{prefix}{len(lets)}", value.type)
                lets.append(ir.Let(var, value))
        return done[id(x)]

    results = [visit(root) for root in roots]
    return tuple(lets), results


def _caller(name: str, define: _Definition, is_inlined: bool = True) -> Formula:
    @functools.cache
    def defined(*kinds: ir.ValueType) -> ir.Subroutine:
        parameters = tuple(ir.Var(letter, kind) for letter, kind in zip("xyzwabcd", kinds))
        return ir.Subroutine(name.strip("_"), parameters, *define(*parameters), is_inlined)

    def call(*arguments: Expression) -> Expression:
        called = defined(*[x.type for x in arguments])
        return ir.Call(called, arguments, called.result.type)

    return call


def subroutine(formula: Formula, is_inlined: bool = True) -> Formula:
    """Trace a formula once for each operand type, and return a function that builds calls to it."""

    def define(*parameters: ir.Var) -> tuple[ir.Block, Expression]:
        lets, (result,) = _bind_shared([formula(*parameters)], "t")
        return lets, result

    return functools.wraps(formula)(_caller(formula.__name__, define, is_inlined))


def outlined(formula: Formula) -> Formula:
    """Like ``subroutine``, but never inlined: for a formula that is long or seldom run."""
    return subroutine(formula, is_inlined=False)


def slow_path(test: Formula) -> Callable[[Formula], Formula]:
    """Turn ``formula(*xs)`` into ``f(usual, *xs)``: ``formula(*xs) if test(*xs) else usual``.

    The formula is outlined, and is called only if the test holds in some lane.
    """

    def decorate(formula: Formula) -> Formula:
        slow = outlined(formula)

        def define(usual: ir.Var, *xs: ir.Var) -> tuple[ir.Block, Expression]:
            lets, (condition,) = _bind_shared([test(*xs)], "t")
            result, rare = ir.Var("result", usual.type), ir.Var("rare", condition.type)
            fix_up = ir.Assign(result, select(rare, slow(*xs), usual))
            start = ir.Let(rare, condition), ir.Declare(result, usual)
            return (*lets, *start, ir.If(any_lane(rare), (fix_up,))), result

        return _caller(f"or_{formula.__name__.strip('_')}", define)

    return decorate


def while_loop(test: Formula) -> Callable[[Callable[..., Sequence[Expression]]], Formula]:
    """Turn ``step`` into ``while test(*state): state = step(*state)``, which returns ``state[0]``.

    It runs while the test holds in any lane, so a step must leave finished lanes' result alone.
    """

    def decorate(step: Callable[..., Sequence[Expression]]) -> Formula:
        def define(*initial: ir.Var) -> tuple[ir.Block, Expression]:
            states = [ir.Var(f"state{k}", x.type) for k, x in enumerate(initial)]
            following = [ir.Var(f"next{k}", x.type) for k, x in enumerate(initial)]
            lets, values = _bind_shared(step(*states), "t")
            body = *lets, *map(ir.Let, following, values), *map(ir.Assign, states, following)
            loop = ir.While(any_lane(test(*states)), body)
            return (*map(ir.Declare, states, initial), loop), states[0]

        return _caller(step.__name__, define)

    return decorate
