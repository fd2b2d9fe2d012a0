"""Launching the kernels that factor small matrices and solve with them."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.steps import Launch
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, ceil_div, fixed
from graphc.backends.lower.builder import Plan
from graphc.backends.machine import Place
from graphc.backends.schedule import factorizations, gpu, plain
from graphc.backends.schedule.cpu_tiles import task_count
from graphc.backends.schedule.matrices import strides_of

_TINY_WORK = 256


@dataclass(frozen=True, eq=False)
class Factorization(Launch):
    """It remembers its arguments to ``factorize``, so that a pass can take the stacks apart."""

    algorithm: factorizations.Algorithm = factorizations.solve
    stacks: tuple[View, ...] = ()
    columns: Size = 0


def stacked(plan: Plan, *matrices: View) -> list[View]:
    count = math.prod(matrices[0].shape[:-2])
    return [plan.reshape(x, [count, *x.shape[-2:]]) for x in matrices]


def factorize(
    plan: Plan, algorithm: factorizations.Algorithm, a: View, b: View, columns: Size
) -> None:
    """Add the launch of an algorithm on each pair of matrices, with so many columns in ``b``."""
    (a, b), machine = stacked(plan, a, b), plan.machine
    count, order, _ = a.shape
    each = order * order * (order + columns)
    if count >= plain.LONG_BATCH and each <= _TINY_WORK and plan.place is Place.HOST:
        return plan.for_each(
            count, [a, b], lambda inner, x, y: factorize(inner, algorithm, x, y, fixed(columns))
        )
    is_plain = plan.is_repeated and plain.is_tiny(count * each)
    duration, stacks = plain.nanoseconds(count * each), {"a": a, "b": b}
    tasks = 1 if is_plain else task_count(duration, machine)
    is_spread = plan.place is Place.DEVICE and machine.is_gpu and not is_plain
    span = 1 if is_spread else ceil_div(count, tasks)
    scalars = dict(zip(factorizations.SIZES, (count, order, columns, span))) | strides_of(stacks)
    is_narrow = is_spread and gpu.is_narrow([a, b], count)
    kernel = factorizations.factorization_kernel(algorithm, DType.of(a.dtype), is_plain, is_narrow)
    groups = gpu.spread(count, machine) if is_spread else (ceil_div(count, span), 1)
    if is_spread:
        rounds = ceil_div(groups[0], machine.concurrent_groups)
        duration = plain.nanoseconds(each) * machine.costs.work_item_slowness * rounds
    plan.launch(kernel, stacks, scalars, duration, *groups, is_plain)
    fields = {x.name: getattr(plan.steps[-1], x.name) for x in dataclasses.fields(Launch)}
    plan.steps[-1] = Factorization(**fields, algorithm=algorithm, stacks=(a, b), columns=columns)
