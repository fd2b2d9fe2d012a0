"""Polynomials, and the convolution of vectors, which is their product."""

from __future__ import annotations

import functools

from graphc import scalar
from graphc.scalar.dtypes import discrete_dtypes
from graphc.tensor.arithmetic import isfinite
from graphc.tensor.creation.filled import zeros
from graphc.tensor.creation.ranges import positions
from graphc.tensor.flow.branching import ifelse
from graphc.tensor.nnet.correlation import Correlate
from graphc.tensor.reductions.reduction import sum_in_own_dtype
from graphc.tensor.shaping.joining import join
from graphc.tensor.shaping.shapes import constant_size, size_at
from graphc.tensor.shaping.windows import Windows, pad
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable
from graphc.tensor.weak import in_common_dtype

_LONGEST_UNROLLED, _LONGEST_PADDED = 32, 12


def _padded_horner(coefficients: TensorVariable, at: TensorVariable) -> TensorVariable:
    """Horner's rule for a few coefficients, after zeros that are never multiplied by ``at``."""
    padded = join(0, zeros([_LONGEST_PADDED], coefficients.dtype), coefficients)
    size, total = size_at(coefficients, 0), padded[-_LONGEST_PADDED]
    for k in range(_LONGEST_PADDED - 1, 0, -1):
        total = total * scalar.switch(k < size, at, zeros([], at.dtype)) + padded[-k]
    return total


def polyval(p: TensorLike, x: TensorLike) -> TensorVariable:
    """The polynomial with the coefficients ``p``, highest power first, at each element."""
    coefficients, at = in_common_dtype([as_tensor_variable(p), as_tensor_variable(x)], sums=True)
    if coefficients.ndim != 1:
        raise TypeError(f"polyval takes a vector of coefficients, got {coefficients.type}")
    count = constant_size(size := size_at(coefficients, 0))
    if count is not None and 1 < count <= _LONGEST_UNROLLED:
        terms = [coefficients[k] for k in range(count)]
        return functools.reduce(lambda total, term: total * at + term, terms)  # Horner's rule
    powers = at[..., None] ** positions(size)[::-1].astype(at.dtype)
    total = sum_in_own_dtype(coefficients * powers, -1).astype(at.dtype)
    if count is not None:
        return total
    return ifelse(size <= _LONGEST_PADDED, _padded_horner(coefficients, at), total)


def _convolved(a: TensorLike, v: TensorLike, mode: str, is_mirrored: bool) -> TensorVariable:
    signal, kernel = as_tensor_variable(a), as_tensor_variable(v)
    if (signal.ndim, kernel.ndim) != (1, 1):
        raise TypeError(f"expected two vectors, got {signal.type} and {kernel.type}")
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"the mode is 'full', 'same' or 'valid', got {mode!r}")
    n, m = size_at(signal, 0), size_at(kernel, 0)
    short, long = scalar.minimum(n, m), scalar.maximum(n, m)
    start, count = {
        "full": (0, n + m - 1),
        "same": ((short - 1 + (is_mirrored & (m > n))) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    reached = pad(signal, [(m - 1, m - 1)])[start : start + count + m - 1]
    windows = Windows(1)(reached, m, 1)
    total = sum_in_own_dtype(windows * kernel[::-1], 1)
    if total.dtype in ("float32", "float64"):  # the gradient of this one stores no windows
        total = Correlate((1,), (1,))(reached[None, None], kernel[None, None, ::-1])[0, 0]
    if kernel.dtype in discrete_dtypes:
        return total
    # The padding adds nothing, even against a nan or an infinity in the kernel.
    places = (start + positions(count))[:, None] + positions(m) - (m - 1)
    masked = sum_in_own_dtype(
        windows * scalar.switch((places >= 0) & (places < n), kernel[::-1], 0), 1
    )
    return ifelse(isfinite(kernel).all(), total, masked)


def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> TensorVariable:
    """The convolution of two vectors: "full", "same" or "valid", as in NumPy."""
    return _convolved(a, v, mode, is_mirrored=False)


def correlate(a: TensorLike, v: TensorLike, mode: str = "valid") -> TensorVariable:
    """The cross-correlation of two vectors, of which the second is conjugated."""
    return _convolved(a, scalar.conj(as_tensor_variable(v))[::-1], mode, is_mirrored=True)
