"""Making one kernel of a loop or a choice, so that Python has no part in its steps.

Plain launches are written out in it, on arrays of its own where they can be. Others are invoked.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Set
from typing import cast

import numpy as np

from graphc.backends.ir.dtypes import INDEX, INT64, DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_most,
    convert,
    count_up,
    load,
    scoped,
    select,
    unequal,
)
from graphc.backends.ir.kernel.verifier import verify_kernel
from graphc.backends.ir.kernel.walk import rewrite, rewrite_expressions, with_parameters
from graphc.backends.ir.program.counters import Counter, Moving, Phase
from graphc.backends.ir.program.durations import threads_of
from graphc.backends.ir.program.failures import Failure
from graphc.backends.ir.program.steps import (
    Branch,
    Launch,
    Merged,
    Read,
    Repeat,
    Step,
    Steps,
    all_steps,
    views_in,
    written_by,
)
from graphc.backends.ir.program.storage import Kind, Storage, View, motion
from graphc.backends.ir.sizes import Real, Size, are_plain, fixed, identity
from graphc.backends.ir.strided import Strided
from graphc.backends.ir.verification import verify_after
from graphc.backends.machine import Machine
from graphc.graph import Apply

Around = tuple[Apply | None, ...]
"""The loops and branches that a step is in, from the innermost out."""

_MOST_PRIVATE_BYTES = 1 << 10
_STEP_NANOSECONDS = 1
_POINTER_BYTES, _SPARE_POINTERS = 16, 4


def nanoseconds(steps: Steps) -> Real:
    """Estimate the most that some launches, loops and choices take."""
    total: Real = 0
    for step in steps:
        if isinstance(step, Launch):
            total += step.nanoseconds + _STEP_NANOSECONDS
        else:
            inside = sum(map(nanoseconds, step.blocks), _STEP_NANOSECONDS)
            total += inside * step.count if isinstance(step, Repeat) else inside
    return total


def written_temporaries(steps: Steps) -> dict[Storage, DType]:
    """Find the temporaries that some steps write, and only ever see as one dtype that needs no conversion."""
    dtypes, written = collections.defaultdict[Storage, set[DType]](set), written_by(steps)
    for view in views_in(steps):
        dtypes[view.memory].add(DType.of(view.dtype))
    return {
        storage: dtype.stored
        for storage, (dtype, *others) in dtypes.items()
        if storage.kind is Kind.TEMPORARY and storage in written
        if not others and dtype.loaded is dtype
    }


class Merger:
    """Writes steps as the statements of one kernel, and gathers its parameters."""

    prefix = "m"
    """Of its scalars' names. A kernel that may itself be merged needs another."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.failures = machine, list[Failure]()
        self.sizes: dict[object, tuple[ir.Var, Size]] = {}
        self.pointers: dict[object, tuple[ir.Pointer, View]] = {}
        self.counters: dict[Counter, ir.Var] = {}
        self.private: dict[Storage, ir.Pointer] = {}

    def keep_in_registers(self, storages: Mapping[Storage, DType]) -> None:
        """Give those that are small enough a private array."""
        for storage, dtype in storages.items():
            if are_plain([storage.nbytes]) and storage.nbytes <= _MOST_PRIVATE_BYTES:
                length, name = fixed(storage.nbytes) // dtype.itemsize, f"own{len(self.private)}"
                self.private[storage] = ir.Pointer(name, dtype, ir.Space.PRIVATE, length)

    def size(self, size: Size | Moving) -> ir.Expression:
        if isinstance(size, Moving):
            moves = (self.row(x) * self.size(step) for x, step in zip(size.phases, size.strides))
            return sum(moves, self.size(size.base))
        if are_plain([size]):
            return ir.Literal(fixed(size))
        var = ir.Var(f"{self.prefix}{len(self.sizes)}")
        return self.sizes.setdefault(identity(size), (var, size))[0]

    def counter(self, counter: Counter) -> ir.Var:
        return self.counters.setdefault(counter, ir.Var(f"step{len(self.counters)}"))

    def row(self, phase: Phase) -> ir.Expression:
        row = self.counters[phase.counter] + self.size(phase.shift)
        return row % self.size(phase.period) if phase.is_ring else row

    def in_memory(self, view: View) -> ir.Address:
        """What moves with a counter from outside the kernel is part of the pointer."""
        at, index = motion(view), self.size(motion(view).base)
        outside = Moving(0, (), ())
        for phase, stride in zip(at.phases, at.strides):
            if phase.counter in self.counters:
                index += self.row(phase) * self.size(stride)
            else:
                outside += Moving(0, (phase,), (stride,))
        start = Strided(
            view.memory, view.dtype, (0,), (1,), cast(Size, outside) if outside.phases else 0
        )
        pointer = ir.Pointer(f"b{len(self.pointers)}", DType.of(view.dtype).stored)
        key = view.memory, pointer.dtype, outside.key
        return ir.Address(self.pointers.setdefault(key, (pointer, start))[0], index)

    def address(self, view: View) -> ir.Address:
        if own := self.private.get(view.memory):
            return ir.Address(own, self.size(view.offset))
        return self.in_memory(view)

    def value(self, view: View) -> ir.Load:
        return load((at := self.address(view)).pointer, at.index)

    def failure(self, launch: Launch, around: Around) -> int:
        (own,) = launch.failures
        self.failures.append(Failure(own.error, own.nodes + around))
        return len(self.failures)

    def inlined(self, launch: Launch, body: ir.Block, fault: ir.Statement) -> ir.Block:
        """Put a launch's arguments into the body of its kernel."""
        sizes = dict(zip(launch.kernel.scalars, launch.scalars))
        views = dict(zip(launch.kernel.pointers, launch.views))

        def placed(x: ir.Expression) -> ir.Expression:
            if isinstance(x, ir.Var) and x in sizes:
                return self.size(sizes[x])
            if not isinstance(x, ir.Load) or x.pointer not in views:
                return x
            known = views[x.pointer].memory.elements
            if isinstance(known, np.ndarray) and known.size == 1 and np.isrealobj(known):
                return ir.literal(known.item(), x.type)
            at = self.address(views[x.pointer])
            return load(at.pointer, at.index + x.index, x.offsets)

        def adapted(statement: ir.Statement) -> ir.Block:
            if isinstance(statement, ir.For) and launch.is_plain:
                return (dataclasses.replace(statement, kind=ir.LoopKind.UNROLLED),)
            return (fault if isinstance(statement, ir.Fault) else statement,)

        return rewrite(tuple(rewrite_expressions(x, placed) for x in body), adapted)

    def invoked(self, launch: Launch, failure: int) -> ir.Statement:
        threads = threads_of(launch, self.machine) if self.machine.nests_threads else 1
        given = tuple(map(self.address, launch.views)), tuple(map(self.size, launch.scalars))
        return ir.Invoke(
            launch.kernel, *given, self.size(launch.groups), self.size(threads), failure
        )

    def loop(
        self,
        step: Repeat,
        first: ir.Expression,
        end: ir.Expression,
        around: Around,
    ) -> ir.Statement:
        t = self.counter(step.counter)
        body = self.block(step.body, (step.node, *around))
        if step.stop is None:
            return ir.For(t, first, end, ir.Literal(1), body)
        advance = ir.Assign(t, select(unequal(self.value(step.stop), 0), end, t + 1))
        return scoped((ir.Declare(t, first), ir.While(t < end, (*body, advance))))

    def statement(self, step: Step, around: Around) -> ir.Statement:
        match step:
            case Launch():
                failure = self.failure(step, around) if step.kernel.may_fault else 0
                if step.is_plain:
                    return scoped(self.inlined(step, step.kernel.body, ir.Abort(failure)))
                return self.invoked(step, failure)
            case Read(_, counter, index):
                value = convert(self.value(index), INDEX)
                return ir.Let(self.counter(counter), value)
            case Repeat(_, _, count):
                return self.loop(step, ir.Literal(0), self.size(count), around)
            case Branch(node, condition):
                arms = [self.block(arm, (node, *around)) for arm in step.blocks]
                return ir.If(unequal(self.value(condition), 0), *arms)
        raise TypeError(f"no kernel can take a {type(step).__name__}")

    def block(self, steps: Steps, around: Around = ()) -> ir.Block:
        return tuple(self.statement(step, around) for step in steps)

    def stretch(self, step: Repeat, progress: View, span: Size) -> ir.Block:
        first, end, done = ir.Var("first"), ir.Var("end"), self.value(progress)
        return (
            ir.Let(first, convert(done, INDEX)),
            ir.Let(end, at_most(first + self.size(span), self.size(step.count))),
            self.loop(step, first, end, ()),
            ir.Store(done, convert(end, INT64)),
        )

    def arguments(self, kernel: ir.Kernel) -> tuple[tuple[View, ...], tuple[Size, ...]]:
        views, sizes = dict(self.pointers.values()), dict(self.sizes.values())
        return tuple(views[x] for x in kernel.pointers), tuple(sizes[x] for x in kernel.scalars)

    def exchanges(self, shared: Set[Storage]) -> Iterator[tuple[ir.For, ir.For]]:
        """Yield the copies in and out, for each array of its own that other steps use too."""
        for storage, own in self.private.items():
            if storage in shared:
                k, at = ir.Var("k"), self.in_memory(Strided(storage, own.dtype.numpy, (), ()))
                pair = load(own, k), load(at.pointer, k)
                moves = ir.Store(*pair), ir.Store(*pair[::-1])
                inward, outward = (
                    count_up(k, own.length, (x,), ir.LoopKind.UNROLLED) for x in moves
                )
                yield inward, outward


def fits(launch: Launch, machine: Machine) -> bool:
    """Say whether a merged kernel's arguments are few enough."""
    return (len(launch.views) + _SPARE_POINTERS) * _POINTER_BYTES <= machine.argument_bytes


def merged(
    steps: Steps, machine: Machine, shared: Set[Storage], stretch: tuple[View, Size] | None = None
) -> Merged:
    """``shared`` holds the storages that other steps use too.

    With a ``stretch``, the one step is a loop, of which each launch takes up to so many steps, from
    where a count in memory says.
    """
    merger, first = Merger(machine), steps[0]
    refused = {
        view.memory
        for step in all_steps(steps)
        for view in step.reads
        if motion(view).phases or (isinstance(step, Launch) and not step.is_plain)
    }
    merger.keep_in_registers(
        {x: dtype for x, dtype in written_temporaries(steps).items() if x not in refused}
    )
    if stretch and isinstance(first, Repeat):
        work, duration = merger.stretch(first, *stretch), nanoseconds(first.body) * stretch[1]
    else:
        work, duration = merger.block(steps), nanoseconds(steps)
    copies = list(merger.exchanges(shared))
    body = *[inward for inward, _ in copies], *work, *[outward for _, outward in copies]
    kernel = verify_after("merging", verify_kernel, with_parameters(ir.Kernel((), (), body)))
    given = merger.arguments(kernel)
    failures, count = tuple(merger.failures), stretch[:1] if stretch else ()
    duration *= machine.costs.work_item_slowness
    return Merged(first.node, kernel, *given, 1, 1, duration, failures, steps=steps, progress=count)
