"""Which of graphc's functions stands for each of NumPy's, and how it gets the arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import ModuleType

import numpy as np

import graphc.tensor as T
from graphc.graph import Variable
from graphc.tensor import numpy_fft
from graphc.tensor.dispatch import adapters, linalg

Function = Callable[..., object]

_AS_IN_NUMPY = """
    all allclose amax amin angle any append argmax argmin argwhere array array_equal array_split
    asarray astype atleast_1d atleast_2d atleast_3d average broadcast_arrays broadcast_to
    column_stack compress convolve correlate count_nonzero cross diag diagflat diagonal digitize
    dot dstack empty empty_like expand_dims flatnonzero flip fliplr flipud full full_like geomspace
    hstack i0 imag inner interp isclose isin isneginf isposinf kron linspace logspace
    matrix_transpose max median meshgrid min moveaxis nan_to_num nanmax nanmin nonzero ones
    ones_like outer pad percentile polyval ptp quantile ravel_multi_index real repeat roll rot90
    searchsorted select sinc swapaxes take_along_axis tensordot tile transpose tril triu unique
    unique_all unique_counts unique_inverse unique_values unravel_index unstack vdot vstack where
    zeros zeros_like
"""
_AS_IN_NUMPY_LINALG = """
    cholesky cond cross det diagonal eigvalsh inv lstsq matmul matrix_power matrix_rank
    matrix_transpose multi_dot outer solve svdvals tensordot tensorinv tensorsolve vecdot
"""


def _by_name(
    theirs: ModuleType, ours: ModuleType, names: Sequence[str]
) -> dict[Function, Function]:
    return {getattr(theirs, name): getattr(ours, name) for name in names}


FUNCTIONS: dict[Function, Function] = {
    **_by_name(np, T, _AS_IN_NUMPY.split()),
    **_by_name(np, adapters, adapters.__all__),
    **_by_name(np.linalg, T.linalg, _AS_IN_NUMPY_LINALG.split()),
    **_by_name(np.linalg, linalg, linalg.__all__),
    **_by_name(np.fft, numpy_fft, [x for x in numpy_fft.__all__ if not x.endswith("freq")]),
}
"""Each takes NumPy's required arguments by position, and those options that it can by name."""

_WRITTEN_IN_C: dict[Function, Function] = {
    np.arange: lambda *bounds, start=None, stop=None, step=None, dtype=None, device=None: None,
    np.array: lambda object, dtype=None, *, copy=True, order="K", subok=False, ndmin=0: None,
    np.asarray: lambda a, dtype=None, order=None, *, device=None, copy=None: None,
    np.bincount: lambda x, weights=None, minlength=0: None,
    np.can_cast: lambda from_, to, casting="safe": None,
    np.concatenate: lambda arrays, axis=0, out=None, *, dtype=None, casting="same_kind": None,
    np.dot: lambda a, b, out=None: None,
    np.empty: lambda shape, dtype=None, order="C", *, device=None: None,
    np.empty_like: lambda prototype, dtype=None, order="K", subok=True, shape=None, *, device=None: None,
    np.inner: lambda a, b: None,
    np.ravel_multi_index: lambda multi_index, dims, mode="raise", order="C": None,
    np.result_type: lambda *arrays_and_dtypes: None,
    np.unravel_index: lambda indices, shape, order="C": None,
    np.vdot: lambda a, b: None,
    np.where: lambda condition, x=None, y=None: None,
    np.zeros: lambda shape, dtype=None, order="C", *, device=None: None,
}  # fmt: skip
"""The signatures that NumPy does not tell before 2.4."""

_HINTS = frozenset(
    {"assume_unique", "copy", "kind", "optimize", "overwrite_input", "stable", "subok"}
)
"""Options that any value satisfies, as a variable never changes and every sort is stable."""

_signature = functools.cache(inspect.signature)


def _is_default(value: object, parameter: Parameter) -> bool:
    default = parameter.default
    return value is default or (
        type(value) is type(default) and isinstance(value, (str, int)) and value == default
    )


def call(function: Function, arguments: Sequence[object], options: Mapping[str, object]) -> object:
    """Build the graph of a call of one of NumPy's functions, or raise ``TypeError``."""
    title = f"{function.__module__}.{function.__name__}"
    if function not in FUNCTIONS:
        raise TypeError(
            f"graphc has no graph for {title}; build it from the functions in graphc.tensor, "
            "or pass the variable's numbers, from .eval()"
        )
    build, theirs = FUNCTIONS[function], _signature(_WRITTEN_IN_C.get(function, function))
    required: list[object] = []
    named: dict[str, object] = {}
    for name, value in theirs.bind(*arguments, **options).arguments.items():
        parameter = theirs.parameters[name]
        if parameter.kind is Parameter.VAR_POSITIONAL:
            required.extend(value)
        elif parameter.kind is Parameter.VAR_KEYWORD:
            named.update(value)
        elif parameter.default is Parameter.empty:
            required.append(value)
        elif not _is_default(value, parameter):
            if isinstance(value, Variable) and (
                name == "keepdims" or type(parameter.default) is bool
            ):
                raise TypeError(
                    f"{title} needs True or False for {name}=, got the variable {value}"
                )
            named[name] = value
    for name in [name for name in named if name not in _signature(build).parameters]:
        # nan_to_num's copy=False asks for its argument to be changed.
        if name not in _HINTS or function is np.nan_to_num:
            raise TypeError(f"{title} cannot honour {name}= for a symbolic variable")
        del named[name]
    return build(*required, **named)
