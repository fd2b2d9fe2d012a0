"""Sums, products, extrema and their kin, over any axes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes
from graphc.scalar import Primitive, ScalarOp
from graphc.scalar.dtypes import (
    complex_dtypes,
    discrete_dtypes,
    dtype_name,
    gradient_dtype,
    half_dtypes,
    uint_dtypes,
    upcast,
)
from graphc.scalar.fused import Reduce, check_not_empty
from graphc.scalar.holomorphic import conjugated
from graphc.tensor.creation.filled import fill, ones_like, zeros_like
from graphc.tensor.elemwise import (
    broadcast_shapes,
    broadcast_static_shapes,
    broadcast_symbolic_shapes,
    cast,
)
from graphc.tensor.shaping.shapes import normalize_axis, size_at
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype, standing_for

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


def without_axes(items: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    return tuple([item for axis, item in enumerate(items) if axis not in axes])


class CAReduce(Op):
    """Folds the axes ``axis`` with ``scalar_op``, in ``acc_dtype``, and returns ``dtype``.

    ``scalar_op`` is one of add, mul, maximum, minimum, and_, or_ and xor. Fusion may set
    ``pre_scalar_op``, which is applied to the inputs' elements on the way in. The extremum of
    nothing is an error, or with ``allow_empty`` the identity.
    """

    __props__ = ("scalar_op", "axis", "dtype", "acc_dtype", "pre_scalar_op", "allow_empty")
    keeps_small = True

    def __init__(
        self,
        scalar_op: Primitive,
        axis: Iterable[int],
        dtype: str,
        acc_dtype: str,
        pre_scalar_op: ScalarOp | None = None,
        allow_empty: bool = False,
    ) -> None:
        self.allow_empty = allow_empty
        self.scalar_op, self.axis = scalar_op, tuple(sorted(axis))
        self.dtype, self.acc_dtype, self.pre_scalar_op = dtype, acc_dtype, pre_scalar_op

    def make_node(self, *inputs: Any) -> Apply:
        operands = [as_tensor_variable(x) for x in inputs]
        shape = without_axes(broadcast_static_shapes(operands), self.axis)
        return Apply(self, operands, [TensorType(self.dtype, shape=shape).make_variable()])

    def picked_inputs(self, node: Apply) -> list[TensorVariable]:
        return node.inputs if self.scalar_op in (scalar.maximum, scalar.minimum) else []

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        shape = broadcast_shapes([x.broadcastable for x in node.inputs], [x.shape for x in inputs])
        if self.pre_scalar_op is not None:
            dtypes = self.pre_scalar_op.output_dtypes(*(x.dtype for x in node.inputs))
            inputs = [np.broadcast_to(self.pre_scalar_op.evaluate(inputs, dtypes)[0], shape)]
        outputs[0][0] = self.fold().evaluate(inputs, (self.dtype,))[0].squeeze(self.axis)

    def fold(self) -> Reduce:
        """Return the reduction as a step of a fused body."""
        return Reduce(self.scalar_op, self.axis, self.dtype, self.acc_dtype, self.allow_empty)

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        if self.pre_scalar_op is not None:
            return super().grad(inputs, output_grads)
        (x,) = inputs
        if self.dtype in discrete_dtypes:
            return [zeros_like(x, gradient_dtype(x.dtype))]
        g = restore_axes(output_grads[0], self.axis)
        if self.scalar_op == scalar.add:
            return [fill(x, g)]
        if self.scalar_op == scalar.mul:
            return [g * conjugated(_product_of_the_others(cast(x, self.acc_dtype), self.axis))]
        return [scalar.switch(*shared_by_ties(x, outputs[0], g, self.axis), 0)]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        axes, options = [axis + 1 for axis in self.axis], (self.pre_scalar_op, self.allow_empty)
        op = CAReduce(self.scalar_op, axes, self.dtype, self.acc_dtype, *options)
        return [op(*batch.aligned())]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [without_axes(broadcast_symbolic_shapes(node.inputs, shapes), self.axis)]

    def fails_on_values(self, node: Apply) -> bool:
        return self.pre_scalar_op is not None and self.pre_scalar_op.fails_on_values(node)

    def __str__(self) -> str:
        fused = "" if self.pre_scalar_op is None else f", of {self.pre_scalar_op}"
        return f"CAReduce{{{self.scalar_op}, axis={self.axis}{fused}}}"


class ArgExtremum(Op):
    """The flat position, within the axes ``axis``, of the first maximum or minimum (or nan)."""

    __props__ = ("scalar_op", "axis")

    def __init__(self, scalar_op: Primitive, axis: Iterable[int]) -> None:
        self.scalar_op, self.axis = scalar_op, tuple(sorted(axis))

    def make_node(self, x: Any) -> Apply:
        x = as_tensor_variable(x)
        self.scalar_op.output_dtypes(x.dtype, x.dtype)
        kind = TensorType("int64", shape=without_axes(x.type.shape, self.axis))
        return Apply(self, [x], [kind.make_variable()])

    def locate(self, x: np.ndarray) -> np.ndarray:
        check_not_empty(self.scalar_op, x.shape, self.axis)
        kept = without_axes(range(x.ndim), self.axis)
        length = math.prod(x.shape[axis] for axis in self.axis)
        rows = x.transpose(kept + self.axis).reshape(*without_axes(x.shape, self.axis), length)
        found = rows.argmax(-1) if self.scalar_op == scalar.maximum else rows.argmin(-1)
        return np.asarray(found, "int64")

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        outputs[0][0] = self.locate(inputs[0])

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [zeros_like(inputs[0], gradient_dtype(inputs[0].dtype))]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [ArgExtremum(self.scalar_op, [axis + 1 for axis in self.axis])(*batch.inputs)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [without_axes(shapes[0], self.axis)]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def shared_by_ties(
    x: TensorVariable, extremum: TensorVariable, g: TensorVariable, axes: tuple[int, ...]
) -> tuple[TensorVariable, TensorVariable]:
    """Return which elements equal their extremum, and the equal share of ``g`` that each gets."""
    is_tied = scalar.eq(x, restore_axes(extremum, axes))
    count = cast(sum(is_tied, axes, keepdims=True), upcast(g.dtype, "float32"))
    return is_tied, cast(g / scalar.maximum(count, 1), g.dtype)  # nothing equals a nan


def _product_of_the_others(x: Any, axes: tuple[int, ...]) -> Any:
    """Multiply what comes before each element by what comes after. No zero is divided by."""
    from graphc.tensor.reductions.cumulative import products_before

    others = ones_like(x)
    for axis in axes:
        backwards = (*[slice(None)] * axis, slice(None, None, -1))
        others = others * products_before(x, axis) * products_before(x[backwards], axis)[backwards]
        x = prod(x, axis, keepdims=True)
    return others


def normalize_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Turn ``None``, an axis or a sequence of axes into sorted axes counted from the start."""
    if axis is None:
        return tuple(range(ndim))
    rank = getattr(axis, "ndim", 0)
    listed = axis if rank or isinstance(axis, (list, tuple, range)) else [axis]
    axes = sorted(normalize_axis(item, ndim) for item in listed)
    if len(set(axes)) != len(axes):
        raise ValueError(f"an axis is repeated in {axis}")
    return tuple(axes)


def restore_axes(reduced: Any, axes: Sequence[int]) -> Any:
    """Put the axes that a reduction removed back, as broadcastable ones."""
    if not axes:
        return reduced
    kept = iter(range(reduced.ndim))
    ndim = reduced.ndim + len(axes)
    return reduced.dimshuffle(["x" if axis in axes else next(kept) for axis in range(ndim)])


def sum_broadcast_axes(gradient: Any, x: Any) -> Any:
    """Sum a gradient over the axes along which ``x`` was broadcast. Markers pass through."""
    if not isinstance(gradient.type, TensorType):
        return gradient
    pairs = enumerate(zip(x.broadcastable, gradient.broadcastable))
    axes = [axis for axis, (stretched, already) in pairs if stretched and not already]
    return sum(gradient, axes, keepdims=True) if axes else gradient


def _widest(dtype: str) -> str:
    if dtype in discrete_dtypes:
        return "uint64" if dtype in uint_dtypes else "int64"
    return (
        "complex128"
        if dtype in complex_dtypes
        else "float32"
        if dtype in half_dtypes
        else "float64"
    )


def total_dtype(dtype: str) -> str:
    """Return the dtype of a sum or a product, in which booleans and small integers are widened."""
    return _widest(dtype) if dtype in discrete_dtypes else dtype


def _accumulate(
    op: Primitive, x: Any, axis: Any, dtype: Any, keepdims: bool, acc_dtype: Any
) -> Any:
    x = as_tensor_variable(x)
    if dtype is None:
        dtype = total_dtype(x.dtype)
    acc_dtype = _widest(x.dtype) if acc_dtype is None else dtype_name(acc_dtype)
    if upcast(x.dtype, acc_dtype) != acc_dtype and (
        x.dtype not in discrete_dtypes or acc_dtype in discrete_dtypes
    ):
        raise TypeError(f"acc_dtype={acc_dtype} would lose precision on {x.dtype} values")
    scalar.Cast(dtype).output_dtypes(acc_dtype)
    axes = normalize_axes(axis, x.ndim)
    result = CAReduce(op, axes, dtype_name(dtype), acc_dtype)(x)
    return restore_axes(result, axes) if keepdims else result


def _fold(op: Primitive, x: Any, axis: Any, keepdims: bool) -> Any:
    x = as_tensor_variable(x)
    (dtype,) = op.output_dtypes(x.dtype, x.dtype)
    axes = normalize_axes(axis, x.ndim)
    result = CAReduce(op, axes, dtype, dtype)(x)
    return restore_axes(result, axes) if keepdims else result


def _locate(op: Primitive, x: Any, axis: Any, keepdims: bool) -> Any:
    x = as_tensor_variable(x)
    axes = normalize_axes(axis, x.ndim)
    result = ArgExtremum(op, axes)(x)
    return restore_axes(result, axes) if keepdims else result


def sum(
    input: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, acc_dtype: Any = None
) -> Any:
    """Sum in ``acc_dtype``, by default the widest dtype of the input's kind."""
    return _accumulate(scalar.add, input, axis, dtype, keepdims, acc_dtype)


def sum_in_own_dtype(x: TensorVariable, axis: int | Sequence[int]) -> TensorVariable:
    """Sum as a matrix product does, which widens no dtype that was chosen."""
    (terms,) = in_common_dtype([x], sums=True)
    return standing_for(terms, sum(terms, axis, terms.dtype))


def prod(
    input: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    acc_dtype: Any = None,
    no_zeros_in_input: bool = False,
) -> Any:
    """Multiply in ``acc_dtype``, by default the widest dtype of the input's kind."""
    return _accumulate(scalar.mul, input, axis, dtype, keepdims, acc_dtype)


def mean(
    input: Any,
    axis: Any = None,
    dtype: Any = None,
    op: bool = False,
    keepdims: bool = False,
    acc_dtype: Any = None,
) -> Any:
    """Average over the axes. The mean of integers is float64."""
    x = as_tensor_variable(input)
    if dtype_name(dtype or x.dtype) in discrete_dtypes:
        x, dtype = cast(x, dtype or x.dtype), "float64"
    dtype = dtype or x.dtype
    working = "float32" if dtype_name(dtype) in half_dtypes else scalar.dtypes.to_float(dtype)
    axes = normalize_axes(axis, x.ndim)
    sizes = [size_at(x, position) for position in axes]
    total = sum(x, axes, working, keepdims, acc_dtype)
    if sizes:
        total = total / cast(math.prod(sizes[1:], start=sizes[0]), scalar.dtypes.real_part(working))
    return cast(total, dtype)


def max(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The largest element, or nan if there is one. Tied maxima share the gradient equally."""
    return _fold(scalar.maximum, x, axis, keepdims)


def min(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The smallest element, or nan if there is one. Tied minima share the gradient equally."""
    return _fold(scalar.minimum, x, axis, keepdims)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether no element along the axes is zero."""
    return _fold(scalar.and_, cast(x, "bool"), axis, keepdims)


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether some element along the axes is not zero."""
    return _fold(scalar.or_, cast(x, "bool"), axis, keepdims)


def argmax(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The position of the first largest element."""
    return _locate(scalar.maximum, x, axis, keepdims)


def argmin(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """The position of the first smallest element."""
    return _locate(scalar.minimum, x, axis, keepdims)
