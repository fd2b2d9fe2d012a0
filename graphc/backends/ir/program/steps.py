"""A program as data: typed steps over views."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from graphc.backends.ir.kernel.nodes import Kernel
from graphc.backends.ir.loop import Loop
from graphc.backends.ir.program.counters import Counter
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, SizeTable
from graphc.backends.ir.strided import Strided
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
    """A loop. Passes turn it into launches, or into its ``library`` steps; else ufuncs run it."""

    loop: Loop
    saving: float
    """By how many nanoseconds a kernel that is already running is thought to be quicker."""
    library: Steps | None = None

    @property
    def reads(self) -> Sequence[View]:
        return self.loop.operands

    @property
    def writes(self) -> Sequence[View]:
        return self.loop.results


@dataclass(frozen=True, eq=False)
class Launch(Step):
    """Runs a kernel, with a view for each of its pointers and a size for each of its scalars."""

    kernel: Kernel
    views: tuple[View, ...]
    scalars: tuple[Size, ...]
    groups: Size
    group_size: int
    is_threaded: bool

    @property
    def reads(self) -> Sequence[View]:
        return self.views

    @property
    def writes(self) -> Sequence[View]:
        return [x for x, p in zip(self.views, self.kernel.pointers) if p in self.kernel.written]

    @functools.cached_property
    def on_device(self) -> bool:
        """If not, it works on the host's memory, and must finish before the next step."""
        return any(view.memory.on_device for view in self.views)

    @property
    def can_share(self) -> bool:
        """Whether it can run in one command with its neighbours."""
        return not (self.on_device or self.is_threaded)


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
    """Runs the node's ``perform``, whose results have known shapes."""


@dataclass(frozen=True, eq=False)
class Check(Step):
    """Calls a function that only raises or not. It gets an array for each view."""

    function: Callable[..., object]
    arguments: tuple[object, ...]

    @property
    def reads(self) -> Sequence[View]:
        return [x for x in self.arguments if isinstance(x, Strided)]


@dataclass(frozen=True, eq=False)
class LibraryCall(Step):
    """Calls a function of NumPy or BLAS, with an array for each view, to fill ``result``."""

    function: Callable[..., object]
    arguments: tuple[object, ...]
    result: View
    returns_result: bool = False
    """If not, the result is among the arguments."""

    @property
    def reads(self) -> Sequence[View]:
        return [x for x in self.arguments if isinstance(x, Strided)]

    @property
    def writes(self) -> Sequence[View]:
        return (self.result,)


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
class Repeat(Step):
    counter: Counter
    count: Size
    body: Steps

    @property
    def blocks(self) -> Sequence[Steps]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class Branch(Step):
    condition: View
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
    """It holds for all arguments that pass the guards in ``sizes``; with none, for one layout."""

    arguments: tuple[View, ...]
    steps: Steps
    results: tuple[View, ...]
    sizes: SizeTable | None = None


def all_steps(steps: Steps) -> Iterator[Step]:
    """Yield each step before those within it."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from all_steps(block)
