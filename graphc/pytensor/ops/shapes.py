"""Making tensors, measuring them, and rearranging them."""

from __future__ import annotations

import graphc.tensor as T
from graphc import scalar
from graphc.graph import Variable
from graphc.pytensor.translation import Node, translate_as, translates
from graphc.pytensor.variables import is_none
from graphc.tensor import TensorVariable as Tensor
from graphc.tensor.shaping.shapes import MakeVector, as_sizes, product_of, size_at, sizes_of

translate_as(
    {
        "Alloc": T.alloc,
        "Bartlett": T.bartlett,
        "FillDiagonal": T.fill_diagonal,
        "FillDiagonalOffset": T.fill_diagonal_offset,
        "Shape": T.shape,
    }
)


def axis_and_operands(
    node: Node, inputs: tuple[Tensor, ...], position: int
) -> tuple[Tensor | int, ...]:
    """PyTensor 2 gives some ops their axis as the input at this position; 3 keeps it in the op."""
    if hasattr(node.op, "axis"):
        return node.op.axis, *inputs
    return inputs[position], *inputs[:position], *inputs[position + 1 :]


@translates(
    "DeepCopyOp", "ScalarFromTensor", "TensorFromScalar", "TypeCastingOp", props="assumptions"
)
def unchanged(node: Node, x: Tensor) -> Tensor:
    """graphc makes the copies that it needs, and has no scalars apart from its tensors."""
    return x


@translates("AllocEmpty", props="dtype")
def alloc_empty(node: Node, *sizes: Tensor) -> Tensor:
    return T.zeros(sizes, node.op.dtype)


@translates("ARange", props="dtype")
def arange(node: Node, start: Tensor, stop: Tensor, step: Tensor) -> Tensor | None:
    if node.op.dtype in T.discrete_dtypes and {start.dtype, step.dtype} & {*T.float_dtypes}:
        return None  # NumPy rounds the step, and not each value
    return T.arange(start, stop, step, node.op.dtype)


@translates("Eye", props="dtype")
def eye(node: Node, rows: Tensor, columns: Tensor, offset: Tensor) -> Tensor:
    return T.eye(rows, columns, offset, node.op.dtype)


@translates("MakeVector", props="dtype")
def make_vector(node: Node, *items: Tensor) -> Tensor:
    return MakeVector(node.op.dtype)(*items)


@translates("Shape_i", props="i")
def size(node: Node, x: Tensor) -> Tensor:
    return size_at(x, node.op.i)


@translates("SpecifyShape")
def specify_shape(node: Node, x: Tensor, *sizes: Variable) -> Tensor:
    agree = [scalar.eq(own, size) for own, size in zip(sizes_of(x), sizes) if not is_none(size)]
    return T.Assert("a tensor does not have the shape that was specified")(x, *agree)


@translates("DimShuffle", props="input_ndim new_order")
def dimshuffle(node: Node, x: Tensor) -> Tensor:
    dropped = [axis for axis in node.op.drop if not x.broadcastable[axis]]
    return (T.addbroadcast(x, *dropped) if dropped else x).dimshuffle(node.op.new_order)


@translates("Reshape", props="ndim")
def reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return T.reshape(x, shape, node.op.ndim)


@translates("JoinDims", props="start_axis n_axes")
def join_dims(node: Node, x: Tensor) -> Tensor:
    sizes, start, stop = sizes_of(x), node.op.start_axis, node.op.start_axis + node.op.n_axes
    return T.reshape(x, [*sizes[:start], product_of(sizes[start:stop]), *sizes[stop:]])


@translates("SplitDims", props="axis")
def split_dims(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    sizes, axis = sizes_of(x), node.op.axis
    parts = as_sizes(shape, node.outputs[0].ndim - x.ndim + 1)
    return T.reshape(x, [*sizes[:axis], *parts, *sizes[axis + 1 :]])


@translates("Join", props="axis")
def join(node: Node, *inputs: Tensor) -> Tensor:
    return T.join(*axis_and_operands(node, inputs, 0))


@translates("Split", props="len_splits axis")
def split(node: Node, *inputs: Tensor) -> Tensor | list[Tensor]:
    axis, x, sizes = axis_and_operands(node, inputs, 1)
    return T.split(x, sizes, node.op.len_splits, axis)


@translates("Repeat", props="axis")
def repeat(node: Node, x: Tensor, counts: Tensor) -> Tensor:
    return T.repeat(x, counts, node.op.axis)
