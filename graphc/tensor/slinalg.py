"""Theano's names for the linear algebra in SciPy, beside the rest of ``linalg``."""

from graphc.tensor.linalg import (
    block_diag,
    cho_solve,
    det,
    eigh,
    eigvalsh,
    inv,
    kron,
    lstsq,
    norm,
    qr,
    slogdet,
    solve_triangular,
    svd,
)
from graphc.tensor.linalg.powers import Expm
from graphc.tensor.linalg.solving import Cholesky, Solve

__all__ = [
    "Cholesky", "Expm", "Solve", "block_diag", "cho_solve", "cholesky", "det", "eigh", "eigvalsh",
    "expm", "inv", "kron", "lstsq", "norm", "qr", "slogdet", "solve", "solve_lower_triangular",
    "solve_symmetric", "solve_triangular", "solve_upper_triangular", "svd",
]  # fmt: skip

cholesky, expm = Cholesky(), Expm()
solve, solve_symmetric = Solve(), Solve("symmetric")
solve_lower_triangular = Solve("lower_triangular", lower=True)
solve_upper_triangular = Solve("upper_triangular")
