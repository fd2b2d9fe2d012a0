"""Resizing images by linear interpolation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphc import scalar
from graphc.tensor.creation.ranges import positions
from graphc.tensor.indexing.keys import take
from graphc.tensor.nnet.convolution import checked_operand
from graphc.tensor.shaping.shapes import as_size, sizes_of


def _resampled(x: Any, axis: int, numerator: Any, denominator: int) -> Any:
    """Put ``numerator`` points in each pixel, and keep one in ``denominator`` of them."""
    ratio = as_size(numerator)
    count = (sizes_of(x)[axis] * ratio + denominator - 1) // denominator
    place = positions(count) * denominator - (ratio - 1) // 2
    share = (place % ratio).astype(x.dtype) / ratio.astype(x.dtype)
    share = share[:, None] if axis == 2 else share
    low, high = (take(x, place // ratio + shift, axis, "clip") for shift in (0, 1))
    return low * (1 - share) + high * share


def _resized(input: Any, rows: tuple[Any, int], columns: tuple[Any, int]) -> Any:
    x = checked_operand(input, 4, None, "images")
    x = x.astype(scalar.upcast(x.dtype, "floatX"))
    return _resampled(_resampled(x, 2, *rows), 3, *columns)


def _in_lowest_terms(pair: Any) -> tuple[int, int]:
    is_pair = isinstance(pair, (tuple, list)) and len(pair) == 2
    if not is_pair or not all(isinstance(n, (int, np.integer)) and n > 0 for n in pair):
        raise ValueError(f"a fractional ratio is two positive integers, as in (3, 2); got {pair!r}")
    return pair[0] // math.gcd(*pair), pair[1] // math.gcd(*pair)


def frac_bilinear_upsampling(input: Any, frac_ratio: Any) -> Any:
    """Resize by ``(numerator, denominator)``, or by one such pair for rows and one for columns."""
    is_per_axis = isinstance(frac_ratio, (tuple, list)) and any(
        isinstance(item, (tuple, list)) for item in frac_ratio
    )
    rows, columns = frac_ratio if is_per_axis else (frac_ratio, frac_ratio)
    return _resized(input, _in_lowest_terms(rows), _in_lowest_terms(columns))


def bilinear_upsampling(
    input: Any,
    ratio: Any = None,
    frac_ratio: Any = None,
    batch_size: Any = None,
    num_input_channels: Any = None,
    use_1D_kernel: bool = True,
) -> Any:
    """Enlarge the last two axes of a 4-tensor by a whole ``ratio``, or by a ``frac_ratio``."""
    if (ratio is None) == (frac_ratio is None):
        raise ValueError("bilinear_upsampling takes one of ratio and frac_ratio")
    if ratio is None:
        return frac_bilinear_upsampling(input, frac_ratio)
    return _resized(input, (ratio, 1), (ratio, 1))


def bilinear_kernel_1D(ratio: Any, normalize: bool = True) -> Any:
    """The tent 1, 2, ..., ``ratio``, ..., 2, 1; with ``normalize``, divided by its peak."""
    peak = as_size(ratio)
    tent = (peak - abs(positions(2 * peak - 1) - (peak - 1))).astype("floatX")
    return tent / peak.astype("floatX") if normalize else tent


def bilinear_kernel_2D(ratio: Any, normalize: bool = True) -> Any:
    """The outer product of two tents. ``ratio`` may be a pair, for rows and columns."""
    rows, columns = ratio if isinstance(ratio, tuple) else (ratio, ratio)
    return bilinear_kernel_1D(rows, normalize)[:, None] * bilinear_kernel_1D(columns, normalize)
