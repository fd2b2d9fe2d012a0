"""Pseudo-inverses, ranks and least squares."""

from __future__ import annotations

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.op import Shapes, parametrized
from graphc.scalar.dtypes import float_limits
from graphc.tensor.elemwise import cast
from graphc.tensor.host import HostOp, plain
from graphc.tensor.linalg.orthogonal import svdvals
from graphc.tensor.linalg.stacks import (
    MatrixOp,
    Tensors,
    adjoint,
    as_matrices,
    mirrored,
    on_diagonal,
)
from graphc.tensor.reductions.norms import squared_size
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable


@parametrized
class MatrixPinv(MatrixOp):
    """Singular values up to ``rcond`` times the largest count as zero; ``None`` is their noise."""

    rcond: float | None = 1e-15

    def output_types(self, x: TensorVariable) -> list[TensorType]:
        return self.stacked(x, 2)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(x, rtol=self.rcond)  # type: ignore[arg-type]

    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        (x,), (z,), (g,) = inputs, outputs, output_grads
        gh, zh = adjoint(g), adjoint(z)
        left, right = gh @ (z @ zh), zh @ (z @ gh)
        outside = left - x @ (z @ left) + right - right @ (z @ x)
        return [outside - zh @ (g @ zh)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        *lead, m, n = shapes[0]
        return [(*lead, n, m)]


class LeastSquares(HostOp):
    """NumPy's ``lstsq``: the solution, residuals, rank and singular values."""

    def output_types(
        self, x: TensorVariable, y: TensorVariable, rcond: TensorVariable
    ) -> list[TensorType]:
        vector = plain("float64", 1)
        return [plain("float64", y.ndim), vector, plain("int64", 0), vector]

    def compute(self, x: np.ndarray, y: np.ndarray, rcond: np.ndarray) -> tuple[object, ...]:
        return np.linalg.lstsq(x, y, float(rcond))


def pinv(a: TensorLike, rcond: float | None = 1e-15, hermitian: bool = False) -> TensorVariable:
    """The pseudo-inverse. Singular values up to ``rcond`` times the largest count as zero.

    With ``hermitian``, only the lower triangle is read, and of the diagonal the real part.
    """
    matrix = as_matrices(a)
    if hermitian:
        matrix = scalar.switch(on_diagonal(matrix), matrix.real, mirrored(matrix, lower=True))
    return MatrixPinv(rcond)(matrix)


def matrix_rank(
    a: TensorLike, tol: TensorLike | None = None, *, rtol: float | None = None
) -> TensorVariable:
    """How many singular values exceed ``tol``, or ``rtol`` times the largest, or their noise."""
    matrix = as_matrices(a)
    values = svdvals(matrix)
    if tol is not None:
        return (values > as_tensor_variable(tol)[..., None]).sum(-1)
    longest = cast(scalar.maximum(size_at(matrix, -2), size_at(matrix, -1)), values.dtype)
    fraction = float_limits(values.dtype).eps * longest if rtol is None else rtol
    return (values > fraction * values.max(-1, keepdims=True)).sum(-1)


def lstsq(a: TensorLike, b: TensorLike, rcond: float | None = None) -> tuple[TensorVariable, ...]:
    """The shortest ``x`` that minimises ``b - a @ x``, the residuals, the rank, the singular values.

    As in NumPy, one matrix has no residuals unless it is tall and of full rank. A stack always has.
    """
    matrix, sides = as_matrices(a), as_tensor_variable(b)
    matrix = cast(matrix, scalar.dtypes.to_float(matrix.dtype, sides.dtype))
    if rcond is not None and rcond < 0:
        rcond = float(float_limits(matrix.dtype).eps)
    columns = sides[:, None] if sides.ndim == 1 else sides
    x, rank = MatrixPinv(rcond)(matrix) @ columns, matrix_rank(matrix, rtol=rcond)
    residuals = squared_size(columns - matrix @ x).sum(-2)
    if x.ndim == 2:
        m, n = size_at(matrix, 0), size_at(matrix, 1)
        residuals = residuals[: size_at(residuals, 0) * (scalar.eq(rank, n) & (m > n))]
    return x[..., 0] if sides.ndim == 1 else x, residuals, rank, svdvals(matrix)
