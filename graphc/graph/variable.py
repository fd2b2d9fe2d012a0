"""The two kinds of graph node: variables, and applications of an op."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeGuard

from graphc.graph.stable import Refilled, Superseded, current_pass

if TYPE_CHECKING:  # typing's own TypeVar takes a default only from Python 3.13 on
    from typing import Generic

    from typing_extensions import TypeVar

    from graphc.graph.op import Op
    from graphc.graph.type import Type
    from graphc.tensor.variable import TensorVariable

    OpT = TypeVar("OpT", bound=Op, default=Op, covariant=True)
    TypeT = TypeVar("TypeT", bound=Type, default=Type, covariant=True)
    VariableT = TypeVar("VariableT", bound="Variable", default=TensorVariable, covariant=True)
else:
    OpT = TypeT = VariableT = object

    class Generic:
        """At run time, a class with any number of type parameters is just that class."""

        def __class_getitem__(cls, parameters):
            return cls


Reader: TypeAlias = "Apply | Literal['output']"
"""What reads a variable in a ``FunctionGraph``: a node, or the list of outputs."""

_TRANSIENT = (
    "birth",
    "clients",
    "derived_from",
    "evaluators",
    "indexed_from",
    "size_sources",
    "weak",
)


class Tag(Refilled, SimpleNamespace):
    """Free-form notes on a node, such as ``trace`` and ``test_value``."""


class Variable(Refilled, Generic[TypeT]):
    """A symbolic value: an input of a graph, or output ``index`` of the node ``owner``."""

    clients: list[tuple[Reader, int]]
    """Inside a ``FunctionGraph``: each reader, and the position at which it reads this."""

    births = itertools.count()
    birth = -1
    """Tells which of two variables was made first. A loaded one is older than all others."""

    def __init__(
        self,
        type: TypeT,
        owner: Apply | None = None,
        index: int | None = None,
        name: str | None = None,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a variable's name must be a string, got {name!r}")
        self.type = type
        self.owner = owner
        self.index = index
        self.name = name
        self.tag = Tag()
        self.birth = next(self.births)

    def clone(self) -> Any:
        """Return a new variable of the same type, name and tag, with no owner."""
        twin = self.type.make_variable(self.name)
        vars(twin.tag).update(vars(self.tag))
        return twin

    def get_parents(self) -> list[Apply]:
        return [] if self.owner is None else [self.owner]

    def eval(self, inputs_to_values: Mapping[Any, Any] | None = None) -> Any:
        """Compute this variable from the given values of its inputs."""
        from graphc.compile.evaluate import evaluate

        return evaluate(self, inputs_to_values or {})

    def dprint(self, **options: Any) -> Any:
        """Print the graph that computes this variable; see ``graphc.printing.debugprint``."""
        from graphc.printing import debugprint

        return debugprint(self, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _TRANSIENT}

    def __str__(self) -> str:
        if self.name is not None:
            return self.name
        if self.owner is not None:
            return f"{self.owner.op}.{self.index}"
        return f"<{self.type}>"

    def __repr__(self) -> str:
        return str(self)


class Constant(Variable[TypeT]):
    """A variable whose value, ``data``, never changes."""

    def __init__(self, type: TypeT, data: Any, name: str | None = None) -> None:
        super().__init__(type, name=name)
        self.data = data

    @property
    def value(self) -> Any:
        return self.data

    def signature(self) -> Hashable:
        """Return a key shared only by constants of identical type and value."""
        return self.type, self.type.value_key(self.data)

    def clone(self) -> Self:
        twin = type(self)(self.type, self.data, self.name)
        vars(twin.tag).update(vars(self.tag))
        return twin

    def __str__(self) -> str:
        if self.name is not None:
            return self.name
        text = " ".join(str(self.data).split())
        return text if len(text) <= 24 else f"{text[:10]}..{text[-10:]}"


class Apply(Refilled, Generic[OpT, VariableT]):
    """One application of ``op`` to ``inputs``. It becomes the owner of ``outputs``.

    To a type checker, ``Apply[Dot]`` is a node of that op. Its variables count as tensors, unless
    a second parameter names another class.
    """

    def __init__(self, op: OpT, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.op = op
        self.inputs: list[VariableT] = list(inputs)
        self.outputs: list[VariableT] = list(outputs)
        self.tag = Tag()
        for variable in (*self.inputs, *self.outputs):
            if not isinstance(variable, Variable):
                raise TypeError(f"{op} must be applied to variables, got {variable!r}")
        for index, output in enumerate(self.outputs):
            if output.owner is not None:
                raise ValueError(f"{output} is already the output of {output.owner.op}")
            output.owner, output.index = self, index  # type: ignore[assignment]

    @property
    def nin(self) -> int:
        return len(self.inputs)

    @property
    def nout(self) -> int:
        return len(self.outputs)

    @property
    def out(self) -> VariableT:
        """The node's only output."""
        (output,) = self.outputs
        return output

    def get_parents(self) -> list[Variable]:
        return list(self.inputs)

    def clone_with_new_inputs(self, inputs: Sequence[Any], strict: bool = True) -> Apply:
        """Apply the same op to other inputs.

        With ``strict``, the inputs are converted to the old types and the outputs keep theirs.
        Without it, inputs of other types go through ``make_node`` again.
        """
        pairs = list(zip(self.inputs, inputs, strict=True))
        if any(old.type is not new.type and old.type != new.type for old, new in pairs):
            if not strict:
                node = self.op.make_node(*inputs)
                for old, new in zip(self.outputs, node.outputs):
                    new.name, new.tag.trace = old.name, getattr(old.tag, "trace", [])
                return node
            inputs = [old.type.filter_variable(new) for old, new in pairs]
        return Apply(self.op, inputs, [output.clone() for output in self.outputs])

    def __getstate__(self) -> dict[str, Any]:
        """List the ancestors first, oldest first, so that a pickler never has to recurse."""
        from graphc.graph.traversal import toposort

        visit = current_pass()
        earlier = toposort(self.inputs, skip=visit.seen) if self not in visit.seen else []
        visit.seen.update(earlier, [self])
        return {"earlier": (visit, earlier), **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "earlier"})
        if isinstance(self.op, Superseded):
            self.op = self.op.successor(self.inputs)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(str, self.inputs))})"


def applies(node: Apply[Op, VariableT] | None, kind: type[OpT]) -> TypeGuard[Apply[OpT, VariableT]]:
    """Say whether there is a node, and its op is of this class."""
    return node is not None and isinstance(node.op, kind)
