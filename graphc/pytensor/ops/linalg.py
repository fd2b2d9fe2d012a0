"""Products, factorizations and solves. ``Blockwise`` gives them their batch axes."""

from __future__ import annotations

import contextvars

import numpy as np

import graphc.tensor as T
from graphc.graph import Variable
from graphc.pytensor.foreign import performed
from graphc.pytensor.translation import Node, translate_as, translates
from graphc.tensor import TensorVariable as Tensor, linalg
from graphc.tensor.flow.branching import ifelse
from graphc.tensor.linalg.stacks import as_diagonal, mirrored, on_diagonal

may_be_singular = contextvars.ContextVar("may_be_singular", default=False)
"""While this is set, each system is tested first: a singular one gives nan, and does not raise."""

translate_as(
    {
        "BatchedDiag": as_diagonal,
        "BatchedDot": T.batched_dot,
        "ComplexDet": linalg.det,
        "Det": linalg.det,
        "Dot": T.dot,
        "LogDet": lambda a: linalg.slogdet(a)[1],
        "MatrixInverse": linalg.inv,
        "SLogDet": linalg.slogdet,
    }
)
translate_as({"BlockDiagonal": linalg.block_diag}, props="n_inputs")
translate_as({"Expm": linalg.expm}, props="overwrite_a")


def _hermitian(a: Tensor, lower: bool) -> Tensor:
    """LAPACK reads one triangle, and of the diagonal only the real part."""
    whole = mirrored(a, lower)
    return T.switch(on_diagonal(a), a.real, whole) if a.dtype in T.complex_dtypes else whole


@translates("Convolve1d")
def convolve(node: Node, signal: Tensor, kernel: Tensor, is_full: Tensor) -> Tensor:
    return ifelse(is_full, T.convolve(signal, kernel, "full"), T.convolve(signal, kernel, "valid"))


@translates("Cholesky", props="lower overwrite_a")
def cholesky(node: Node, a: Tensor) -> Tensor:
    return linalg.cholesky(a, node.op.lower, on_error="nan")


def _triangle(a: Tensor) -> Tensor:
    return T.switch(linalg.diagonal(a).all(), a, np.nan) if may_be_singular.get() else a


@translates("CholeskySolve", props="lower b_ndim overwrite_b")
def cho_solve(node: Node, factor: Tensor, b: Tensor) -> Tensor:
    return linalg.cho_solve((_triangle(factor), node.op.lower), b)


@translates("SolveTriangular", props="lower unit_diagonal b_ndim overwrite_b")
def solve_triangular(node: Node, a: Tensor, b: Tensor) -> Tensor:
    is_unit = node.op.unit_diagonal
    return linalg.solve_triangular(a if is_unit else _triangle(a), b, 0, node.op.lower, is_unit)


@translates("Solve", props="assume_a lower b_ndim overwrite_a overwrite_b")
def solve(node: Node, a: Tensor, b: Tensor) -> Tensor | list[Variable]:
    structure, lower = node.op.assume_a, node.op.lower
    if structure == "pos":
        return linalg.cho_solve((linalg.cholesky(a, lower, on_error="nan"), lower), b)
    if structure not in ("gen", "her", "sym"):
        return performed(node, a, b, is_expected=True)
    if structure != "gen":
        a = _hermitian(a, lower) if structure == "her" else mirrored(a, lower, hermitian=False)
    return linalg.solve(
        T.switch(linalg.slogdet(a)[0], a, np.nan) if may_be_singular.get() else a, b
    )


@translates("TensorInv", props="ind")
def tensorinv(node: Node, a: Tensor) -> Tensor:
    return linalg.tensorinv(a, node.op.ind)


@translates("TensorSolve", props="axes")
def tensorsolve(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return linalg.tensorsolve(a, b, node.op.axes)


@translates("MatrixPinv", props="hermitian")
def pinv(node: Node, a: Tensor) -> Tensor:
    return linalg.pinv(_hermitian(a, lower=True) if node.op.hermitian else a)
