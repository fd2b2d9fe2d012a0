"""Launching the kernels that factor small matrices and solve with them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.steps import Launch
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, ceil_div, fixed, smaller
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.views import moved_to
from graphc.backends.machine import Place
from graphc.backends.schedule import factorizations, gpu, plain
from graphc.backends.schedule.cpu_tiles import task_count
from graphc.backends.schedule.matrices import strides_of
from graphc.graph import Apply

LARGEST_ORDER, _LARGEST_ON_DEVICE = 32, 8
_TINY_WORK = 256


@dataclass(frozen=True, eq=False)
class Factorization(Launch):
    """It remembers its arguments to ``factorize``, so that a pass can take the stacks apart."""

    algorithm: factorizations.Algorithm = factorizations.solve
    stacks: tuple[View, ...] = ()
    columns: Size = 0
    passes: int = 1


def check_square(a: View) -> None:
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"a matrix of shape {a.shape[-2:]} is not square")


def suits_device(a: View, *others: View) -> bool:
    """Say whether one work-item for each matrix beats a trip to the host: they are tiny or many."""
    count, sides = math.prod(a.shape[:-2]), [n for x in (a, *others) for n in x.shape[a.ndim - 2 :]]
    largest = LARGEST_ORDER if count >= plain.LONG_BATCH else _LARGEST_ON_DEVICE
    return all(n <= largest for n in sides)


def working_copy(plan: Plan, x: View, shape: Sequence[Size], dtype: str) -> View:
    plan.cast(copy := plan.allocate(shape, dtype), x)
    return copy


def as_result(plan: Plan, x: View, dtype: str) -> View:
    return x if x.dtype == dtype else working_copy(plan, x, x.shape, dtype)


def with_lapack(
    plan: Plan, node: Apply, inputs: Sequence[View], *shapes: Sequence[Size]
) -> list[View]:
    """Perform a node on the host, given the shape of each of its results."""
    given = [moved_to(plan, x, Place.HOST) for x in inputs]
    with plan.located(Place.HOST):
        results = [plan.allocate(shape, y.dtype) for shape, y in zip(shapes, node.outputs)]
        plan.perform(given, results)
    return [moved_to(plan, y, plan.place) for y in results]


def diagonal(x: View) -> View:
    return x.view(x.shape[:-1], [*x.strides[:-2], x.strides[-2] + x.strides[-1]])


def stacked(plan: Plan, *matrices: View) -> list[View]:
    count = math.prod(matrices[0].shape[:-2])
    return [plan.reshape(x, [count, *x.shape[-2:]]) for x in matrices]


def factorize(
    plan: Plan,
    algorithm: factorizations.Algorithm,
    a: View,
    b: View,
    columns: Size,
    passes: int = 1,
) -> None:
    """Add the launch of an algorithm on each pair of matrices, with so many columns in ``b``.

    It takes about as long as so many ``passes`` of Gauss's elimination.
    """
    (a, b), machine = stacked(plan, a, b), plan.machine
    count, order, width = a.shape
    each = passes * order * smaller(order, width) * (width + columns)
    if count >= plain.LONG_BATCH and each <= _TINY_WORK and plan.place is Place.HOST:
        return plan.for_each(
            count,
            [a, b],
            lambda inner, x, y: factorize(inner, algorithm, x, y, fixed(columns), passes),
        )
    is_plain = plan.is_repeated and plain.is_tiny(count * each)
    duration, stacks = plain.nanoseconds(count * each), {"a": a, "b": b}
    tasks = 1 if is_plain else task_count(duration, machine)
    is_spread = plan.place is Place.DEVICE and machine.is_gpu and not is_plain
    span = 1 if is_spread else ceil_div(count, tasks)
    scalars = dict(zip(factorizations.SIZES, (count, order, columns, span))) | strides_of(stacks)
    scalars[factorizations.WIDTH] = width
    is_narrow = is_spread and gpu.is_narrow([a, b], count)
    kernel = factorizations.factorization_kernel(algorithm, DType.of(a.dtype), is_plain, is_narrow)
    groups = gpu.spread(count, machine) if is_spread else (ceil_div(count, span), 1)
    if is_spread:
        rounds = ceil_div(groups[0], machine.concurrent_groups)
        duration = plain.nanoseconds(each) * machine.costs.work_item_slowness * rounds
    plan.launch(kernel, stacks, scalars, duration, *groups, is_plain)
    fields = {x.name: getattr(plan.steps[-1], x.name) for x in dataclasses.fields(Launch)}
    plan.steps[-1] = Factorization(
        **fields, algorithm=algorithm, stacks=(a, b), columns=columns, passes=passes
    )
