"""Ops that rearrange or relabel axes without moving data."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from graphc.graph import Apply, Constant, Op
from graphc.graph.op import Cells, Shapes
from graphc.graph.size import Size
from graphc.tensor.variable import TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


class DimShuffle(Op):
    """Output axis ``k`` is input axis ``new_order[k]``, or a new one where that is ``"x"``."""

    __props__ = ("input_broadcastable", "new_order")
    keeps_small = True
    view_map = {0: [0]}

    def __init__(self, input_broadcastable: Iterable[bool], new_order: Iterable[Any]) -> None:
        self.input_broadcastable = tuple(input_broadcastable)
        self.new_order = tuple([a if isinstance(a, str) else operator.index(a) for a in new_order])
        ndim = len(self.input_broadcastable)
        self.kept: list[Any] = [axis for axis in self.new_order if axis != "x"]
        if len(set(self.kept)) != len(self.kept) or any(a not in range(ndim) for a in self.kept):
            raise ValueError(
                f"dimshuffle takes 'x' and distinct axes below {ndim}, got {self.new_order}"
            )
        self.dropped = [axis for axis in range(ndim) if axis not in self.kept]
        for axis in self.dropped:
            if not self.input_broadcastable[axis]:
                raise ValueError(f"dimshuffle cannot drop axis {axis}, which is not broadcastable")

    def rearrange(self, items: Sequence[Any], new: Any) -> tuple[Any, ...]:
        """Reorder one item per input axis into one per output axis."""
        return tuple([new if isinstance(axis, str) else items[axis] for axis in self.new_order])

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        op = self
        if x.broadcastable != self.input_broadcastable:
            if x.ndim != len(self.input_broadcastable):
                raise TypeError(f"{self} cannot be applied to a variable of type {x.type}")
            op = DimShuffle(x.broadcastable, self.new_order)
        return Apply(op, [x], [x.type.clone(shape=op.rearrange(x.type.shape, 1)).make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        (x,) = inputs
        outputs[0][0] = x.transpose(self.kept + self.dropped).reshape(self.rearrange(x.shape, 1))

    def inverse(self, y: Any) -> Any:
        """Undo this op on a variable shaped like its output."""
        axes = range(len(self.input_broadcastable))
        return y.dimshuffle([self.new_order.index(a) if a in self.kept else "x" for a in axes])

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [self.inverse(output_grads[0])]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [batch.inputs[0].dimshuffle(0, *self.rearrange(range(1, batch.inputs[0].ndim), "x"))]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [self.rearrange(shapes[0], 1)]

    def fails_on_values(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return f"DimShuffle{{{','.join(map(str, self.new_order))}}}"


class Rebroadcast(Op):
    """Gives a variable another static shape, and checks the sizes that this fixes."""

    __props__ = ("shape",)
    keeps_small = True
    view_map = {0: [0]}

    def __init__(self, shape: Iterable[int | None]) -> None:
        self.shape = tuple(shape)

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        if x.ndim != len(self.shape):
            raise ValueError(f"expected one entry for each of {x.ndim} axes, got {len(self.shape)}")
        return Apply(self, [x], [x.type.clone(shape=self.shape).make_variable()])

    def check(self, shape: tuple[Size, ...]) -> None:
        for axis, (fixed, size) in enumerate(zip(self.shape, shape)):
            if fixed is not None and size != fixed:
                raise ValueError(f"axis {axis} was declared of size {fixed}; got shape {shape}")

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        self.check(inputs[0].shape)
        outputs[0][0] = inputs[0]

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [patternbroadcast(output_grads[0], inputs[0].broadcastable)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [Rebroadcast((None, *self.shape))(*batch.inputs)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [tuple(size if n is None else n for n, size in zip(self.shape, shapes[0]))]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def patternbroadcast(x: Any, broadcastable: Iterable[Any]) -> Any:
    """Make exactly the flagged axes broadcastable; they must have size 1."""
    x, pattern = as_tensor_variable(x), tuple(map(bool, broadcastable))
    if x.broadcastable == pattern:
        return x
    return Rebroadcast([1 if flag else None for flag in pattern])(x)


def pad_left(x: Any, ndim: int) -> Any:
    """Add leading broadcastable axes up to ``ndim`` dimensions."""
    missing = ndim - x.type.ndim
    if missing <= 0:
        return x
    if isinstance(x, Constant) and x.name is None:
        kind = x.type.clone(shape=(1,) * missing + x.type.shape)
        padded = kind.constant_class(kind, x.data.reshape((1,) * missing + x.data.shape))
        if hasattr(x.tag, "is_weak"):
            padded.tag.is_weak = True
        return padded
    return DimShuffle(x.broadcastable, ["x"] * missing + list(range(x.ndim)))(x)
