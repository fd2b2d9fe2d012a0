"""The functions of ``numpy.linalg`` whose namesakes differ in their options or results."""

from __future__ import annotations

from typing import Literal, NamedTuple

from graphc.tensor import linalg
from graphc.tensor.dispatch import adapters
from graphc.tensor.dtypes import as_inexact
from graphc.tensor.linalg.norms import Axes, Order
from graphc.tensor.variable import TensorVariable as Tensor

__all__ = [
    "eig", "eigh", "eigvals", "matrix_norm", "norm", "pinv", "qr", "slogdet", "svd", "trace",
    "vector_norm",
]  # fmt: skip


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def eig(a: Tensor) -> EigResult:
    return EigResult(*linalg.eig(a))


def eigvals(a: Tensor) -> Tensor:
    return eig(a).eigenvalues


def eigh(a: Tensor, UPLO: Literal["L", "U"] = "L") -> EigResult:
    return EigResult(*linalg.eigh(a, UPLO))


def slogdet(a: Tensor) -> SlogdetResult:
    return SlogdetResult(*linalg.slogdet(a))


def qr(a: Tensor, mode: str = "reduced") -> Tensor | tuple[Tensor, ...]:
    if mode in ("full", "economic"):
        raise TypeError(f"NumPy's mode {mode!r} is not SciPy's; give 'reduced' or 'complete'")
    factors = linalg.qr(a, mode)
    if not isinstance(factors, list):
        return factors
    return tuple(factors) if mode == "raw" else QRResult(*factors)


def svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Tensor:
    if not compute_uv:
        return linalg.svdvals(a)
    return SVDResult(*linalg.svd(a, full_matrices))


def pinv(
    a: Tensor, rcond: float | None = None, hermitian: bool = False, rtol: float | None = 1e-15
) -> Tensor:
    cutoff = rtol if rcond is None else rcond
    return linalg.pinv(a, cutoff, hermitian)


def trace(x: Tensor, offset: int = 0, dtype: adapters.Dtype = None) -> Tensor:
    return adapters.trace(x, offset, -2, -1, dtype)


# NumPy takes the norms of integers in floats, where their powers do not wrap.


def norm(x: Tensor, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return linalg.norm(as_inexact(x), ord, axis, keepdims)


def vector_norm(x: Tensor, axis: Axes = None, keepdims: bool = False, ord: Order = 2) -> Tensor:
    return linalg.vector_norm(as_inexact(x), axis, keepdims, ord)


def matrix_norm(x: Tensor, keepdims: bool = False, ord: Order = "fro") -> Tensor:
    return linalg.matrix_norm(as_inexact(x), keepdims, ord)
