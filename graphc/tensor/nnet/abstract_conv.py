"""The convolutions, with Theano's names and options.

``border_mode`` is ``"valid"``, ``"full"``, ``"half"``, one width, or for each axis a width or a
pair of them. Static shapes, where given, are checked when the function runs.
"""

from __future__ import annotations

from typing import Any

from graphc.tensor.nnet.convolution import (
    convolve,
    convolve_to_inputs,
    convolve_to_weights,
    margins_of,
)
from graphc.tensor.nnet.upsampling import (
    bilinear_kernel_1D,
    bilinear_kernel_2D,
    bilinear_upsampling,
    frac_bilinear_upsampling,
)

__all__ = [
    "bilinear_kernel_1D",
    "bilinear_kernel_2D",
    "bilinear_upsampling",
    "causal_conv1d",
    "conv2d",
    "conv2d_grad_wrt_inputs",
    "conv2d_grad_wrt_weights",
    "conv2d_transpose",
    "conv3d",
    "conv3d_grad_wrt_inputs",
    "conv3d_grad_wrt_weights",
    "frac_bilinear_upsampling",
    "get_conv_output_shape",
    "separable_conv2d",
    "separable_conv3d",
]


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
    """Convolve (batch, channels, rows, columns) with (filters, channels, rows, columns).

    ``unshared`` filters differ from place to place in the result. They have the shape
    (filters, the result's rows, the result's columns, channels, rows, columns).
    """
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return convolve(2, input, filters, input_shape or image_shape, filter_shape, *options)


def conv3d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Any:
    """Like ``conv2d``, over three axes."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return convolve(3, input, filters, input_shape, filter_shape, *options)


def conv2d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """The gradient of ``conv2d`` for its input, whose last two sizes must be given."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return convolve_to_inputs(2, output_grad, filters, input_shape, filter_shape, *options)


def conv2d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Any:
    """The gradient of ``conv2d`` for its filters, whose last two sizes must be given."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return convolve_to_weights(2, input, output_grad, filter_shape, input_shape, *options)


def conv3d_grad_wrt_inputs(
    output_grad: Any,
    filters: Any,
    input_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Any:
    """The gradient of ``conv3d`` for its input, whose last three sizes must be given."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return convolve_to_inputs(3, output_grad, filters, input_shape, filter_shape, *options)


def conv3d_grad_wrt_weights(
    input: Any,
    output_grad: Any,
    filter_shape: Any,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Any:
    """The gradient of ``conv3d`` for its filters, whose last three sizes must be given."""
    options = border_mode, subsample, filter_flip, filter_dilation, num_groups
    return convolve_to_weights(3, input, output_grad, filter_shape, input_shape, *options)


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
    margins = margins_of(border_mode, [1 if size is None else size for size in kernel], gaps)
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
    border = [((filter_shape[-1] - 1) * filter_dilation, 0)]
    options = [subsample], filter_flip, [filter_dilation], num_groups, unshared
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
