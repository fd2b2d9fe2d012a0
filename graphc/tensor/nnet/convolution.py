"""Convolution over any number of axes: padding and flipping around a plain correlation."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from graphc import scalar
from graphc.graph import Variable
from graphc.tensor.flow.checks import Assert
from graphc.tensor.nnet.correlation import Correlate, CorrelateToFilters, CorrelateToImages
from graphc.tensor.nnet.unshared import UnsharedCorrelate, UnsharedToFilters, UnsharedToImages
from graphc.tensor.shaping.shapes import as_size, as_sizes, constant_size, sizes_of
from graphc.tensor.shaping.windows import pad
from graphc.tensor.variable import as_tensor_variable


def margins_of(border_mode: Any, kernel: Sequence[Any], dilation: Sequence[int]) -> list[Any]:
    """Return the padding before and after each axis."""
    if isinstance(border_mode, str) and border_mode in ("half", "full"):
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation)]
        return [(span // 2,) * 2 if border_mode == "half" else (span - 1,) * 2 for span in spans]
    if isinstance(border_mode, numbers.Integral) or border_mode == "valid":
        border_mode = [0 if border_mode == "valid" else border_mode] * len(kernel)
    if not isinstance(border_mode, str) and len(border_mode) == len(kernel):
        pairs = [tuple(w) if isinstance(w, (list, tuple)) else (w, w) for w in border_mode]
        if all(len(pair) == 2 and min(pair) >= 0 for pair in pairs):
            return pairs
    raise ValueError(
        "border_mode is 'valid', 'full', 'half', a width of 0 or more, "
        f"or one for each of {len(kernel)} axes; got {border_mode!r}"
    )


def checked_operand(x: Any, ndim: int, declared: Any, what: str) -> Any:
    x = as_tensor_variable(x)
    if x.ndim != ndim:
        raise TypeError(f"the {what} must have {ndim} dimensions, got {x.type}")
    if declared is None or isinstance(declared, Variable):
        return x
    fits = [scalar.eq(size, n) for size, n in zip(sizes_of(x), declared) if n is not None]
    return Assert(f"the {what} do not have the declared shape {tuple(declared)}")(x, *fits)


def _geometry(rank: int, subsample: Any, dilation: Any, groups: int) -> Any:
    steps, gaps = (tuple(map(int, given or (1,) * rank)) for given in (subsample, dilation))
    if len(steps) != rank or len(gaps) != rank or min(*steps, *gaps, groups) < 1:
        raise ValueError(f"expected {rank} positive steps and dilations, got {steps} and {gaps}")
    return steps, gaps, int(groups)


def _flipped(filters: Any, rank: int, flip: bool) -> Any:
    return filters[(..., *[slice(None, None, -1)] * rank)] if flip else filters


def convolve(
    rank: int,
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = None,
    filter_flip: bool = True,
    filter_dilation: Any = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """Convolve over ``rank`` axes."""
    images = checked_operand(input, rank + 2, input_shape, "images")
    filters = checked_operand(filters, rank + 2 + rank * unshared, filter_shape, "filters")
    kind = UnsharedCorrelate if unshared else Correlate
    op = kind(*_geometry(rank, subsample, filter_dilation, num_groups))
    margins = margins_of(border_mode, sizes_of(filters)[-rank:], op.dilation)
    return op(pad(images, margins), _flipped(filters, rank, filter_flip))


def convolve_to_inputs(
    rank: int,
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = None,
    filter_flip: bool = True,
    filter_dilation: Any = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """The gradient of ``convolve`` for its input, whose last ``rank`` sizes must be given."""
    maps = checked_operand(output_grad, rank + 2, None, "output gradients")
    filters = checked_operand(filters, rank + 2 + rank * unshared, filter_shape, "filters")
    kind = UnsharedToImages if unshared else CorrelateToImages
    op = kind(*_geometry(rank, subsample, filter_dilation, num_groups))
    margins = margins_of(border_mode, sizes_of(filters)[-rank:], op.dilation)
    space = as_sizes(input_shape[-rank:], rank)
    wider = [before + size + after for size, (before, after) in zip(space, margins)]
    images = op(_flipped(filters, rank, filter_flip), maps, *wider)
    if all(constant_size(as_size(width)) == 0 for pair in margins for width in pair):
        return images
    return images[(..., *[slice(m[0], m[0] + size) for size, m in zip(space, margins)])]


def convolve_to_weights(
    rank: int,
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = None,
    filter_flip: bool = True,
    filter_dilation: Any = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """The gradient of ``convolve`` for its filters, whose last ``rank`` sizes must be given."""
    images = checked_operand(input, rank + 2, input_shape, "images")
    maps = checked_operand(output_grad, rank + 2, None, "output gradients")
    kind = UnsharedToFilters if unshared else CorrelateToFilters
    op = kind(*_geometry(rank, subsample, filter_dilation, num_groups))
    space = as_sizes(filter_shape[-rank:], rank)
    padded = pad(images, margins_of(border_mode, space, op.dilation))
    return _flipped(op(padded, maps, *space), rank, filter_flip)
