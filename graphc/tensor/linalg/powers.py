"""Powers and the exponential of a matrix."""

from __future__ import annotations

import importlib

import numpy as np

from graphc.scalar.holomorphic import holomorphic
from graphc.tensor.creation.filled import fill, zeros_like
from graphc.tensor.linalg.solving import inv
from graphc.tensor.linalg.stacks import MatrixMap, Tensors, as_matrices, identity_for
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.variable import TensorLike, TensorVariable


class Expm(MatrixMap):
    """The matrix exponential."""

    def compute(self, x: np.ndarray) -> np.ndarray:
        return importlib.import_module("scipy.linalg").expm(x) if x.size else x.copy()

    @holomorphic
    def grad(self, inputs: Tensors, output_grads: Tensors) -> list[TensorVariable]:
        # The derivative is a corner of the exponential of a block triangular matrix.
        x, n = inputs[0].mT, size_at(inputs[0], -1)
        rows = join(-1, x, output_grads[0]), join(-1, zeros_like(x), x)
        return [self(join(-2, *rows))[..., :n, n:]]


def expm(a: TensorLike) -> TensorVariable:
    """The matrix exponential."""
    return Expm()(a)


def matrix_power(M: TensorLike, n: int) -> TensorVariable:
    """A square matrix to a whole power, by repeated squaring."""
    matrix = as_matrices(M)
    if n < 0:
        return matrix_power(inv(matrix), -n)
    if n < 2:
        return matrix if n else fill(matrix, identity_for(matrix))
    even = matrix_power(matrix @ matrix, n // 2)
    return even @ matrix if n % 2 else even
