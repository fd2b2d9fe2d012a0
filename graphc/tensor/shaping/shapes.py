"""Reading a tensor's shape, and changing it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Constant, Op, Variable, disconnected
from graphc.graph.op import Cells, Shapes
from graphc.graph.size import Size
from graphc.graph.trace import describe
from graphc.scalar.dtypes import discrete_dtypes, dtype_name
from graphc.tensor.elemwise import Elemwise, cast
from graphc.tensor.known import uniform_value
from graphc.tensor.shaping.views import patternbroadcast
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable, constant
from graphc.tensor.weak import in_common_dtype

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

SIZE = TensorType("int64", ())


class _ShapeReader(Op):
    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [disconnected()]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def fails_on_values(self, node: Apply) -> bool:
        return False


class Shape(_ShapeReader):
    """A tensor's shape, as an int64 vector."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) else constant(x)
        return Apply(self, [x], [TensorType("int64", [False]).make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = np.array(inputs[0].shape, "int64")

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [MakeVector()(*batch.sizes(0))]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(node.inputs[0].ndim,)]


class ShapeAt(_ShapeReader):
    """A tensor's size along ``axis``, as an int64 scalar."""

    __props__ = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, x: Any) -> Apply:
        return Apply(self, [x], [SIZE.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = np.array(inputs[0].shape[self.axis], "int64")

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [batch.sizes(0)[self.axis]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [()]


class MakeVector(Op):
    """A vector of the given scalars."""

    __props__ = ("dtype",)
    keeps_small = True

    def __init__(self, dtype: Any = "int64") -> None:
        self.dtype = dtype_name(dtype)

    def make_node(self, *inputs: Any) -> Apply:
        items = [cast(x, self.dtype) for x in inputs]
        if any(item.ndim for item in items):
            raise TypeError("a vector can be made of scalars only")
        return Apply(self, items, [TensorType(self.dtype, [False]).make_variable()])

    def picked_inputs(self, node: Apply) -> list[TensorVariable]:
        return node.inputs

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = np.array(inputs, self.dtype)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [output_grads[0][position] for position in range(len(inputs))]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        from graphc.tensor.shaping.assembly import stack

        return [stack(batch.spread(), 1)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [(len(node.inputs),)]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def _cannot_be_negative(size: Variable, depth: int = 8) -> bool:
    node = size.owner
    if node is None or isinstance(node.op, ShapeAt):
        return node is not None or (isinstance(size, Constant) and size.data >= 0)
    operands = (_cannot_be_negative(x, depth - 1) for x in node.inputs)
    op = node.op.scalar_op if depth and isinstance(node.op, Elemwise) else None
    if op == scalar.maximum:
        return any(operands)
    return op in (scalar.add, scalar.mul, scalar.int_div, scalar.minimum) and all(operands)


class Reshape(Op):
    """``x`` with the given scalar sizes, one of which may be -1."""

    __props__ = ("broadcastable",)
    view_map = {0: [0]}

    def __init__(self, broadcastable: Sequence[bool]) -> None:
        self.broadcastable = tuple(broadcastable)

    def make_node(self, x: Any, *sizes: Any) -> Apply:
        x = as_tensor_variable(x)
        output = TensorType(x.dtype, self.broadcastable).make_variable()
        return Apply(self, [x, *map(as_size, sizes)], [output])

    @staticmethod
    def resolve(shape: tuple[Size, ...], sizes: Sequence[Size]) -> tuple[Size, ...]:
        """Return the new shape with its -1 worked out, or raise ``ValueError``."""
        total, rest = math.prod(shape), math.prod(size for size in sizes if size != -1)
        resolved = tuple(total // rest if size == -1 and rest else size for size in sizes)
        if (
            sizes.count(-1) > 1
            or any(size < 0 for size in resolved)
            or math.prod(resolved) != total
        ):
            raise ValueError(f"cannot reshape an array of shape {shape} into {tuple(sizes)}")
        return resolved

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        x, *sizes = inputs
        outputs[0][0] = x.reshape(self.resolve(x.shape, [int(size) for size in sizes]))

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        x, *sizes = inputs
        return [reshape_like(output_grads[0], x), *(disconnected() for _ in sizes)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        if not batch.shares(1):
            return None
        x, *sizes = batch.inputs
        if -1 in map(constant_size, sizes):  # which an empty batch would leave open
            (sizes,) = self.infer_shape(self.make_node(batch.outline(0), *sizes), [batch.sizes(0)])
        return [Reshape((False, *self.broadcastable))(x, batch.size, *sizes)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (len(node.inputs) - 1)

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        sizes = node.inputs[1:]
        known = [constant_size(size) for size in sizes]

        def resolved(position: int) -> Any:
            size = sizes[position]
            if _cannot_be_negative(size) or (-1 in known and known[position] != -1):
                return size
            others = math.prod(sizes[:position] + sizes[position + 1 :], start=as_size(1))
            rest = math.prod(shapes[0], start=as_size(1)) // others
            return rest if known[position] == -1 else scalar.switch(size < 0, rest, size)

        return [tuple(resolved(position) for position in range(len(sizes)))]

    def fails_on_values(self, node: Apply) -> bool:
        return False

    def __str__(self) -> str:
        return "Reshape"


def make_vector(items: Sequence[Any]) -> Any:
    """Return a vector of scalars, in the dtype that holds them all."""
    scalars = in_common_dtype([as_tensor_variable(item) for item in items])
    return MakeVector(scalars[0].dtype if scalars else "int64")(*scalars)


def shape(x: Any) -> Any:
    """Return the shape as a symbolic int64 vector."""
    return Shape()(x)


def size_at(x: Any, axis: int) -> Any:
    """Return the size along an axis as an int64 scalar: a constant if the type fixes it."""
    axis = normalize_axis(axis, x.ndim)
    fixed = x.data.shape[axis] if isinstance(x, Constant) else x.type.shape[axis]
    return ShapeAt(axis)(x) if fixed is None else SIZE.make_constant(fixed)


def sizes_of(x: Any) -> tuple[Any, ...]:
    """Return the shape as a tuple of int64 scalars."""
    return tuple([size_at(x, axis) for axis in range(x.ndim)])


def product_of(sizes: Sequence[Any]) -> Any:
    return as_size(math.prod(sizes[1:], start=sizes[0]) if sizes else 1)


def size(x: Any) -> Any:
    """Return the number of elements."""
    return product_of(sizes_of(x if isinstance(x, Variable) else as_tensor_variable(x)))


def ndim(x: TensorLike) -> int:
    """Return the number of axes."""
    return as_tensor_variable(x).ndim


def as_size(size: Any) -> Any:
    """Convert an integer or an integer scalar variable to an int64 scalar variable."""
    size = as_tensor_variable(size)
    if size.ndim or size.dtype not in discrete_dtypes:
        raise TypeError(f"a size or index must be an integer scalar, got {describe(size)}")
    if isinstance(size, Constant) and size.type.dtype == "int64":
        return size
    known = uniform_value(size)
    return cast(size, "int64") if known is None else SIZE.make_constant(min(int(known), 2**63 - 1))


def as_sizes(shape: Any, ndim: int | None = None) -> list[Any]:
    """Convert a shape (one size, a sequence of them, or a vector variable) to int64 scalars."""
    if isinstance(shape, Variable) and shape.type.ndim == 1:
        vector = as_tensor_variable(shape)
        shape = [vector[k] for k in range(get_vector_length(vector) if ndim is None else ndim)]
    elif not isinstance(shape, (list, tuple, range)) and not getattr(shape, "ndim", 0):
        shape = [shape]
    if ndim is not None and len(shape) != ndim:
        raise ValueError(f"expected {ndim} sizes, got {len(shape)}")
    return [as_size(size) for size in shape]


def constant_size(size: Any) -> int | None:
    """Return a scalar's value if it is a constant."""
    return int(size.data) if isinstance(size, Constant) else None


def get_vector_length(vector: Any) -> int:
    """Return the length of a vector, where the graph alone determines it."""
    vector = as_tensor_variable(vector)
    node = vector.owner
    if isinstance(vector, Constant) and vector.data.ndim:
        return len(vector.data)
    if vector.ndim and vector.type.shape[0] is not None:
        return vector.type.shape[0]
    if node is not None and isinstance(node.op, Shape):
        return node.inputs[0].ndim
    if node is not None and isinstance(node.op, MakeVector):
        return len(node.inputs)
    if node is not None and isinstance(node.op, Elemwise) and vector.ndim == 1:
        return get_vector_length(next(x for x in node.inputs if not x.broadcastable[0]))
    if node is not None and hasattr(node.op, "vector_length") and vector.ndim == 1:
        return node.op.vector_length(node)
    raise TypeError(f"the length of {describe(vector)} is not known until the function runs")


def normalize_axis(axis: Any, ndim: int) -> int:
    """Return an axis counted from the start, or raise ``ValueError``."""
    known = uniform_value(axis) if isinstance(axis, Variable) else axis
    if not hasattr(known, "__index__"):
        raise TypeError(f"an axis must be an integer known when the graph is built, got {axis!r}")
    position = known.__index__()
    if not -ndim <= position < ndim:
        raise ValueError(f"axis {position} is out of range for a tensor of {ndim} dimensions")
    return position % ndim


def reshape(x: Any, newshape: Any, ndim: int | None = None) -> Any:
    """Give ``x`` another shape. ``ndim`` is needed if the shape's length is not known."""
    sizes = as_sizes(newshape, ndim)
    return Reshape([constant_size(size) == 1 for size in sizes])(x, *sizes)


def reshape_like(x: Any, model: Any) -> Any:
    return patternbroadcast(reshape(x, sizes_of(model)), model.broadcastable)


def size_arithmetic(nodes: Sequence[Apply]) -> set[Apply]:
    """Find the nodes, given in running order, whose small results follow from shapes alone."""
    found: set[Apply] = set()
    for node in nodes:
        known = [
            x.owner in found or (isinstance(x, Constant) and np.size(x.data) <= 32)
            for x in node.inputs
        ]
        is_small = node.op.keeps_small and not node.op.destroy_map
        is_reader = isinstance(node.op, _ShapeReader) and isinstance(
            node.inputs[0].type, TensorType
        )
        if is_reader or (is_small and all(known)):
            found.add(node)
    return found
