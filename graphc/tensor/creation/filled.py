"""Tensors made from a shape and a value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op, disconnected
from graphc.graph.op import Cells, Shapes
from graphc.graph.size import Size
from graphc.scalar.dtypes import dtype_name
from graphc.tensor.elemwise import Elemwise, broadcast_shapes
from graphc.tensor.shaping.shapes import as_size, as_sizes, constant_size
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable, constant
from graphc.tensor.weak import mark_weak, weakness

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


def checked_shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    shape = tuple([size.item() if hasattr(size, "item") else size for size in sizes])
    if any(size < 0 for size in shape):
        raise ValueError(f"a size cannot be negative, got shape {shape}")
    return shape


class Alloc(Op):
    """A new array of the given scalar sizes, filled by broadcasting ``value``."""

    __props__ = ("broadcastable",)
    fills = True

    def __init__(self, broadcastable: Sequence[bool]) -> None:
        self.broadcastable = tuple(broadcastable)

    def make_node(self, value: Any, *sizes: Any) -> Apply:
        value = as_tensor_variable(value)
        if value.ndim > len(sizes):
            raise TypeError(f"cannot fill {len(sizes)} dimensions with a value of {value.ndim}")
        output = TensorType(value.dtype, self.broadcastable).make_variable()
        return Apply(self, [pad_left(value, len(sizes)), *map(as_size, sizes)], [output])

    @staticmethod
    def resolve(
        node: Apply, value_shape: tuple[Size, ...], sizes: Sequence[Any]
    ) -> tuple[Size, ...]:
        """Return the output's shape, or raise ``ValueError`` if the value cannot fill it."""
        patterns = [node.inputs[0].broadcastable, (False,) * len(sizes)]
        return broadcast_shapes(patterns, [value_shape, checked_shape(sizes)])

    def picked_inputs(self, node: Apply) -> list[TensorVariable]:
        return node.inputs[:1]

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        value, *sizes = inputs
        outputs[0][0] = np.full(self.resolve(node, value.shape, sizes), value, value.dtype)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        from graphc.tensor.reductions.reduction import sum_broadcast_axes

        value, *sizes = inputs
        return [sum_broadcast_axes(output_grads[0], value), *(disconnected() for _ in sizes)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        (value, *sizes), op = batch.inputs, Alloc((False, *self.broadcastable))
        return [op(value, batch.size, *sizes)] if batch.shares(1) else None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (len(node.inputs) - 1)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [tuple(node.inputs[1:])]

    def do_constant_folding(self, node: Apply) -> bool:
        return False  # a filled array is cheaper to make, or to fuse away, than to keep

    def fails_on_values(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return "Alloc"


class Extent(Op):
    """A boolean array of the given scalar sizes that takes no memory and is never read.

    It carries a shape to ops that want nothing else: ``fill(Extent(m, n), v)`` is a fusable
    ``alloc(v, m, n)``.
    """

    __props__ = ("broadcastable",)
    virtual = True

    def __init__(self, broadcastable: Sequence[bool]) -> None:
        self.broadcastable = tuple(broadcastable)

    def make_node(self, *sizes: Any) -> Apply:
        output = TensorType("bool", self.broadcastable).make_variable()
        return Apply(self, [as_size(size) for size in sizes], [output])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = np.broadcast_to(False, checked_shape(inputs))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [tuple(node.inputs)]

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def fails_on_values(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return "Extent"


class FlatIndex(Op):
    """An int64 array shaped like ``model``, holding each element's position in C order.

    Kernels compute it as they go, so it takes no memory. ``model``'s values are not read.
    """

    __props__ = ()
    virtual = True

    def make_node(self, model: Any) -> Apply:
        model = as_tensor_variable(model)
        return Apply(self, [model], [model.type.clone(dtype="int64").make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = np.arange(inputs[0].size, dtype="int64").reshape(inputs[0].shape)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [self(batch.outline(0))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def fails_on_values(self, node: Apply) -> bool:
        return False


fill = second = Elemwise(scalar.second)


def alloc(value: Any, *shape: Any) -> Any:
    """Return an array of the given sizes, filled by broadcasting ``value``."""
    sizes = [as_size(size) for size in shape]
    return Alloc([constant_size(size) == 1 for size in sizes])(value, *sizes)


def extent(shape: Any) -> Any:
    sizes = as_sizes(shape)
    return Extent([constant_size(size) == 1 for size in sizes])(*sizes)


def zeros(shape: Any, dtype: Any = None) -> Any:
    """A tensor of zeros; the dtype defaults to ``floatX``."""
    return alloc(np.zeros((), dtype_name(dtype)), *as_sizes(shape))


def ones(shape: Any, dtype: Any = None) -> Any:
    """A tensor of ones; the dtype defaults to ``floatX``."""
    return alloc(np.ones((), dtype_name(dtype)), *as_sizes(shape))


def _filled_like(model: TensorVariable, number: int, dtype: str | None) -> TensorVariable:
    value = constant(number, dtype=dtype or model.dtype)
    return fill(model, mark_weak(value) if dtype is None and weakness(model) else value)


def zeros_like(model: Any, dtype: Any = None, opt: bool = False) -> Any:
    """Zeros in the model's shape, and by default its dtype."""
    return _filled_like(as_tensor_variable(model), 0, dtype)


def ones_like(model: Any, dtype: Any = None, opt: bool = False) -> Any:
    """Ones in the model's shape, and by default its dtype."""
    return _filled_like(as_tensor_variable(model), 1, dtype)
