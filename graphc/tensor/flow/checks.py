"""Ops that pass a value through, and check, print or pause on the way."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph import Apply, Op, Variable, disconnected
from graphc.graph.op import Cells, Shapes, parametrized
from graphc.tensor.variable import TensorVariable, as_tensor_variable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch


@parametrized
class Assert(Op):
    """Returns its first input if the other, scalar, inputs are all true, and raises otherwise."""

    msg: str = "an assertion in the graph failed"
    error: str = "AssertionError"
    keeps_small = True
    view_map = {0: [0]}

    def __post_init__(self) -> None:
        if self.error not in ("AssertionError", "IndexError", "ValueError"):
            raise ValueError(f"an assertion cannot raise {self.error!r}")

    def make_node(self, value: Any, *conditions: Any) -> Apply:
        value = value if isinstance(value, Variable) else as_tensor_variable(value)
        tests = [as_tensor_variable(condition) for condition in conditions]
        if any(test.ndim for test in tests):
            raise TypeError("a condition must be a scalar; reduce it with .all() or .any()")
        return Apply(self, [value, *tests], [value.type.make_variable()])

    def exception(self) -> Exception:
        return getattr(builtins, self.error)(self.msg)

    def check(self, *conditions: Any) -> None:
        if not all(conditions):
            raise self.exception()

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        self.check(*inputs[1:])
        outputs[0][0] = inputs[0]

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [output_grads[0], *(disconnected() for _ in inputs[1:])]

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        value, *conditions = batch.inputs
        return [self(value, *[test.all() if test.ndim else test for test in conditions])]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (node.nin - 1)

    def __str__(self) -> str:
        return "Assert"


assert_op = Assert()


@parametrized
class PdbBreakpoint(Op):
    """Enters the debugger when a scalar condition is true, and returns the other inputs.

    In the debugger, the list ``monitored`` holds their values; changes to it are kept.
    """

    name: str
    count: int = 0

    def __post_init__(self) -> None:
        self.view_map = {k: [k + 1] for k in range(self.count)}

    def make_node(self, condition: Any, *monitored: Any) -> Apply:
        operands = [as_tensor_variable(x) for x in (condition, *monitored)]
        if operands[0].ndim:
            raise TypeError("a breakpoint's condition must be a scalar")
        op = PdbBreakpoint(self.name, len(monitored))
        return Apply(op, operands, [x.type.make_variable() for x in operands[1:]])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        monitored = list(inputs[1:])
        if inputs[0]:
            monitored = [np.array(value) for value in monitored]
            print(f"Breakpoint {self.name!r}: the values are in the list `monitored`.")
            breakpoint()
        for cell, value in zip(outputs, monitored):
            cell[0] = value

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return [disconnected(), *output_grads]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[k == out + 1 for out in range(node.nout)] for k in range(node.nin)]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return list(shapes[1:])

    def do_constant_folding(self, node: Apply) -> bool:
        return False


@parametrized
class Print(Op):
    """Returns its input, and prints the message and the named attributes of its value."""

    message: str = ""
    attrs: Sequence[str] = ("__str__",)
    global_fn: Callable[[Any, Any], None] | None = None
    view_map = {0: [0]}

    def __post_init__(self) -> None:
        self.attrs = tuple(self.attrs)
        if any(name.startswith("_") and name not in ("__str__", "__repr__") for name in self.attrs):
            raise ValueError(f"Print shows public attributes only, got {self.attrs}")

    def make_node(self, x: Any) -> Apply:
        x = x if isinstance(x, Variable) else as_tensor_variable(x)
        return Apply(self, [x], [x.type.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        (outputs[0][0],) = inputs
        if self.global_fn is not None:
            self.global_fn(self, inputs[0])
            return
        for name in self.attrs:
            found = getattr(inputs[0], name)
            print(self.message, name, "=", found() if callable(found) else found)

    def grad(self, inputs: Sequence[TensorVariable], output_grads: Sequence[Any]) -> list[Any]:
        return list(output_grads)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [self(*batch.inputs)]

    def do_constant_folding(self, node: Apply) -> bool:
        return False
