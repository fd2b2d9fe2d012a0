"""Matrix products as loops, and from those to launches or to BLAS."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from graphc import scalar
from graphc.backends.ir.loop import Loop, body_of, reductions
from graphc.backends.ir.program.steps import Multiply
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.gpu_products import launch_on_gpu, suits_gpu_tiles
from graphc.backends.lower.launches import is_plain, launch
from graphc.backends.schedule import cpu_products, plain
from graphc.backends.schedule.cpu_tiles import if_threaded
from graphc.backends.schedule.matrices import strides_of
from graphc.scalar import Composite
from graphc.scalar.fused import Reduce
from graphc.scalar.type import ScalarVariable

_SAVING = 10_000
"""BLAS is about as quick, but its threads go on spinning on the cores that kernels need."""
_LONG_SUM = 4096
"""Without tiles, more float32 terms than this are added in float64."""
_LANES_PER_NANOSECOND = 4
_WORTH_TURNING, _CACHED_BYTES = 384, 1 << 20
"""For so many columns, a left factor larger than this is first given dense rows."""
_TINY_PRODUCT, _TINY_AXIS = 64, 16


class Blend(NamedTuple):
    """Makes a product into ``beta * z + alpha * product``."""

    z: View
    alpha: View
    beta: View


def _blended(
    product: ScalarVariable, z: ScalarVariable, alpha: ScalarVariable, beta: ScalarVariable
) -> ScalarVariable:
    return beta * z + alpha * product


@functools.cache
def _body(dtype: str, wide: str, blends: bool) -> Composite:
    def product(a: ScalarVariable, b: ScalarVariable, *blend: ScalarVariable) -> ScalarVariable:
        total = Reduce(scalar.add, (2,), dtype, wide)(scalar.cast(a, wide) * b)
        return _blended(total, *blend) if blend else total

    return body_of(product, *[dtype] * (5 if blends else 2))


def _product(a: View, b: View, out: View, blend: Blend | None) -> Loop:
    a, b, out = (x[(None,) * (3 - x.ndim)] for x in (a, b, out))
    others = [x[(None,) * (3 - x.ndim)][:, :, None] for x in blend or ()]
    dtype = out.dtype.name
    body = _body(dtype, "float32" if dtype == "float16" else dtype, bool(blend))
    operands = a[..., None], b[:, None], *others
    return Loop((*a.shape, b.shape[2]), body, operands, (out[:, :, None],))


def multiply(plan: Plan, a: View, b: View, out: View, blend: Blend | None = None) -> None:
    """Add the steps for ``out = a @ b``, for matrices or equally long stacks of them."""
    loop = _product(a, b, out, blend)
    if not loop.size:
        plan.run(loop)
    elif out.dtype.kind == "c" and not plan.on_device:
        call_blas(plan, loop)
    else:
        plan.steps.append(Multiply(plan.node, loop, _SAVING))


def _parts(loop: Loop) -> tuple[View, View, View, Blend | None]:
    a, b, *others = loop.operands
    blend = Blend(*[x[:, :, 0] for x in others]) if others else None
    return a[..., 0], b[:, 0], loop.results[0][:, :, 0], blend


def _scaled(z: ScalarVariable, beta: ScalarVariable) -> ScalarVariable:
    return beta * z


def as_increment(plan: Plan, loop: Loop) -> Loop:
    """Start a product's result off, and return the loop that adds the product, or any part, to it."""
    *_, out, blend = _parts(loop)
    dtype, one = out.dtype.name, plan.constant(np.ones((1,) * 4, out.dtype))
    if blend:
        plan.apply(_scaled, out, blend.z, blend.beta)
    else:
        plan.fill(out, 0)
    operands = *loop.operands[:2], *loop.results, loop.operands[3] if blend else one, one
    return Loop(
        loop.shape,
        _body(dtype, reductions(loop.body)[0].op.acc_dtype, True),
        operands,
        loop.results,
    )


def _blend_afterwards(plan: Plan, a: View, b: View, out: View, blend: Blend) -> None:
    multiply(plan, a, b, product := plan.allocate(out.shape, out.dtype))
    plan.apply(_blended, out, product, *blend)


def _has_dense_lines(x: View) -> bool:
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    return (across == 1 and down >= columns) or (down == 1 and across >= rows)


def call_blas(plan: Plan, loop: Loop) -> None:
    a, b, out, blend = _parts(loop)
    if blend:
        return _blend_afterwards(plan, a, b, out, blend)

    def suited(x: View) -> View:
        is_vector = 1 in x.shape[-2:] and min(x.steps[-2:]) >= 0 and max(x.steps[-2:]) > 0
        return x if _has_dense_lines(x) or is_vector or x.size < 64 else plan.copied(x)

    if out.shape[0] == 1:
        a, b, out = a[0], b[0], out[0]
    is_small = out.ndim == 2 and out.is_dense() and out.size < 1024
    plan.call(np.dot if is_small else np.matmul, suited(a), suited(b), out, result=out)


def _launch_on_cpu(plan: Plan, a: View, b: View, out: View, blend: Blend | None) -> None:
    if out.strides[2] != 1:
        a, b, out = b.mT, a.mT, out.mT
        blend = blend and blend._replace(z=blend.z.mT)
    if out.strides[2] != 1 or (blend and blend.z.strides[2] != 1):
        multiply(plan, a, b, product := plan.allocate(out.shape, out.dtype))
        return plan.apply(_blended, out, product, *blend) if blend else plan.copy(out, product)
    machine, one = plan.machine, plan.constant(np.ones((), out.dtype))
    schedule, shape = cpu_products.ProductSchedule.of(out.dtype, machine), (*a.shape, b.shape[2])
    is_turned = a.strides[2] != 1 and b.shape[2] >= _WORTH_TURNING and a.nbytes > _CACHED_BYTES
    stacks = {
        "a": plan.copied(a) if is_turned else a,
        "b": b if 1 in b.strides[1:] else plan.copied(b),
        "c": out,
    }
    stacks["z"], alpha, beta = blend or (out, one, one)
    duration = a.size * b.shape[2] / (schedule.lanes * _LANES_PER_NANOSECOND)
    rows, depth, tasks = schedule.blocks(shape, if_threaded(duration, machine, machine.units))
    scalars = dict(zip(cpu_products.SIZES, (*shape, rows, depth, int(bool(blend)))))
    plan.launch(
        cpu_products.product_kernel(schedule),
        stacks | {"alpha": alpha, "beta": beta},
        scalars | strides_of(stacks),
        duration,
        if_threaded(duration, machine, tasks),
    )


def _is_batch_of_tiny(plan: Plan, loop: Loop) -> bool:
    count, *sizes = loop.shape
    if plan.on_device or any(x.memory.kind is Kind.POSITIONS for x in loop.operands):
        return False
    is_tiny = count >= plain.LONG_BATCH and math.prod(sizes) <= _TINY_PRODUCT
    return is_tiny and all(size <= _TINY_AXIS for size in sizes)


def _launch_tiny(plan: Plan, a: View, b: View, out: View, *blend: View) -> None:
    launch(plan, _product(a, b, out, Blend(*blend) if blend else None))


def launch_product(plan: Plan, loop: Loop, is_steady: bool) -> None:
    """Thin products, and those that are not of real floats, are loops like any other.

    ``is_steady`` says that a loop's steps all have the same right factor.
    """
    a, b, out, blend = _parts(loop)
    machine, is_tiled = plan.machine, out.dtype.name in ("float32", "float64")
    if _is_batch_of_tiny(plan, loop):
        return plan.for_each([a, b, out, *(blend or ())], _launch_tiny)
    if is_tiled and 1 not in loop.shape[1:] and not is_plain(plan, loop):
        if not machine.is_gpu:
            is_worth_turning = is_steady and out.strides[2] == 1 and b.strides[2] != 1
            return _launch_on_cpu(plan, a, plan.copied(b) if is_worth_turning else b, out, blend)
        if suits_gpu_tiles(plan, a, b):
            return launch_on_gpu(plan, a, b, out, blend or ())
    if out.dtype.name == "float32" and machine.fp64 and a.shape[2] > _LONG_SUM:
        loop = dataclasses.replace(loop, body=_body("float32", "float64", bool(blend)))
    launch(plan, loop)
