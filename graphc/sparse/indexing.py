"""Parts of sparse matrices, and matrices made from their parts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc import tensor
from graphc.graph import Apply, Variable, disconnected
from graphc.graph.op import parametrized
from graphc.sparse.ops import SparseOp, like, true_dot
from graphc.sparse.storage import SparseGather, SparseScatter, as_integers, as_vector
from graphc.sparse.type import (
    Compressed,
    SparseLike,
    SparseType,
    SparseVariable,
    as_sparse_variable,
)
from graphc.tensor import TensorVariable
from graphc.tensor.variable import TensorLike


@parametrized
class SparseTake(SparseOp):
    """The rows, or on ``axis`` 1 the columns, that a vector lists."""

    axis: int

    def output_type(self, dtype: str, x: SparseVariable, places: Variable) -> SparseType:
        return x.type

    def compute(self, x: Compressed, places: np.ndarray) -> Compressed:
        return x[:, places] if self.axis else x[places]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def grad(self, inputs: Sequence[Variable], output_grads: Sequence[Variable]) -> list[Variable]:
        x, places = as_sparse_variable(inputs[0]), tensor.as_tensor_variable(inputs[1])
        g, count = as_sparse_variable(output_grads[0]), places.shape[0]
        ones, shape = tensor.ones([count], g.dtype), [count, x.shape[self.axis]]
        selection = SparseScatter("csr")(ones, tensor.arange(count), places, shape)
        spread = true_dot(g, selection) if self.axis else true_dot(selection.T, g)
        return [like(spread, x), disconnected()]


def getitem(x: SparseVariable, key: object) -> SparseVariable | TensorVariable:
    """Slices, or a slice and a vector, give a matrix; two integers or two vectors give elements."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if len(entries) > 2:
        raise IndexError("too many indices for a sparse matrix")
    entries += [slice(None)] * (2 - len(entries))
    picks = [tensor.as_tensor_variable(e) for e in entries if not isinstance(e, slice)]
    if len(picks) == 2:
        found = SparseGather()(x, *(as_integers(p if p.ndim else p[None]) for p in picks))
        return found if any(p.ndim for p in picks) else found[0]
    if picks and not picks[0].ndim:
        raise NotImplementedError("there are no sparse vectors; write x[k : k + 1] for a row")
    for axis, entry in enumerate(entries):
        if not isinstance(entry, slice):
            x = SparseTake(axis)(x, as_integers(picks[0]))
        elif any(part is not None for part in (entry.start, entry.stop, entry.step)):
            x = SparseTake(axis)(x, tensor.arange(x.shape[axis])[entry])
    return x


def diag(x: SparseLike) -> TensorVariable:
    """The diagonal of a square matrix, as a dense vector."""
    matrix = as_sparse_variable(x)
    rows, columns = matrix.shape[0], matrix.shape[1]
    check = tensor.Assert("diag takes a square matrix", "ValueError")
    places = tensor.arange(check(rows, tensor.eq(rows, columns)))
    return SparseGather()(matrix, places, places)


def square_diagonal(diag: TensorLike) -> SparseVariable:
    """The CSC matrix that has a vector as its diagonal."""
    values = as_vector(diag)
    places = tensor.arange(size := values.shape[0])
    return SparseScatter("csc")(values, places, places, [size, size])


def construct_sparse_from_list(
    x: TensorLike, values: TensorLike, ilist: TensorLike
) -> SparseVariable:
    """A CSC matrix shaped like ``x``, with each row of ``values`` added at its row in ``ilist``."""
    shape, rows = tensor.shape(x), tensor.as_tensor_variable(values)
    places = tensor.broadcast_arrays(rows, as_integers(ilist)[:, None], tensor.arange(shape[1]))
    return SparseScatter("csc")(*[part.flatten() for part in places], shape)
