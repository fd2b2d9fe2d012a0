"""Lowers QR, ``eigh``, SVD and the matrix exponential to kernels, or to LAPACK if they are large.

Kernels and LAPACK give eigenvectors and singular vectors different signs, and a gradient may find
them a second time. So which of the two runs follows from a matrix's shape and dtype alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphc.backends.ir.dtypes import DType
from graphc.backends.ir.program.storage import View
from graphc.backends.ir.sizes import Size, smaller
from graphc.backends.lower.builder import Plan
from graphc.backends.lower.factorizing import (
    as_result,
    check_square,
    diagonal,
    factorize,
    suits_device,
    with_lapack,
    working_copy,
)
from graphc.backends.lower.planners.registry import planner
from graphc.backends.lower.planners.views import moved_to
from graphc.backends.machine import Place
from graphc.backends.schedule import exponential, orthogonal
from graphc.graph import Apply
from graphc.tensor.linalg.orthogonal import QR, SVD
from graphc.tensor.linalg.powers import Expm
from graphc.tensor.linalg.spectra import Eigenvalues, Eigh

_MOST_REFLECTED = 24**3
"""The product of Q's two sizes and the rank."""
_LARGEST_ROTATED, _LARGEST_EXPONENTIAL = 8, 16
_DTYPE = "float64"


def _planned(
    plan: Plan,
    node: Apply,
    a: View,
    shapes: Sequence[Sequence[Size]],
    in_kernels: Callable[[View], Sequence[View]] | None,
) -> list[View]:
    """Run kernels if there are any, on the host if the device would be slow or lacks float64."""
    if not (in_kernels and a.size) or DType.of(a.dtype).is_complex:
        return with_lapack(plan, node, [a], *shapes)
    stays = plan.place is Place.HOST or (plan.machine.fp64 and suits_device(a))
    place = plan.place if stays else Place.HOST
    if not plan.machines[place].fp64:
        return with_lapack(plan, node, [a], *shapes)
    given = a if stays else moved_to(plan, a, place)
    with plan.located(place):
        results = [as_result(plan, x, y.dtype) for x, y in zip(in_kernels(given), node.outputs)]
    return results if stays else [moved_to(plan, y, plan.place) for y in results]


def _qr(plan: Plan, a: View, columns: Size | None) -> tuple[View, View]:
    """Return so many columns of Q, if any, and an R that has the shape of ``a``."""
    q = r = working_copy(plan, a, a.shape, _DTYPE)
    if columns is None:
        factorize(plan, orthogonal.upper_factor, r, r, 0)
    else:
        q = plan.allocate([*a.shape[:-1], columns], _DTYPE)
        factorize(plan, orthogonal.qr, r, q, columns)
    return q, r


@planner(QR)
def plan_qr(plan: Plan, node: Apply[QR], a: View) -> list[View]:
    (*lead, m, n), mode = a.shape, node.op.mode
    k = m if mode == "complete" else smaller(m, n)
    cores: list[tuple[Size, ...]] = [(n, m), (k,)] if mode == "raw" else [(m, k), (k, n)]

    def in_kernels(x: View) -> list[View]:
        q, r = _qr(plan, x, None if mode == "r" else k)
        return [q, r[..., :k, :]][-node.nout :]

    is_small = mode != "raw" and m * n * k <= _MOST_REFLECTED
    shapes = [(*lead, *core) for core in cores[-node.nout :]]
    return _planned(plan, node, a, shapes, in_kernels if is_small else None)


@planner(Eigh, Eigenvalues)
def plan_eigh(plan: Plan, node: Apply[Eigh | Eigenvalues], a: View) -> list[View]:
    check_square(a)

    def in_kernels(x: View) -> list[View]:
        plan.error = functools.partial(np.linalg.LinAlgError, "Eigenvalues did not converge")
        work = working_copy(plan, x if node.op.UPLO == "L" else x.mT, a.shape, _DTYPE)
        vectors = plan.allocate(a.shape, _DTYPE)
        columns = a.shape[-1] if isinstance(node.op, Eigh) else 0
        factorize(plan, orthogonal.eigh, work, vectors, columns, passes=6)
        return [plan.copied(diagonal(work)), vectors.mT]

    is_small = a.shape[-1] <= _LARGEST_ROTATED
    return _planned(plan, node, a, [a.shape[:-1], a.shape], in_kernels if is_small else None)


def _tall_svd(plan: Plan, op: SVD, a: View) -> list[View]:
    """Rotate the triangle of a QR factorization, and with it the first columns of Q."""
    *lead, m, n = a.shape
    plan.error = functools.partial(np.linalg.LinAlgError, "SVD did not converge")
    given = as_result(plan, plan.in_memory(a), _DTYPE)
    factorize(plan, orthogonal.refuse_nan, given, given, 0)
    q, r = _qr(plan, given, (m if op.full_matrices else n) if op.compute_uv else None)
    square = r[..., :n, :]
    if not op.compute_uv:
        factorize(plan, orthogonal.svd, square, square, 0, passes=8)
        return [plan.copied(diagonal(square))]
    rows = plan.allocate([*lead, n, n + m], _DTYPE)
    plan.copy(rows[..., n:], q[..., :n].mT)
    factorize(plan, orthogonal.svd, square, rows, n + m, passes=8)
    plan.copy(q[..., :n], rows[..., n:].mT)
    return [q, plan.copied(diagonal(square)), plan.copied(rows[..., :n])]


@planner(SVD)
def plan_svd(plan: Plan, node: Apply[SVD], a: View) -> list[View]:
    (*lead, m, n), op = a.shape, node.op
    is_tall, k = m >= n, smaller(m, n)

    def in_kernels(x: View) -> list[View]:
        parts = _tall_svd(plan, op, x if is_tall else x.mT)
        return parts if is_tall or not op.compute_uv else [parts[2].mT, parts[1], parts[0].mT]

    u, vt = ((m, m), (n, n)) if op.full_matrices else ((m, k), (k, n))
    shapes = [(*lead, *core) for core in ([u, (k,), vt] if op.compute_uv else [(k,)])]
    is_small = k <= _LARGEST_ROTATED and m * n * k <= _MOST_REFLECTED
    return _planned(plan, node, a, shapes, in_kernels if is_small else None)


@planner(Expm)
def plan_exponential(plan: Plan, node: Apply, a: View) -> list[View]:
    check_square(a)

    def in_kernels(x: View) -> list[View]:
        work = working_copy(plan, x, a.shape, _DTYPE)
        room = plan.allocate([*a.shape[:-1], exponential.SQUARES * a.shape[-1]], _DTYPE)
        factorize(plan, exponential.expm, work, room, 0, passes=6)
        return [work]

    is_small = a.shape[-1] <= _LARGEST_EXPONENTIAL
    return _planned(plan, node, a, [a.shape], in_kernels if is_small else None)
