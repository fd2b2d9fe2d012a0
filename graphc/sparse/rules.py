"""The rules that turn products with a dense operand into ops on tensors, which have kernels."""

from __future__ import annotations

import numpy as np

from graphc.graph import Apply, Constant, Variable
from graphc.graph.variable import applies
from graphc.opt.rule import rule
from graphc.scalar.dtypes import kind_of
from graphc.sparse.ops import (
    SampledDot,
    SparseDot,
    Transpose,
    csc_from_dense,
    csr_from_dense,
    dot,
    dot_of_stored,
    sampling_dot,
    structured_dot,
)
from graphc.sparse.storage import CSM, CSR
from graphc.sparse.stored import AtStored, StoredArrays, stored_arrays
from graphc.sparse.type import as_sparse_variable, is_sparse
from graphc.tensor import constant
from graphc.tensor.products.compressed import compressed_samples


@rule(
    SparseDot,
    examples=[lambda x, y: dot(csr_from_dense(x), y), lambda x, y: dot(y[0], csr_from_dense(x))],
)
def sparse_dot_of_arrays(node: Apply) -> Variable | None:
    """A sparse matrix multiplies a dense value by the arrays that it is stored in."""
    return dot_of_stored(*node.inputs)


@rule(SampledDot, examples=[lambda x, y: sampling_dot(y, y, csc_from_dense(x)).toarray()])
def sampled_dot_of_arrays(node: Apply) -> Variable | None:
    """A product of dense matrices is sampled by the arrays that a sparse one is stored in."""
    places, (a, b) = as_sparse_variable(node.inputs[0]), node.inputs[1:]
    if is_sparse(a) or is_sparse(b) or kind_of(np.dtype(node.out.dtype)) not in "fc":
        return None
    samples = compressed_samples(stored_arrays(places)[1], places.format, a, b)
    return AtStored()(places, samples) if samples.dtype == node.out.dtype else None


@rule(
    StoredArrays,
    examples=[
        lambda x, y: structured_dot(csr_from_dense(x).T, y),
        lambda x, y: structured_dot(CSR(x[0], [2, 0, 1], [0, 2, 3], [2, 3]), y),
    ],
)
def skip_sparse_matrix(node: Apply) -> list[Variable] | None:
    """A sparse transpose or constant pattern is not built if only its data and indices are read."""
    source = node.inputs[0].owner
    if applies(source, Transpose):
        return StoredArrays()(*source.inputs)
    if not applies(source, CSM) or not all(isinstance(x, Constant) for x in source.inputs[1:]):
        return None
    layout = [x.data for x in source.inputs[1:] if isinstance(x, Constant)]
    try:
        matrix = source.op.compute(np.zeros(len(layout[0])), *layout)
    except ValueError:
        return None  # it is raised again, if the node is ever run
    indices, indptr = (constant(x.astype("int32")) for x in (matrix.indices, matrix.indptr))
    width = constant(matrix.shape[matrix.format == "csr"], dtype="int64")
    return [source.inputs[0], indices, indptr, width]
