"""Rebuilding one of PyTensor's graphs from graphc's ops, node by node, by a table."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from pytensor.graph import basic as theirs
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarType

from graphc.graph import Variable
from graphc.pytensor.foreign import performed
from graphc.pytensor.variables import graphc_constant, is_array
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor import TensorType, addbroadcast, cast

Node: TypeAlias = theirs.Apply

Translator = Callable[..., Variable | Sequence[Variable] | None]
"""From a node and its translated inputs to its outputs, or to ``None`` if PyTensor is to run it."""
Function = TypeVar("Function", bound=Translator)

TRANSLATORS: dict[str, Translator] = {}
"""By the name of the op's class, as PyTensor's releases move classes between modules."""

_TAKE_ANY_TYPE: set[Translator] = set()
_BEHAVIOUR = frozenset({"perform", "impl", "make_thunk"})


def translates(*names: str, any_type: bool = False) -> Callable[[Function], Function]:
    """Register a translator. Only with ``any_type`` does it get nodes on sparse matrices and such."""

    def register(translator: Function) -> Function:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        if any_type:
            _TAKE_ANY_TYPE.add(translator)
        return translator

    return register


def translate_as(functions: Mapping[str, Translator]) -> None:
    """Register functions of the inputs alone."""
    for name, function in functions.items():
        TRANSLATORS[name] = lambda node, *inputs, function=function: function(*inputs)


@functools.cache
def _translator_of(kind: type) -> Translator | None:
    """A subclass is translated as its base is, unless it computes in a way of its own."""
    for base in kind.__mro__:
        is_theirs = base.__module__.partition(".")[0] in ("pytensor", "pymc")
        if is_theirs and base.__name__ in TRANSLATORS:
            return TRANSLATORS[base.__name__]
        if not _BEHAVIOUR.isdisjoint(vars(base)):
            break
    return None


def _is_dense(node: Node) -> bool:
    """Slices and ``None`` may stand among an op's later inputs."""
    indexing = ("NoneTypeT", "SliceType")
    kinds = [x.type for x in (*node.inputs, *node.outputs)]
    return all(is_array(kind) or type(kind).__name__ in indexing for kind in kinds)


def _conformed(y: Variable, original: theirs.Variable) -> Variable:
    """Give a result the dtype, and the axes of size 1, that PyTensor has inferred.

    An int64 stays one: PyTensor too gives a running count of bools as such, whatever its type says.
    """
    if not isinstance(y.type, TensorType):
        return y
    is_count = y.type.dtype == "int64" and original.type.dtype in discrete_dtypes
    y = y if is_count else cast(y, original.type.dtype)
    if isinstance(original.type, ScalarType):
        return y
    pairs = enumerate(zip(original.type.broadcastable, y.type.broadcastable, strict=True))
    axes = [axis for axis, (wanted, given) in pairs if wanted and not given]
    return addbroadcast(y, *axes) if axes else y


def translate_node(node: Node, inputs: Sequence[Variable]) -> list[Variable]:
    """Return a node's outputs. Tensors may stand for the scalars of a scalar op."""
    translator = _translator_of(node.op.__class__)
    applies = translator in _TAKE_ANY_TYPE or _is_dense(node)
    results = translator(node, *inputs) if translator and applies else None
    if results is None:
        results = performed(node, *inputs)
    outputs = [results] if isinstance(results, Variable) else results
    return [_conformed(y, original) for y, original in zip(outputs, node.outputs, strict=True)]


def translate(
    outputs: Sequence[theirs.Variable], given: Mapping[theirs.Variable, Variable]
) -> list[Variable]:
    """Return the outputs in graphc's terms, from what stands for each input."""
    twins = dict(given)

    def twin(x: theirs.Variable) -> Variable:
        if x not in twins:
            twins[x] = graphc_constant(x)
        return twins[x]

    for node in toposort(outputs, given):
        for old, new in zip(node.outputs, translate_node(node, [twin(x) for x in node.inputs])):
            if new.owner and getattr(old.tag, "trace", None):
                new.tag.trace = old.tag.trace
            twins[old] = new
    return [twin(y) for y in outputs]
