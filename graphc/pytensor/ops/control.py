"""Checks, branches, and graphs packed as ops."""

from __future__ import annotations

from pytensor.raise_op import CheckAndRaise

from graphc.graph import Variable
from graphc.pytensor.rewrites import rewritten_body
from graphc.pytensor.translation import Node, translate, translates
from graphc.tensor import Assert, TensorVariable as Tensor
from graphc.tensor.flow.branching import ifelse


class Check(Assert):
    """An assertion that raises what PyTensor's would, such as PyMC's ``ParameterValueError``."""

    __props__ = ("original",)

    def __init__(self, original: CheckAndRaise) -> None:
        super().__init__(original.msg)
        self.original = original

    def exception(self) -> Exception:
        return self.original.exc_type(self.msg)


@translates("CheckAndRaise", props="msg exc_type can_be_replaced_by_ninf", any_type=True)
def check(node: Node, value: Variable, *conditions: Tensor) -> Variable:
    return Check(node.op)(value, *[x.all() if x.ndim else x for x in conditions])


@translates("IfElse", props="as_view n_outs", any_type=True)
def branch(node: Node, condition: Tensor, *values: Variable) -> list[Variable]:
    return ifelse(condition, list(values[: node.nout]), list(values[node.nout :]))


@translates("OpFromGraph", props=None, any_type=True)
def inline(node: Node, *inputs: Variable) -> list[Variable]:
    body = rewritten_body(node.op)
    return translate(body.outputs, dict(zip(body.inputs, inputs, strict=True)))


@translates("TensorFromXTensor", "XTensorFromTensor", "Rename", props="core_dims dims new_dims")
def with_other_names(node: Node, x: Variable) -> Variable:
    """graphc knows axes by position alone."""
    return x
