"""Convolution with Theano's options: padding and flipping around a plain correlation.

``border_mode`` is ``"valid"``, ``"full"``, ``"half"``, one width, or for each axis a width or a
pair of them. Static shapes, where given, are checked when the function runs.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from graphc import scalar
from graphc.graph import Variable
from graphc.tensor.checks import Assert
from graphc.tensor.nnet.correlation import Correlate, CorrelateToFilters, CorrelateToImages
from graphc.tensor.shapes import as_size, as_sizes, constant_size, sizes_of
from graphc.tensor.variable import as_tensor_variable
from graphc.tensor.windows import pad


def _margins(border_mode: Any, kernel: Sequence[Any], dilation: Sequence[int]) -> list[Any]:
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


def _operand(x: Any, rank: int, declared: Any, what: str) -> Any:
    x = as_tensor_variable(x)
    if x.ndim != rank + 2:
        raise TypeError(f"the {what} must have {rank + 2} dimensions, got {x.type}")
    if declared is None or isinstance(declared, Variable):
        return x
    fits = [scalar.eq(size, n) for size, n in zip(sizes_of(x), declared) if n is not None]
    return Assert(f"the {what} do not have the declared shape {tuple(declared)}")(x, *fits)


def _geometry(rank: int, subsample: Any, dilation: Any, groups: int) -> Any:
    steps, gaps = (tuple(map(int, given or (1,) * rank)) for given in (subsample, dilation))
    if len(steps) != rank or len(gaps) != rank or min(*steps, *gaps, groups) < 1:
        raise ValueError(f"expected {rank} positive steps and dilations, got {steps} and {gaps}")
    return steps, gaps, int(groups)


def _flipped(filters: Any, flip: bool) -> Any:
    return filters[(..., *[slice(None, None, -1)] * (filters.ndim - 2))] if flip else filters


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
) -> Any:
    """Convolve over ``rank`` axes."""
    images = _operand(input, rank, input_shape, "images")
    filters = _operand(filters, rank, filter_shape, "filters")
    op = Correlate(*_geometry(rank, subsample, filter_dilation, num_groups))
    margins = _margins(border_mode, sizes_of(filters)[2:], op.dilation)
    return op(pad(images, margins), _flipped(filters, filter_flip))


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
) -> Any:
    """The gradient of ``convolve`` for its input, whose last ``rank`` sizes must be given."""
    maps = _operand(output_grad, rank, None, "output gradients")
    filters = _operand(filters, rank, filter_shape, "filters")
    op = CorrelateToImages(*_geometry(rank, subsample, filter_dilation, num_groups))
    margins = _margins(border_mode, sizes_of(filters)[2:], op.dilation)
    space = as_sizes(input_shape[-rank:], rank)
    wider = [before + size + after for size, (before, after) in zip(space, margins)]
    images = op(_flipped(filters, filter_flip), maps, *wider)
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
) -> Any:
    """The gradient of ``convolve`` for its filters, whose last ``rank`` sizes must be given."""
    images = _operand(input, rank, input_shape, "images")
    maps = _operand(output_grad, rank, None, "output gradients")
    op = CorrelateToFilters(*_geometry(rank, subsample, filter_dilation, num_groups))
    space = as_sizes(filter_shape[-rank:], rank)
    return _flipped(
        op(pad(images, _margins(border_mode, space, op.dilation)), maps, *space), filter_flip
    )


def _refuse_unshared(unshared: bool) -> None:
    if unshared:
        raise NotImplementedError(
            "graphc has no unshared convolution; use images2neibs and a product"
        )


def conv2d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """Convolve (batch, channels, rows, columns) with (filters, channels, rows, columns)."""
    _refuse_unshared(unshared)
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return convolve(2, input, filters, input_shape or image_shape, filter_shape, *options)


def conv3d(input: Any, filters: Any, *options: Any, **named: Any) -> Any:
    """Like ``conv2d``, over three axes."""
    return convolve(3, input, filters, *options, **named)


def conv2d_grad_wrt_inputs(*arguments: Any, unshared: bool = False, **named: Any) -> Any:
    _refuse_unshared(unshared)
    return convolve_to_inputs(2, *arguments, **named)


def conv3d_grad_wrt_inputs(*arguments: Any, **named: Any) -> Any:
    return convolve_to_inputs(3, *arguments, **named)


def conv2d_grad_wrt_weights(*arguments: Any, unshared: bool = False, **named: Any) -> Any:
    _refuse_unshared(unshared)
    return convolve_to_weights(2, *arguments, **named)


def conv3d_grad_wrt_weights(*arguments: Any, **named: Any) -> Any:
    return convolve_to_weights(3, *arguments, **named)


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """The transpose of the ``conv2d`` that maps ``output_shape`` to the shape of ``input``."""
    options = border_mode, input_dilation, filter_flip, filter_dilation, num_groups
    return conv2d_grad_wrt_inputs(
        input, filters, output_shape, filter_shape, *options, unshared=unshared
    )


def get_conv_output_shape(
    image_shape: Any,
    kernel_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> tuple[Any, ...]:
    """The shape of a convolution's result; ``None`` stands for a size that is not known."""
    rank = len(subsample)
    gaps = filter_dilation or (1,) * rank
    kernel = [kernel_shape[k] for k in range(-rank, 0)]
    margins = _margins(border_mode, [1 if size is None else size for size in kernel], gaps)
    axes = zip([image_shape[k] for k in range(-rank, 0)], kernel, margins, subsample, gaps)
    space = [
        None if n is None or k is None else (n + before + after - (k - 1) * gap - 1) // step + 1
        for n, k, (before, after), step, gap in axes
    ]
    return (image_shape[0], kernel_shape[0], *space)


def causal_conv1d(
    input: Any,
    filters: Any,
    filter_shape: Any,
    input_shape: Any = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """Convolve (batch, channels, time) so that no output depends on a later input."""
    _refuse_unshared(unshared)
    border = [((filter_shape[2] - 1) * filter_dilation, 0)]
    options = [subsample], filter_flip, [filter_dilation], num_groups
    return convolve(1, input, filters, input_shape, filter_shape, border, *options)


def _separable(rank: int) -> Any:
    def separable(
        input: Any,
        depthwise_filters: Any,
        pointwise_filters: Any,
        num_channels: int,
        input_shape: Any = None,
        depthwise_filter_shape: Any = None,
        pointwise_filter_shape: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
    ) -> Any:
        """Convolve each channel by itself, and then mix the channels."""
        options = border_mode, subsample, filter_flip, filter_dilation, num_channels
        maps = convolve(
            rank, input, depthwise_filters, input_shape, depthwise_filter_shape, *options
        )
        return convolve(rank, maps, pointwise_filters, None, pointwise_filter_shape)

    return separable


separable_conv2d, separable_conv3d = _separable(2), _separable(3)


def bilinear_upsampling(
    input: Any,
    ratio: Any = None,
    frac_ratio: Any = None,
    batch_size: Any = None,
    num_input_channels: Any = None,
    use_1D_kernel: bool = True,
) -> Any:
    """Enlarge the last two axes of a 4-tensor ``ratio`` times, by linear interpolation."""
    from graphc.tensor.indexing import take
    from graphc.tensor.ranges import positions

    if frac_ratio is not None or ratio is None:
        raise NotImplementedError("bilinear_upsampling takes a whole `ratio` only")
    x, ratio = _operand(input, 2, None, "images"), as_size(ratio)
    x = x.astype(scalar.upcast(x.dtype, "floatX"))
    for axis in (2, 3):
        place = positions(sizes_of(x)[axis] * ratio) - (ratio - 1) // 2
        share = (place % ratio).astype(x.dtype) / ratio.astype(x.dtype)
        share = share[:, None] if axis == 2 else share
        low, high = (take(x, place // ratio + shift, axis, "clip") for shift in (0, 1))
        x = low * (1 - share) + high * share
    return x
