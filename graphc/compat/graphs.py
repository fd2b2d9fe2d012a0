"""Theano's names for compiling graphs, and for values of any type."""

from __future__ import annotations

import importlib.metadata
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.compat.flags import change_flags, config
from graphc.compile import In, Profile, function
from graphc.compile.definition import Outputs, Pairs, define
from graphc.errors import MissingTestValueError as TestValueError
from graphc.gradient import subgraph_grad
from graphc.gradient.reverse import as_list, shaped_like
from graphc.gradient.steering import SteerGradient
from graphc.graph import Apply, Constant, Op, SharedVariable, Type, Variable
from graphc.graph.aliasing import Copy
from graphc.graph.eager import get_test_value
from graphc.graph.op import Cells
from graphc.scalar.dtypes import dtype_name
from graphc.tensor import get_scalar_constant_value, variable
from graphc.tensor.shaping.shapes import as_size


def _version() -> str:
    """PyMC3 from 3.10 on wants Theano-PyMC, the fork that went on from Theano 1.0.5."""
    try:
        needs = importlib.metadata.requires("pymc3") or []
    except importlib.metadata.PackageNotFoundError:
        needs = []
    return "1.1.2" if any(need.lower().startswith("theano-pymc") for need in needs) else "1.0.5"


THEANO_VERSION = _version()

pfunc, PureOp, PureType = function, Op, Type
ViewOp, DeepCopyOp, view_op, deep_copy_op = SteerGradient, Copy, SteerGradient(), Copy()


class ProfileStats(Profile):
    """A ``Profile`` whose name is ``message``. It prints when ``summary`` is called, and not at exit."""

    def __init__(self, atexit_print: bool = True, message: str | None = None, **_: object) -> None:
        super().__init__(message)
        self.message = message


class Generic(Type):
    """The type of any Python object."""

    def filter(
        self, value: object, strict: bool = False, allow_downcast: bool | None = None
    ) -> object:
        return value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return "Generic"


generic = Generic()
NoneConst = Constant(generic, None, "NoneConst")


class SliceType(Generic):
    """The type of Python's slices."""

    def filter(
        self, value: object, strict: bool = False, allow_downcast: bool | None = None
    ) -> slice:
        if not isinstance(value, slice):
            raise TypeError(f"expected a slice, got {value!r}")
        return value

    def __repr__(self) -> str:
        return "slice"


class MakeSlice(Op):
    __props__ = ()

    def make_node(self, start: object, stop: object = None, step: object = None) -> Apply:
        parts = (
            (start.start, start.stop, start.step)
            if isinstance(start, slice)
            else (start, stop, step)
        )
        bounds = [NoneConst if x is None or x is NoneConst else as_size(x) for x in parts]
        return Apply(self, bounds, [slicetype.make_variable()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray | None], outputs: Cells) -> None:
        outputs[0][0] = slice(*[None if x is None else int(x) for x in inputs])


slicetype, make_slice = SliceType(), MakeSlice()


def function_dump(
    filename: str, inputs: Sequence[Variable], outputs: Outputs = None, **options: object
) -> None:
    """Pickle the arguments of ``function``."""
    with open(filename, "wb") as file:
        pickle.dump({"inputs": inputs, "outputs": outputs, **options}, file)


def shared(
    value: object,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    **options: Any,
) -> SharedVariable:
    """As in Theano, what is no array and no number is shared as the Python object that it is."""
    if isinstance(value, (str, list, tuple, dict, set)) and not options.get("broadcastable"):
        if isinstance(value, (list, tuple)) and _holds_numbers(value):
            return variable.shared(value, name, strict, allow_downcast, **options)
        return SharedVariable(name, generic, value, strict, allow_downcast)
    return variable.shared(value, name, strict, allow_downcast, **options)


def _holds_numbers(items: Sequence[object]) -> bool:
    try:
        return bool(items) and np.asarray(items).dtype.kind in "biufc"
    except ValueError:
        return False


def param(variable: Variable, default: object = None, **options: Any) -> In:
    return In(variable, value=default, **options)


def rebuild_collect_shared(
    outputs: Outputs,
    inputs: Sequence[Variable] | None = None,
    replace: Pairs = None,
    updates: Pairs = None,
    rebuild_strict: bool = True,
    copy_inputs_over: bool = True,
    no_default_updates: bool | Sequence[SharedVariable] = False,
) -> tuple[list[Variable], Any, list[Any]]:
    """Return the inputs, the new outputs, and [the replaced, updates as a dict, as pairs, state]."""
    given = list(inputs or ())
    made = define(
        given, outputs, updates, replace, no_default_updates, rebuild_strict, None, "ignore"
    )
    results = [spec.variable for spec in made.outputs]
    notes = [dict(replace or {}), dict(made.updates), made.updates, made.shared()]
    return given, shaped_like([] if outputs is None else outputs, results), notes


def format_as(use_list: bool, use_tuple: bool, outputs: object) -> object:
    """Return the outputs as a list, as a tuple, or with neither flag as the only one of them."""
    if use_list and use_tuple:
        raise ValueError("the outputs cannot be both a list and a tuple")
    return shaped_like([] if use_list else () if use_tuple else None, as_list(outputs))


def _asarray(a: Any, dtype: Any, order: Any = None) -> np.ndarray:
    return np.asarray(a, dtype_name(dtype), order)
