"""Rebuilding one of PyTensor's graphs from graphc's ops, node by node, by a table."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from pytensor.graph import basic as theirs
from pytensor.graph.traversal import toposort
from pytensor.scalar import ScalarOp, ScalarType

from graphc.graph import Variable
from graphc.graph.trace import untraced
from graphc.pytensor.foreign import performed
from graphc.pytensor.lines import users_trace
from graphc.pytensor.variables import graphc_constant, is_array
from graphc.scalar.dtypes import complex_dtypes, discrete_dtypes
from graphc.tensor import TensorType, addbroadcast, as_tensor_variable, cast

Node: TypeAlias = theirs.Apply

Translator = Callable[..., Variable | Sequence[Variable] | None]
"""From a node and its translated inputs to its outputs, or to ``None`` if PyTensor is to run it."""
Function = TypeVar("Function", bound=Translator)


class Entry(NamedTuple):
    translator: Translator
    props: frozenset[str] | None
    any_type: bool


TRANSLATORS: dict[str, Entry] = {}
"""By the name of the op's class, as PyTensor's releases move classes between modules."""

_BEHAVIOUR = frozenset({"perform", "impl", "make_thunk", "make_py_thunk"})


def translates(
    *names: str, props: str | None = "", any_type: bool = False
) -> Callable[[Function], Function]:
    """Register a translator.

    ``props`` names the ``__props__`` that it honours, or that cannot change a result. An op that
    has any other is left to PyTensor. ``None`` is for a translator that runs the op or its graph.
    Only with ``any_type`` does it get nodes on sparse matrices and such.
    """

    def register(translator: Function) -> Function:
        known = None if props is None else frozenset(props.split())
        TRANSLATORS.update(dict.fromkeys(names, Entry(translator, known, any_type)))
        return translator

    return register


def translate_as(functions: Mapping[str, Translator], props: str = "") -> None:
    """Register functions of the inputs alone."""
    for name, function in functions.items():
        translates(name, props=props)(lambda node, *inputs, function=function: function(*inputs))


@functools.cache
def _entry_of(kind: type) -> Entry | None:
    """A subclass is translated as its base is, unless it computes in a way of its own."""
    for base in kind.__mro__:
        is_known = base.__module__.partition(".")[0] in ("pytensor", "pymc", "graphc")
        if is_known and base.__name__ in TRANSLATORS:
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

    An int64 stays one until it leaves the function: PyTensor too goes on with a running count of
    bools as such, whatever its type says.
    """
    if not isinstance(y.type, TensorType):
        return y
    is_count = y.type.dtype == "int64" and original.type.dtype in discrete_dtypes
    y = as_tensor_variable(y) if is_count else cast(y, original.type.dtype)
    # PyTensor declares a matrix for `lstsq` of a vector, gives a vector, and carries on with that.
    if isinstance(original.type, ScalarType) or original.type.ndim != y.type.ndim:
        return y
    pairs = enumerate(zip(original.type.broadcastable, y.type.broadcastable, strict=True))
    axes = [axis for axis, (wanted, given) in pairs if wanted and not given]
    return addbroadcast(y, *axes) if axes else y


def _translated(node: Node, inputs: Sequence[Variable]) -> Variable | Sequence[Variable] | None:
    entry = _entry_of(node.op.__class__)
    if entry is None or not (entry.any_type or _is_dense(node)):
        return None
    if entry.props is not None and not entry.props.issuperset(getattr(node.op, "__props__", ())):
        return None
    try:
        return entry.translator(node, *inputs)
    except TypeError:
        # NumPy orders complex numbers, and SciPy has special functions of them. graphc does not.
        if any(isinstance(x.type, TensorType) and x.type.dtype in complex_dtypes for x in inputs):
            return None
        raise


def _would_be_cut(node: Node, outputs: Sequence[Variable]) -> bool:
    """PyTensor declares a softmax of integers as integers. A scalar op, such as floor, means it."""
    return not isinstance(node.op, ScalarOp) and any(
        isinstance(y.type, TensorType)
        and y.type.dtype not in discrete_dtypes
        and original.type.dtype in discrete_dtypes
        for y, original in zip(outputs, node.outputs)
    )


def translate_node(node: Node, inputs: Sequence[Variable]) -> list[Variable]:
    """Return a node's outputs. Tensors may stand for the scalars of a scalar op."""
    results = _translated(node, inputs)
    outputs = [results] if isinstance(results, Variable) else results
    if outputs is None or _would_be_cut(node, outputs):
        outputs = performed(node, *inputs)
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
        with untraced():
            results = translate_node(node, [twin(x) for x in node.inputs])
        for old, new in zip(node.outputs, results):
            if new.owner and (trace := users_trace(old)):
                new.tag.trace = trace
            twins[old] = new
    return [twin(y) for y in outputs]
