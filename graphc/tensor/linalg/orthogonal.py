"""Factorizations with orthogonal columns: QR and the singular value decomposition."""

from __future__ import annotations

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.markers import is_disconnected
from graphc.graph.op import Shapes, parametrized
from graphc.scalar.dtypes import complex_dtypes, real_part
from graphc.tensor.creation.filled import zeros_like
from graphc.tensor.creation.ranges import triu
from graphc.tensor.flow.checks import Assert
from graphc.tensor.linalg.solving import solve_triangular
from graphc.tensor.linalg.spectra import over_gaps
from graphc.tensor.linalg.stacks import MatrixOp, Tensors, as_diagonal, mirrored, on_diagonal
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable


def _rank(x: TensorVariable) -> TensorVariable:
    return scalar.minimum(size_at(x, -2), size_at(x, -1))


def _or_zeros(gradients: Tensors, outputs: Tensors) -> list[TensorVariable]:
    return [zeros_like(y) if is_disconnected(g) else g for g, y in zip(gradients, outputs)]


def _leading_columns(
    basis: TensorVariable, g: TensorVariable, count: TensorVariable
) -> tuple[TensorVariable, TensorVariable]:
    """Return the columns of a full basis that the matrix determines, and their gradient.

    The others complete the basis in an arbitrary way, so a cost may depend on their span only.
    """
    kept, spare, for_spare = basis[..., :count], basis[..., count:], g[..., count:]
    turn, tolerance = spare.mT @ for_spare, np.finfo(g.dtype).eps ** 0.5
    depends = abs(turn - turn.mT) > tolerance * abs(for_spare).sum((-2, -1), keepdims=True)
    check = Assert(
        "the gradient is undefined, as the cost depends on how the basis was completed; "
        "use full_matrices=False, or mode='reduced'",
        "ValueError",
    )
    return kept, check(g[..., :count] - spare @ (for_spare.mT @ kept), ~depends.any())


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
        if self.mode == "raw" or a.dtype in complex_dtypes:
            return self.grad(inputs, output_grads)
        if self.mode == "r":
            outputs = QR()(a)
            output_grads = [zeros_like(outputs[0]), *output_grads]
        (q, r), (for_q, for_r) = outputs, _or_zeros(output_grads, outputs)
        if self.mode == "complete":
            (q, for_q), r, for_r = _leading_columns(q, for_q, k), r[..., :k, :], for_r[..., :k, :]
        # The columns of a wide matrix past its square part only enter through r = q.T @ a.
        square, for_square, for_rest = r[..., :k], triu(for_r[..., :k]), for_r[..., k:]
        for_q = for_q + a[..., k:] @ for_rest.mT
        inner = mirrored(square @ for_square.mT - for_q.mT @ q, lower=True)
        return [join(-1, solve_triangular(square, (for_q + q @ inner).mT).mT, q @ for_rest)]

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
            return [(u * output_grads[self.compute_uv][..., None, :]) @ vt]
        if a.dtype in complex_dtypes:
            return self.grad(inputs, output_grads)
        (u, s, vt), (for_u, for_s, for_vt) = outputs, _or_zeros(output_grads, outputs)
        v, for_v = vt.mT, for_vt.mT
        if self.full_matrices:
            (u, for_u), (v, for_v) = _leading_columns(u, for_u, k), _leading_columns(v, for_v, k)
        left, right = (m - m.mT for m in (u.mT @ for_u, v.mT @ for_v))
        sums = scalar.switch(on_diagonal(left), 1, s[..., None, :] + s[..., :, None])
        inner = as_diagonal(for_s) + (over_gaps(left + right, s) + (left - right) / sums) / 2

        def outside(basis: TensorVariable, g: TensorVariable) -> TensorVariable:
            """The part that turns the columns out of their span, which a square basis lacks."""
            scale = scalar.switch(size_at(basis, -2) > k, 1 / s, 0)
            return (g - basis @ (basis.mT @ g)) * scale[..., None, :]

        return [(u @ inner + outside(u, for_u)) @ v.mT + u @ outside(v, for_v).mT]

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
    """``u, s, vt``, or without ``compute_uv`` the singular values alone."""
    return SVD(bool(full_matrices), bool(compute_uv))(a)


def svdvals(a: TensorLike) -> TensorVariable:
    """The singular values, in falling order."""
    values = SVD(True, False)(a)
    return values if values.dtype == real_part(values.dtype) else values.real
