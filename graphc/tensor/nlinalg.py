"""Theano's names for the linear algebra in NumPy, beside the rest of ``linalg``."""

from __future__ import annotations

import functools

from graphc.tensor.indexing.diagonals import diag, diagonal, trace
from graphc.tensor.linalg import (
    block_diag,
    cho_solve,
    cholesky,
    eigh,
    expm,
    inv,
    kron,
    matrix_power,
    norm,
    qr,
    slogdet,
    solve,
    solve_triangular,
    svd,
    tensorinv,
    tensorsolve,
)
from graphc.tensor.linalg.determinants import Det, SLogDet
from graphc.tensor.linalg.least_squares import LeastSquares, MatrixPinv
from graphc.tensor.linalg.orthogonal import QR, SVD
from graphc.tensor.linalg.solving import MatrixInverse
from graphc.tensor.linalg.spectra import Eig, Eigh
from graphc.tensor.products.contraction import dot
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

__all__ = [
    "QR", "SVD", "Det", "Eig", "Eigh", "MatrixInverse", "MatrixPinv", "SLogDet", "alloc_diag",
    "block_diag", "cho_solve", "cholesky", "det", "diag", "eig", "eigh", "expm", "extract_diag",
    "inv", "kron", "lstsq", "matrix_dot", "matrix_inverse", "matrix_power", "norm", "pinv", "qr",
    "slogdet", "solve", "solve_triangular", "svd", "tensorinv", "tensorsolve", "trace",
]  # fmt: skip

matrix_inverse, pinv, det, eig = MatrixInverse(), MatrixPinv(), Det(), Eig()
lstsq, extract_diag, alloc_diag = LeastSquares, diagonal, diag


def matrix_dot(*factors: TensorLike) -> TensorVariable:
    """The product of several matrices, as with ``@``."""
    return functools.reduce(dot, map(as_tensor_variable, factors))
