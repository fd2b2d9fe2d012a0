"""Products, factorizations and solves. ``Blockwise`` gives them their batch axes."""

from __future__ import annotations

import graphc.tensor as T
from graphc.pytensor.translation import Node, translate_as, translates
from graphc.tensor import TensorVariable as Tensor, linalg
from graphc.tensor.flow.branching import ifelse

translate_as(
    {
        "BatchedDot": T.batched_dot,
        "BlockDiagonal": linalg.block_diag,
        "Det": linalg.det,
        "Dot": T.dot,
        "Expm": linalg.expm,
        "MatrixInverse": linalg.inv,
        "SLogDet": linalg.slogdet,
    }
)


@translates("Convolve1d")
def convolve(node: Node, signal: Tensor, kernel: Tensor, is_full: Tensor) -> Tensor:
    return ifelse(is_full, T.convolve(signal, kernel, "full"), T.convolve(signal, kernel, "valid"))


@translates("Cholesky")
def cholesky(node: Node, a: Tensor) -> Tensor:
    return linalg.cholesky(a, node.op.lower, on_error="nan")


@translates("CholeskySolve")
def cho_solve(node: Node, factor: Tensor, b: Tensor) -> Tensor:
    return linalg.cho_solve((factor, node.op.lower), b)


@translates("SolveTriangular")
def solve_triangular(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return linalg.solve_triangular(a, b, lower=node.op.lower, unit_diagonal=node.op.unit_diagonal)


@translates("Solve")
def solve(node: Node, a: Tensor, b: Tensor) -> Tensor | None:
    if node.op.assume_a not in ("gen", "her", "pos", "sym"):
        return None
    return linalg.solve(a, b, assume_a=node.op.assume_a, lower=node.op.lower)


@translates("MatrixPinv")
def pinv(node: Node, a: Tensor) -> Tensor:
    return linalg.pinv(a, hermitian=node.op.hermitian)
