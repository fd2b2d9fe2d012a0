"""Keeps complex determinants from PyTensor 2's rewrites, which take each for a real one.

Those turn ``log(det(z))`` into the logarithm of its magnitude, and fail on ``log(abs(det(z)))``.
"""

from __future__ import annotations

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor import linalg
from pytensor.tensor.blockwise import Blockwise

from graphc.scalar.dtypes import complex_dtypes

_DET = type(linalg.det.core_op)


class ComplexDet(Op):  # type: ignore[misc]
    """The determinant of each matrix of a stack."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type.clone(shape=x.type.shape[:-2])()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[object]]) -> None:
        outputs[0][0] = np.asarray(np.linalg.det(inputs[0]))


@node_rewriter([Blockwise, _DET])  # type: ignore[untyped-decorator]
def hide_complex_det(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    is_det = type(getattr(node.op, "core_op", node.op)) is _DET
    if is_det and node.inputs[0].type.dtype in complex_dtypes:
        return [ComplexDet()(*node.inputs)]
    return None
