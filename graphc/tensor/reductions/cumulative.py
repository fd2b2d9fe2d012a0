"""Running sums and products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes
from graphc.scalar import Primitive
from graphc.tensor.shaping.axes import along
from graphc.tensor.variable import TensorVariable, as_tensor_variable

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
        return {"float16": "float32", "float32": "float64", "complex64": "complex128"}.get(
            dtype, dtype
        )

    def accumulate(self, x: np.ndarray) -> np.ndarray:
        ufunc: Any = self.scalar_op.function
        return np.asarray(ufunc.accumulate(x, self.axis, self.acc_dtype(x.dtype.name)), x.dtype)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = self.accumulate(inputs[0])

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        (x,), (g,) = inputs, output_grads
        backwards = (*[slice(None)] * self.axis, slice(None, None, -1))

        def sum_from_here(terms: Any) -> Any:
            return cumsum(terms[backwards], self.axis)[backwards]

        if self.scalar_op == scalar.add:
            return [sum_from_here(g)]
        # Leaving the first zero out of the products gives the gradient at that zero.
        is_zero, one = scalar.eq(x, 0), scalar.op.like(x, 1)
        first_zero = is_zero & scalar.eq(cumsum(scalar.cast(is_zero, "int64"), self.axis), 1)
        skipping = self(scalar.switch(first_zero, one, x))
        ordinary = sum_from_here(g * outputs[0]) / scalar.switch(is_zero, one, x)
        return [scalar.switch(first_zero, sum_from_here(g * skipping), ordinary)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [Cumulative(self.scalar_op, self.axis + 1)(*batch.inputs)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)

    def fails_on_values(self, node: Apply) -> bool:
        return False


def cumsum(x: Any, axis: int | None = None) -> Any:
    """The running sum along an axis, or over all elements."""
    x, position = along(x, axis)
    return Cumulative(scalar.add, position)(x)


def cumprod(x: Any, axis: int | None = None) -> Any:
    """The running product along an axis, or over all elements."""
    x, position = along(x, axis)
    return Cumulative(scalar.mul, position)(x)
