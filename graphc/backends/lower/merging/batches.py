"""Running a GPU's loop over a batch as one loop for each example, as ``vmap`` invites."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Set
from typing import cast

from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program import durations
from graphc.backends.ir.program.counters import Counter, Moving, Phase
from graphc.backends.ir.program.rewriting import map_blocks, redirected, rewrite_blocks
from graphc.backends.ir.program.steps import (
    Compute,
    Program,
    Repeat,
    Step,
    Steps,
    all_steps,
    views_in,
)
from graphc.backends.ir.program.storage import Kind, Storage, View, motion, moved
from graphc.backends.ir.sizes import Size, fixed, hint
from graphc.backends.ir.strided import Strided
from graphc.backends.lower.builder import Plan, settled, settled_shape
from graphc.backends.lower.factorizing import Factorization, factorize
from graphc.backends.lower.merging.distribution import Tasks, distributed, launched
from graphc.backends.lower.merging.independence import Batch, Dependent
from graphc.backends.machine import Machines, Place

_SMALLEST_BATCH, _MOST_GUESSES = 4, 6
_MOST_COPIED_BYTES = 2048
"""An example has its own copy of a value up to this size, which may then stay out of memory."""


class _Example:
    """Makes one example's steps. It has copies of the small storages, and of those common to all."""

    def __init__(self, batch: Batch, loop: Repeat, machines: Machines) -> None:
        self.batch, self.phase = batch, Phase(Counter(), batch.count)
        self.machines, self.node = machines, loop.node
        self.views, self.copies = dict[Storage, View](), dict[Storage, Storage]()
        for view in (x for x in views_in((loop,)) if x.memory in batch.written):
            if self.views.setdefault(view.memory, view).dtype != view.dtype:
                raise Dependent
        stacks = {
            x.memory for x in views_in((loop,)) if any(not p.is_ring for p in motion(x).phases)
        }
        for storage, view in self.views.items():
            if storage.kind is not Kind.TEMPORARY:
                raise Dependent
            if storage not in batch.strides:
                if storage.nbytes > _MOST_COPIED_BYTES:
                    raise Dependent
                self.copies[storage] = dataclasses.replace(storage, nbytes=fixed(storage.nbytes))
            elif storage.place is not Place.DEVICE:
                raise Dependent
            elif storage not in stacks and storage.nbytes <= _MOST_COPIED_BYTES * batch.count:
                nbytes = fixed(storage.nbytes // batch.count)
                if storage.nbytes % (batch.strides[storage] * batch.count * view.dtype.itemsize):
                    raise Dependent
                self.copies[storage] = dataclasses.replace(storage, nbytes=nbytes)

    def _in_copy(self, view: View) -> View:
        if view.memory not in self.batch.strides:
            return dataclasses.replace(view, memory=self.copies.get(view.memory, view.memory))
        stride, at = self.batch.strides[view.memory], motion(view)
        whole = stride * self.batch.count

        def closer(distance: Size) -> Size:
            return fixed(
                distance // whole * stride + distance % whole
                if abs(distance) >= stride
                else distance
            )

        moving = Moving(closer(at.base), at.phases, tuple(map(closer, at.strides)))
        offset = cast(Size, moving) if at.phases else moving.base
        strides = tuple(map(closer, view.steps))
        return Strided(self.copies[view.memory], view.dtype, view.shape, strides, offset)

    def part(self, view: View, axis: int) -> View:
        """Cut a view along an axis, counted from the last."""
        shape, step = [*view.shape], view.steps[axis]
        shape[axis] = shape[axis] // self.batch.count if step else 1
        first = view.view(shape, view.strides)
        if view.memory in self.batch.strides:
            self.batch.check_within_example(first)
        if view.memory in self.copies:
            return settled(self._in_copy(first))
        return settled(moved(first, self.phase, step * shape[axis]) if step else first)

    def _loop(self, step: Compute) -> Loop:
        loop, shape = step.loop, [*step.loop.shape]
        change: Callable[[View], View] = settled
        if step in self.batch.axes:
            shape[axis := self.batch.axes[step] - len(shape)] //= self.batch.count
            change = functools.partial(self.part, axis=axis)
        operands, results = (tuple(map(change, x)) for x in (loop.operands, loop.results))
        return Loop(settled_shape(shape), loop.body, operands, results, loop.serial, loop.carries)

    def steps(self, block: Steps, loop: Repeat | None) -> Iterator[Step]:
        for step in block:
            if isinstance(step, Factorization) and step in self.batch.axes:
                plan = Plan(self.machines, step.node, Place.DEVICE)
                plan.error, plan.is_repeated = step.failures[0].error, True
                a, b = (self.part(x, -3) for x in step.stacks)
                (columns,) = settled_shape([step.columns])
                factorize(plan, step.algorithm, a, b, columns, step.passes)
                yield from plan.steps
            elif isinstance(step, Compute):
                yield dataclasses.replace(step, loop=self._loop(step))
            else:
                yield step

    def exchange(self, storage: Storage, is_inward: bool) -> Steps:
        """Return the copy between an example's part of a storage and its own."""
        dtype = self.views[storage].dtype
        length, plan = storage.nbytes // dtype.itemsize, Plan(self.machines, self.node)
        if stride := self.batch.strides.get(storage):
            whole = stride * self.batch.count
            outside = Strided(storage, dtype, (length // whole, stride), (whole, 1))
            ends = self._in_copy(outside), moved(outside, self.phase, stride)
        else:
            outside = Strided(storage, dtype, (length,), (1,))
            ends = self._in_copy(outside), outside
        plan.copy(*map(settled, ends if is_inward else ends[::-1]))
        return tuple(plan.steps)


def _for_each_example(
    loop: Repeat, batch: Batch, earlier: Set[Storage], later: Set[Storage], machines: Machines
) -> Steps | None:
    """The steps before the loop touch the ``earlier`` storages, and those after it the ``later``."""
    example = _Example(batch, loop, machines)
    common = {
        x: Strided(y, example.views[x].dtype, (), ())
        for x, y in example.copies.items()
        if x not in batch.strides
    }
    if not later.isdisjoint(common):
        raise Dependent
    body = redirected(rewrite_blocks((loop,), example.steps), common)
    inward, outward = (
        [step for x in example.copies if x in used for step in example.exchange(x, is_inward)]
        for used, is_inward in ((earlier, True), (later, False))
    )
    steps = *inward, *body, *outward
    shared = {x.memory for x in views_in(steps)} - set(example.copies.values())
    return distributed(loop.node, [Tasks([example.phase], steps)], shared, machines, batch.count)


def _guesses(loop: Repeat, earlier: Set[Storage]) -> list[tuple[Step, int]]:
    """List axes that a batch may lie along: the slowest ones of the states, one of each size."""
    found = dict[int, tuple[Step, int]]()
    for step in all_steps(loop.body):
        if isinstance(step, Compute) and step.place is Place.DEVICE:
            state, shape = step.writes[0], step.loop.shape
            is_state = state.memory in earlier and state.ndim == len(shape)
            for axis in [k for k in state.order() if state.steps[k]][:2] if is_state else ():
                if shape[axis] >= _SMALLEST_BATCH:
                    found.setdefault(hint(shape[axis]), (step, axis))
    return list(found.values())[:_MOST_GUESSES]


def _by_examples(
    loop: Repeat, earlier: Set[Storage], later: Set[Storage], machines: Machines
) -> Steps | None:
    """Return the loop for each example, if there is a batch and that beats launching each step."""
    for guess in _guesses(loop, earlier):
        with contextlib.suppress(Dependent):
            if found := _for_each_example(loop, Batch(loop, *guess), earlier, later, machines):
                usual = launched((loop,), earlier | later, machines)
                if durations.nanoseconds(found, machines) < durations.nanoseconds(usual, machines):
                    return found
    return None


def distribute_batches(program: Program, machines: Machines) -> Steps:
    if not machines[Place.DEVICE].is_gpu:
        return program.steps
    uses = collections.Counter(x.memory for x in (*views_in(program.steps), *program.results))
    seen = collections.Counter[Storage]()

    def block(steps: Steps, is_repeated: bool) -> Iterator[Step]:
        for step in steps:
            inside = collections.Counter(x.memory for x in views_in((step,)))
            if isinstance(step, Repeat):
                earlier = {x for x in inside if seen[x]}
                later = {x for x in inside if seen[x] + inside[x] < uses[x]}
                if is_repeated:
                    earlier = later = earlier | later
                if found := _by_examples(step, earlier, later, machines):
                    seen.update(inside)
                    yield from found
                    continue
            seen.update(x.memory for x in (*step.reads, *step.writes))
            repeats = is_repeated or isinstance(step, Repeat)
            yield map_blocks(step, functools.partial(whole_block, is_repeated=repeats))

    def whole_block(steps: Steps, is_repeated: bool) -> Steps:
        return tuple(block(steps, is_repeated))

    return whole_block(program.steps, False)
