"""NumPy's functions whose namesakes in ``graphc.tensor`` mean something else, or are missing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

import graphc.tensor as T
from graphc import scalar
from graphc.graph import Variable
from graphc.scalar.dtypes import kind_of
from graphc.tensor.reductions.quantiles import Axes
from graphc.tensor.shaping.axes import along
from graphc.tensor.shaping.shapes import as_sizes, normalize_axis, size_at
from graphc.tensor.variable import TensorLike, TensorVariable as Tensor, as_tensor_variable

__all__ = [
    "arange", "argsort", "around", "bincount", "can_cast", "choose", "clip", "concatenate", "copy",
    "corrcoef", "cov", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff", "dsplit",
    "einsum", "extract", "eye", "fix", "hsplit", "identity", "iscomplexobj", "isrealobj", "mean",
    "nanmean", "nanprod", "nanstd", "nansum", "nanvar", "ndim", "prod", "ravel", "reshape",
    "result_type", "rollaxis", "round", "shape", "size", "sort", "split", "squeeze", "stack", "std",
    "sum", "take", "trace", "trapezoid", "tri", "var", "vsplit",
]  # fmt: skip

Dtype: TypeAlias = "DTypeLike | None"
Cuts: TypeAlias = int | Sequence[TensorLike]


# Questions about a variable. Sparse ones answer these too.


def ndim(a: Tensor) -> int:
    return a.ndim


def shape(a: Tensor) -> Tensor:
    return a.shape


def size(a: Tensor, axis: Axes = None) -> Tensor:
    return a.size if axis is None else a.shape[np.atleast_1d(axis)].prod()


def iscomplexobj(x: Tensor) -> bool:
    return x.dtype in T.complex_dtypes


def isrealobj(x: Tensor) -> bool:
    return not iscomplexobj(x)


def result_type(*operands: Tensor | DTypeLike) -> np.dtype[np.generic]:
    return np.result_type(*[x.dtype if isinstance(x, Variable) else x for x in operands])


def can_cast(
    from_: Tensor, to: DTypeLike, casting: Literal["no", "safe", "same_kind", "unsafe"] = "safe"
) -> bool:
    return np.can_cast(from_.dtype, to, casting)


# Making tensors, which NumPy hands over with ``like=``.


def arange(
    *bounds: TensorLike,
    start: TensorLike | None = None,
    stop: TensorLike | None = None,
    step: TensorLike | None = None,
    dtype: Dtype = None,
) -> Tensor:
    given = [*bounds, *[x for x in (start, stop) if x is not None]]
    first, last, *steps = map(T.asarray, [0, *given] if len(given) == 1 else given)
    return T.arange(first, last, steps[0] if steps else 1 if step is None else step, dtype)


def eye(N: TensorLike, M: TensorLike | None = None, k: int = 0, dtype: Dtype = float) -> Tensor:
    return T.eye(N, M, k, dtype)


def tri(N: TensorLike, M: TensorLike | None = None, k: int = 0, dtype: Dtype = float) -> Tensor:
    return T.tri(N, M, k, dtype)


def identity(n: TensorLike, dtype: Dtype = float) -> Tensor:
    return T.eye(n, dtype=dtype)


# Elementwise functions.


def copy(a: Tensor) -> Tensor:
    return T.identity(a)


def round(a: Tensor, decimals: int = 0) -> Tensor:
    return T.round(a, decimals=decimals)


around = round


def fix(x: Tensor) -> Tensor:
    return x if x.dtype in T.discrete_dtypes else scalar.trunc(x)


def clip(
    a: TensorLike,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
) -> Tensor:
    """Unlike in Theano, the upper bound wins where the two cross, and a bound of nan gives nan."""
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("give a_min and a_max, or min and max, but not both")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = as_tensor_variable(a)
    for is_beyond, bound in (scalar.lt, low), (scalar.gt, high):
        if bound is not None:
            limit = as_tensor_variable(bound)
            x = scalar.switch(is_beyond(x, limit) | scalar.isnan(limit), limit, x)
    return x


# Reductions. NumPy converts the terms to ``dtype``, where Theano converts the total.


def terms_in(dtype: Dtype, a: TensorLike) -> Tensor:
    return as_tensor_variable(a) if dtype is None else T.cast(a, dtype)


def _in_dtype(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduction(
        a: Tensor, axis: Axes = None, dtype: Dtype = None, keepdims: bool = False
    ) -> Tensor:
        return terms_in(dtype, reduce(terms_in(dtype, a), axis, keepdims=keepdims))

    return reduction


def _inexact(dtype: Dtype) -> Dtype:
    if dtype is not None and kind_of(np.dtype(dtype)) not in "fc":
        raise TypeError(f"this needs a floating-point dtype, got {np.dtype(dtype)}")
    return dtype


def _skipping_nan(reduce: Callable[..., Tensor], neutral: int) -> Callable[..., Tensor]:
    """An integer dtype has no nan, so those must go before the terms are converted."""

    def reduction(
        a: Tensor, axis: Axes = None, dtype: Dtype = None, keepdims: bool = False
    ) -> Tensor:
        known = scalar.switch(scalar.isnan(a), scalar.op.like(a, neutral), a)
        return reduce(known, axis, dtype, keepdims)

    return reduction


def nanmean(a: Tensor, axis: Axes = None, dtype: Dtype = None, keepdims: bool = False) -> Tensor:
    return T.nanmean(terms_in(_inexact(dtype), a), axis, keepdims=keepdims)


def _spread(measure: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduction(
        a: Tensor,
        axis: Axes = None,
        dtype: Dtype = None,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float | None = None,
    ) -> Tensor:
        if correction is not None and ddof:
            raise ValueError("give ddof or correction, but not both")
        lost = ddof if correction is None else correction
        return measure(terms_in(_inexact(dtype), a), axis, ddof=lost, keepdims=keepdims)

    return reduction


def _running(accumulate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def running(a: Tensor, axis: int | None = None, dtype: Dtype = None) -> Tensor:
        x, axis = along(a, axis)
        return accumulate(x, axis=axis, dtype=dtype)

    return running


def _cumulative(accumulate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def running(
        x: Tensor, axis: int | None = None, dtype: Dtype = None, include_initial: bool = False
    ) -> Tensor:
        name = None if dtype is None else np.dtype(dtype).name
        return terms_in(
            dtype, accumulate(x, axis=axis, dtype=name, include_initial=include_initial)
        )

    return running


sum, prod, mean = _in_dtype(T.sum), _in_dtype(T.prod), _in_dtype(T.mean)
nansum, nanprod = _skipping_nan(sum, 0), _skipping_nan(prod, 1)
var, std, nanvar, nanstd = _spread(T.var), _spread(T.std), _spread(T.nanvar), _spread(T.nanstd)
cumulative_sum, cumulative_prod = map(_cumulative, (T.cumulative_sum, T.cumulative_prod))
cumsum, cumprod = map(_running, (cumulative_sum, cumulative_prod))


def trace(
    a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Dtype = None
) -> Tensor:
    return sum(T.diagonal(a, offset, axis1, axis2), -1, dtype)


def trapezoid(
    y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1
) -> Tensor:
    """An array of spacings broadcasts against ``y`` as that lies."""
    heights, steps = as_tensor_variable(y), as_tensor_variable(dx)
    if steps.ndim:
        dx = T.moveaxis(T.shape_padleft(steps, heights.ndim - steps.ndim), axis, -1)
    return T.trapezoid(heights, x, dx, axis)


def _real_tables(*tables: TensorLike | None) -> None:
    if any(x is not None and iscomplexobj(as_tensor_variable(x)) for x in tables):
        raise TypeError("graphc has no covariance of complex numbers")


def cov(
    m: TensorLike,
    y: TensorLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> Tensor:
    _real_tables(m, y)
    return squeeze(T.cov(m, y, rowvar, bias, ddof))


def corrcoef(x: TensorLike, y: TensorLike | None = None, rowvar: bool = True) -> Tensor:
    _real_tables(x, y)
    return squeeze(T.corrcoef(x, y, rowvar))


def bincount(x: TensorLike, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """Theano counts in the dtype of ``x``, and adds in that of the weights."""
    labels = as_tensor_variable(x)
    if labels.dtype not in T.discrete_dtypes:
        raise TypeError(f"bincount takes integers, got {labels.type}")
    amounts = None if weights is None else T.cast(weights, "float64")
    return T.bincount(T.cast(labels, "int64"), amounts, minlength)


def diff(
    a: TensorLike,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    return T.diff(a, n, axis, prepend, append) if n else as_tensor_variable(a)


def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    if not isinstance(subscripts, str):
        raise TypeError("einsum of a symbolic variable takes its subscripts as one string")
    return T.einsum(subscripts, *operands)


# Shapes.


def _is_column_major(order: str | None) -> bool:
    if order not in (None, "C", "F"):
        raise TypeError(f"a symbolic variable has no layout for order={order!r}; give 'C' or 'F'")
    return order == "F"


def ravel(a: Tensor, order: str | None = "C") -> Tensor:
    return T.ravel(T.transpose(a) if _is_column_major(order) else a)


def reshape(
    a: Tensor,
    shape: TensorLike | None = None,
    order: str | None = "C",
    newshape: TensorLike | None = None,
) -> Tensor:
    sizes = as_sizes(newshape if shape is None else shape)
    return T.reshape(a.T, sizes[::-1]).T if _is_column_major(order) else T.reshape(a, sizes)


def squeeze(a: Tensor, axis: Axes = None) -> Tensor:
    """The rank is fixed when the graph is built, so a size that proves to be 1 is an error.

    A vector is let through, as PyMC3 squeezes its data, and a scalar has no axis to mistake.
    """
    x = T.squeeze(a, axis)
    open_axes = [k for k, fixed in enumerate(x.type.shape) if fixed is None]
    if axis is not None or x.ndim == 1 or not open_axes:
        return x
    check = T.Assert(
        "NumPy would drop an axis of size 1 that is not broadcastable; name the axes to squeeze",
        "ValueError",
    )
    return check(x, *[scalar.neq(size_at(x, k), 1) for k in open_axes])


def rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    if not -a.ndim <= start <= a.ndim:
        raise ValueError(f"start={start} is out of range for {a.ndim} dimensions")
    axis, start = normalize_axis(axis, a.ndim), start + a.ndim * (start < 0)
    return T.moveaxis(a, axis, start - (axis < start))


def concatenate(arrays: Iterable[TensorLike], axis: int | None = 0) -> Tensor:
    return T.concatenate(list(arrays), axis)


def stack(arrays: Iterable[TensorLike], axis: int = 0) -> Tensor:
    return T.stack(list(arrays), axis=axis)


def split(ary: TensorLike, indices_or_sections: Cuts, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, (int, np.integer)):
        return T.split(ary, indices_or_sections, axis=axis)
    return T.array_split(ary, indices_or_sections, axis)


def hsplit(ary: TensorLike, indices_or_sections: Cuts) -> list[Tensor]:
    return split(ary, indices_or_sections, int(as_tensor_variable(ary).ndim > 1))


vsplit, dsplit = functools.partial(split, axis=0), functools.partial(split, axis=2)


# Indexing and sorting.


def _as_positions(indices: TensorLike) -> TensorLike:
    """NumPy takes bools for 0 and 1 here, and not for a mask."""
    x = as_tensor_variable(indices)
    return T.cast(x, "int64") if x.dtype == "bool" else indices


def take(
    a: TensorLike, indices: TensorLike, axis: int | None = None, mode: str = "raise"
) -> Tensor:
    return T.take(a, _as_positions(indices), axis, mode)


def choose(a: TensorLike, choices: TensorLike, mode: str = "raise") -> Tensor:
    return T.choose(_as_positions(a), choices, mode=mode)


def extract(condition: TensorLike, arr: TensorLike) -> Tensor:
    return T.compress(T.ravel(condition), arr)


def sort(a: Tensor, axis: int | None = -1) -> Tensor:
    return T.sort(a, axis)


def argsort(a: Tensor, axis: int | None = -1) -> Tensor:
    return T.argsort(a, axis)
