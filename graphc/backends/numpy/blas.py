"""The accumulating matrix product of NumPy's own BLAS, which NumPy itself does not offer.

SciPy offers it, but from a second BLAS, whose spinning threads would fight with NumPy's.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
from collections.abc import Callable

import numpy as np

from graphc.backends.ir.strided import Memory, Shape, Strided

_ROW_MAJOR, _AS_IT_IS, _TRANSPOSED = 101, 111, 112
_REALS = {"float32": ("s", ctypes.c_float), "float64": ("d", ctypes.c_double)}


@functools.cache
def _gemm(dtype: np.dtype) -> Callable[..., None] | None:
    """Find ``cblas_?gemm`` under the name that NumPy's wheels give it, which fixes its integers."""
    letter, real = _REALS[dtype.name]
    try:
        library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
        function = getattr(library, f"scipy_cblas_{letter}gemm64_")
    except (AttributeError, ImportError, OSError):
        return None
    size, matrix = ctypes.c_int64, [ctypes.c_void_p, ctypes.c_int64]
    function.argtypes = [*[ctypes.c_int] * 3, *[size] * 3, real, *matrix, *matrix, real, *matrix]
    function.restype = None
    return function


def storage_of(x: Strided[Memory]) -> tuple[int, int] | None:
    """Return whether BLAS sees a matrix transposed, and the stride of its lines; if it can at all."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    if across == 1 and down >= columns:
        return _AS_IT_IS, down
    return (_TRANSPOSED, across) if down == 1 and across >= rows else None


def layout_for(z: Strided[Memory], x: Strided[Memory], y: Strided[Memory]) -> Shape | None:
    """Return what ``accumulate`` must know of matrices with these layouts, if BLAS takes them."""
    left, right, total = map(storage_of, (x, y, z))
    gemm = _gemm(z.dtype) if z.dtype.name in _REALS else None
    if not (gemm and left and right and total and total[0] == _AS_IT_IS and x.size and y.size):
        return None
    return _ROW_MAJOR, left[0], right[0], *z.shape, x.shape[1], left[1], right[1], total[1]


def accumulate(
    layout: Shape, z: np.ndarray, alpha: np.ndarray, x: np.ndarray, y: np.ndarray, beta: np.ndarray
) -> None:
    """Set ``z = beta * z + alpha * x @ y``."""
    a, b, gemm = float(alpha), float(beta), _gemm(z.dtype)
    is_aligned = x.flags.aligned and y.flags.aligned and z.flags.aligned
    if gemm and a and b and math.isfinite(a) and is_aligned:
        *head, left, right, total = layout
        gemm(*head, a, x.ctypes.data, left, y.ctypes.data, right, b, z.ctypes.data, total)
    else:  # BLAS skips a term that has a factor of 0, and with it any nan
        np.add(beta * z, alpha * (x @ y), z)
