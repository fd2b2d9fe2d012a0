"""Running a node of PyTensor's through its own ``perform``, or its thunk."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pytensor.graph import basic as theirs
from pytensor.graph.op import Op as TheirOp
from pytensor.link.c.op import COp
from pytensor.scalar import ScalarOp, ScalarType
from pytensor.tensor import elemwise, tensor

from graphc.forking import new_lock
from graphc.graph import Apply, Op, Variable
from graphc.graph.op import Cells
from graphc.pytensor.variables import graphc_type
from graphc.tensor import TensorType, as_tensor_variable
from graphc.tensor.shaping.views import pad_left


def _makes_its_own_thunk(op: TheirOp) -> bool:
    kind = type(op)
    is_usual = kind.make_thunk in (TheirOp.make_thunk, COp.make_thunk)
    return not is_usual or kind.make_py_thunk is not TheirOp.make_py_thunk


class Thunk:
    """A node's thunk, with the storage that it was made for."""

    def __init__(self, node: theirs.Apply) -> None:
        self.node, self.lock = node, new_lock()
        self.storage: dict[theirs.Variable, list[object]] = {
            x: [x.data if isinstance(x, theirs.Constant) else None]
            for x in (*node.inputs, *node.outputs)
        }
        self.computed = {x: [x not in node.outputs] for x in self.storage}
        self.call = node.op.make_thunk(node, self.storage, self.computed, [])

    def run(self, values: Sequence[object], outputs: Cells) -> None:
        with self.lock:
            try:
                for x, value in zip(self.node.inputs, values):
                    self.storage[x][0] = value
                # A lazy thunk returns the inputs that it wants next, and they are all there.
                while self.call() and getattr(self.call, "lazy", False):
                    pass
                for y, cell in zip(self.node.outputs, outputs):
                    cell[0] = self.storage[y][0]
            finally:  # A thunk would write its next result over one that it finds.
                for x, cell in self.storage.items():
                    cell[0], self.computed[x][0] = None, x not in self.node.outputs


class Foreign(Op):
    """Stands for one of PyTensor's nodes. Unless that ``is_expected``, the user is warned."""

    def __init__(self, original: theirs.Apply, is_expected: bool) -> None:
        self.original, self.is_expected = original, is_expected
        self.view_map, self.destroy_map = original.op.view_map, original.op.destroy_map
        self.thunk = Thunk(original) if _makes_its_own_thunk(original.op) else None
        if self.thunk is None:
            original.op.prepare_node(original, None, None, "py")

    def make_node(self, *inputs: Variable, **options: object) -> Apply:
        return Apply(self, inputs, [graphc_type(y.type)() for y in self.original.outputs])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        original = self.original
        values = [
            value[()] if isinstance(x.type, ScalarType) else value
            for x, value in zip(original.inputs, inputs)
        ]
        if self.thunk is None:
            original.op.perform(original, values, outputs)
        else:
            self.thunk.run(values, outputs)
        for y, cell in zip(node.outputs, outputs):
            if isinstance(y.type, TensorType):
                cell[0] = self.as_declared(np.asarray(cell[0]), y.type.numpy_dtype)

    def as_declared(self, value: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Convert a result, unless that would drop a fraction or an imaginary part."""
        if value.dtype.kind not in "fc" or np.can_cast(value.dtype, dtype, "same_kind"):
            return np.asarray(value, dtype)
        with np.errstate(invalid="ignore"):
            converted = value.real.astype(dtype)
        if not np.array_equal(converted, value, equal_nan=True):
            raise TypeError(
                f"{self} gave {value.dtype} values that do not fit in the {dtype} that it declares"
            )
        return converted

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        op = self.original.op
        return str(op.scalar_op if isinstance(op, elemwise.Elemwise) else op)


def performed(node: theirs.Apply, *inputs: Variable, is_expected: bool = False) -> list[Variable]:
    """Leave a node to PyTensor. That of a scalar op is applied to each element of the inputs."""
    if isinstance(node.op, ScalarOp):
        ndim = max(as_tensor_variable(x).ndim for x in inputs)
        inputs = padded = tuple(pad_left(x, ndim) for x in inputs)
        arrays = [tensor(dtype=x.type.dtype, shape=x.type.shape) for x in padded]
        node = elemwise.Elemwise(node.op).make_node(*arrays)
    return Foreign(node, is_expected)(*inputs, return_list=True)
