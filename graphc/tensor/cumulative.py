"""Running sums and products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes
from graphc.scalar import Primitive
from graphc.tensor.variable import as_tensor_variable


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

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)

    def fails_on_values(self, node: Apply) -> bool:
        return False
