"""Choosing between whole tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from graphc import scalar
from graphc.graph import Apply, Op, Variable
from graphc.graph.nesting import leaves, parts_of, with_leaves, with_parts
from graphc.graph.op import Cells, parametrized
from graphc.tensor.flow.checks import Assert
from graphc.tensor.known import uniform_value
from graphc.tensor.shaping.shapes import as_size
from graphc.tensor.shaping.views import patternbroadcast
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorVariable, as_tensor_variable, tensor_or_nest
from graphc.tensor.weak import in_common_dtype, weakness


@parametrized
class IfElse(Op):
    """From a condition and twice ``count`` values: the first half if it is true, else the second.

    The optimizer moves the work that only one half needs into a branch that runs on demand.
    """

    count: int

    def make_node(self, condition: Any, *values: Any) -> Apply:
        condition = as_tensor_variable(condition)
        if condition.ndim:
            raise TypeError("ifelse needs a scalar condition; use switch to choose by element")
        options: list[Any] = [
            x if isinstance(x, Variable) else as_tensor_variable(x) for x in values
        ]
        for k, (a, b) in enumerate(zip(options[: self.count], options[self.count :], strict=True)):
            are_tensors = isinstance(a.type, TensorType) and isinstance(b.type, TensorType)
            if are_tensors and a.dtype != b.dtype and (weakness(a) or weakness(b)):
                a, b = in_common_dtype([a, b])
            if are_tensors and (a.dtype, a.ndim) == (b.dtype, b.ndim):
                pattern = [p and q for p, q in zip(a.broadcastable, b.broadcastable)]
                options[k :: self.count] = [patternbroadcast(x, pattern) for x in (a, b)]
            elif a.type != b.type:
                raise TypeError(f"the branches of ifelse differ in type: {a.type} and {b.type}")
        kinds = [
            x.type.clone(broadcastable=x.broadcastable)
            if isinstance(x.type, TensorType)
            else x.type
            for x in options[: self.count]
        ]
        return Apply(self, [condition, *options], [kind.make_variable() for kind in kinds])

    def picked_inputs(self, node: Apply) -> list[TensorVariable]:
        return node.inputs[1:]

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        for cell, value in zip(outputs, inputs[1 if inputs[0] else 1 + self.count :]):
            cell[0] = copy.deepcopy(value)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        rows = [[k == out for out in range(self.count)] for k in range(self.count)]
        return [[True] * self.count, *rows, *rows]


def _branch(value: object) -> object:
    if isinstance(value, (list, tuple)):
        return with_parts(value, [tensor_or_nest(item) for item in value])
    return value


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """Choose one of two values by a scalar. The branch that is not taken does not run.

    A branch is a variable, or a list, tuple, dict or dataclass of them; both are nested alike.
    In a list or a tuple, an item that is a list of tensors of equal rank is stacked into one.
    """
    if parts_of(then_branch) is None:
        return IfElse(1)(condition, then_branch, else_branch)
    first, second = _branch(then_branch), _branch(else_branch)
    options = leaves(first), leaves(second, first, "the second branch of ifelse")
    chosen = IfElse(len(options[0]))(condition, *options[0], *options[1], return_list=True)
    return with_leaves(first, chosen)


def is_symbolic(axis: Any) -> bool:
    """Say whether an axis is not known until the function runs."""
    return isinstance(axis, Variable) and uniform_value(axis) is None


def for_symbolic_axis(axis: Any, ndim: int, build: Callable[[int], Any]) -> Any:
    """Build a result for each axis there is, and choose among them when the function runs."""
    axis = as_size(axis)
    message = f"the axis is out of range for a tensor of {ndim} dimensions"
    chosen = Assert(message, "ValueError")(axis, axis >= -ndim, axis < ndim) % ndim
    result = build(0)
    for position in range(1, ndim):
        result = ifelse(scalar.eq(chosen, position), build(position), result)
    return result
