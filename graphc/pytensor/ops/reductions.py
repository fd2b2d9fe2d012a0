"""Reductions, running totals, and the softmax family."""

from __future__ import annotations

import graphc.tensor as T
from graphc import scalar
from graphc.pytensor.translation import Node, translates
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor import TensorVariable as Tensor
from graphc.tensor.reductions.reduction import normalize_axes

_FOLDS = {
    "Add": scalar.add,
    "AND": scalar.and_,
    "Maximum": scalar.maximum,
    "Minimum": scalar.minimum,
    "Mul": scalar.mul,
    "MulWithoutZeros": scalar.mul,
    "OR": scalar.or_,
    "XOR": scalar.xor,
}


@translates("CAReduce", "Max", "Min")
def reduction(node: Node, x: Tensor) -> Tensor | None:
    op, dtype = node.op, node.outputs[0].dtype
    name, axes = type(op.scalar_op).__name__, normalize_axes(op.axis, x.ndim)
    if name not in _FOLDS:
        return None
    if name == "MulWithoutZeros":
        x = scalar.switch(scalar.eq(x, 0), 1, x)
    may_be_empty = bool(getattr(op, "initial", False))
    return T.CAReduce(_FOLDS[name], axes, dtype, op.acc_dtype or dtype, None, may_be_empty)(x)


@translates("Argmax")
def argmax(node: Node, x: Tensor) -> Tensor:
    return T.argmax(x, node.op.axis)


@translates("CumOp")
def running_total(node: Node, x: Tensor) -> Tensor:
    x = T.cast(x, "int64") if x.dtype in discrete_dtypes and x.dtype != "uint64" else x
    return (T.cumsum if node.op.mode == "add" else T.cumprod)(x, node.op.axis)


@translates("Softmax")
def softmax(node: Node, x: Tensor) -> Tensor:
    return T.softmax(x, node.op.axis)


@translates("LogSoftmax")
def log_softmax(node: Node, x: Tensor) -> Tensor:
    return T.log_softmax(x, node.op.axis)


@translates("LogSumExp")
def logsumexp(node: Node, x: Tensor) -> Tensor:
    return T.logsumexp(x, node.op.axis)


@translates("SoftmaxGrad")
def softmax_gradient(node: Node, gradient: Tensor, shares: Tensor) -> Tensor:
    weighted = gradient * shares
    return weighted - shares * weighted.sum(node.op.axis, keepdims=True)
