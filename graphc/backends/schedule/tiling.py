"""What a machine's schedule decides for one loop."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from graphc.backends.ir.kernel.nodes import Kernel, Var
from graphc.backends.ir.kernel.verifier import verify_kernel
from graphc.backends.ir.sizes import Size
from graphc.backends.ir.verification import verify_after
from graphc.backends.schedule.signature import Signature
from graphc.backends.schedule.staging import stages
from graphc.backends.schedule.transforms.base import Transform, apply_all
from graphc.backends.schedule.transforms.calls import Outline
from graphc.backends.schedule.transforms.compensation import Compensate
from graphc.backends.schedule.transforms.expansion import Expand
from graphc.backends.schedule.transforms.placement import Prune
from graphc.backends.schedule.unscheduled import unscheduled

_MOST_INLINED_COST = 300


@dataclass(frozen=True)
class Schedule:
    """The choices that shape a kernel's code, whatever the sizes.

    At each point of the ``outer`` axes, passes run over the ``inner`` ones. Both are listed from
    the outermost. ``lanes`` neighbours along ``vector`` are computed at once, if there is one.
    """

    outer: tuple[int, ...]
    inner: tuple[int, ...]
    vector: int | None
    lanes: int
    fp64: bool

    @property
    def row(self) -> frozenset[int]:
        return frozenset(self.inner)

    def transforms(self, signature: Signature) -> list[Transform]:
        raise NotImplementedError

    def first_steps(self, signature: Signature) -> list[Transform]:
        """Return the transforms that every machine begins with."""
        steps: list[Transform] = list(stages(signature))
        steps += [Prune()] * bool(steps)
        return steps + [Outline()] * (signature.body.cost > _MOST_INLINED_COST)

    def last_steps(self) -> list[Transform]:
        return [Expand()] if self.fp64 else [Expand(), Compensate()]


@dataclass(frozen=True)
class Tiling:
    """A schedule, with the numbers that depend on the sizes."""

    schedule: Schedule
    groups: Size = 1
    group_size: int = 1
    scalars: dict[Var, Size] = field(default_factory=dict)
    """The values of the parameters that the transforms add."""
    copies: dict[int, Size] = field(default_factory=dict)
    """How many copies of a partial total there are along each axis; by default one."""
    packed: tuple[int, ...] = ()
    """The operands that are first copied, to be dense along the vectors."""


@functools.lru_cache(maxsize=4096)
def kernel_for(signature: Signature, schedule: Schedule) -> Kernel:
    kernel = apply_all(unscheduled(signature), schedule.transforms(signature))
    return verify_after(schedule, functools.partial(verify_kernel, is_finished=True), kernel)
