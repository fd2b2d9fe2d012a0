"""Factorizations with orthogonal columns: QR and the singular value decomposition."""

from __future__ import annotations

import math

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.markers import is_disconnected
from graphc.graph.op import Shapes, parametrized
from graphc.scalar.holomorphic import is_complex
from graphc.scalar.op import like
from graphc.tensor.creation.filled import zeros_like
from graphc.tensor.creation.ranges import triu
from graphc.tensor.flow.checks import Assert
from graphc.tensor.linalg.bases import Quotient, free_of_phases, over_gaps, unused_columns
from graphc.tensor.linalg.solving import solve_triangular
from graphc.tensor.linalg.stacks import (
    MatrixOp,
    Tensors,
    adjoint,
    as_diagonal,
    mirrored,
    on_diagonal,
)
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable


def _rank(x: TensorVariable) -> TensorVariable:
    return scalar.minimum(size_at(x, -2), size_at(x, -1))


def _real(values: TensorVariable) -> TensorVariable:
    """The op gives singular values in the matrix's dtype, even if that is complex."""
    return values.real if is_complex(values) else values


def _or_zeros(gradients: Tensors, outputs: Tensors) -> list[TensorVariable]:
    return [zeros_like(y) if is_disconnected(g) else g for g, y in zip(gradients, outputs)]


def _leading_columns(
    basis: TensorVariable, g: TensorVariable, count: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    """Return the columns of a full basis that the matrix determines, and their gradient.

    The others complete the basis in an arbitrary way, so a cost may depend on their span only.
    """
    kept, spare, for_spare = basis[..., :count], basis[..., count:], g[..., count:]
    turn, tolerance = adjoint(spare) @ for_spare, np.finfo(g.dtype).eps ** 0.5
    depends = abs(turn - adjoint(turn)) > tolerance * abs(for_spare).sum((-2, -1), keepdims=True)
    check = Assert(
        "the gradient is undefined, as the cost depends on how the basis was completed; "
        "use full_matrices=False, or mode='reduced'",
        "ValueError",
    )
    return kept, check(g[..., :count] - spare @ (adjoint(for_spare) @ kept), ~depends.any())


@parametrized
class QR(MatrixOp):
    mode: str = "reduced"

    def output_types(self, x: TensorVariable) -> list[TensorType]:
        return self.stacked(x, *{"r": [2], "raw": [2, 1]}.get(self.mode, [2, 2]))

    def compute(self, x: np.ndarray) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        return np.linalg.qr(x, self.mode)  # type: ignore[call-overload]

    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        (a,), k = inputs, _rank(inputs[0])
        if self.mode == "raw":
            return self.grad(inputs, output_grads)
        if self.mode == "r":
            outputs = QR()(a)
            output_grads = [zeros_like(outputs[0]), *output_grads]
        (q, r), (for_q, for_r) = outputs, _or_zeros(output_grads, outputs)
        if self.mode == "complete":
            (q, for_q), r, for_r = _leading_columns(q, for_q, k), r[..., :k, :], for_r[..., :k, :]
        # The columns of a wide matrix past its square part only enter through r = q.T @ a.
        square, for_square, for_rest = r[..., :k], triu(for_r[..., :k]), for_r[..., k:]
        for_q = for_q + a[..., k:] @ adjoint(for_rest)
        inner = mirrored(square @ adjoint(for_square) - adjoint(for_q) @ q, lower=True)
        solved = adjoint(solve_triangular(square, adjoint(for_q + q @ inner)))
        return [join(-1, solved, q @ for_rest)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        *lead, m, n = shapes[0]
        k = m if self.mode == "complete" else scalar.minimum(m, n)
        cores = {"r": [(k, n)], "raw": [(n, m), (k,)]}.get(self.mode, [(m, k), (k, n)])
        return [(*lead, *core) for core in cores]


@parametrized
class SVD(MatrixOp):
    full_matrices: bool = True
    compute_uv: bool = True

    def output_types(self, x: TensorVariable) -> list[TensorType]:
        return self.stacked(x, *[2, 1, 2] if self.compute_uv else [1])

    def compute(self, x: np.ndarray) -> np.ndarray | tuple[np.ndarray, ...]:
        return np.linalg.svd(x, self.full_matrices) if self.compute_uv else np.linalg.svdvals(x)

    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        (a,), k = inputs, _rank(inputs[0])
        if not self.compute_uv or all(map(is_disconnected, output_grads[::2])):
            u, _, vt = svd(a, full_matrices=False)
            return [(u * _real(output_grads[self.compute_uv])[..., None, :]) @ vt]
        (u, s, vt), (for_u, for_s, for_vt) = outputs, _or_zeros(output_grads, outputs)
        s, v, for_v = _real(s), adjoint(vt), adjoint(for_vt)
        in_u, in_v = (unused_columns(g, output_grads[1])[..., :k] for g in (for_u, for_v))
        unused = (in_u & in_v)[..., None, :]
        left, right = (adjoint(m[..., :k]) @ g[..., :k] for m, g in ((u, for_u), (v, for_v)))
        left, right = left - adjoint(left), right - adjoint(right)
        if self.full_matrices:
            (u, for_u), (v, for_v) = _leading_columns(u, for_u, k), _leading_columns(v, for_v, k)
        both, same = free_of_phases(left + right, for_u, for_v), on_diagonal(left)
        sums = s[..., None, :] + s[..., :, None]
        sums = sums if is_complex(a) else scalar.switch(same, 1, sums)
        neither = unused & unused.mT
        turns = over_gaps(both, s, neither) + Quotient()(left - right, sums, neither)
        inner = as_diagonal(_real(for_s)) + turns / 2

        def outside(basis: TensorVariable, g: TensorVariable) -> TensorVariable:
            """The part that turns the columns out of their span, which a square basis lacks."""
            sizes = scalar.switch(size_at(basis, -2) > k, s, like(s, math.inf))
            is_zero = unused & scalar.eq(g, 0).all(-2, keepdims=True)
            return Quotient()(g - basis @ (adjoint(basis) @ g), sizes[..., None, :], is_zero)

        return [(u @ inner + outside(u, for_u)) @ adjoint(v) + u @ adjoint(outside(v, for_v))]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        *lead, m, n = shapes[0]
        k = scalar.minimum(m, n)
        u, vt = ((m, m), (n, n)) if self.full_matrices else ((m, k), (k, n))
        return [(*lead, *u), (*lead, k), (*lead, *vt)] if self.compute_uv else [(*lead, k)]


def qr(a: TensorLike, mode: str = "reduced") -> list[TensorVariable] | TensorVariable:
    """``q, r``. The mode is NumPy's "reduced", "complete", "r" or "raw", or SciPy's name for it."""
    mode = {"economic": "reduced", "full": "complete"}.get(mode, mode)
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"the mode is 'reduced', 'complete', 'r' or 'raw', got {mode!r}")
    return QR(mode)(a)


def svd(a: TensorLike, full_matrices: int = 1, compute_uv: int = 1) -> list[TensorVariable]:
    """``u, s, vt``, or without ``compute_uv`` the singular values alone. Those are real."""
    if not compute_uv:
        return svdvals(a)  # type: ignore[return-value]
    u, s, vt = SVD(bool(full_matrices))(a)
    return [u, _real(s), vt]


def svdvals(a: TensorLike) -> TensorVariable:
    """The singular values, in falling order."""
    return _real(SVD(True, False)(a))
