"""Running a node of PyTensor's through its own ``perform``."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np
from pytensor.graph import basic as theirs
from pytensor.scalar import ScalarOp, ScalarType
from pytensor.tensor import elemwise, tensor

from graphc.compile.function import Function
from graphc.graph import Apply, Op, Variable
from graphc.graph.op import Cells
from graphc.pytensor.variables import graphc_type
from graphc.tensor import TensorType
from graphc.tensor.shaping.views import pad_left


class UntranslatedOpWarning(UserWarning):
    """An op has no translation, so each call returns to Python for it."""


class Foreign(Op):
    """Stands for one of PyTensor's nodes. Unless that ``is_expected``, the user is warned."""

    def __init__(self, original: theirs.Apply, is_expected: bool) -> None:
        self.original, self.is_expected = original, is_expected
        self.view_map, self.destroy_map = original.op.view_map, original.op.destroy_map
        original.op.prepare_node(original, None, None, "py")

    def make_node(self, *inputs: Variable, **options: object) -> Apply:
        return Apply(self, inputs, [graphc_type(y.type)() for y in self.original.outputs])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        original = self.original
        values = [
            value[()] if isinstance(x.type, ScalarType) else value
            for x, value in zip(original.inputs, inputs)
        ]
        original.op.perform(original, values, outputs)
        for y, cell in zip(node.outputs, outputs):
            if isinstance(y.type, TensorType):
                cell[0] = np.asarray(cell[0], y.type.numpy_dtype)

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        op = self.original.op
        return str(op.scalar_op if isinstance(op, elemwise.Elemwise) else op)


def performed(node: theirs.Apply, *inputs: Variable, is_expected: bool = False) -> list[Variable]:
    """Leave a node to PyTensor. That of a scalar op is applied to each element of the inputs."""
    if isinstance(node.op, ScalarOp):
        ndim = max(x.type.ndim for x in inputs)
        inputs = tuple(pad_left(x, ndim) for x in inputs)
        arrays = [tensor(dtype=x.type.dtype, shape=x.type.shape) for x in inputs]
        node = elemwise.Elemwise(node.op).make_node(*arrays)
    return Foreign(node, is_expected)(*inputs, return_list=True)


def warn_of_untranslated(function: Function) -> None:
    ops = [node.op for linked in function.graphs() for node in linked.fgraph.toposort()]
    names = sorted({str(op) for op in ops if isinstance(op, Foreign) and not op.is_expected})
    if names:
        message = f"graphc has no translation of {', '.join(names)}, so it will call perform"
        warnings.warn(message, UntranslatedOpWarning, stacklevel=2)
