"""Moving the brackets in chains of matrix products, where the shapes make that much cheaper."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc.backends.ir.contraction import Contraction, Formula
from graphc.backends.ir.dtypes import FLOAT32, FLOAT64, DType
from graphc.backends.ir.program.rewriting import rewrite_blocks
from graphc.backends.ir.program.steps import (
    Multiply,
    Program,
    Repeat,
    Step,
    Steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, View, motion
from graphc.backends.ir.sizes import Size
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.products import contract, multiply
from graphc.backends.machine import Machines

_LEAST_GAIN, _LEAST_WORK = 1.5, 1 << 12
"""The order stays as it is written, unless that takes so many times as long, and so many products."""


class _Product(NamedTuple):
    """A step's factors and its result, as stacks of matrices."""

    step: Multiply
    left: View
    right: View
    result: View

    @property
    def work(self) -> Size:
        return self.left.size * self.right.shape[2]


def _as_product(step: Step) -> _Product | None:
    if not isinstance(step, Multiply) or len(step.loop.shape) != 4 or len(step.writes) != 1:
        return None
    product = Contraction.of(step.loop)
    is_plain = product.left.is_identity and product.right.is_identity and product.depth == (2,)
    if not is_plain or DType.of(product.dtype) not in (FLOAT32, FLOAT64):
        return None
    (left,), (right,), (count, rows, depth, columns) = (
        product.left.operands,
        product.right.operands,
        product.shape,
    )
    if left.shape != (count, rows, depth, 1) or right.shape != (count, 1, depth, columns):
        return None
    return _Product(step, left[..., 0], right[:, 0], product.results[0][:, :, 0])


def _is_same(a: View, b: View) -> bool:
    return not motion(b).phases and (a.shape, a.steps, a.offset) == (b.shape, b.steps, b.offset)


def _chain(inner: _Product, reader: _Product) -> tuple[View, View, View, bool] | None:
    """Return the three factors of a product that reads all of another, and whether on its left."""
    is_left, memory = reader.left.memory is inner.result.memory, inner.result.memory
    read, other = (reader.left, reader.right) if is_left else (reader.right, reader.left)
    if read.memory is not memory or other.memory is memory:
        return None
    if _is_same(inner.result, read):
        a, b = inner.left, inner.right
    elif _is_same(inner.result.mT, read):
        a, b = inner.right.mT, inner.left.mT
    else:
        return None
    return (a, b, other, True) if is_left else (other, a, b, False)


def _regrouped_work(a: View, b: View, c: View, was_left: bool) -> Size:
    return (a.size + b.size) * c.shape[2] if was_left else (b.size + c.size) * a.shape[1]


def _regrouped(
    machines: Machines, step: Multiply, a: View, b: View, c: View, was_left: bool
) -> Steps:
    plan, product = Plan(machines, step.node, step.place), Contraction.of(step.loop)
    first, second = (b, c) if was_left else (a, b)
    multiply(
        plan, first, second, pair := plan.allocate([*first.shape[:2], second.shape[2]], b.dtype)
    )
    left, right = (a, pair) if was_left else (pair, c)
    factors = Formula.reading(left[..., None]), Formula.reading(right[:, None])
    shape = *left.shape, right.shape[2]
    contract(plan, dataclasses.replace(product, shape=shape, left=factors[0], right=factors[1]))
    return tuple(plan.steps)


class _Reorderer:
    def __init__(self, program: Program, machines: Machines) -> None:
        self.machines = machines
        self.uses = collections.Counter(
            x.memory for x in (*views_in(program.steps), *program.results)
        )

    def _readers(self, inner: _Product, later: Sequence[Step]) -> Iterator[_Product]:
        """Yield the products that read its result, for as long as its factors stay as they are."""
        memory, waiting = inner.result.memory, self.uses[inner.result.memory] - 1
        for step in later:
            if not waiting or written_by((step,)) & {inner.left.memory, inner.right.memory}:
                return
            if any(x.memory is memory for x in step.reads):
                if not (reader := _as_product(step)):
                    return
                waiting -= 1
                yield reader

    def _without(self, inner: _Product, later: Sequence[Step]) -> dict[Step, Steps] | None:
        """Return what replaces a product and all its readers, if they do better without it."""
        memory: Storage = inner.result.memory
        is_own = memory.kind is Kind.TEMPORARY and not motion(inner.result).phases
        if not is_own or not Contraction.of(inner.step.loop).epilogue.is_identity:
            return None
        readers = [*self._readers(inner, later)]
        chains = {x.step: chain for x in readers if (chain := _chain(inner, x))}
        if not 0 < len(chains) == self.uses[memory] - 1:
            return None
        written = inner.work + sum(x.work for x in readers)
        if written < _LEAST_WORK or written < _LEAST_GAIN * sum(
            _regrouped_work(*x) for x in chains.values()
        ):
            return None
        return {inner.step: ()} | {
            x: _regrouped(self.machines, x, *chain) for x, chain in chains.items()
        }

    def block(self, steps: Steps, loop: Repeat | None) -> Steps:
        """Go from the last product back, and after a change once more, as it may allow others."""
        is_changed = True
        while is_changed:
            is_changed = False
            for position in reversed(range(len(steps))):
                inner = _as_product(steps[position])
                if inner and (changes := self._without(inner, steps[position + 1 :])):
                    self.uses.subtract(x.memory for x in views_in(tuple(changes)))
                    self.uses.update(x.memory for own in changes.values() for x in views_in(own))
                    steps = tuple(x for step in steps for x in changes.get(step, (step,)))
                    is_changed = True
        return steps


def reorder_products(program: Program, machines: Machines) -> Steps:
    return rewrite_blocks(program.steps, _Reorderer(program, machines).block)
