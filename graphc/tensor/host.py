"""The base of ops that are one NumPy or SciPy call on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph import Apply, Op
from graphc.graph.op import Cells
from graphc.tensor.type import TensorType
from graphc.tensor.variable import as_tensor_variable


def plain(dtype: Any, ndim: int) -> TensorType:
    """Return the type with no broadcastable axis."""
    return TensorType(dtype, (False,) * ndim)


class HostOp(Op):
    """A subclass gives the outputs' types, and computes their values from arrays."""

    __props__: tuple[str, ...] | None = ()

    def output_types(self, *inputs: Any) -> list[Any]:
        raise NotImplementedError

    def compute(self, *arrays: Any) -> Any:
        """Return the output, or a sequence of the outputs."""
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        operands = [as_tensor_variable(x) for x in inputs]
        return Apply(self, operands, [t.make_variable() for t in self.output_types(*operands)])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        computed = self.compute(*inputs)
        for cell, value in zip(outputs, [computed] if len(outputs) == 1 else computed):
            aliased = any(np.may_share_memory(value, x) for x in inputs)
            cell[0] = np.array(value) if aliased else value
