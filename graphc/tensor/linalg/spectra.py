"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from typing import Literal

import numpy as np

from graphc.graph import Apply
from graphc.graph.markers import is_disconnected
from graphc.graph.op import Shapes, parametrized
from graphc.scalar.dtypes import real_part
from graphc.tensor.linalg.bases import free_of_phases, over_gaps, unused_columns
from graphc.tensor.linalg.solving import cholesky, solve_triangular
from graphc.tensor.linalg.stacks import (
    MatrixOp,
    Tensors,
    adjoint,
    as_diagonal,
    as_matrices,
    folded,
    mirrored,
)
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable


class Eig(MatrixOp):
    """Eigenvalues and eigenvectors, in the matrix's dtype."""

    def output_types(self, x: TensorVariable) -> list[TensorType]:
        return self.stacked(x, 1, 2)

    def compute(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eig(x)
        if np.iscomplexobj(values) and not np.iscomplexobj(x):
            raise ValueError("the matrix has complex eigenvalues; cast it to a complex dtype")
        return values, vectors

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0][:-1], shapes[0]]


@parametrized
class Eigh(MatrixOp):
    """Eigenvalues and eigenvectors of the symmetric matrix that triangle ``UPLO`` defines."""

    UPLO: Literal["L", "U"] = "L"

    def output_types(self, x: TensorVariable) -> list[TensorType]:
        return self.stacked(x, 1, dtype=real_part(self.result_dtype(x))) + self.stacked(x, 2)

    def compute(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.eigh(x, self.UPLO)

    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        (values, vectors), (for_values, for_vectors) = outputs, output_grads
        terms = [] if is_disconnected(for_values) else [as_diagonal(for_values)]
        if not is_disconnected(for_vectors):
            turns = free_of_phases(adjoint(vectors) @ for_vectors, for_vectors)
            unused = unused_columns(for_vectors, for_values)
            terms.append(over_gaps(turns, values, unused[..., None, :]))
        return [folded(vectors @ sum(terms[1:], terms[0]) @ adjoint(vectors), self.UPLO == "L")]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0][:-1], shapes[0]]


@parametrized
class Eigenvalues(MatrixOp):
    """The first result of ``Eigh``, which a rule puts in its place if the vectors are not read."""

    UPLO: Literal["L", "U"] = "L"

    def output_types(self, x: TensorVariable) -> list[TensorType]:
        return Eigh(self.UPLO).output_types(x)[:1]

    def compute(self, x: np.ndarray) -> np.ndarray:
        if not np.isfinite(x).all():  # LAPACK's two methods do not fail on the same matrices
            return np.linalg.eigh(x, self.UPLO)[0]
        return np.linalg.eigvalsh(x, self.UPLO)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0][:-1]]


def eig(a: TensorLike) -> list[TensorVariable]:
    """Eigenvalues, and eigenvectors as columns. Complex ones need a complex matrix."""
    return Eig()(a)


def eigh(a: TensorLike, UPLO: Literal["L", "U"] = "L") -> list[TensorVariable]:
    """A symmetric matrix's eigenvalues, in rising order, and its eigenvectors as columns."""
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO is 'L' or 'U', got {UPLO!r}")
    return Eigh("L" if UPLO.upper() == "L" else "U")(a)


def eigvalsh(
    a: TensorLike, b: TensorLike | None = None, lower: bool = True, *, UPLO: str | None = None
) -> TensorVariable:
    """The eigenvalues of a symmetric matrix, or of the pencil that it forms with ``b``."""
    lower = lower if UPLO is None else UPLO.upper() == "L"
    if b is None:
        return eigh(a, "L" if lower else "U")[0]
    factor, whole = cholesky(mirrored(as_matrices(b), lower)), mirrored(as_matrices(a), lower)
    half = solve_triangular(factor, whole, lower=True)
    return eigh(solve_triangular(factor, adjoint(half), lower=True))[0]
