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


@translates(
    "CAReduce",
    "Max",
    "Min",
    props="scalar_op axis dtype acc_dtype initial no_zeros_in_input upcast_discrete_output",
)
def reduction(node: Node, x: Tensor) -> Tensor | None:
    op, dtype = node.op, node.outputs[0].dtype
    name, axes = type(op.scalar_op).__name__, normalize_axes(op.axis, x.ndim)
    if name not in _FOLDS:
        return None
    if name == "MulWithoutZeros":
        x = scalar.switch(scalar.eq(x, 0), 1, x)
    may_be_empty = bool(getattr(op, "initial", False))
    return T.CAReduce(_FOLDS[name], axes, dtype, op.acc_dtype or dtype, None, may_be_empty)(x)


@translates("Argmax", props="axis")
def argmax(node: Node, x: Tensor) -> Tensor:
    return T.argmax(x, node.op.axis)


@translates("CumOp", props="axis mode")
def running_total(node: Node, x: Tensor) -> Tensor | None:
    running = {"add": T.cumsum, "mul": T.cumprod}.get(node.op.mode)
    x = T.cast(x, "int64") if x.dtype in discrete_dtypes and x.dtype != "uint64" else x
    return None if running is None else running(x, node.op.axis)


@translates("Softmax", props="axis")
def softmax(node: Node, x: Tensor) -> Tensor:
    return T.softmax(x, node.op.axis)


@translates("LogSoftmax", props="axis")
def log_softmax(node: Node, x: Tensor) -> Tensor:
    return T.log_softmax(x, node.op.axis)


@translates("LogSumExp", props="axis")
def logsumexp(node: Node, x: Tensor) -> Tensor:
    return T.logsumexp(x, node.op.axis)


@translates("SoftmaxGrad", props="axis")
def softmax_gradient(node: Node, gradient: Tensor, shares: Tensor) -> Tensor:
    weighted = gradient * shares
    return weighted - shares * weighted.sum(node.op.axis, keepdims=True)
