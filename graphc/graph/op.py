"""The base class of operations."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, dataclass_transform

from graphc.config import config
from graphc.graph.eager import compute_test_values, get_test_value
from graphc.graph.markers import grad_not_implemented
from graphc.graph.stable import Rebuilt
from graphc.graph.trace import user_trace
from graphc.graph.variable import Apply

if TYPE_CHECKING:
    from graphc.tensor.batch import Batch
    from graphc.tensor.variable import TensorVariable

Cells = Sequence[list[Any]]
"""Where ``perform`` puts its results: output ``i`` goes into ``cells[i][0]``."""

Shapes = Sequence[Any]
"""A tuple of symbolic sizes for each variable, or ``None`` for one that is no tensor."""


class NodeMaker(Rebuilt):
    """Calling one makes a node. Some of Theano's programs call this by ``super(Op, self)``."""

    default_output: int | None = None

    def make_node(self, *inputs: Any, **options: Any) -> Apply:
        raise NotImplementedError

    def __call__(self, *inputs: Any, return_list: bool = False, **options: Any) -> Any:
        node = self.make_node(*inputs, **options)
        trace = user_trace()
        for output in node.outputs:
            output.tag.trace = trace
        if config.compute_test_value != "off":
            compute_test_values(node)
        outputs = list(node.outputs)
        if self.default_output is not None:
            outputs = [outputs[self.default_output]]
        return outputs if return_list or len(outputs) != 1 else outputs[0]


class Op(NodeMaker):
    """An operation. A subclass needs ``make_node`` (or ``itypes`` and ``otypes``) and ``perform``.

    Ops of one class are equal when the attributes named in ``__props__`` are. Without
    ``__props__``, an op is equal only to itself.
    """

    __props__: tuple[str, ...] | None = None
    itypes: Sequence[Any] | None = None
    otypes: Sequence[Any] | None = None

    view_map: dict[int, list[int]] = {}
    """For each output, the input whose memory it may share."""

    destroy_map: dict[int, list[int]] = {}
    """For each output, the input that it overwrites."""

    device = "host"
    """In an optimized graph, where the node's results live: ``"host"`` or ``"opencl"``."""

    keeps_small = False
    """Whether small inputs give small outputs, so that a plan may work them out in advance."""

    virtual = False
    """Whether the outputs may have no memory of their own, so that nothing can overwrite them."""

    keeps_traces = False
    """Whether the nodes that a rewrite puts in its place have lines of their own to keep."""

    def make_node(self, *inputs: Any, **options: Any) -> Apply:
        """Check the inputs' types and return a node with outputs of the right types."""
        if self.itypes is None or self.otypes is None:
            raise NotImplementedError(f"{self} needs a make_node method, or itypes and otypes")
        if len(inputs) != len(self.itypes):
            raise TypeError(f"{self} takes {len(self.itypes)} inputs, got {len(inputs)}")
        checked = [kind.filter_variable(x) for kind, x in zip(self.itypes, inputs)]
        return Apply(self, checked, [kind() for kind in self.otypes])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Cells) -> None:
        """Compute the outputs from host values."""
        raise NotImplementedError(f"{self} needs a perform method")

    def grad(self, inputs: Sequence[Any], output_grads: Sequence[Any]) -> list[Any]:
        """Return the gradient for each input, given the gradient for each output."""
        return [grad_not_implemented(self, position, x) for position, x in enumerate(inputs)]

    def L_op(
        self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]
    ) -> list[Any]:
        """Like ``grad``, for ops whose gradient uses their outputs."""
        return self.grad(inputs, output_grads)

    def batched(self, batch: Batch) -> Sequence[TensorVariable] | None:
        """Return the outputs for a batch of examples, or ``None`` to have them looped over.

        An output has the examples along a new first axis, unless it is common to all of them.
        """
        return None

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Say, for each input and each output, whether the input's values affect the output's."""
        return [[True] * len(node.outputs) for _ in node.inputs]

    def picked_inputs(self, node: Apply) -> list[Any]:
        """List the inputs whose elements make up the outputs, if the op only picks or moves them."""
        return [node.inputs[k] for positions in self.view_map.values() for k in positions]

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        """Return the outputs' symbolic shapes, given the inputs'."""
        raise NotImplementedError

    def R_op(self, inputs: Sequence[Any], eval_points: Sequence[Any]) -> list[Any]:
        """Return each output's tangent. Without this method, it is derived from the gradient."""
        raise NotImplementedError

    def has_own_tangents(self) -> bool:
        """Say whether forward mode is to call ``R_op``."""
        return type(self).R_op is not Op.R_op

    def do_constant_folding(self, node: Apply) -> bool:
        """Say whether the node may be computed at compile time when its inputs are constant."""
        return True

    def inplace_candidates(self, node: Apply) -> list[tuple[int, int]]:
        """List the (output, input) pairs where the output could overwrite the input."""
        return []

    def with_inplace(self, pairs: dict[int, int]) -> Op:
        """Return this op, with each output in ``pairs`` overwriting its input."""
        raise NotImplementedError

    def fails_on_values(self, node: Apply) -> bool:
        """Say whether the node can raise for any reason but its inputs' shapes."""
        return True

    _get_test_value = staticmethod(get_test_value)  # where Theano has it

    def _props(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.__props__ or ()])

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Op):
            return NotImplemented
        if self.__props__ is None or type(self) is not type(other):
            return False
        return self._props() == other._props()

    def __hash__(self) -> int:
        return id(self) if self.__props__ is None else hash((type(self), self._props()))

    def __str__(self) -> str:
        details = ", ".join(f"{name}={getattr(self, name)}" for name in self.__props__ or ())
        return type(self).__name__ + (f"{{{details}}}" if details else "")

    def __repr__(self) -> str:
        return str(self)


def apply_shape_rule(rule: Callable[..., Shapes], node: Apply, shapes: Shapes) -> Shapes:
    """Call an ``infer_shape``. From Theano-PyMC 1.1 on, one takes a function graph first."""
    code = getattr(rule, "__code__", None)
    takes_graph = code is not None and code.co_argcount - inspect.ismethod(rule) == 3
    return rule(None, node, shapes) if takes_graph else rule(node, shapes)


class UpdateOp(Op):
    """Returns its first input with changes. A subclass is ``parametrized``, with ``inplace``."""

    inplace: bool

    def __post_init__(self) -> None:
        self.destroy_map = {0: [0]} if self.inplace else {}

    def infer_shape(self, node: Apply, shapes: Shapes) -> Shapes:
        return [shapes[0]]

    def inplace_candidates(self, node: Apply) -> list[tuple[int, int]]:
        return [(0, 0)]

    def with_inplace(self, pairs: dict[int, int]) -> Self:
        fields = dict(zip(self.__props__ or (), self._props()))
        return type(self)(**fields | {"inplace": bool(pairs)})


OpClass = TypeVar("OpClass", bound=type[Op])


@dataclass_transform(eq_default=False)
def parametrized(cls: OpClass) -> OpClass:
    """Make an op's annotated fields its constructor's arguments and its ``__props__``."""
    made: Any = dataclasses.dataclass(eq=False, repr=False)(cls)
    made.__props__ = tuple(field.name for field in dataclasses.fields(made))
    return made
