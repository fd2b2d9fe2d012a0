"""Making one GPU kernel of several steps.

Steps that depend on each other run in one work-group, with barriers between them, and a loop's
small values lie in its local memory. Steps that are independent get groups of their own.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_most,
    between,
    convert,
    count_up,
    equal,
    load,
    scoped,
    select,
    unequal,
)
from graphc.backends.ir.program.steps import (
    Branch,
    Inlined,
    Launch,
    Read,
    Repeat,
    Step,
    Steps,
    all_steps,
    views_in,
)
from graphc.backends.ir.program.storage import Storage, View, motion
from graphc.backends.ir.sizes import Real, Size, ceil_div, larger
from graphc.backends.ir.strided import Strided
from graphc.backends.lower.merging.items import ItemMerger
from graphc.backends.lower.merging.merger import Around, written_temporaries
from graphc.backends.machine import Machine
from graphc.backends.schedule import gpu
from graphc.backends.schedule.transforms.embedding import (
    Groups,
    can_be_packed,
    embedded,
    local_layout,
)

GROUP, _ELEMENT = ir.Var("merged_group"), ir.Var("merged_element")
_LOCAL_ROOMS = 256, 2048, 16384
"""The bytes that a value may get in local memory. Each has a guard, so there are few."""


def group_size(machine: Machine) -> int:
    return gpu.power_of_two(min(gpu.LARGE_GROUP, machine.group_limit))


def groups_needed(launch: Launch, machine: Machine) -> Size:
    return ceil_div(launch.groups, max(group_size(machine) // launch.group_size, 1))


def local_lengths(launches: Sequence[Launch], machine: Machine) -> dict[DType, int]:
    """Return the elements of local memory that serve each of some launches in turn."""
    lengths = collections.Counter[DType]()
    for launch in launches:
        lengths |= local_layout(launch.kernel, group_size(machine) // launch.group_size)[1]
    return lengths


def local_bytes(launches: Sequence[Launch], machine: Machine) -> int:
    return sum(dtype.itemsize * n for dtype, n in local_lengths(launches, machine).items())


def can_embed(launch: Launch, machine: Machine) -> bool:
    size, kernel = group_size(machine), launch.kernel
    if (
        launch.blocks
        or launch.group_size > size
        or 2 * local_bytes([launch], machine) > machine.local_bytes
    ):
        return False
    return launch.group_size == size or can_be_packed(kernel)


def can_embed_all(steps: Steps, machine: Machine) -> bool:
    launches = [x for x in all_steps(steps) if isinstance(x, Launch)]
    is_each = all(can_embed(x, machine) for x in launches)
    return is_each and 2 * local_bytes(launches, machine) <= machine.local_bytes


def nanoseconds_in_one_group(steps: Steps, machine: Machine) -> Real:
    total: Real = 0
    for step in steps:
        if isinstance(step, Launch):
            own = step.nanoseconds * (machine.costs.work_item_slowness if step.is_plain else 1)
            total += (own + machine.costs.latency_nanoseconds) * groups_needed(step, machine)
        else:
            inside = sum(nanoseconds_in_one_group(block, machine) for block in step.blocks)
            total += inside * step.count if isinstance(step, Repeat) else inside
    return total


def _is_serial(step: Step) -> bool:
    return isinstance(step, Launch) and step.is_plain


class GroupMerger(ItemMerger):
    """Writes out launches of any size for one work-group, with barriers between them."""

    def __init__(self, steps: Steps, machine: Machine) -> None:
        super().__init__(steps, machine)
        self.size_of_group = group_size(machine)
        self.groups = Groups(ir.Literal(0), ir.Literal(1), self.size_of_group)
        """Those that take the next launch."""
        self.local = {
            dtype: ir.Pointer(f"local_{dtype.name}", dtype, ir.Space.LOCAL, length)
            for dtype, length in local_lengths(self.launches, machine).items()
        }
        self.room = machine.local_bytes - local_bytes(self.launches, machine) - _LOCAL_ROOMS[1]

    def keep_in_local_memory(self, storages: Mapping[Storage, DType]) -> None:
        """Give those that there is room for a local array."""
        for storage, dtype in storages.items():
            nbytes = next((n for n in _LOCAL_ROOMS if n <= self.room and storage.nbytes <= n), 0)
            if nbytes:
                name, self.room = f"own{len(self.private)}", self.room - nbytes
                length = nbytes // dtype.itemsize
                self.private[storage] = ir.Pointer(name, dtype, ir.Space.LOCAL, length)

    def exchanges(self, shared: Set[Storage]) -> Iterator[tuple[ir.For, ir.For]]:
        for storage, own in self.private.items():
            if storage in shared:
                at = self.in_memory(Strided(storage, own.dtype.numpy, (), ()))
                pair = load(own, _ELEMENT), load(at.pointer, _ELEMENT)
                bounds = _ELEMENT, ir.LOCAL_ID, self.size(storage.nbytes // own.dtype.itemsize)
                inward, outward = (
                    between(*bounds, ir.Store(*x), by=self.size_of_group)
                    for x in (pair, pair[::-1])
                )
                yield inward, outward

    def body_of(self, kernel: ir.Kernel, launch: Launch) -> ir.Block:
        return embedded(kernel, launch.group_size, self.groups, self.local)

    def in_groups(self, launch: Launch, first: Size, count: Size) -> ir.Statement:
        """Write out a launch for ``count`` of the kernel's groups, from the ``first`` on."""
        alone = self.groups
        self.groups = Groups(GROUP - self.size(first), self.size(count), self.size_of_group)
        statement, self.groups = self.statement(launch, ()), alone
        return statement

    def flag(self, name: str, view: View) -> tuple[ir.Block, ir.Expression]:
        """Have all work-items read a bool, before any of them may overwrite it."""
        var = ir.Var(f"{name}{len(self.counters)}_{len(self.failures)}", self.value(view).type)
        return (ir.Let(var, self.value(view)), ir.Barrier(is_global=True)), unequal(var, 0)

    def loop(
        self, step: Repeat, first: ir.Expression, end: ir.Expression, around: Around
    ) -> ir.Statement:
        t = self.counter(step.counter)
        body = self.block(step.body, (step.node, *around))
        if step.stop is None:
            return ir.For(t, first, end, ir.Literal(1), body)
        read, stops = self.flag(f"{t.name}_stops", step.stop)
        advance = ir.Assign(t, select(stops, end, t + 1))
        return scoped((ir.Declare(t, first), ir.While(t < end, (*body, *read, advance))))

    def statement(self, step: Step, around: Around) -> ir.Statement:
        if not isinstance(step, Branch):
            return super().statement(step, around)
        read, holds = self.flag(f"holds{len(around)}_", step.condition)
        arms = [self.block(arm, (step.node, *around)) for arm in step.blocks]
        return scoped((*read, ir.If(holds, *arms)))

    def block(self, steps: Steps, around: Around = ()) -> ir.Block:
        """Put a barrier before each step that conflicts with an earlier one, and at the end."""
        block, since = list[ir.Statement](), list[Step]()
        for step in steps:
            if any(conflicts(x, step) and not (_is_serial(x) and _is_serial(step)) for x in since):
                block.append(ir.Barrier(is_global=True))
                since.clear()
            block.append(self.statement(step, around))
            since.append(step)
        return *block, ir.Barrier(is_global=True)

    def in_each_group(self, body: ir.Block, steps: Steps, groups: Size, duration: Real) -> Inlined:
        loop = count_up(GROUP, self.size(groups), body, ir.LoopKind.GROUP)
        return self.finished((loop,), steps, groups, self.size_of_group, duration)


def conflicts(a: Step, b: Step) -> bool:
    """Say whether one of two steps writes what the other touches, or both use local memory."""
    if all(isinstance(x, Launch) and x.kernel.uses_groups for x in (a, b)) or a.blocks or b.blocks:
        return True
    return any(
        {x.memory for x in p.writes} & {x.memory for x in q.reads} for p, q in ((a, b), (b, a))
    )


def side_by_side(chains: Sequence[Steps], machine: Machine) -> Inlined:
    """Return the launch of independent chains. One of a single launch keeps all its groups."""
    steps = tuple(step for chain in chains for step in chain)
    merger, ends, works = GroupMerger(steps, machine), list[Size]([0]), list[ir.Block]()
    longest: Real = 0
    for chain in chains:
        if len(chain) == 1 and isinstance(launch := chain[0], Launch):
            count, duration = groups_needed(launch, machine), launch.nanoseconds
            works.append((merger.in_groups(launch, ends[-1], count),))
        else:
            count, duration = 1, nanoseconds_in_one_group(chain, machine)
            works.append(merger.block(chain)[:-1])
        ends.append(ends[-1] + count)
        longest = larger(longest, duration)
    return merger.in_each_group(merger.one_of(GROUP, ends[1:], works), steps, ends[-1], longest)


def in_one_group(
    step: Repeat | Branch, machine: Machine, shared: Set[Storage], stretch: tuple[View, Size] | None
) -> Inlined:
    """Return the launch of a loop or a branch. The arguments are those of ``merged``."""
    merger, barrier = GroupMerger((step,), machine), ir.Barrier(is_global=True)
    duration = nanoseconds_in_one_group((step,), machine)
    if isinstance(step, Repeat):
        counters = {x.counter for x in all_steps((step,)) if isinstance(x, (Read, Repeat))}
        moving = {
            x.memory
            for x in views_in((step,))
            if any(phase.counter not in counters for phase in motion(x).phases)
        }
        temporaries = written_temporaries((step,)).items()
        merger.keep_in_local_memory({x: dtype for x, dtype in temporaries if x not in moving})
    work: ir.Block
    if stretch and isinstance(step, Repeat):
        first, end, done = ir.Var("merged_first"), ir.Var("merged_end"), merger.value(stretch[0])
        work = (
            ir.Let(first, convert(done, ir.INDEX.dtype)),
            ir.Let(end, at_most(first + merger.size(stretch[1]), merger.size(step.count))),
            merger.loop(step, first, end, ()),
            ir.If(equal(ir.LOCAL_ID, 0), (ir.Store(done, convert(end, done.type.dtype)),)),
        )
        duration = nanoseconds_in_one_group(step.body, machine) * stretch[1]
    else:
        work = (merger.statement(step, ()),)
    copies = list(merger.exchanges(shared))
    body = *[inward for inward, _ in copies], barrier, *work, *[outward for _, outward in copies]
    launch = merger.in_each_group(body, (step,), 1, duration)
    return dataclasses.replace(launch, progress=stretch[:1] if stretch else ())
