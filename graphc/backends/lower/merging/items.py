"""What all merged kernels of a GPU share, and the one in which each work-item works alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from graphc.backends.ir.kernel import nodes as ir
from graphc.backends.ir.kernel.build import (
    at_least,
    at_most,
    scoped,
)
from graphc.backends.ir.kernel.verifier import verify_kernel
from graphc.backends.ir.kernel.walk import walk, with_parameters
from graphc.backends.ir.program.counters import Phase
from graphc.backends.ir.program.steps import (
    Inlined,
    Launch,
    Read,
    Repeat,
    Step,
    Steps,
    all_steps,
    views_in,
)
from graphc.backends.ir.sizes import Real, Size, largest
from graphc.backends.ir.verification import verify_after
from graphc.backends.lower.merging.merger import Around, Merger
from graphc.backends.machine import Machine
from graphc.backends.schedule import gpu
from graphc.backends.schedule.transforms.accesses import Narrow
from graphc.backends.schedule.transforms.barriers import FlattenBarriers


class ItemMerger(Merger):
    """Writes out plain launches. After a fault the kernel runs on."""

    def __init__(self, steps: Steps, machine: Machine) -> None:
        super().__init__(machine)
        self.launches = [x for x in all_steps(steps) if isinstance(x, Launch)]
        self.read = {x.counter for x in all_steps(steps) if isinstance(x, Read)}
        counts = [x.count for x in all_steps(steps) if isinstance(x, Repeat)]
        self.is_narrow = all(x.is_plain or x.kernel.index_bits == 32 for x in self.launches)
        self.is_narrow &= gpu.is_narrow([*views_in(steps)], largest(counts))

    def row(self, phase: Phase) -> ir.Expression:
        """After a fault, an index that was read may be out of range."""
        row = super().row(phase)
        if phase.counter not in self.read:
            return row
        return at_most(at_least(row, 0), self.size(phase.period) - 1)

    def body_of(self, kernel: ir.Kernel, launch: Launch) -> ir.Block:
        return kernel.body

    def statement(self, step: Step, around: Around) -> ir.Statement:
        if not isinstance(step, Launch):
            return super().statement(step, around)
        failure = ir.Fault(self.failure(step, around) if step.kernel.may_fault else 0)
        kernel = Narrow()(step.kernel) if self.is_narrow and step.is_plain else step.kernel
        return scoped(self.inlined(step, self.body_of(kernel, step), failure))

    def take_apart(self, number: ir.Expression, phases: Sequence[Phase]) -> Iterator[ir.Let]:
        """Set some counters to the digits of a number."""
        for phase in reversed(phases):
            period = self.size(phase.period)
            yield ir.Let(
                self.counter(phase.counter), number if phase is phases[0] else number % period
            )
            number /= period

    def one_of(
        self, number: ir.Expression, ends: Sequence[Size], works: Sequence[ir.Block]
    ) -> ir.Block:
        """Return the choice of the first work whose end lies above a number."""
        body = works[-1]
        for end, work in reversed([*zip(ends, works)][:-1]):
            body = (ir.If(self.size(end) > number, work, body),)
        return body

    def kernel(self, body: ir.Block) -> ir.Kernel:
        """Return one object for equal bodies, so that they are built once."""
        # 0.0 and -0.0 compare equal.
        signs = tuple(math.copysign(1, x.value) for x in walk(*body) if isinstance(x, ir.Literal))
        return _kernel(body, self.is_narrow, self.machine.nests_barriers, signs)

    def finished(
        self, body: ir.Block, steps: Steps, groups: Size, group_size: int, nanoseconds: Real
    ) -> Inlined:
        given = self.arguments(kernel := self.kernel(body))
        arguments = *given, groups, group_size, nanoseconds, tuple(self.failures)
        return Inlined(steps[0].node, kernel, *arguments, steps=steps)


@functools.lru_cache(maxsize=1024)
def _kernel(body: ir.Block, is_narrow: bool, nests_barriers: bool, signs: object) -> ir.Kernel:
    kernel = ir.Kernel((), (), body, index_bits=32 if is_narrow else 64, is_aligned=True)
    kernel = verify_after("merging", verify_kernel, with_parameters(kernel))
    is_flattened = not nests_barriers and any(map(ir.has_barrier, body))
    return FlattenBarriers()(kernel) if is_flattened else kernel
