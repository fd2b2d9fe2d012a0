"""``checkpoint``: a part of a graph whose gradient computes it again, so that it is not stored."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from graphc.control.builders import OpFromGraph
from graphc.gradient.masked import KeepsMasks, Masked, under_one_guard
from graphc.graph import Apply, Constant, Op, SharedVariable, Variable, disconnected
from graphc.graph.cloning import substitute
from graphc.graph.nesting import leaves, tree_map
from graphc.graph.op import Cells, parametrized
from graphc.graph.trace import copy_trace
from graphc.graph.traversal import ancestors
from graphc.scalar.dtypes import continuous_dtypes
from graphc.tensor import TensorType, TensorVariable

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@parametrized
class Barrier(KeepsMasks, Op):
    """Returns its first input once the others have been computed. No rewrite looks through it.

    It has no rule for its shape, so that what needs only that, such as an array of zeros, waits too.
    """

    view_map = {0: [0]}

    def make_node(self, x: Variable, *earlier: Variable) -> Apply:
        return Apply(self, [x, *earlier], [x.type.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[object], outputs: Cells) -> None:
        outputs[0][0] = inputs[0]

    def masked_L_op(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        gradients: Sequence[Masked | None],
    ) -> list[Masked]:
        return [g or Masked(disconnected()) for g in (*gradients, *[None] * (len(inputs) - 1))]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] + [[False]] * (node.nin - 1)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        return [self(*batch.inputs)]

    def fails_on_values(self, node: Apply) -> bool:
        return False


def _is_float_array(x: Variable) -> bool:
    return isinstance(x.type, TensorType) and x.type.ndim > 0 and x.type.dtype in continuous_dtypes


class Checkpoint(OpFromGraph):
    """A packed graph whose gradient reads only its inputs, and none of its forward values.

    The inputs pass a barrier, so that the second computation is not merged with the first, and
    waits for the outputs' gradients. The gradient that goes on passes another, so that all others
    are finished, and what they read is freed, before the next block is computed again.
    """

    keeps_traces = True

    def masked_L_op(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        gradients: Sequence[Masked | None],
    ) -> list[Masked]:
        guard, gradients = under_one_guard(outputs, gradients)
        arrived = [g.raw for g in gradients if g and _is_float_array(g.raw)]
        arrays = {*filter(_is_float_array, inputs)}
        held = {x for x in arrays if not isinstance(x, SharedVariable)} or arrays
        again = [Barrier()(x, *arrived) if x in held else x for x in inputs]
        terms = super().masked_L_op(again, outputs, gradients)
        ready = [term.raw for term in terms if _is_float_array(term.raw) and not term.guard]
        for k, term in enumerate(terms):
            if inputs[k].owner and _is_float_array(term.raw) and not term.guard:
                others = [g for g in ready if g is not term.raw]
                terms[k] = replace(term, raw=Barrier()(term.raw, *others))
        return [term.within(guard) for term in terms]


def checkpointed(outputs: Sequence[Variable], first_new: int) -> list[TensorVariable]:
    """Pack what the outputs need of all that was built since ``first_new`` into a ``Checkpoint``."""
    new, pending = set[Variable](), list(outputs)
    for x in pending:
        if x not in new and x.owner and x.birth >= first_new:
            new.add(x)
            pending += x.owner.inputs
    older = set(pending) - new
    inputs = [x for x in ancestors(outputs, older) if x in older and not isinstance(x, Constant)]
    made = [y for y in dict.fromkeys(outputs) if y in new]
    stand_ins = {x: x.type.make_variable(x.name) for x in inputs}
    packed = {}
    if made:
        op = Checkpoint([*stand_ins.values()], substitute(made, stand_ins), name="Checkpoint")
        packed = dict(zip(made, op(*inputs, return_list=True)))
    for y, twin in packed.items():
        twin.name = y.name
        copy_trace(y, [twin])
    return [packed.get(y, y) for y in outputs]


def checkpoint(fn: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Have gradients compute the values inside ``fn`` again, and not keep them in memory.

    The new function builds the same results as ``fn``. A gradient through it keeps only what
    ``fn`` was given, and runs ``fn`` a second time when it gets there, with the same random draws.
    So a deep model whose blocks are checkpoints holds the values of only a few at a time.

    Args:
        fn: A Python function that builds part of a graph. It may take anything, use variables
            from outside, and return any nesting of variables.

    Examples:
        >>> import graphc, graphc.tensor as T
        >>> x = T.dvector("x")
        >>> block = graphc.checkpoint(lambda h: T.sin(T.sin(h)))
        >>> graphc.grad(block(block(x)).sum(), x).eval({x: [0.0]})
        array([1.])
    """
    if not callable(fn):
        raise TypeError(
            f"checkpoint wraps a function, as in checkpoint(block)(x); got a {type(fn).__name__}"
        )

    @functools.wraps(fn)
    def wrapped(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        first_new = next(Variable.births)
        returned = fn(*arguments, **named)
        outputs = [y for y in leaves(returned) if isinstance(y, Variable)]
        packed = iter(checkpointed(outputs, first_new))
        return tree_map(lambda y: next(packed) if isinstance(y, Variable) else y, returned)

    return wrapped
