"""Running sums and products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes
from graphc.scalar import Primitive
from graphc.scalar.fused import identity_of
from graphc.scalar.holomorphic import holomorphic
from graphc.tensor.creation.filled import alloc, ones_like, zeros
from graphc.tensor.elemwise import cast
from graphc.tensor.reductions.reduction import total_dtype
from graphc.tensor.shaping.axes import along, moveaxis
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import reshape_like, sizes_of
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


class Cumulative(Op):
    """The running fold of ``x`` along ``axis`` with ``scalar_op`` (add or mul), in its dtype."""

    __props__ = ("scalar_op", "axis")

    def __init__(self, scalar_op: Primitive, axis: int) -> None:
        self.scalar_op, self.axis = scalar_op, axis

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        return Apply(self, [x], [x.type.make_variable()])

    @staticmethod
    def acc_dtype(dtype: str) -> str:
        """Return the dtype of the running total, which is as wide as that of a sum."""
        return {
            "float16": "float32",
            "bfloat16": "float32",
            "float32": "float64",
            "complex64": "complex128",
        }.get(dtype, dtype)

    def accumulate(self, x: np.ndarray) -> np.ndarray:
        ufunc: Any = self.scalar_op.function
        return np.asarray(ufunc.accumulate(x, self.axis, self.acc_dtype(x.dtype.name)), x.dtype)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = self.accumulate(inputs[0])

    @holomorphic
    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        (x,), (g,) = inputs, output_grads
        backwards = (*[slice(None)] * self.axis, slice(None, None, -1))

        if self.scalar_op == scalar.add:
            return [cumsum(g[backwards], self.axis)[backwards]]
        return [products_before(x, self.axis) * _weighted_suffixes(x, g, self.axis)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [Cumulative(self.scalar_op, self.axis + 1)(*batch.inputs)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)

    def fails_on_values(self, node: Apply) -> bool:
        return False


def products_before(x: TensorVariable, axis: int) -> TensorVariable:
    """Return the product of the elements before each, along an axis."""
    front = (slice(None),) * axis
    return ones_like(x)[(*front, slice(1, None))].set(cumprod(x[(*front, slice(-1))], axis))


def _weighted_suffixes(x: TensorVariable, g: TensorVariable, axis: int) -> TensorVariable:
    """Solve ``s[i] = g[i] + x[i + 1] * s[i + 1]``. It does not divide, so it holds at zeros."""
    from graphc.control import scan

    factors, terms = (moveaxis(cast(v, Cumulative.acc_dtype(g.dtype)), axis, 0) for v in (x, g))
    start = zeros(sizes_of(terms)[1:], terms.dtype)
    (sums, _), _ = scan(
        lambda factor, term, carried: (term + carried, factor * (term + carried)),
        [factors[::-1], terms[::-1]],
        [None, start],
    )
    return cast(moveaxis(reshape_like(sums, terms)[::-1], 0, axis), g.dtype)


def cumsum(x: Any, axis: int | None = None) -> Any:
    """The running sum along an axis, or over all elements, in the dtype of a sum."""
    return _running(scalar.add, *along(x, axis), None, False)


def cumprod(x: Any, axis: int | None = None) -> Any:
    """The running product along an axis, or over all elements, in the dtype of a product."""
    return _running(scalar.mul, *along(x, axis), None, False)


def _running(
    op: Primitive, x: TensorLike, axis: int | None, dtype: str | None, include_initial: bool
) -> TensorVariable:
    terms = as_tensor_variable(x)
    if axis is None and terms.ndim > 1:
        raise ValueError(f"a tensor of {terms.ndim} dimensions needs an axis")
    terms, axis = along(cast(terms, dtype or total_dtype(terms.dtype)), axis)
    if include_initial:
        sizes = [1 if k == axis else size for k, size in enumerate(sizes_of(terms))]
        terms = join(axis, alloc(identity_of(op, terms.dtype), *sizes), terms)
    return Cumulative(op, axis)(terms)


def cumulative_sum(
    x: TensorLike,
    *,
    axis: int | None = None,
    dtype: str | None = None,
    include_initial: bool = False,
) -> TensorVariable:
    """The running sum, in the dtype of a sum, and with ``include_initial`` from 0."""
    return _running(scalar.add, x, axis, dtype, include_initial)


def cumulative_prod(
    x: TensorLike,
    *,
    axis: int | None = None,
    dtype: str | None = None,
    include_initial: bool = False,
) -> TensorVariable:
    """The running product, in the dtype of a product, and with ``include_initial`` from 1."""
    return _running(scalar.mul, x, axis, dtype, include_initial)
