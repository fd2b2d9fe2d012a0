"""Linear algebra from NumPy, on the host."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.markers import is_disconnected
from graphc.graph.op import Shapes, parametrized
from graphc.scalar.dtypes import real_part, to_float
from graphc.tensor.creation.ranges import identity_like, tril, triu
from graphc.tensor.host import HostOp, plain
from graphc.tensor.indexing.diagonals import diag, diagonal, trace
from graphc.tensor.products.contraction import dot
from graphc.tensor.shaping.shapes import product_of, reshape, sizes_of
from graphc.tensor.variable import as_tensor_variable

__all__ = [
    "alloc_diag", "det", "diag", "eig", "eigh", "extract_diag", "lstsq", "matrix_dot",
    "matrix_inverse", "matrix_power", "norm", "pinv", "qr", "svd", "tensorinv", "tensorsolve",
    "trace",
]  # fmt: skip


class MatrixOp(HostOp):
    """An op whose first input is a matrix. By default its output is one of the same type."""

    def ranks(self, *inputs: Any) -> Sequence[int] | None:
        """Return the rank of each output, if there is not just one like the input."""
        return None

    def output_types(self, *inputs: Any) -> list[Any]:
        if inputs[0].ndim != 2:
            raise TypeError(f"{self} takes a matrix, got {inputs[0].type}")
        dtype, ranks = to_float(*(x.dtype for x in inputs)), self.ranks(*inputs)
        return [plain(dtype, n) for n in ranks] if ranks else [inputs[0].type.clone(dtype)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        if self.ranks(*node.inputs):
            raise NotImplementedError
        return [shapes[0]]


def matrix_dot(*factors: Any) -> Any:
    """The product of several matrices, from left to right."""
    return functools.reduce(dot, factors)


class MatrixInverse(MatrixOp):
    def compute(self, x: Any) -> Any:
        return np.linalg.inv(x)

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        return [-matrix_dot(outputs[0].T, output_grads[0], outputs[0].T)]


class MatrixPinv(MatrixOp):
    def ranks(self, x: Any) -> Sequence[int]:
        return [2]

    def compute(self, x: Any) -> Any:
        return np.linalg.pinv(x)

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        (x,), (z,), (g,) = inputs, outputs, output_grads
        left, right = matrix_dot(g.T, z, z.T), matrix_dot(z.T, z, g.T)
        outside = left - matrix_dot(x, z, left) + right - matrix_dot(right, z, x)
        return [outside - matrix_dot(z.T, g, z.T)]


class Det(MatrixOp):
    def ranks(self, x: Any) -> Sequence[int]:
        return [0]

    def compute(self, x: Any) -> Any:
        return np.linalg.det(x)

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        return [output_grads[0] * outputs[0] * matrix_inverse(inputs[0]).T]


class Eig(MatrixOp):
    """Eigenvalues and eigenvectors, in the matrix's dtype."""

    def ranks(self, x: Any) -> Sequence[int]:
        return [1, 2]

    def compute(self, x: Any) -> Any:
        values, vectors = np.linalg.eig(x)
        if np.iscomplexobj(values) and not np.iscomplexobj(x):
            raise ValueError("the matrix has complex eigenvalues; cast it to a complex dtype")
        return values, vectors


@parametrized
class Eigh(MatrixOp):
    """Eigenvalues and eigenvectors of the symmetric matrix that triangle ``UPLO`` defines."""

    UPLO: Any = "L"

    def output_types(self, x: Any) -> list[Any]:
        (kind,) = super().output_types(x)
        return [plain(real_part(kind.dtype), 1), plain(kind.dtype, 2)]

    def compute(self, x: Any) -> Any:
        return np.linalg.eigh(x, self.UPLO)

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        (values, vectors), (for_values, for_vectors) = outputs, output_grads
        inner = 0 if is_disconnected(for_values) else diag(for_values)
        if not is_disconnected(for_vectors):
            gaps = values[None, :] - values[:, None]
            inner += scalar.switch(identity_like(gaps), 0, dot(vectors.T, for_vectors) / gaps)
        g = matrix_dot(vectors, inner, vectors.T)
        return [tril(g) + triu(g, 1).T if self.UPLO == "L" else triu(g) + tril(g, -1).T]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0][:1], shapes[0]]


@parametrized
class QR(MatrixOp):
    mode: Any = "reduced"

    def ranks(self, x: Any) -> Sequence[int]:
        return {"r": [2], "raw": [2, 1]}.get(self.mode, [2, 2])

    def compute(self, x: Any) -> Any:
        return np.linalg.qr(x, self.mode)


@parametrized
class SVD(MatrixOp):
    full_matrices: bool = True
    compute_uv: bool = True

    def ranks(self, x: Any) -> Sequence[int]:
        return [2, 1, 2] if self.compute_uv else [1]

    def compute(self, x: Any) -> Any:
        return np.linalg.svd(x, self.full_matrices) if self.compute_uv else np.linalg.svdvals(x)

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        if self.compute_uv and not all(map(is_disconnected, output_grads[::2])):
            return super().grad(inputs, output_grads)
        u, _, v = svd(inputs[0], full_matrices=False)
        return [dot(u * output_grads[self.compute_uv], v)]


class LeastSquares(HostOp):
    """NumPy's ``lstsq``: the solution, residuals, rank and singular values."""

    def output_types(self, x: Any, y: Any, rcond: Any) -> list[Any]:
        return [
            plain("float64", y.ndim),
            plain("float64", 1),
            plain("int64", 0),
            plain("float64", 1),
        ]

    def compute(self, x: Any, y: Any, rcond: Any) -> Any:
        return np.linalg.lstsq(x, y, float(rcond))


matrix_inverse, pinv, det, eig = MatrixInverse(), MatrixPinv(), Det(), Eig()
lstsq, extract_diag, alloc_diag = LeastSquares, diagonal, diag


def eigh(a: Any, UPLO: str = "L") -> Any:
    """A symmetric matrix's eigenvalues, in rising order, and its eigenvectors as columns."""
    return Eigh(UPLO)(a)


def qr(a: Any, mode: str = "reduced") -> Any:
    """The QR factorization, in one of NumPy's modes."""
    return QR(mode)(a)


def svd(a: Any, full_matrices: Any = 1, compute_uv: Any = 1) -> Any:
    """``u, s, vt``, or without ``compute_uv`` the singular values alone."""
    return SVD(bool(full_matrices), bool(compute_uv))(a)


def matrix_power(M: Any, n: int) -> Any:
    """A square matrix to a whole power, by repeated squaring."""
    M = as_tensor_variable(M)
    if n < 0:
        return matrix_power(matrix_inverse(M), -n)
    if n < 2:
        return M if n else identity_like(M)
    even = matrix_power(dot(M, M), n // 2)
    return dot(even, M) if n % 2 else even


def norm(x: Any, ord: Any) -> Any:
    """The norm of a vector or a matrix, with NumPy's meanings of ``ord``."""
    x, ord = as_tensor_variable(x), {"inf": math.inf, "-inf": -math.inf}.get(ord, ord)
    if x.ndim not in (1, 2):
        raise ValueError(f"norm takes a vector or a matrix, got {x.type}")
    if ord is None or (ord == "fro" and x.ndim == 2):
        return scalar.sqrt(scalar.sqr(abs(x)).sum())
    if x.ndim == 1:
        return abs(x).sum() if ord == 1 else x.norm(ord)
    if ord == "nuc":
        return svd(x, compute_uv=False).sum()
    if isinstance(ord, str) or abs(ord) not in (1, 2, math.inf):
        raise ValueError(f"{ord!r} is not the order of a matrix norm")
    sizes = svd(x, compute_uv=False) if abs(ord) == 2 else abs(x).sum(0 if abs(ord) == 1 else 1)
    return sizes.max() if ord > 0 else sizes.min()


def tensorinv(a: Any, ind: int = 2) -> Any:
    """The inverse of ``a`` under ``tensordot(..., ind)``."""
    sizes = sizes_of(as_tensor_variable(a))
    square = reshape(a, [product_of(sizes[:ind]), product_of(sizes[ind:])])
    return reshape(matrix_inverse(square), sizes[ind:] + sizes[:ind])


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Any:
    """Solve ``tensordot(a, x, x.ndim) == b``, after moving ``axes`` of ``a`` to the end."""
    from graphc.tensor.slinalg import solve

    a, b = as_tensor_variable(a), as_tensor_variable(b)
    a = a.transpose([*(k for k in range(a.ndim) if k not in (axes or ())), *(axes or ())])
    sizes = sizes_of(a)[b.ndim :]
    return reshape(solve(reshape(a, [-1, product_of(sizes)]), b.flatten()), sizes)
