"""Lowers Fourier transforms to Stockham passes. SciPy takes lengths with a large prime factor."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.storage import View, known_ints, motion
from graphc.backends.ir.sizes import Size, ceil_div, fixed
from graphc.backends.ir.strided import Strided
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.planners.registry import planner
from graphc.backends.lower.planners.views import moved_to
from graphc.backends.machine import Machine, Place
from graphc.backends.schedule import fourier as kernels, gpu
from graphc.backends.schedule.cpu_tiles import task_count
from graphc.backends.schedule.fourier import Layout, Lines
from graphc.graph import Apply
from graphc.scalar.dtypes import real_part, upcast
from graphc.scalar.type import ScalarVariable
from graphc.tensor.fourier import FFT, IRFFT, RFFT, Fourier, Resize

_PRIMES = 13, 11, 7, 5, 3, 2
_LARGEST_STAGE, _IN_REGISTERS = 8, 16
_FEW_POINTS = 64
"""A CPU cuts a longer line in two, if it has too few lines to fill a vector."""
_BYTES_PER_POINT = 8
"""In vectors: the scratch memory for a point is two, and may take a quarter of a core's cache."""
_STAGE_NANOSECONDS = 1.5
"""For a point, or a vector of them."""


def _prime_factors(n: int) -> list[int] | None:
    factors = []
    for prime in _PRIMES:
        while n % prime == 0:
            factors.append(prime)
            n //= prime
    return factors if n == 1 else None


def _radices(n: int, limit: int) -> tuple[int, ...]:
    """Split a length into few and even factors, which only a prime makes larger than a limit."""
    primes = _prime_factors(n) or [1]
    for count in range(1, len(primes)):
        radices = [1] * count
        for prime in primes:
            radices[radices.index(min(radices))] *= prime
        if all(radix <= limit or radix in primes for radix in radices):
            return tuple(sorted(radices, reverse=True))
    return tuple(primes)


def _roots(steps: np.ndarray, order: int, dtype: str) -> np.ndarray:
    """Return ``exp(-2j * pi * steps / order)``. Whole quarter turns are exact."""
    quarters = (8 * steps + order) // (2 * order)
    rest = np.exp(-0.5j * np.pi * ((4 * steps - quarters * order) / order))
    return np.asarray(rest * np.array([1, -1j, -1, 1j])[quarters % 4], dtype)


def _places(radices: Sequence[int]) -> np.ndarray:
    """Reverse the digits of each point's number, so that stages can work in place."""
    return np.arange(math.prod(radices), dtype="int32").reshape(radices[::-1]).T.ravel()


@functools.lru_cache(maxsize=16)
def _twiddles(done: int, points: int, dtype: str) -> np.ndarray:
    return _roots(np.outer(np.arange(points), np.arange(done)), done * points, dtype)


def _as_reals(x: View) -> View:
    if not DType.of(x.dtype).is_complex:
        return x
    shape, strides = (*x.shape, 2), (*[2 * step for step in x.steps], 1)
    return Strided(x.memory, np.dtype(real_part(x.dtype.name)), shape, strides, 2 * x.offset)


def _most_lanes(machine: Machine, x: View) -> int:
    part = DType.of(real_part(x.dtype.name))
    return 1 if machine.is_gpu else min(machine.register_bytes // part.itemsize, machine.lane_limit)


def _lines(name: str, x: View, lanes: int) -> Lines:
    points, parts = fixed(x.shape[-1]), 1 + DType.of(x.dtype).is_complex
    layout = Layout.STRIDED
    if lanes > 1 and x.steps[-2] in (0, 1):
        layout = Layout.ACROSS if x.steps[-2] else Layout.COMMON
    elif lanes > 1 and x.steps[-1] == 1 and points * parts >= lanes:
        layout = Layout.ALONG
    return Lines(name, layout, points, parts)


def _launch_pass(plan: Plan, points: int, is_inverse: bool, given: dict[str, View]) -> None:
    """Each view has the lines along four axes, and their points along a fifth."""
    machine, result = plan.machine, given["result"]
    lanes, lines = _most_lanes(machine, result), result.shape[:-1]
    long = [axis for axis in range(4) if lines[axis] >= max(lanes, 2)]
    across = long[-1] if long else max(range(4), key=lambda axis: fixed(lines[axis]))
    lanes = lanes if long else gpu.power_of_two(fixed(lines[across]))
    order = [*(axis for axis in range(4) if axis != across), across]
    views = {name: x.transpose([*order, 4]) for name, x in given.items()}
    described = {name: _lines(name, x, lanes) for name, x in views.items()}
    radices = (points,) if machine.is_gpu else _radices(points, _LARGEST_STAGE)
    dtype = DType.of(real_part(result.dtype.name))
    sides = described["source"], described["result"]
    spec = kernels.Pass(dtype, radices, lanes, *sides, described.get("twiddles"))
    views = {name: _as_reals(x) for name, x in views.items()}
    scalars = {var: lines[axis] for var, axis in zip(kernels.LINES, order)}
    for name, x in views.items():
        scalars |= zip(described[name].strides, x.steps)
    if spec.has_stages:
        roots = _roots(np.arange(points), points, upcast(dtype.name, "complex64"))
        views |= {
            "roots": _as_reals(plan.constant(roots)),
            "places": plan.constant(_places(radices)),
        }
    items = math.prod(lines[axis] for axis in order[:-1]) * ceil_div(lines[across], lanes)
    each = points * (len(radices) + 2) * _STAGE_NANOSECONDS
    span = ceil_div(items, task_count(duration := items * each, machine))
    groups = gpu.spread(items, machine) if machine.is_gpu else (ceil_div(items, span), 1)
    if machine.is_gpu:
        rounds = ceil_div(groups[0], machine.concurrent_groups)
        duration = each * machine.costs.work_item_slowness * rounds
    is_narrow = machine.is_gpu and gpu.is_narrow([*views.values()], items)
    scalars |= {kernels.SPAN: span, kernels.INVERSE: int(is_inverse)}
    plan.launch(
        kernels.pass_kernel(spec, machine.is_gpu, is_narrow), views, scalars, duration, *groups
    )


def _pass_lengths(machine: Machine, x: View, points: int) -> tuple[int, ...]:
    if machine.is_gpu:
        return _radices(points, _IN_REGISTERS)
    limit = machine.unit_cache_bytes // (_BYTES_PER_POINT * machine.register_bytes)
    lanes = _most_lanes(machine, x)
    if x.shape[0] < lanes and x.shape[2] < lanes:
        limit = min(limit, max(_FEW_POINTS, points - 1))
    return _radices(points, limit)


def _whole_spectrum(plan: Plan, half: View, points: int) -> View:
    whole = plan.allocate([half.shape[0], points, half.shape[2]], half.dtype)
    plan.copy(whole[:, : points // 2 + 1], half)
    plan.apply(scalar.conj, whole[:, points // 2 + 1 :], half[:, (points - 1) // 2 : 0 : -1])
    for own in [0] if points % 2 else [0, points // 2]:  # which are their own conjugates
        plan.apply(
            scalar.real,
            part := plan.allocate(half[:, own].shape, real_part(half.dtype.name)),
            half[:, own],
        )
        plan.cast(whole[:, own], part)
    return whole


def _untangled(z: ScalarVariable, mirror: ScalarVariable, weight: ScalarVariable) -> ScalarVariable:
    return scalar.conj(mirror) + weight * (z - scalar.conj(mirror))


def _tangled(x: ScalarVariable, mirror: ScalarVariable, weight: ScalarVariable) -> ScalarVariable:
    half = _untangled(x, mirror, scalar.conj(weight))
    return half + half


def _untangled_end(z: ScalarVariable, sign: ScalarVariable) -> ScalarVariable:
    return scalar.cast(scalar.real(z) + sign * scalar.imag(z), z.dtype)


def _tangled_ends(first: ScalarVariable, last: ScalarVariable) -> ScalarVariable:
    a, b = scalar.real(first), scalar.real(last)
    return scalar.complex(a + b, a - b)


@functools.lru_cache(maxsize=4)
def _weights(half: int, dtype: str) -> np.ndarray:
    return np.asarray((1 - 1j * _roots(np.arange(1, half), 2 * half, "complex128")) / 2, dtype)


def _forward_by_halves(plan: Plan, x: View, half: int) -> View:
    """Transform real rows as complex ones of half the length, and untangle the two spectra."""
    x = x if x.is_dense() and not motion(x).phases and not x.offset % 2 else plan.copied(x)
    rows, dtype = x.shape[0], upcast(x.dtype.name, "complex64")
    pairs = Strided(x.memory, np.dtype(dtype), (rows, half), (half, 1), x.offset // 2)
    z, result = _along(plan, pairs, 1, half, False, dtype), plan.allocate([rows, half + 1], dtype)
    plan.apply(
        _untangled, result[:, 1:-1], z[:, 1:], z[:, :0:-1], plan.constant(_weights(half, dtype))
    )
    plan.apply(_untangled_end, result[:, ::half], z[:, :1], plan.constant([1, -1], x.dtype))
    return result


def _inverse_by_halves(plan: Plan, x: View, half: int) -> View:
    z, weights = plan.allocate([x.shape[0], half], x.dtype), _weights(half, x.dtype.name)
    plan.apply(_tangled, z[:, 1:], x[:, 1:-1], x[:, -2:0:-1], plan.constant(weights))
    plan.apply(_tangled_ends, z[:, 0], x[:, 0], x[:, -1])
    return _as_reals(_along(plan, z, 1, half, True, x.dtype.name))


def _along(plan: Plan, x: View, axis: int, points: int, is_inverse: bool, dtype: str) -> View:
    """Transform along one axis. Where one side is real, the other holds half of the points."""
    before, after = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    kept = points if DType.of(x.dtype).is_complex else points // 2 + 1
    shape, complex_dtype = [*x.shape[:axis], kept, *x.shape[axis + 1 :]], upcast(dtype, "complex64")
    x = plan.reshape(plan.in_memory(x), [before, x.shape[axis], after])
    lengths, done = _pass_lengths(plan.machine, x, points), 1
    if len(lengths) > 1 and after == 1 and not points % 2 and x.dtype != dtype:
        by_halves = _inverse_by_halves if is_inverse else _forward_by_halves
        return plan.reshape(by_halves(plan, x[..., 0], points // 2), shape)
    if len(lengths) > 1 and x.shape[1] < points:
        x = _whole_spectrum(plan, x, points)
    for length in lengths:
        left = points // (done * length)
        is_whole = length == points
        reads, writes = (x.shape[1], kept) if is_whole else (length, length)
        result = plan.allocate(
            [before, left, writes, done, after], complex_dtype if left > 1 else dtype
        )
        source = plan.reshape(x, [before, reads, left, done, after])
        views = {
            "source": source.transpose([0, 2, 3, 4, 1]),
            "result": result.transpose([0, 1, 3, 4, 2]),
        }
        if done > 1:
            views["twiddles"] = plan.constant(_twiddles(done, length, complex_dtype)).mT[
                None, None, :, None
            ]
        _launch_pass(plan, length, is_inverse, views)
        x, done = plan.reshape(result, [before, left * writes * done, after]), done * length
    return plan.reshape(x[:, :kept], shape)


def _with_scipy(plan: Plan, node: Apply, inputs: Sequence[View], shape: Sequence[Size]) -> View:
    given = [moved_to(plan, x, Place.HOST) for x in inputs]
    with plan.located(Place.HOST):
        plan.perform(given, [result := plan.allocate(shape, node.out.dtype)])
    return moved_to(plan, result, plan.place)


@planner(FFT, RFFT, IRFFT, first_size=1)
def plan_fourier(plan: Plan, node: Apply[Fourier], x: View, *length: View) -> View:
    op, (*others, last) = node.op, node.op.axes
    signal = op.signal_shape(x.shape, *known_ints(length)) if isinstance(op, IRFFT) else x.shape
    op.check_points(signal)
    shape = op.with_last(signal, signal[last] // 2 + 1) if isinstance(op, RFFT) else signal
    if not x.size:
        return plan.allocate(shape, node.out.dtype)
    points = {axis: fixed(signal[axis]) for axis in op.axes}
    if any(_prime_factors(n) is None for n in points.values()):
        return _with_scipy(plan, node, [x, *length], shape)
    is_inverse = op.inverse if isinstance(op, FFT) else isinstance(op, IRFFT)
    for axis in [*others, last] if is_inverse else [last, *others]:
        dtype = node.out.dtype if axis == last else x.dtype.name
        x = _along(plan, x, axis, points[axis], is_inverse, dtype)
    return x


@planner(Resize, first_size=1)
def plan_resize(plan: Plan, node: Apply[Resize], x: View, length: View) -> View:
    op, (size,) = node.op, known_ints([length])
    if size <= (own := x.shape[op.axis]):
        return x if size == own else x[op.first(size)]
    plan.fill(result := plan.allocate(op.result_shape(x.shape, size), x.dtype), 0)
    plan.copy(result[op.first(own)], x)
    return result
