"""Traversal and rewriting of kernel IR. Recursion is safe: ``Let`` keeps expressions shallow."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar, cast

from graphc.backends.ir.kernel.nodes import (
    Accumulate,
    Address,
    Assign,
    Block,
    Call,
    Declare,
    Expression,
    For,
    If,
    Kernel,
    Let,
    Load,
    Node,
    Pointer,
    Space,
    Statement,
    Subroutine,
    Var,
    While,
    statements,
)

AnyNode = TypeVar("AnyNode", bound=Node)


def _fields(node: Node) -> list[object]:
    return [getattr(node, name) for name in cast(tuple[str, ...], node.__slots__)]


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    for field in _fields(node):
        if isinstance(field, Node):
            found.append(field)
        elif type(field) is tuple:
            found += field
    return found


def walk(*roots: Node) -> Iterator[Node]:
    """Yield the nodes in pre-order."""
    stack = list(reversed(roots))
    while stack:
        yield (node := stack.pop())
        if type(node) is not Var:
            stack += reversed(children(node))


def variables(*roots: Node) -> set[Var]:
    return {node for node in walk(*roots) if isinstance(node, Var)}


def map_children(node: AnyNode, change: Callable[[Node], Node]) -> AnyNode:
    def changed(field: object) -> object:
        if isinstance(field, Node):
            return change(field)
        return tuple(map(change, field)) if type(field) is tuple else field

    return type(node)(*map(changed, _fields(node)))


def rewrite_expressions(node: AnyNode, rule: Callable[[Expression], Expression]) -> AnyNode:
    """Apply a rule to each expression, bottom-up."""

    def visit(part: Node) -> Node:
        part = part if type(part) is Var else map_children(part, visit)
        return rule(part) if isinstance(part, Expression) else part

    return cast(AnyNode, visit(node))


def substitute(node: AnyNode, values: Mapping[Var, Expression]) -> AnyNode:
    return rewrite_expressions(node, lambda x: values.get(x, x) if isinstance(x, Var) else x)


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    match statement:
        case For(var, start, stop, step, body, kind):
            return For(var, start, stop, step, change(body), kind)
        case While(condition, body):
            return While(condition, change(body))
        case If(condition, body, otherwise):
            return If(condition, change(body), change(otherwise))
    return statement


def rewrite(block: Block, rule: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement by those that a rule returns, bottom-up."""
    inside = [map_blocks(statement, lambda body: rewrite(body, rule)) for statement in block]
    return tuple([new for statement in inside for new in rule(statement)])


def rewrite_loops(block: Block, var: Var, rule: Callable[[For], Iterable[Statement]]) -> Block:
    return rewrite(block, lambda x: rule(x) if isinstance(x, For) and x.var == var else [x])


def header(statement: Statement) -> list[Node]:
    """List a statement's own expressions, without the statements within it."""
    return [child for child in children(statement) if isinstance(child, Expression)]


def assigned(block: Block) -> set[Var]:
    changes = [x for x in statements(block) if isinstance(x, (Assign, Accumulate))]
    targets = [x.var if isinstance(x, Assign) else x.target for x in changes]
    return {target for target in targets if isinstance(target, Var)}


def defined(block: Block) -> set[Var]:
    return {x.var for x in statements(block) if isinstance(x, (Let, Declare, For))}


def with_parameters(kernel: Kernel) -> Kernel:
    """Set a kernel's parameters and arrays to the free variables and pointers of its body."""
    nodes, inside = list(walk(*kernel.body)), defined(kernel.body)
    scalars = {x for x in nodes if isinstance(x, Var)} - inside
    pointers = {x.pointer for x in nodes if isinstance(x, (Load, Address))}

    def pointers_in(space: Space) -> tuple[Pointer, ...]:
        found = [pointer for pointer in pointers if pointer.space is space]
        return tuple(sorted(found, key=lambda pointer: (len(pointer.name), pointer.name)))

    return dataclasses.replace(
        kernel,
        pointers=pointers_in(Space.GLOBAL),
        scalars=tuple(sorted(scalars, key=lambda var: var.name)),
        arrays=pointers_in(Space.LOCAL) + pointers_in(Space.PRIVATE),
    )


def subroutines(kernels: Iterable[Kernel]) -> list[Subroutine]:
    """List the subroutines that the kernels call, transitively, callees first."""
    found: dict[tuple[str, object], Subroutine] = {}

    def collect(*roots: Node) -> None:
        for called in (node.subroutine for node in walk(*roots) if isinstance(node, Call)):
            if (key := (called.name, called.parameters[0].type)) not in found:
                collect(*called.body, called.result)
                found[key] = called

    for kernel in kernels:
        collect(*[x for each in (*kernel.invoked, kernel) for x in each.body])
    return list(found.values())
