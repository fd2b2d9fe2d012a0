"""Theano's convolution op classes and older signatures, as callables that build the same graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from graphc.graph import Variable
from graphc.tensor.nnet import conv2d, convolution
from graphc.tensor.shaping.shapes import as_sizes
from graphc.tensor.signal.pool import pool_2d


class _Configured:
    rank = 2

    def __init__(
        self,
        imshp: Any = None,
        kshp: Any = None,
        border_mode: Any = "valid",
        subsample: Any = None,
        filter_flip: bool = True,
        filter_dilation: Any = None,
        num_groups: int = 1,
        unshared: bool = False,
    ) -> None:
        self.imshp, self.kshp = imshp, kshp
        self.options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared


class AbstractConv2d(_Configured):
    def __call__(self, img: Any, kern: Any) -> Any:
        return convolution.convolve(self.rank, img, kern, self.imshp, self.kshp, *self.options)


class AbstractConv2d_gradInputs(_Configured):
    def __call__(self, kern: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True) -> Any:
        return convolution.convolve_to_inputs(
            self.rank, topgrad, kern, as_sizes(shape, self.rank), None, *self.options
        )


class AbstractConv2d_gradWeights(_Configured):
    def __call__(self, img: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True) -> Any:
        return convolution.convolve_to_weights(
            self.rank, img, topgrad, as_sizes(shape, self.rank), None, *self.options
        )


class AbstractConv3d(AbstractConv2d):
    rank = 3


class AbstractConv3d_gradInputs(AbstractConv2d_gradInputs):
    rank = 3


class AbstractConv3d_gradWeights(AbstractConv2d_gradWeights):
    rank = 3


def old_conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **unrolling: Any,
) -> Any:
    return conv2d(input, filters, image_shape, filter_shape, border_mode, subsample)


def max_pool_2d(
    input: Any,
    ds: Any,
    ignore_border: bool = False,
    st: Any = None,
    padding: Any = (0, 0),
    mode: str = "max",
) -> Any:
    return pool_2d(input, ds, ignore_border, st, padding, mode)
