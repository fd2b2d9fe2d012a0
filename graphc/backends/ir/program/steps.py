"""A program as data: typed steps over views."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.failures import Error, Failure, NeedsHost, out_of_range
from graphc.backends.ir.program.storage import Storage, View
from graphc.backends.ir.sizes import Real, Size, SizeTable
from graphc.backends.machine import Place
from graphc.graph import Apply


@dataclass(frozen=True, eq=False)
class Step:
    node: Apply | None
    """What it works for, which an error names."""

    @property
    def reads(self) -> Sequence[View]:
        """Leaves out what its ``blocks`` touch, as ``writes`` does."""
        return ()

    @property
    def writes(self) -> Sequence[View]:
        return ()

    @property
    def blocks(self) -> Sequence[Steps]:
        return ()


Steps = tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class Compute(Step):
    """A loop, which passes turn into launches. A finished program has none."""

    loop: Loop
    error: Error = out_of_range
    """What it raises if the body meets an index that is out of range."""
    absorbed: tuple[Apply, ...] = ()
    """The other nodes whose work it does."""

    @property
    def reads(self) -> Sequence[View]:
        return self.loop.operands

    @property
    def writes(self) -> Sequence[View]:
        return self.loop.results

    @property
    def place(self) -> Place:
        return self.loop.results[0].memory.place


class Multiply(Compute):
    """A loop that sums products of matrices, which has kernels of its own."""


@dataclass(frozen=True, eq=False)
class Launch(Step):
    """Runs a kernel, with a view for each of its pointers and a size for each of its scalars."""

    kernel: Kernel
    views: tuple[View, ...]
    scalars: tuple[Size, ...]
    groups: Size
    group_size: int
    nanoseconds: Real
    """Roughly, on one core of a CPU or on a whole GPU."""
    failures: tuple[Failure, ...]
    is_plain: bool = False
    """Whether it is scalar code of a few steps, which a loop's kernel may write out in full."""
    operations: Size = 0
    """A product's multiplications and additions."""
    absorbed: tuple[Apply, ...] = ()

    @property
    def reads(self) -> Sequence[View]:
        return self.views

    @property
    def writes(self) -> Sequence[View]:
        return [x for x, p in zip(self.views, self.kernel.pointers) if p in self.kernel.written]

    @functools.cached_property
    def place(self) -> Place:
        return place_of(self.views)

    @property
    def is_serial(self) -> bool:
        """Whether one call of a plain function can do all its work."""
        return self.group_size == 1 and not self.kernel.uses_groups and self.groups <= 1


@dataclass(frozen=True, eq=False)
class Merged(Launch):
    """Its kernel takes all of ``steps``. Its own views only say where each pointer starts."""

    steps: Steps = ()
    progress: tuple[View, ...] = ()
    """If the step is a loop: the count of those done, from which each launch goes on."""

    @property
    def reads(self) -> Sequence[View]:
        return self.progress

    @property
    def writes(self) -> Sequence[View]:
        return self.progress

    @property
    def blocks(self) -> Sequence[Steps]:
        return (self.steps,)


class Inlined(Merged):
    """A GPU kernel that holds the code of all its launches, which may run at the same time."""


@dataclass(frozen=True, eq=False)
class _WholeNode(Step):
    inputs: tuple[View, ...]
    results: tuple[View, ...]

    @property
    def reads(self) -> Sequence[View]:
        return self.inputs

    @property
    def writes(self) -> Sequence[View]:
        return self.results


class SourceLaunch(_WholeNode):
    """Runs the kernel that a user wrote for the node's op, on dense views with no offset."""


class HostCall(_WholeNode):
    """Runs the node's ``perform``, whose results have known shapes. No other step needs Python."""


@dataclass(frozen=True, eq=False)
class _Move(Step):
    destination: View
    source: View

    @property
    def reads(self) -> Sequence[View]:
        return (self.source,)

    @property
    def writes(self) -> Sequence[View]:
        return (self.destination,)


class Transfer(_Move):
    """Copies between dense views on the host and on the device."""


class HandOver(_Move):
    """Hands a block's result over, to memory that the block does not otherwise touch.

    So the source may as well have been computed there. A finished program has none.
    """


@dataclass(frozen=True, eq=False)
class Read(Step):
    """Sets a counter, for the rest of the block, to an int64 that is known to be in range."""

    counter: Counter
    index: View

    @property
    def reads(self) -> Sequence[View]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Repeat(Step):
    """Takes at least one step, and ends early after one that leaves the bool ``stop`` true."""

    counter: Counter
    count: Size
    body: Steps
    stop: View | None = None

    @property
    def reads(self) -> Sequence[View]:
        return [self.stop] if self.stop else []

    @property
    def blocks(self) -> Sequence[Steps]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class Branch(Step):
    condition: View
    """A bool."""
    if_true: Steps
    if_false: Steps

    @property
    def reads(self) -> Sequence[View]:
        return (self.condition,)

    @property
    def blocks(self) -> Sequence[Steps]:
        return self.if_true, self.if_false


@dataclass(frozen=True, eq=False)
class Program:
    """It holds for all arguments that pass the guards in ``sizes``."""

    arguments: tuple[View, ...]
    steps: Steps
    results: tuple[View, ...]
    sizes: SizeTable
    refusal: NeedsHost | None = None
    """Why it has no steps, if no one program can serve such arguments."""


def place_of(views: Iterable[View]) -> Place:
    """Return the place of some views that are all in one, but for constants."""
    return next((x.memory.place for x in views if x.memory.is_placed), Place.HOST)


def all_steps(steps: Steps) -> Iterator[Step]:
    """Yield each step before those within it."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from all_steps(block)


def dispatched(steps: Steps) -> Iterator[Step]:
    """Yield all steps but those within a merged launch, which its kernel takes."""
    for step in steps:
        yield step
        for block in () if isinstance(step, Merged) else step.blocks:
            yield from dispatched(block)


def views_in(steps: Steps) -> Iterator[View]:
    for step in all_steps(steps):
        yield from (*step.reads, *step.writes)


def written_by(steps: Steps) -> set[Storage]:
    return {view.memory for step in all_steps(steps) for view in step.writes}


def launches_in(steps: Steps, is_merged: bool = False) -> Iterator[Launch]:
    """Yield the launches whose kernels are built, which those that are written out are not."""
    for step in steps:
        if isinstance(step, Launch) and not (is_merged and step.is_plain):
            yield step
        for block in () if isinstance(step, Inlined) else step.blocks:
            yield from launches_in(block, is_merged or isinstance(step, Merged))


def given_to_sources(steps: Steps) -> set[Storage]:
    """Return the storages that a user's kernel gets, and so with no offset."""
    sources = tuple(step for step in all_steps(steps) if isinstance(step, SourceLaunch))
    return {view.memory for view in views_in(sources)}
