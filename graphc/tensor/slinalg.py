"""Linear algebra from SciPy, on the host."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.op import Shapes, parametrized
from graphc.tensor.creation.filled import zeros_like
from graphc.tensor.creation.ranges import identity_like, tril, triu
from graphc.tensor.nlinalg import MatrixOp, eigh, matrix_dot
from graphc.tensor.products.contraction import dot, outer
from graphc.tensor.shaping.assembly import concatenate
from graphc.tensor.shaping.shapes import reshape, size_at, sizes_of
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.variable import as_tensor_variable

__all__ = [
    "Cholesky",
    "Expm",
    "Solve",
    "cholesky",
    "eigvalsh",
    "expm",
    "kron",
    "solve",
    "solve_lower_triangular",
    "solve_symmetric",
    "solve_upper_triangular",
]


def _scipy() -> Any:
    return importlib.import_module("scipy.linalg")


@parametrized
class Cholesky(MatrixOp):
    """The triangular factor of a positive definite matrix; ``on_error`` is "raise" or "nan"."""

    lower: bool = True
    on_error: str = "raise"

    def compute(self, x: Any) -> Any:
        try:
            return _scipy().cholesky(x, lower=self.lower)
        except (np.linalg.LinAlgError, ValueError):
            if self.on_error != "nan" or x.shape[0] != x.shape[1]:
                raise
            return np.full(x.shape, np.nan)

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        # Murray, "Differentiation of the Cholesky decomposition" (2016).
        factor, g = (x if self.lower else x.T for x in (outputs[0], output_grads[0]))
        identity, failed = identity_like(factor), scalar.isnan(factor).any()
        factor = scalar.switch(failed, identity, factor)
        inner = tril(dot(factor.T, g)) / (1 + identity)
        s = solve_upper_triangular(factor.T, solve_upper_triangular(factor.T, inner.T).T)
        total = tril(s + s.T) / (1 + identity)
        return [
            scalar.switch(failed, scalar.op.like(total, np.nan), total if self.lower else total.T)
        ]


@parametrized
class Solve(MatrixOp):
    """The ``x`` for which ``dot(A, x) == b``. Only a triangular ``A_structure`` changes the method."""

    A_structure: str = "general"
    lower: bool = False
    overwrite_A: bool = False
    overwrite_b: bool = False

    def output_types(self, a: Any, b: Any) -> list[Any]:
        if b.ndim not in (1, 2):
            raise TypeError(f"the right-hand side must be a vector or a matrix, got {b.type}")
        return [b.type.clone(super().output_types(a, b)[0].dtype)]

    def compute(self, a: Any, b: Any) -> Any:
        if not self.A_structure.endswith("triangular"):
            return np.linalg.solve(a, b)
        lower = self.A_structure == "lower_triangular"
        return _scipy().solve_triangular(a, b, lower=lower, check_finite=False)

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        (a, _), (x,), (g,) = inputs, outputs, output_grads
        transposed, part = {
            "lower_triangular": (solve_upper_triangular, tril),
            "upper_triangular": (solve_lower_triangular, triu),
        }.get(self.A_structure, (self, as_tensor_variable))
        for_b = transposed(a.T, g)
        return [part(-(outer(for_b, x) if x.ndim == 1 else dot(for_b, x.T))), for_b]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[1]]


class Expm(MatrixOp):
    """The matrix exponential."""

    def compute(self, x: Any) -> Any:
        return _scipy().expm(x)

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        # The derivative is a corner of the exponential of a block triangular matrix.
        x, n = inputs[0].T, size_at(inputs[0], 0)
        rows = [concatenate([x, output_grads[0]], 1), concatenate([zeros_like(x), x], 1)]
        return [self(concatenate(rows))[:n, n:]]


cholesky, expm = Cholesky(), Expm()
solve, solve_symmetric = Solve(), Solve("symmetric")
solve_lower_triangular = Solve("lower_triangular", lower=True)
solve_upper_triangular = Solve("upper_triangular")


def eigvalsh(a: Any, b: Any = None, lower: bool = True) -> Any:
    """The eigenvalues of a symmetric matrix, or of the pencil that it forms with ``b``."""
    a = as_tensor_variable(a)
    a = a if lower else a.T
    if b is None:
        return eigh(a)[0]
    factor = cholesky(b if lower else as_tensor_variable(b).T)
    whitener = solve_lower_triangular(factor, identity_like(factor))
    return eigh(matrix_dot(whitener, tril(a) + tril(a, -1).T, whitener.T))[0]


def kron(a: Any, b: Any) -> Any:
    """The Kronecker product."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    a, b = pad_left(a, b.ndim), pad_left(b, a.ndim)
    left = a.dimshuffle([entry for axis in range(a.ndim) for entry in (axis, "x")])
    right = b.dimshuffle([entry for axis in range(a.ndim) for entry in ("x", axis)])
    return reshape(left * right, [m * n for m, n in zip(sizes_of(a), sizes_of(b))])
