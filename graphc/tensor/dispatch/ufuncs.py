"""The graphs of NumPy's and SciPy's ufuncs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np

import graphc.tensor as T
from graphc.graph import Variable
from graphc.tensor.dispatch import adapters
from graphc.tensor.variable import TensorLike, TensorVariable

Builder = Callable[..., object]


def _keeping_integers(rounding: Callable[[TensorVariable], TensorVariable]) -> Builder:
    """As floats, large integers would lose their last digits."""
    return lambda x: x if x.dtype in T.discrete_dtypes else rounding(x)


def _reciprocal(x: TensorVariable) -> TensorVariable:
    if x.dtype in T.discrete_dtypes:
        raise TypeError("numpy.reciprocal of integers is an integer; write 1 / x")
    return T.inv(x)


def _power(base: TensorLike, exponent: TensorLike) -> TensorVariable:
    result = T.pow(base, exponent)
    is_known = result.dtype in T.discrete_dtypes and not isinstance(exponent, Variable)
    if is_known and (np.asarray(exponent) < 0).any():
        raise ValueError("integers have no negative powers; cast the base to a float")
    return result


_OTHERWISE_IN_THEANO: dict[str, Builder] = {
    "ceil": _keeping_integers(T.ceil),
    "fabs": lambda x: abs(T.arithmetic.as_float(x)[0]),
    "floor": _keeping_integers(T.floor),
    "kn": lambda n, x: T.kv(T.trunc(n), x),
    "power": _power,
    "reciprocal": _reciprocal,
    "trunc": _keeping_integers(T.trunc),
}
_REDUCTIONS: dict[np.ufunc, Callable[..., object]] = {
    np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min,
    np.logical_and: np.all, np.logical_or: np.any,
}  # fmt: skip
_ACCUMULATIONS: dict[np.ufunc, Callable[..., object]] = {np.add: np.cumsum, np.multiply: np.cumprod}


def builder_of(ufunc: np.ufunc) -> Builder | None:
    """Another library's ufunc may share a name with one of these, and not its meaning."""
    name = ufunc.__name__
    if name == "clip":  # behind ndarray.clip, and not public
        return adapters.clip
    if not any(
        getattr(home, name, None) is ufunc for home in (np, sys.modules.get("scipy.special"))
    ):
        return None
    return _OTHERWISE_IN_THEANO.get(name) or getattr(T, name, getattr(T.special, name, None))


def call(
    ufunc: np.ufunc, method: str, inputs: Sequence[TensorLike], options: Mapping[str, object]
) -> object:
    """Build the graph of ``ufunc.method(*inputs, **options)``, or raise ``TypeError``."""
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    along_axis = {"reduce": _REDUCTIONS, "accumulate": _ACCUMULATIONS}.get(method, {})
    if ufunc in along_axis:
        return along_axis[ufunc](*inputs, **{"axis": 0, **options})
    if method not in ("__call__", "outer") or (build := builder_of(ufunc)) is None:
        raise TypeError(f"graphc has no graph for the ufunc {name}; see what graphc.tensor offers")
    honoured = {"axis"} if ufunc is np.vecdot else set()
    if refused := sorted(set(options) - honoured):
        raise TypeError(f"the ufunc {name} cannot honour {refused[0]}= for a symbolic variable")
    if method == "outer":
        first, second = map(T.as_tensor_variable, inputs)
        inputs = T.shape_padright(first, second.ndim), second
    return build(*inputs, **options)
