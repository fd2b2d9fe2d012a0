"""Softmax and its kin. They stay single ops until stabilisation is over, and then expand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc import scalar
from graphc.graph import Apply, Op
from graphc.graph.op import Cells, Shapes, parametrized
from graphc.scalar.dtypes import complex_dtypes
from graphc.tensor.arithmetic import as_float
from graphc.tensor.elemwise import cast
from graphc.tensor.reductions.reduction import CAReduce, normalize_axes, restore_axes, without_axes
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


def _real(x: TensorLike) -> TensorVariable:
    (values,) = as_float(x)
    if values.dtype in complex_dtypes:
        raise TypeError("softmax and logsumexp take no complex numbers; write them out with exp")
    return values


@parametrized
class Normalizer(Op):
    """A function of ``exp(x)`` and its sum over ``axes``, shifted so that neither overflows."""

    axes: tuple[int, ...]
    keeps_infinities: bool = False
    """Whether an infinite maximum is left in, as the naive formula does, and spoils only itself."""

    def make_node(self, x: Any) -> Apply:
        x = _real(x)
        return Apply(self, [x], [x.type.make_variable()])

    def from_parts(self, shift: Any, shifted: Any, powers: Any, total: Any, log: Any) -> Any:
        """Combine the parts, which are all arrays or all variables."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        x = np.asarray(inputs[0], scalar.upcast(inputs[0].dtype, "float32"))
        top = x.max(self.axes, keepdims=True, initial=-np.inf)
        shift = np.where(np.isinf(top), 0, top) if self.keeps_infinities else top
        powers = np.exp(x - shift)
        total = powers.sum(self.axes, "float64", keepdims=True).astype(x.dtype)
        outputs[0][0] = self.from_parts(shift, x - shift, powers, total, np.log)

    def expand(self, x: Any) -> Any:
        """Write the op in elementwise ops and reductions."""
        x = cast(x, scalar.upcast(x.dtype, "float32"))
        fold = CAReduce(scalar.maximum, self.axes, x.dtype, x.dtype, allow_empty=True)
        top = restore_axes(fold(x), self.axes)
        shift = scalar.switch(scalar.isinf(top), 0, top) if self.keeps_infinities else top
        shifted = x - shift
        powers = scalar.exp(shifted)
        total = powers.sum(self.axes, keepdims=True)
        return self.from_parts(shift, shifted, powers, total, scalar.log)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        axes = tuple(axis + 1 for axis in self.axes)
        return [type(self)(axes, self.keeps_infinities)(*batch.inputs)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes)

    def fails_on_values(self, node: Apply) -> bool:
        return False


class Softmax(Normalizer):
    """The op of ``softmax``, which the optimizer expands once the graph is stable."""

    def from_parts(self, shift: Any, shifted: Any, powers: Any, total: Any, log: Any) -> Any:
        return powers / total

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        # A logarithm's gradient divides by the output; in this form the two can cancel.
        weighted = output_grads[0] * outputs[0]
        return [weighted - outputs[0] * weighted.sum(self.axes, keepdims=True)]


class Shares(Normalizer):
    """The gradient of ``logsumexp``: a softmax, but zeros for a group that is all -inf."""

    def from_parts(self, shift: Any, shifted: Any, powers: Any, total: Any, log: Any) -> Any:
        return powers / (total + (total <= 0))

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        return Softmax(self.axes).L_op(inputs, outputs, output_grads)


class LogSoftmax(Normalizer):
    """The op of ``logsoftmax``, which the optimizer expands once the graph is stable."""

    def from_parts(self, shift: Any, shifted: Any, powers: Any, total: Any, log: Any) -> Any:
        return shifted - log(total)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        (g,) = output_grads
        return [
            g
            - Softmax(self.axes, self.keeps_infinities)(inputs[0]) * g.sum(self.axes, keepdims=True)
        ]


class LogSumExp(Normalizer):
    """Keeps the summed axes, as broadcastable ones."""

    def make_node(self, x: Any) -> Apply:
        x = _real(x)
        return Apply(self, [x], [x.type.clone(shape=self._kept(x.type.shape)).make_variable()])

    def _kept(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))

    def from_parts(self, shift: Any, shifted: Any, powers: Any, total: Any, log: Any) -> Any:
        return shift + log(total)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [output_grads[0] * Shares(self.axes, self.keeps_infinities)(inputs[0])]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [self._kept(shapes[0])]


def _rows(x: Any, axis: Any) -> tuple[Any, tuple[int, ...]]:
    x = as_tensor_variable(x)
    if axis is None and x.ndim == 0:
        raise ValueError("softmax needs a vector or a matrix, got a scalar")
    if axis is None and x.ndim == 1:
        x = x.dimshuffle("x", 0)
    return x, normalize_axes(-1 if axis is None else axis, x.ndim)


def softmax(c: Any, axis: Any = None) -> Any:
    """Normalise ``exp(c)`` along ``axis``. Without one, a vector becomes a row, as in Theano."""
    x, axes = _rows(c, axis)
    return Softmax(axes)(x)


def logsoftmax(c: Any, axis: Any = None) -> Any:
    """``log(softmax(c))``, without underflow."""
    x, axes = _rows(c, axis)
    return LogSoftmax(axes)(x)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """``log(exp(x).sum(axis))``, without overflow."""
    x = as_tensor_variable(x)
    axes = normalize_axes(axis, x.ndim)
    result = LogSumExp(axes, keeps_infinities=True)(x)
    return result if keepdims else result.dimshuffle(without_axes(range(x.ndim), axes))
