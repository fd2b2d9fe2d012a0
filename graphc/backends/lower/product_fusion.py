"""Choosing the elementwise loops that a product takes in, as its prologues and its epilogue.

The earlier of two steps always waits for the later, so no write to shared state comes sooner.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import cast

from graphc.backends.ir.contraction import Contraction
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.rewriting import rewrite_blocks
from graphc.backends.ir.program.steps import (
    Compute,
    Multiply,
    Program,
    Repeat,
    Step,
    Steps,
    all_steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, View
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.complex_numbers import is_complex
from graphc.backends.lower.cpu_products import stack_of
from graphc.backends.lower.product_links import with_epilogue, with_prologue
from graphc.backends.lower.products import suits_tiles
from graphc.backends.machine import Machine, Machines
from graphc.backends.schedule.product_axes import Stack
from graphc.graph.traversal import ancestors
from graphc.scalar.fused import Lookup, Put, Reduce

_LONGEST_WAIT = 64
_CHEAP, _MOST_REUSE = 8, 1024
"""A factor is computed again for each block of the other."""
_OPERAND_BYTES = 32
_MOST_STREAMS, _SHORTEST_RUN = 8, 8


def _is_large_map(loop: Loop, machine: Machine) -> bool:
    body = loop.body
    if is_complex(body) or any(isinstance(x.op, (Reduce, Lookup, Put)) for x in body.nodes):
        return False
    reads_all = set(body.inputs) <= set(ancestors(body.outputs))
    fewest = machine.costs.fewest_fused_elements
    return reads_all and all(y.size == loop.size >= fewest for y in loop.results)


def _widens(loop: Loop) -> bool:
    """Say whether a loop reads fewer bytes than it writes, as one that converts stored weights does."""
    whole = [x.dtype.itemsize for x in loop.operands if all(x.steps)]
    return 0 < sum(whole) < loop.results[0].dtype.itemsize


def _runs_along(stack: Stack, axis: int, views: tuple[View, ...]) -> bool:
    is_long = stack.product.shape[axis] >= _SHORTEST_RUN
    return is_long and all(x.steps[axis] == 0 or x.steps[axis] == 1 for x in views)


def _packs_by_vectors(stack: Stack) -> bool:
    left, right, (_, rows, depth, columns) = stack.product.left, stack.product.right, stack.roles
    left_axes = (depth[-1], rows[-1]) if left.is_identity else (depth[-1],)
    return all(
        any(_runs_along(stack, axis, factor.operands) for axis in axes)
        for factor, axes in ((left, left_axes), (right, (columns[-1], depth[-1])))
    )


def _finishes_by_vectors(stack: Stack) -> bool:
    views = *stack.product.epilogue.operands, *stack.product.results
    streams = {x.memory for x in views if x.size == stack.product.results[0].size}
    return len(streams) <= _MOST_STREAMS and _runs_along(stack, stack.roles.columns[-1], views)


def _storages(step: Step) -> collections.Counter[Storage]:
    return collections.Counter(view.memory for view in views_in((step,)))


def _absorbing(product: Compute, other: Compute, fused: Contraction) -> Compute:
    is_other = other.node is not product.node
    absorbed = (*product.absorbed, other.node) if other.node and is_other else product.absorbed
    return dataclasses.replace(product, loop=fused.loop(), absorbed=absorbed)


class _Fuser:
    """Each step of a block looks back for a partner among those that are ``done``."""

    def __init__(self, machines: Machines, uses: collections.Counter[Storage], in_loop: bool):
        self.plan, self.done, self.uses = Plan(machines), list[Step](), uses
        self.plan.is_repeated, self.seen = in_loop, collections.Counter[Storage]()

    def is_needed_later(self, view: View) -> bool:
        storage = view.memory
        return storage.kind is not Kind.TEMPORARY or self.seen[storage] < self.uses[storage]

    def is_elementwise(self, step: Compute) -> bool:
        return not step.loop.serial and _is_large_map(step.loop, self.plan.machine)

    def is_fusible(self, step: Compute) -> bool:
        """Say whether a step is a product that gains by fusion. On a GPU, each saves a launch."""
        if not isinstance(step, Multiply) or is_complex(step.loop.body):
            return False
        return self.plan.machine.is_gpu or suits_tiles(self.plan, Contraction.of(step.loop))

    def suits(self, fused: Contraction, by_vectors: Callable[[Stack], bool]) -> bool:
        """Say whether a fused product's arguments fit, and a CPU still moves it by vectors."""
        machine = self.plan.machine
        if (len(fused.views) + 1) * _OPERAND_BYTES > machine.argument_bytes:
            return False
        if machine.is_gpu:
            return True
        # A factor that repeats one row is no longer a matrix, once it is not stored.
        stack = stack_of(fused.widened(), machine)
        return not stack.roles.is_thin and by_vectors(stack)

    def makers(self, reader: Step) -> Iterator[Compute]:
        """Yield the loops that feed a step, and could as well run just before it."""
        wanted, touched, written = {x.memory for x in reader.reads}, set[Storage](), set[Storage]()
        for step in reversed(self.done[-_LONGEST_WAIT:]):
            own, results = _storages(step).keys(), written_by((step,))
            is_free = results.isdisjoint(touched) and written.isdisjoint(own)
            if isinstance(step, Compute) and is_free and not results.isdisjoint(wanted):
                yield step
            touched |= own
            written |= results

    def take_epilogue(self, step: Compute) -> Compute:
        for maker in filter(self.is_fusible, self.makers(step)):
            needed = [*map(self.is_needed_later, maker.writes)]
            fused = with_epilogue(Contraction.of(maker.loop), step.loop, needed)
            if fused and self.suits(fused, _finishes_by_vectors):
                self.done.remove(maker)
                return _absorbing(maker, step, fused)
        return step

    def take_prologue(self, step: Compute, maker: Compute) -> Compute:
        product, (made, *others) = Contraction.of(step.loop), maker.writes
        if others or self.is_needed_later(made) or _storages(step)[made.memory] > 1:
            return step
        if product.right.operands[0].memory is made.memory:
            product = product.swap_operands()
        cost, is_expanded = maker.loop.body.cost, all(x.size < made.size for x in maker.reads)
        is_dear = cost > _CHEAP or (cost and step.loop.size > _MOST_REUSE * made.size)
        if is_dear or is_expanded or not product.left.is_identity:
            return step
        fused = with_prologue(product, maker.loop)
        if fused and (not self.is_fusible(step) or self.suits(fused, _packs_by_vectors)):
            self.done.remove(maker)
            return _absorbing(step, maker, fused)
        return step

    def take_into_loop(self, loop: Repeat) -> Repeat:
        """Have a loop read large weights as they are stored, rather than a widened copy."""
        uses, written, body = _storages(loop), written_by((loop,)), [*loop.body]
        for position, step in reversed([*enumerate(body)]):
            if not isinstance(step, Multiply) or is_complex(step.loop.body):
                continue
            for maker in [*filter(self.is_elementwise, self.makers(step))]:
                made = maker.writes[0]
                is_kept = written.isdisjoint(x.memory for x in (*maker.reads, made))
                is_alone = is_kept and uses[made.memory] == 1 and _widens(maker.loop)
                if is_alone and made.nbytes > self.plan.machine.unit_cache_bytes:
                    body[position] = step = self.take_prologue(step, maker)
        return dataclasses.replace(loop, body=tuple(body))

    def take(self, step: Step) -> None:
        self.seen += _storages(step)
        self.plan.place = step.place if isinstance(step, Compute) else self.plan.place
        if isinstance(step, Compute) and self.is_elementwise(step):
            step = self.take_epilogue(step)
        # In a loop, a factor that is the same at each step is better made once, before it.
        elif isinstance(step, Multiply) and not (
            is_complex(step.loop.body) or self.plan.is_repeated
        ):
            makers = [*filter(self.is_elementwise, self.makers(step))]
            if not self.is_fusible(step):
                makers = [x for x in makers if _widens(x.loop)]
            step = functools.reduce(self.take_prologue, makers, cast(Compute, step))
        elif isinstance(step, Repeat):
            step = self.take_into_loop(step)
        self.done.append(step)


def fuse_products(program: Program, machines: Machines) -> Steps:
    uses = collections.Counter(x.memory for x in (*views_in(program.steps), *program.results))

    def fused(steps: Steps, loop: Repeat | None) -> list[Step] | Steps:
        if not any(isinstance(step, Multiply) for step in all_steps(steps)):
            return steps
        fuser = _Fuser(machines, uses, loop is not None)
        for step in steps:
            fuser.take(step)
        return fuser.done

    return rewrite_blocks(program.steps, fused)
