"""Linear algebra that has a cheaper and more accurate form."""

from __future__ import annotations

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Constant
from graphc.opt.rule import rule
from graphc.tensor import BatchedDot, DimShuffle, Dot, TensorVariable, constant, reshape
from graphc.tensor.linalg.bases import Quotient
from graphc.tensor.linalg.solving import MatrixInverse, Solve, inv
from graphc.tensor.linalg.spectra import Eigenvalues, Eigh, eigvalsh
from graphc.tensor.products.compressed import CompressedDot, csr_matrix


def _inverted(x: TensorVariable) -> TensorVariable | None:
    """Return the matrix that ``x`` is the inverse of, unless something else reads that inverse."""
    if x.owner is None or len(x.clients) > 1:
        return None
    op, source = x.owner.op, x.owner.inputs[0]
    if isinstance(op, DimShuffle) and op.new_order == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2):
        matrix = _inverted(source) if source.ndim == x.ndim else None
        return None if matrix is None else matrix.mT
    return source if isinstance(op, MatrixInverse) and source.dtype == x.dtype else None


@rule(
    Dot,
    BatchedDot,
    examples=[
        lambda x, y: inv(x) @ y,
        lambda x, y: y[0] @ inv(x).T,
        lambda x, y: BatchedDot()(inv(x[None]), y[None]),
    ],
)
def inverse_as_solve(node: Apply) -> TensorVariable | None:
    """A product with an inverse that nothing else needs is the solution of a linear system."""
    left, right = node.inputs
    if (matrix := _inverted(left)) is not None:
        return Solve()(matrix, right)
    if (matrix := _inverted(right)) is None:
        return None
    return Solve()(matrix.mT, left) if left.ndim == 1 else Solve()(matrix.mT, left.mT).mT


@rule(
    CompressedDot, examples=[lambda x, y: CompressedDot(True)(x[0], y, [1, 0, 1], [0, 2, 2, 3], 2)]
)
def transpose_pattern(node: Apply[CompressedDot]) -> TensorVariable | None:
    """A constant sparse pattern is stored by the result's rows, each of which is then a task."""
    data, x, *pattern = node.inputs
    known = [part.data for part in pattern if isinstance(part, Constant)]
    if not node.op.transposed or len(known) < len(pattern):
        return None
    try:
        order = csr_matrix(np.arange(len(known[0])), *known).tocsc()
    except ValueError:
        return None  # it is raised again, if the node is ever run
    layout = order.indices, order.indptr, np.int64(order.shape[0])
    return CompressedDot()(reshape(data, [order.nnz])[order.data], x, *map(constant, layout))


@rule(Quotient, stage="lower", examples=[lambda x, y: Quotient()(x / 2, y, y > 1)])
def expand_quotient(node: Apply) -> TensorVariable:
    """The quotients in the gradients of ``eigh`` and ``svd`` become elementwise ops, which fuse."""
    x, y, is_zero = node.inputs
    return x / scalar.switch(is_zero, 1, y)


@rule(Eigh, stage="lower", examples=[lambda x: eigvalsh(x)])
def skip_eigenvectors(node: Apply[Eigh]) -> list[TensorVariable | None] | None:
    """Eigenvectors that nothing reads are not found."""
    return None if node.outputs[1].clients else [Eigenvalues(node.op.UPLO)(*node.inputs), None]
