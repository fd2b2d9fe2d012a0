"""Computing what is known at compile time, and removing ops that do nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc import scalar
from graphc.control import OpFromGraph
from graphc.gradient import zero_grad
from graphc.gradient.steering import SteerGradient
from graphc.graph import Apply, Constant, Op
from graphc.graph.interpreter import perform_purely
from graphc.opt.rule import rule
from graphc.scalar import Cast
from graphc.scalar.dtypes import kind_of
from graphc.tensor import Assert, Elemwise, TensorVariable, assert_op, constant
from graphc.tensor.flow.branching import IfElse, ifelse
from graphc.tensor.known import constant_value

ALWAYS = ("fast_run", "fast_compile")


@rule(Op, tags=ALWAYS, examples=[lambda x: x * scalar.exp(constant(2.0))])
def constant_folding(node: Apply[Op]) -> Any:
    """A node whose inputs are all constant is computed now. One that raises is left to run."""
    if not all(isinstance(x, Constant) for x in node.inputs) or not node.op.do_constant_folding(
        node
    ):
        return None
    try:
        values = perform_purely(node, [x.data for x in node.inputs])
    except (ArithmeticError, AssertionError, IndexError, ValueError):
        return None  # it may lie in a branch that is never taken
    return [y.type.make_constant(value) for y, value in zip(node.outputs, values)]


@rule(OpFromGraph, tags=ALWAYS, examples=[lambda x: OpFromGraph([x], [x + 1])(x)])
def inline_inner_graph(node: Apply[OpFromGraph]) -> Any:
    """An ``OpFromGraph`` becomes the graph that it holds."""
    return node.op.graph.applied(node.inputs)


@rule(scalar.identity, SteerGradient, tags=ALWAYS, examples=[lambda x: zero_grad(x.copy())])
def remove_identity(node: Apply) -> Any:
    """Ops that only steer gradients, or rename a value, are removed."""
    return node.inputs[0]


@rule(Elemwise, examples=[lambda x: x.astype("complex128").astype("complex64")])
def merge_casts(node: Apply[Elemwise]) -> Any:
    """A cast to the same dtype is removed, and so is a lossless one before another."""
    if not isinstance(node.op.scalar_op, Cast):
        return None
    (x,) = node.inputs
    if x.dtype == node.out.dtype:
        return x
    if x.owner is None or not isinstance(getattr(x.owner.op, "scalar_op", None), Cast):
        return None
    first, middle = x.owner.inputs[0].type.numpy_dtype, x.type.numpy_dtype
    rounds = (
        first.kind in "iu"
        and kind_of(middle) in "fc"
        and (first.itemsize == 8 or node.out.type.numpy_dtype.kind in "iu")
    )
    return x.owner.inputs[0] if np.can_cast(first, middle) and not rounds else None


@rule(Assert, examples=[lambda x: assert_op(x, True)])
def remove_true_assertion(node: Apply) -> Any:
    """An assertion whose conditions are known to hold is removed."""

    def holds(condition: TensorVariable) -> bool:
        operands = condition.owner.inputs if condition.owner else []
        if getattr(condition.owner and condition.owner.op, "scalar_op", None) == scalar.eq:
            return operands[0] is operands[1] and operands[0].dtype == "int64"
        return bool(constant_value(condition))

    return node.inputs[0] if all(map(holds, node.inputs[1:])) else None


@rule(Assert, tags=("unsafe",), examples=[lambda x: assert_op(x, x.size >= 0)])
def remove_assertion(node: Apply) -> Any:
    """Every assertion is removed."""
    return node.inputs[0]


@rule(scalar.and_, examples=[lambda x: (x > 0) & False])
def decide_conjunction(node: Apply) -> TensorVariable | None:
    """``x & False`` is false, also where it is the mask of a gradient."""
    return constant(False) if any(constant_value(x) == 0 for x in node.inputs) else None


@rule(
    scalar.switch,
    IfElse,
    examples=[lambda x, row: scalar.switch(0, x, row), lambda x: ifelse(1, x, x + x)],
)
def decide_condition(node: Apply) -> Any:
    """A ``switch`` or ``ifelse`` with a constant condition becomes the branch that it takes."""
    decided = constant_value(node.inputs[0])
    if decided is None:
        return None
    return node.inputs[1 if decided else 1 + node.nout :][: node.nout]
