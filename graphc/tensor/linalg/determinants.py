"""Determinants, whose first two derivatives also hold at a singular matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphc import scalar
from graphc.graph import Apply
from graphc.graph.markers import is_disconnected
from graphc.graph.op import Shapes
from graphc.scalar.dtypes import real_part
from graphc.scalar.holomorphic import conjugated, holomorphic, is_complex
from graphc.scalar.op import like
from graphc.tensor.creation.filled import zeros_like
from graphc.tensor.creation.ranges import eye
from graphc.tensor.linalg.solving import inv
from graphc.tensor.linalg.stacks import MatrixMap, MatrixOp, Tensors, adjoint, trace
from graphc.tensor.shaping.shapes import size_at
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


class Det(MatrixOp):
    def output_types(self, x: TensorVariable) -> list[TensorType]:
        return self.stacked(x, 0)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.linalg.det(x)

    @holomorphic
    def grad(self, inputs: Tensors, output_grads: Tensors) -> list[TensorVariable]:
        return [output_grads[0][..., None, None] * Cofactors()(inputs[0])]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0][:-2]]


class SLogDet(MatrixOp):
    """The determinant's sign, and the logarithm of its magnitude."""

    def output_types(self, x: TensorVariable) -> list[TensorType]:
        return self.stacked(x, 0) + self.stacked(x, 0, dtype=real_part(self.result_dtype(x)))

    def compute(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.slogdet(x)

    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        (x,), (sign, _), (for_sign, for_size) = inputs, outputs, output_grads
        terms = [] if is_disconnected(for_size) else [for_size]
        if is_complex(x) and not is_disconnected(for_sign):
            # The sign turns with the imaginary part of the determinant's logarithm.
            terms.append(scalar.complex(0, (for_sign * conjugated(sign)).imag))
        if not terms:
            return [zeros_like(x)]
        return [sum(terms[1:], terms[0])[..., None, None] * adjoint(inv(x))]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0][:-2]] * 2


class LogOfDet(SLogDet):
    """The stable form of ``log(det(x))``. Like that formula, its gradient does not raise at a
    singular matrix: there it is nan, or zero if the cost does not use the result.
    """

    def L_op(
        self, inputs: Tensors, outputs: Tensors, output_grads: Tensors
    ) -> list[TensorVariable]:
        (x,), (sign, _), (_, g) = inputs, outputs, output_grads
        if is_disconnected(g):
            return [zeros_like(x)]
        is_singular, identity = scalar.eq(sign, 0), eye(size_at(x, -1), dtype=x.dtype)
        inverse = inv(scalar.switch(is_singular[..., None, None], identity, x))
        scale = scalar.switch(is_singular & scalar.neq(g, 0), like(g, np.nan), g)
        return [scale[..., None, None] * inverse.mT]


def _products_of_the_others(values: np.ndarray) -> np.ndarray:
    before, after = np.ones_like(values), np.ones_like(values)
    before[..., 1:] = values[..., :-1].cumprod(-1)
    after[..., :-1] = values[..., :0:-1].cumprod(-1)[..., ::-1]
    return before * after


def _by_singular_values(x: np.ndarray, *direction: np.ndarray) -> np.ndarray:
    """The cofactors of a product are the product of the cofactors, and a diagonal's are plain."""
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, x, 0))
    u, vh, phase = u.conj(), vh.conj(), np.linalg.det(u @ vh)[..., None, None]
    identity = np.eye(x.shape[-1], dtype=bool)
    if direction:
        turned = u.mT @ direction[0] @ vh.mT
        pairs = np.where(
            identity, 0, _products_of_the_others(np.where(identity, 1, s[..., None, :]))
        )
        inner = identity * (pairs @ turned.diagonal(0, -2, -1)[..., None]) - pairs * turned.mT
    else:
        inner = identity * _products_of_the_others(s)[..., None]
    return np.where(is_finite, phase * (u @ inner @ vh), np.nan)


class Cofactors(MatrixMap):
    """The gradient of the determinant. With a second input, its derivative in that direction."""

    def compute(self, x: np.ndarray, *direction: np.ndarray) -> np.ndarray:
        sizes = np.linalg.det(x)[..., None, None]
        if not direction and (abs(sizes) > np.finfo(x.dtype).tiny).all():
            cofactors = sizes * np.linalg.inv(x).mT
            if np.isfinite(cofactors).all():
                return cofactors
        return _by_singular_values(x, *direction)

    @holomorphic
    def grad(self, inputs: Tensors, output_grads: Tensors) -> list[TensorVariable]:
        (x, *direction), (g,) = inputs, output_grads
        if not direction:
            return [self(x, g)]
        inverse = inv(x)
        p, q = inverse @ direction[0], inverse @ g
        a, b, both = (trace(m)[..., None, None] for m in (p, q, p @ q))
        third = (a * b - both) * inverse + (p @ q + q @ p - b * p - a * q) @ inverse
        return [det(x)[..., None, None] * third.mT, self(x, g)]

    def batched(self, batch: Batch) -> Tensors | None:
        return [self(*batch.spread())]


def det(a: TensorLike) -> TensorVariable:
    """The determinant."""
    return Det()(a)


def slogdet(a: TensorLike) -> tuple[TensorVariable, TensorVariable]:
    """The determinant's sign, and the logarithm of its magnitude, which does not overflow."""
    return tuple(SLogDet()(a))
