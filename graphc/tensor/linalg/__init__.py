"""Linear algebra on the last two axes. The axes before them are a batch, and broadcast."""

from graphc.tensor.linalg.blocks import block_diag, kron
from graphc.tensor.linalg.determinants import det, slogdet
from graphc.tensor.linalg.least_squares import lstsq, matrix_rank, pinv
from graphc.tensor.linalg.norms import cond, matrix_norm, norm, vector_norm
from graphc.tensor.linalg.orthogonal import qr, svd, svdvals
from graphc.tensor.linalg.powers import expm, matrix_power
from graphc.tensor.linalg.solving import (
    cho_solve,
    cholesky,
    inv,
    solve,
    solve_triangular,
    tensorinv,
    tensorsolve,
)
from graphc.tensor.linalg.spectra import eig, eigh, eigvalsh
from graphc.tensor.linalg.stacks import diagonal, matrix_transpose, multi_dot, trace
from graphc.tensor.products.contraction import matmul, outer, tensordot
from graphc.tensor.products.vectors import cross, vecdot
