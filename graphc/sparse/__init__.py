"""Sparse matrices, in SciPy's CSR and CSC formats. They are computed on the host."""

from graphc.sparse.ops import (
    add,
    csc_from_dense,
    csr_from_dense,
    dense_from_sparse,
    dot,
    hstack,
    mul,
    neg,
    sp_sum,
    structured_dot,
    sub,
    transpose,
    vstack,
)
from graphc.sparse.type import (
    SparseType,
    SparseVariable,
    as_sparse,
    as_sparse_or_tensor_variable,
    as_sparse_variable,
    csc_matrix,
    csr_matrix,
    matrix,
)
