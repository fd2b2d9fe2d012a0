"""Lowers factorizations and solves to kernels, or to LAPACK if they are large and need pivoting."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from graphc import scalar
from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.loop import Loop, body_of
from graphc.backends.ir.program.durations import threads_for
from graphc.backends.ir.program.storage import Kind, View
from graphc.backends.ir.sizes import fixed
from graphc.backends.lower import gpu_linalg
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.factorizing import (
    LARGEST_ORDER,
    as_result,
    check_square,
    diagonal,
    factorize,
    stacked,
    suits_device,
    with_lapack,
    working_copy,
)
from graphc.backends.lower.planners.registry import planner
from graphc.backends.machine import Place
from graphc.backends.schedule import blocked, factorizations
from graphc.backends.schedule.cpu_tiles import if_threaded
from graphc.backends.schedule.matrices import strides_of
from graphc.backends.schedule.register_tiles import RegisterTiles
from graphc.graph import Apply
from graphc.scalar import Composite
from graphc.scalar.fused import Lookup, Reduce
from graphc.scalar.type import ScalarVariable
from graphc.tensor.elemwise import broadcast_shapes
from graphc.tensor.linalg.determinants import Cofactors, Det, SLogDet
from graphc.tensor.linalg.solving import Cholesky, MatrixInverse, Solve, SymmetricSolve

_LARGEST_BY_MINORS = 7
_THREADED_BLOCKS = 8
_TRIANGULAR = {
    "lower_triangular": factorizations.solve_lower,
    "upper_triangular": factorizations.solve_upper,
}


def _working_dtype(
    plan: Plan, node: Apply, *operands: View, is_blocked: bool = False
) -> str | None:
    """Return the dtype that kernels compute in, or ``None`` if LAPACK is to do the work."""
    is_real = DType.of(node.outputs[0].dtype).is_float
    if not (plan.machine.fp64 and is_real and all(x.size for x in operands)):
        return None
    if plan.place is Place.DEVICE:
        has_kernel = (is_blocked and plan.machine.is_gpu) or suits_device(*operands)
        return "float64" if has_kernel else None
    has_kernel = (is_blocked and plan.machine.nests_threads) or _is_small(operands[0])
    return "float64" if has_kernel else None


def _is_blocked_on_gpu(plan: Plan, *operands: View) -> bool:
    return plan.place is Place.DEVICE and not suits_device(*operands)


def _is_small(a: View) -> bool:
    return a.shape[-1] <= LARGEST_ORDER


def _set_error(plan: Plan, flaw: str) -> None:
    plan.error = functools.partial(np.linalg.LinAlgError, f"a matrix is {flaw}")


def _run_blocked(plan: Plan, algorithm: blocked.Algorithm, a: View, b: View) -> None:
    (a, b), machine = stacked(plan, a, b), plan.machine
    product, stacks = RegisterTiles.of(a.dtype, machine), {"a": a, "b": b}
    duration = a.size * b.shape[2] / (2 * product.lanes)
    scalars = dict(zip(factorizations.SIZES, b.shape)) | strides_of(stacks)
    each = duration / _THREADED_BLOCKS
    scalars[blocked.THREADS] = if_threaded(each, machine, threads_for(each, machine))
    kernel = blocked.blocked_kernel(algorithm, product, machine.lane_limit)
    plan.launch(kernel, stacks, scalars, duration)


@planner(Cholesky)
def plan_cholesky(plan: Plan, node: Apply[Cholesky], a: View) -> View | list[View]:
    check_square(a)
    if not (dtype := _working_dtype(plan, node, a, is_blocked=True)):
        return with_lapack(plan, node, [a], a.shape)
    _set_error(plan, "not positive definite")
    raises, given = node.op.on_error != "nan", a if node.op.lower else a.mT
    if _is_blocked_on_gpu(plan, a):
        lower = working_copy(plan, given, a.shape, dtype)
        gpu_linalg.cholesky(plan, stacked(plan, lower)[0], raises)
    elif _is_small(a):
        lower = working_copy(plan, given, a.shape, dtype)
        algorithm = factorizations.cholesky if raises else factorizations.cholesky_or_nan
        factorize(plan, algorithm, lower, lower, 0)
    else:
        lower = working_copy(plan, given.mT, a.shape, dtype).mT
        _run_blocked(plan, blocked.cholesky if raises else blocked.cholesky_or_nan, lower, lower.mT)
    return as_result(plan, lower if node.op.lower else lower.mT, node.out.dtype)


def _solve_in_place(plan: Plan, a: View, b: View, structure: str) -> View:
    _set_error(plan, "singular")
    is_usable = (
        a.dtype == b.dtype and a.shape[:-2] == b.shape[:-2] and a.memory.kind is not Kind.POSITIONS
    )
    if not (structure in _TRIANGULAR and is_usable):
        a = working_copy(plan, a, [*b.shape[:-2], *a.shape[-2:]], b.dtype.name)
    is_wide = b.shape[-1] > 1 and not (_is_small(a) and b.shape[-1] <= LARGEST_ORDER)
    if structure in _TRIANGULAR and _is_blocked_on_gpu(plan, a, b):
        (lower, x), way = (
            stacked(plan, a, b),
            slice(None, None, 1 if structure == "lower_triangular" else -1),
        )
        gpu_linalg.solve_lower(plan, lower[:, way, way], x[:, way])
    elif structure not in _TRIANGULAR or not (is_wide and plan.machine.nests_threads):
        factorize(plan, _TRIANGULAR.get(structure, factorizations.solve), a, b, b.shape[-1])
    elif structure == "lower_triangular":
        _run_blocked(plan, blocked.solve_lower, a, b)
    else:
        _run_blocked(plan, blocked.solve_lower, a[..., ::-1, ::-1], b[..., ::-1, :])
    return b


@planner(Solve)
def plan_solve(plan: Plan, node: Apply[Solve], a: View, b: View) -> View | list[View]:
    check_square(a)
    lead = a.ndim - 2
    if a.shape[-1] != b.shape[lead]:
        raise ValueError(f"a matrix of shape {a.shape} cannot be solved for shape {b.shape}")
    patterns = [x.broadcastable[:lead] for x in node.inputs]
    shape = (*broadcast_shapes(patterns, [a.shape[:lead], b.shape[:lead]]), *b.shape[lead:])
    is_triangular = node.op.A_structure in _TRIANGULAR
    is_wide = b.ndim == a.ndim and a.shape[-1] * a.shape[-1] * b.shape[-1] > LARGEST_ORDER**3
    dtype = _working_dtype(plan, node, a, b, is_blocked=is_triangular)
    if not dtype or (is_wide and not is_triangular):
        return with_lapack(plan, node, [a, b], shape)
    solution = working_copy(plan, b, shape, dtype)
    _solve_in_place(
        plan, a, solution if b.ndim == a.ndim else solution[..., None], node.op.A_structure
    )
    return as_result(plan, solution, node.out.dtype)


@planner(SymmetricSolve)
def plan_symmetric_solve(plan: Plan, node: Apply, factor: View, b: View) -> View | list[View]:
    """Run it as a forward substitution, on operands that are transposed and reversed."""
    if factor.shape != b.shape:
        raise ValueError(f"a factor of shape {factor.shape} does not fit {b.shape}")
    if not (dtype := _working_dtype(plan, node, factor, is_blocked=True)):
        return with_lapack(plan, node, [factor, b], b.shape)
    a = as_result(plan, plan.in_memory(factor), dtype).mT[..., ::-1, ::-1]
    if _is_blocked_on_gpu(plan, a):
        x = gpu_linalg.solve_symmetric(
            plan, *stacked(plan, a, as_result(plan, b, dtype).mT[..., ::-1, ::-1])
        )
        return working_copy(
            plan, plan.reshape(x, b.shape)[..., ::-1, ::-1], b.shape, node.out.dtype
        )
    if _is_small(a):
        x = working_copy(plan, b, b.shape, dtype)
        factorize(plan, factorizations.solve_symmetric, a, x.mT[..., ::-1, ::-1], 0)
        return as_result(plan, x, node.out.dtype)
    x = working_copy(plan, b.mT[..., ::-1, ::-1], b.shape, dtype)
    _run_blocked(plan, blocked.solve_symmetric, a, x)
    return working_copy(plan, x[..., ::-1, ::-1], b.shape, node.out.dtype)


@planner(MatrixInverse)
def plan_inverse(plan: Plan, node: Apply, a: View) -> View | list[View]:
    check_square(a)
    if not (dtype := _working_dtype(plan, node, a)):
        return with_lapack(plan, node, [a], a.shape)
    plan.fill(inverse := plan.allocate(a.shape, dtype), 0)
    plan.fill(diagonal(inverse), 1)
    return as_result(plan, _solve_in_place(plan, a, inverse, "general"), node.out.dtype)


@functools.cache
def _determinant_body(axis: int, dtype: str, is_split: bool) -> Composite:
    """Return the product of the pivots. It sums logarithms, as NumPy does, to avoid overflow."""

    def determinant(pivot: ScalarVariable, parity: ScalarVariable) -> list[ScalarVariable]:
        wide = pivot.dtype
        signs = scalar.switch(scalar.isnan(pivot), 1, scalar.sgn(pivot))
        sign = parity * Reduce(scalar.mul, (axis,), wide, wide)(signs) + 0
        size = Reduce(scalar.add, (axis,), wide, wide)(scalar.log(abs(pivot)))
        parts = [sign, size] if is_split else [sign * scalar.exp(size)]
        return [scalar.cast(part, dtype) for part in parts]

    return body_of(determinant, "float64", "float64")


def _determinants(plan: Plan, upper: View, dtypes: Sequence[str]) -> list[View]:
    """Factor matrices in place. Return their determinants, or for two dtypes signs and logarithms."""
    batch = upper.shape[:-2]
    parity = plan.allocate([*batch, 1, 1], upper.dtype)
    factorize(plan, factorizations.triangulate, upper, parity, 0)
    results = [plan.allocate([*batch, 1], dtype) for dtype in dtypes]
    body = _determinant_body(len(batch), dtypes[0], len(dtypes) == 2)
    plan.run(Loop(upper.shape[:-1], body, (diagonal(upper), parity[..., 0]), tuple(results)))
    return [y[..., 0] for y in results]


@planner(Det, SLogDet)
def plan_determinant(plan: Plan, node: Apply, a: View) -> list[View]:
    check_square(a)
    if not (dtype := _working_dtype(plan, node, a)):
        return with_lapack(plan, node, [a], *[a.shape[:-2]] * node.nout)
    upper = working_copy(plan, a, a.shape, dtype)
    return _determinants(plan, upper, [y.dtype for y in node.outputs])


@planner(Cofactors)
def plan_cofactors(plan: Plan, node: Apply, a: View, *direction: View) -> View | list[View]:
    """Compute each cofactor as the determinant of its minor, which is right for singular matrices."""
    check_square(a)
    is_few = not direction and 1 < a.shape[-1] <= _LARGEST_BY_MINORS
    if not (is_few and (dtype := _working_dtype(plan, node, a))):
        return with_lapack(plan, node, [a, *direction], a.shape)
    order, batch = fixed(a.shape[-1]), a.shape[:-2]
    others = plan.constant([np.delete(np.arange(order), k) for k in range(order)])
    minors = plan.allocate([*batch, order, order, order - 1, order - 1], dtype)
    lead, axes = (None,) * len(batch), [a.ndim - 2, a.ndim - 1, *range(len(batch))]
    table = working_copy(plan, a, a.shape, dtype).transpose(axes)
    rows, columns = others[:, None, :, None], others[None, :, None, :]
    operands = table[..., None, None, None, None], rows[lead], columns[lead]
    body = body_of(Lookup(), *[x.dtype for x in operands])
    plan.run(Loop(minors.shape, body, operands, (minors,)))
    (result,) = _determinants(plan, minors, [node.out.dtype])
    signs = (-1) ** np.add.outer(range(order), range(order))
    plan.apply(scalar.mul, result, result, plan.constant(signs.astype(result.dtype)))
    return result
