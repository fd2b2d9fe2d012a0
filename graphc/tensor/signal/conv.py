"""Convolution of images that have no channels."""

from __future__ import annotations

from typing import Any

from graphc.tensor.nnet import abstract_conv
from graphc.tensor.variable import as_tensor_variable

__all__ = ["conv2d"]


def conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: tuple[int, int] = (1, 1),
) -> Any:
    """Convolve an image, or a stack of them, with a filter, or with each of a stack."""
    images, kernels = as_tensor_variable(input), as_tensor_variable(filters)
    if images.ndim not in (2, 3) or kernels.ndim not in (2, 3):
        raise TypeError(f"expected 2 or 3 dimensions, got {images.type} and {kernels.type}")
    stacks = [x[None, None] if x.ndim == 2 else x[:, None] for x in (images, kernels)]
    result = abstract_conv.conv2d(
        stacks[0], stacks[1], border_mode=border_mode, subsample=subsample
    )
    return result[0 if images.ndim == 2 else slice(None), 0 if kernels.ndim == 2 else slice(None)]
