"""Norms along axes, in which no power overflows or underflows before the result does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op, Variable, disconnected
from graphc.graph.op import Cells, Shapes, parametrized
from graphc.scalar.dtypes import real_part
from graphc.scalar.holomorphic import is_complex
from graphc.tensor.dtypes import as_inexact
from graphc.tensor.elemwise import cast
from graphc.tensor.known import uniform_value
from graphc.tensor.reductions.quantiles import Axes
from graphc.tensor.reductions.reduction import CAReduce, normalize_axes, restore_axes, without_axes
from graphc.tensor.shaping.views import pad_left
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

_SCALES: dict[str, np.floating] = {"float32": np.float32(2.0**86), "float64": np.float64(2.0**600)}
"""Times this, or over it, any number whose own square is out of range has one within it."""
_SMALLEST_TOTALS = {"float32": np.float32(2.0**-80), "float64": np.float64(2.0**-900)}
"""Beside a total of this size, the squares that underflowed are less than a rounding error."""


@parametrized
class RootSumSquares(Op):
    """``sqrt((abs(x) ** 2).sum(axes) / count)``, from ``(x, count)``. At 0, its gradient is 0."""

    axes: tuple[int, ...]

    def make_node(self, x: TensorLike, count: TensorLike) -> Apply:
        values = as_inexact(x)
        kind = TensorType(real_part(values.dtype), shape=without_axes(values.type.shape, self.axes))
        divisor = pad_left(as_tensor_variable(count), kind.ndim)
        return Apply(self, [values, divisor], [kind.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Cells) -> None:
        x, count = inputs
        sizes = np.abs(np.asarray(x, np.result_type(x.dtype, "float64")))
        # Scaling by a power of two is exact.
        shift = np.frexp(sizes.max(self.axes, keepdims=True, initial=0))[1]
        root = np.sqrt(np.square(np.ldexp(sizes, -shift)).sum(self.axes) / count)
        outputs[0][0] = np.asarray(np.ldexp(root, shift.squeeze(self.axes)), node.out.dtype)

    def mean_square(
        self, x: TensorVariable, count: TensorVariable, scale: float | np.floating = 1
    ) -> TensorVariable:
        """Return the result's square for ``x * scale``."""
        parts = [x.real, x.imag] if is_complex(x) else [x]
        squares = [scalar.sqr(part if scale == 1 else part * scale) for part in parts]
        total = sum(squares[1:], squares[0]).sum(self.axes)
        return total if uniform_value(count) == 1 else total / cast(count, total.dtype)

    def rescaled(
        self, x: TensorVariable, count: TensorVariable, plain: TensorVariable
    ) -> TensorVariable:
        """Return the result from a ``plain`` mean square, which may be out of range."""
        # Blue, "A portable Fortran program to find the Euclidean norm of a vector" (1978).
        up = _SCALES[plain.dtype]
        large, small = (self.mean_square(x, count, scale) for scale in (1 / up, up))
        is_large, is_small = out_of_range(plain)
        is_large = is_large if uniform_value(count) == 1 else is_large & (count > 0)
        total = scalar.switch(is_large, large, scalar.switch(is_small, small, plain))
        scale = scalar.switch(is_large, up, scalar.switch(is_small, 1 / up, 1))
        return scalar.sqrt(total) * scale

    def L_op(
        self,
        inputs: Sequence[TensorVariable],
        outputs: Sequence[TensorVariable],
        output_grads: Sequence[TensorVariable],
    ) -> list[Variable]:
        (x, count), (y,), (g,) = inputs, outputs, output_grads
        if uniform_value(count) != 1:
            g = g / cast(count, scalar.upcast(g.dtype, "float32"))
        length = restore_axes(scalar.switch(scalar.eq(y, 0), 1, y), self.axes)
        return [restore_axes(g, self.axes) * (x / length), disconnected()]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        op = RootSumSquares(tuple(axis + 1 for axis in self.axes))
        return [op(batch.spread()[0], batch.inputs[1])]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [without_axes(shapes[0], self.axes)]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def out_of_range(total: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Say whether a sum of squares has overflowed, and whether it may have underflowed."""
    return scalar.isinf(total), total < _SMALLEST_TOTALS[total.dtype]


def squared_size(x: TensorVariable) -> TensorVariable:
    """``abs(x) ** 2``, in a form that is smooth at 0."""
    return scalar.sqr(x.real) + scalar.sqr(x.imag) if is_complex(x) else scalar.sqr(x)


def root_sum_squares(
    x: TensorLike, axis: Axes, keepdims: bool, count: TensorLike = 1
) -> TensorVariable:
    """The Euclidean norm along the axes, or with a ``count`` the root of the mean square."""
    axes = normalize_axes(axis, as_tensor_variable(x).ndim)
    result = RootSumSquares(axes)(x, count)
    return restore_axes(result, axes) if keepdims else result


def _power_norm(sizes: TensorVariable, order: TensorLike, axes: tuple[int, ...]) -> TensorVariable:
    """Measure the sizes in units of the one that has the greatest power."""
    largest, smallest = (
        CAReduce(op, axes, sizes.dtype, sizes.dtype, allow_empty=True)(sizes)
        for op in (scalar.maximum, scalar.minimum)
    )
    p = as_tensor_variable(order)
    unit = scalar.switch(p > 1, largest, scalar.switch(p < -1, smallest, 1))
    unit = scalar.switch((unit > 0) & (unit < math.inf), unit, 1)
    powers = (sizes / restore_axes(unit, axes)) ** p
    # At the cusp of such a power the slope is 0, as at the corner of ``abs``.
    total = scalar.switch(scalar.eq(sizes, 0) & ((p > 0) & (p < 1)), 0, powers).sum(axes)
    is_zero = scalar.switch(p > 0, scalar.eq(total, 0), scalar.isinf(total))
    return scalar.switch(is_zero, 0, unit * total ** (1 / cast(p, "float64")))


def norm(
    x: TensorLike, L: float | TensorVariable, axis: Axes = None, keepdims: bool = False
) -> TensorVariable:
    """The ``L``-norm of the elements along the axes. Where it is 0, so is its gradient."""
    values = as_tensor_variable(x)
    sizes, axes = abs(values), normalize_axes(axis, values.ndim)
    order = None if isinstance(L, Variable) else L
    if order == 0:
        return scalar.neq(sizes, 0).sum(axes, keepdims=keepdims)
    if order in (math.inf, -math.inf):
        return (sizes.max if order == math.inf else sizes.min)(axes, keepdims)
    dtype = ((sizes**L).sum() ** (1.0 / L)).dtype
    values = cast(values, scalar.upcast(values.dtype, dtype, "float32"))
    if order == 2:
        result = root_sum_squares(values, axes, False)
    else:
        result = abs(values).sum(axes) if order == 1 else _power_norm(abs(values), L, axes)
    return cast(restore_axes(result, axes) if keepdims else result, dtype)
