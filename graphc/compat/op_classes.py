"""Theano's op classes for indexing, ``extra_ops``, ``nnet`` and gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable

from graphc import gradient, scalar, tensor
from graphc.compat.stand_ins import class_of, op_class
from graphc.gradient.steering import SteerGradient
from graphc.tensor import (
    CAReduce,
    Gather,
    Scatter,
    TensorVariable,
    as_tensor_variable,
    extra_ops,
    nnet,
)
from graphc.tensor.reductions.cumulative import Cumulative
from graphc.tensor.reductions.reduction import ArgExtremum
from graphc.tensor.shaping.windows import Windows
from graphc.tensor.variable import TensorLike

Axes = int | tuple[int, ...] | None


@op_class(Gather)
def AdvancedSubtensor(x: TensorLike, *key: object) -> TensorVariable:
    return as_tensor_variable(x)[key]


@op_class(Gather)
def AdvancedSubtensor1(
    x: TensorLike, ilist: TensorLike, *, sparse_grad: bool = False
) -> TensorVariable:
    if (indices := as_tensor_variable(ilist)).ndim != 1:
        raise TypeError(f"the indices must be a vector, got {indices.type}")
    return Gather()(x, indices)


@op_class(Scatter)
def AdvancedIncSubtensor(
    x: TensorLike,
    y: TensorLike,
    *key: object,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
) -> TensorVariable:
    return tensor.inc_subtensor(as_tensor_variable(x)[key], y, inplace, set_instead_of_inc)


AdvancedIncSubtensor1 = AdvancedBooleanIncSubtensor = AdvancedIncSubtensor
AdvancedBooleanSubtensor = AdvancedSubtensor
advanced_subtensor, advanced_subtensor1 = AdvancedSubtensor(), AdvancedSubtensor1()
advanced_inc_subtensor = advanced_inc_subtensor1 = AdvancedIncSubtensor()
advanced_set_subtensor = advanced_set_subtensor1 = AdvancedIncSubtensor(set_instead_of_inc=True)


def _reduction(
    name: str, function: Callable[..., TensorVariable], scalar_op: scalar.ScalarOp
) -> type:
    def build(
        x: TensorLike, *, axis: Axes = None, dtype: str | None = None, acc_dtype: str | None = None
    ) -> TensorVariable:
        dtypes = {"dtype": dtype, "acc_dtype": acc_dtype} if dtype or acc_dtype else {}
        return function(x, axis, **dtypes)

    build.__name__ = name
    return op_class(CAReduce, where=lambda op: op.scalar_op == scalar_op)(build)


Sum, Prod = _reduction("Sum", tensor.sum, scalar.add), _reduction("Prod", tensor.prod, scalar.mul)
All, Any = _reduction("All", tensor.all, scalar.and_), _reduction("Any", tensor.any, scalar.or_)


@op_class(ArgExtremum)
def Argmax(x: TensorLike, *, axis: Axes) -> TensorVariable:
    return tensor.argmax(x, axis)


@op_class(ArgExtremum)
def MaxAndArgmax(x: TensorLike, *, axis: Axes) -> list[TensorVariable]:
    return list(tensor.max_and_argmax(x, axis))


@op_class(Cumulative)
def CumOp(x: TensorLike, *, axis: int | None = None, mode: str = "add") -> TensorVariable:
    if mode not in ("add", "mul"):
        raise ValueError(f"the mode is 'add' or 'mul', got {mode!r}")
    return (tensor.cumsum if mode == "add" else tensor.cumprod)(x, axis)


CumsumOp, CumprodOp = (functools.partial(CumOp, mode=mode) for mode in ("add", "mul"))


@op_class()
def DiffOp(x: TensorLike, *, n: int = 1, axis: int = -1) -> TensorVariable:
    return tensor.diff(x, n, axis)


@op_class()
def RepeatOp(x: TensorLike, repeats: TensorLike, *, axis: int | None = None) -> TensorVariable:
    return tensor.repeat(x, repeats, axis)


@op_class(extra_ops.SearchSorted)
def SearchsortedOp(
    x: TensorLike, v: TensorLike, sorter: TensorLike | None = None, *, side: str = "left"
) -> TensorVariable:
    return tensor.searchsorted(x, v, side, sorter)


Bartlett = class_of("Bartlett", tensor.bartlett)
CpuContiguous = class_of("CpuContiguous", as_tensor_variable)
FillDiagonal = class_of("FillDiagonal", tensor.fill_diagonal)
FillDiagonalOffset = class_of("FillDiagonalOffset", tensor.fill_diagonal_offset)
PermuteRowElements = class_of("PermuteRowElements", tensor.permute_row_elements)
cpu_contiguous = CpuContiguous()


@op_class(Windows)
def Images2Neibs(
    ten4: TensorLike,
    neib_shape: TensorLike,
    neib_step: TensorLike | None = None,
    *,
    mode: str = "valid",
) -> TensorVariable:
    return nnet.neighbours.images2neibs(ten4, neib_shape, neib_step, mode)


SoftmaxWithBias = class_of("SoftmaxWithBias", nnet.softmax_with_bias)
CrossentropyCategorical1Hot = class_of("CrossentropyCategorical1Hot", nnet.categorical_crossentropy)
softmax_op = softmax_graph = nnet.softmax
logsoftmax_op = nnet.logsoftmax


@op_class()
def SoftmaxGrad(dy: TensorLike, sm: TensorLike) -> TensorVariable:
    weighted = tensor.mul(dy, sm)
    return weighted - weighted.sum(-1, keepdims=True) * sm


@op_class()
def CrossentropySoftmaxArgmax1HotWithBias(
    x: TensorLike, b: TensorLike, y_idx: TensorLike
) -> list[TensorVariable]:
    best = tensor.add(x, b).argmax(1).astype(as_tensor_variable(y_idx).dtype)
    return [*nnet.crossentropy_softmax_1hot_with_bias(x, b, y_idx), best]


@op_class()
def Prepend_scalar_to_each_row(val: TensorLike, mat: TensorLike) -> TensorVariable:
    rows = as_tensor_variable(mat)
    return tensor.join(1, tensor.alloc(tensor.cast(val, rows.dtype), rows.shape[0], 1), rows)


@op_class()
def Prepend_scalar_constant_to_each_row(mat: TensorLike, *, val: float = 0) -> TensorVariable:
    return prepend_scalar_to_each_row(val, mat)


softmax_grad, prepend_scalar_to_each_row = SoftmaxGrad(), Prepend_scalar_to_each_row()
crossentropy_softmax_argmax_1hot_with_bias = CrossentropySoftmaxArgmax1HotWithBias()
prepend_0_to_each_row, prepend_1_to_each_row = map(Prepend_scalar_constant_to_each_row, (0, 1))


@op_class(SteerGradient, where=lambda op: op.how == "clip")
def GradClip(x: TensorLike, *, clip_lower_bound: float, clip_upper_bound: float) -> TensorVariable:
    return gradient.grad_clip(x, clip_lower_bound, clip_upper_bound)


@op_class(SteerGradient, where=lambda op: op.how == "scale")
def GradScale(x: TensorLike, *, multiplier: float) -> TensorVariable:
    return gradient.grad_scale(x, multiplier)


def _steering(name: str, op: SteerGradient) -> tuple[type, SteerGradient]:
    def build(x: TensorLike) -> TensorVariable:
        return op(x)

    build.__name__ = name
    return op_class(SteerGradient, where=op.__eq__)(build), op


ZeroGrad, zero_grad_ = _steering("ZeroGrad", SteerGradient("zero"))
DisconnectedGrad, disconnected_grad_ = _steering("DisconnectedGrad", SteerGradient("disconnect"))
UndefinedGrad, undefined_grad_ = _steering("UndefinedGrad", SteerGradient("undefine"))
ConsiderConstant, consider_constant_ = ZeroGrad, zero_grad_
disconnected_type = gradient.DisconnectedType()
