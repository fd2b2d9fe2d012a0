"""Norms, and their squares."""

from __future__ import annotations

from graphc import scalar
from graphc.control.inner import Conditional, InnerGraph
from graphc.graph import Apply
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.scalar.dtypes import discrete_dtypes, upcast
from graphc.tensor import DimShuffle, Elemwise, Gather, TensorVariable, cast, norm, std
from graphc.tensor.known import uniform_value
from graphc.tensor.reductions.norms import RootSumSquares, out_of_range, squared_size


def _at_least(x: TensorVariable, dtype: str) -> TensorVariable:
    return cast(x, upcast(x.dtype, dtype))


def _without_root(x: TensorVariable, dtype: str, depth: int = 3) -> TensorVariable | None:
    """Return the square of a length, in terms of what it measures."""
    if x.owner is None or x.dtype in discrete_dtypes or not depth:
        return None
    op, inputs = x.owner.op, x.owner.inputs
    if isinstance(op, RootSumSquares):
        # One square may overflow where the mean of many does not.
        least = "float32" if uniform_value(inputs[1]) == 1 else "float64"
        return op.mean_square(_at_least(inputs[0], upcast(dtype, least)), inputs[1])
    if getattr(op, "scalar_op", None) == scalar.Cast("float64"):  # as after ``std(ddof=1)``
        return _without_root(inputs[0], dtype, depth - 1)
    if isinstance(op, DimShuffle):
        square = _without_root(inputs[0], dtype, depth - 1)
        return None if square is None else op(square)
    return squared_size(_at_least(inputs[0], dtype)) if operands_of(x, scalar.abs_) else None


@rule(
    scalar.pow,
    scalar.sqr,
    scalar.mul,
    stage="stabilize",
    examples=[
        lambda x: norm(x, 2) ** 2,
        lambda x: scalar.sqr(std(x, 0, keepdims=True)),
        lambda x: abs(x) ** 2,
    ],
)
def square_of_norm(node: Apply[Elemwise]) -> TensorVariable | None:
    """The square of a norm, of ``std`` or of ``abs`` takes no root, and so is smooth at 0."""
    x, other = node.inputs[0], node.inputs[-1]
    is_square = uniform_value(other) == 2 if node.op.scalar_op == scalar.pow else other is x
    return _without_root(x, node.out.dtype) if is_square else None


@rule(RootSumSquares, stage="specialize", examples=[lambda x: std(cast(x, "float32"), 1)])
def widen_norm(node: Apply[RootSumSquares]) -> TensorVariable | None:
    """The squares in a float32 norm are taken in float64, where they are all in range."""
    x, count = node.inputs
    if node.out.dtype != "float32":
        return None
    return scalar.sqrt(node.op.mean_square(_at_least(x, "float64"), count))


@rule(RootSumSquares, stage="specialize", examples=[lambda x: norm(x, 2), lambda x: norm(x, 2, 1)])
def expand_norm(node: Apply[RootSumSquares]) -> TensorVariable:
    """Any other norm is taken from one of three sums of squares, each at its own scale."""
    op, x, count = node.op, _at_least(node.inputs[0], "float32"), node.inputs[1]
    plain, source = op.mean_square(x, count), x
    while source.owner and source.owner.op.view_map:
        source = source.owner.inputs[0]
    if plain.ndim or (source.owner and isinstance(source.owner.op, (Elemwise, Gather))):
        return op.rescaled(x, count, plain)
    # What is in memory anyway can be read again in the rare call that needs the other two sums.
    inputs = [v.type.make_variable() for v in (x, count, plain)]
    arms = [InnerGraph(inputs, [y]) for y in (op.rescaled(*inputs), scalar.sqrt(inputs[2]))]
    return Conditional(*arms)(scalar.or_(*out_of_range(plain)), x, count, plain)
