"""Running a finished GPU kernel in some of the work-groups of another, whose groups may be larger."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import at_most, between, equal, scoped
from graphc.backends.ir.kernel.walk import map_blocks, rewrite_expressions
from graphc.backends.ir.strided import WIDEST_LOAD

_ROUND, _IS_REAL = ir.Var("embedded_round"), ir.Var("is_real", ir.ValueType(DType.of("bool")))


class Groups(NamedTuple):
    """The groups that take a kernel's tasks: this one's number among them, their count and size."""

    number: ir.Expression
    total: ir.Expression
    size: int


@functools.lru_cache(maxsize=4096)
def can_be_packed(kernel: ir.Kernel) -> bool:
    """Say whether several of its groups can share one, as all meet the same barriers."""
    loops = [x for x in ir.statements(kernel.body) if isinstance(x, ir.For) and ir.has_barrier(x)]
    return all(x.kind is ir.LoopKind.GROUP or isinstance(x.stop, ir.Literal) for x in loops)


def local_layout(kernel: ir.Kernel, copies: int) -> tuple[dict[ir.Pointer, int], dict[DType, int]]:
    """Place so many copies of each local array in one array for each dtype. Return their lengths too."""
    starts, lengths = dict[ir.Pointer, int](), collections.defaultdict[DType, int](int)
    for array in (x for x in kernel.arrays if x.space is ir.Space.LOCAL):
        starts[array], lanes = lengths[array.dtype], WIDEST_LOAD // array.dtype.itemsize
        lengths[array.dtype] += copies * array.length + -(copies * array.length) % lanes
    return starts, lengths


def _if_real(block: ir.Block) -> ir.Block:
    """Keep the part of a group that has no task of its own from all work but its barriers."""

    def guarded(statement: ir.Statement) -> ir.Statement:
        if ir.has_barrier(statement):
            return map_blocks(statement, _if_real)
        is_work = isinstance(statement, (ir.For, ir.While, ir.If, ir.Store))
        return ir.If(_IS_REAL, (statement,)) if is_work else statement

    return tuple(map(guarded, block))


def _in_groups(loop: ir.For, groups: Groups, copies: int, slot: ir.Expression) -> ir.Statement:
    """Give each step of a loop over work-groups to a part of one of these."""
    task, body = _ROUND + slot, loop.body
    if copies > 1:
        body = ir.Let(_IS_REAL, task < loop.stop), *_if_real(body)
    body = ir.Let(loop.var, at_most(task, loop.stop - 1) if copies > 1 else task), *body
    if groups.total != ir.Literal(1):  # there is then a group for each
        return scoped((ir.Let(_ROUND, groups.number * copies), *body))
    return between(_ROUND, 0, loop.stop, *body, ir.Barrier(), by=copies)


def embedded(
    kernel: ir.Kernel, own_size: int, groups: Groups, local: dict[DType, ir.Pointer]
) -> ir.Block:
    """Return a kernel's body for these groups, with its local arrays in the ``local`` ones."""
    copies = groups.size // own_size if kernel.uses_groups else 1
    starts, _ = local_layout(kernel, copies)
    slot = ir.LOCAL_ID >> (own_size.bit_length() - 1) if copies > 1 else ir.Literal(0)

    def relocated(x: ir.Expression) -> ir.Expression:
        if isinstance(x, ir.Load) and x.pointer in starts:
            index = x.index + starts[x.pointer] + slot * x.pointer.length
            return dataclasses.replace(x, pointer=local[x.pointer.dtype], index=index)
        return x & (own_size - 1) if copies > 1 and x == ir.LOCAL_ID else x

    def distributed(statement: ir.Statement) -> Iterator[ir.Statement]:
        match statement:
            case ir.For(kind=ir.LoopKind.GROUP):
                yield _in_groups(statement, groups, copies, slot)
            case ir.For(var, _, stop, _, body, ir.LoopKind.PARALLEL):
                first = groups.number * groups.size + ir.LOCAL_ID
                yield between(var, first, stop, *body, by=groups.total * groups.size)
            case _:
                yield statement

    body = kernel.body
    if starts or copies > 1:
        body = tuple(rewrite_expressions(x, relocated) for x in body)
    kinds = {x.kind for x in body if isinstance(x, ir.For)}
    if kinds & {ir.LoopKind.GROUP, ir.LoopKind.PARALLEL}:
        return tuple(new for statement in body for new in distributed(statement))
    if not kernel.uses_groups:
        return (ir.If(equal(ir.LOCAL_ID, 0), body),)
    return (ir.Let(_IS_REAL, equal(slot, 0)), *_if_real(body)) if copies > 1 else body
