"""Theano's convolution op classes, older signatures and arithmetic of shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc import scalar
from graphc.compat.stand_ins import op_class
from graphc.graph import Op, Variable
from graphc.tensor import Assert, TensorVariable, as_tensor_variable
from graphc.tensor.nnet import conv2d, conv3d
from graphc.tensor.nnet.abstract_conv import get_conv_output_shape
from graphc.tensor.nnet.convolution import (
    convolve,
    convolve_to_inputs,
    convolve_to_weights,
    margins_of,
)
from graphc.tensor.nnet.correlation import Correlate, CorrelateToFilters, CorrelateToImages
from graphc.tensor.shaping.shapes import as_sizes, sizes_of
from graphc.tensor.shaping.windows import pad
from graphc.tensor.variable import TensorLike

Border = str | int | Sequence[int | tuple[int, int]]
Steps = Sequence[int] | None
Shape = Sequence[Any]
"""Each size is a number, a variable, or ``None`` where it is not known."""

imported_scipy_signal = True


def _forward(
    rank: int, options: Sequence[Any], img: TensorLike, kern: TensorLike
) -> TensorVariable:
    imshp, kshp, *rest = options
    return convolve(rank, img, kern, imshp, kshp, *rest)


def _to_inputs(
    rank: int,
    options: Sequence[Any],
    kern: TensorLike,
    topgrad: TensorLike,
    shape: TensorLike | None = None,
    add_assert_shape: bool = True,
) -> TensorVariable:
    _, kshp, border, steps, _, gaps, *_ = options
    if shape is None:
        given, top = (sizes_of(as_tensor_variable(x)) for x in (kern, topgrad))
        shape = _deduced(get_conv_gradinputs_shape(given, top, border, steps or (1,) * rank, gaps))
    return convolve_to_inputs(rank, topgrad, kern, as_sizes(shape, rank), kshp, *options[2:])


def _to_weights(
    rank: int,
    options: Sequence[Any],
    img: TensorLike,
    topgrad: TensorLike,
    shape: TensorLike | None = None,
    add_assert_shape: bool = True,
) -> TensorVariable:
    imshp, _, border, steps, _, gaps, *_ = options
    if shape is None:
        given, top = (sizes_of(as_tensor_variable(x)) for x in (img, topgrad))
        shape = _deduced(get_conv_gradweights_shape(given, top, border, steps or (1,) * rank, gaps))
    return convolve_to_weights(rank, img, topgrad, as_sizes(shape, rank), imshp, *options[2:])


def _deduced(shape: Shape) -> Shape:
    if any(size is None for size in shape[2:]):
        raise ValueError("with these steps or this border, the result's shape must be given")
    return shape[2:]


def _classes(rank: int, direction: Callable[..., TensorVariable], kind: type[Op]) -> list[Any]:
    """Make the abstract class and the ``CorrMM`` class of one direction."""

    def abstract(
        *inputs: TensorLike,
        imshp: Shape | None = None,
        kshp: Shape | None = None,
        border_mode: Border = "valid",
        subsample: Steps = None,
        filter_flip: bool = True,
        filter_dilation: Steps = None,
        num_groups: int = 1,
        unshared: bool = False,
        **named: object,
    ) -> TensorVariable:
        options = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
        return direction(rank, (imshp, kshp, *options), *inputs, **named)

    def correlation(
        *inputs: TensorLike,
        border_mode: Border = "valid",
        subsample: Steps = None,
        filter_dilation: Steps = None,
        num_groups: int = 1,
        unshared: bool = False,
        pad: Steps = None,
        **named: object,
    ) -> TensorVariable:
        border = pad if pad and any(pad) else border_mode
        options = border, subsample, False, filter_dilation, num_groups, unshared
        return direction(rank, (None, None, *options), *inputs, **named)

    suffix = {_to_inputs: "_gradInputs", _to_weights: "_gradWeights"}.get(direction, "")
    abstract.__name__ = f"AbstractConv{rank}d{suffix}"
    correlation.__name__ = f"Corr{'3d' * (rank == 3)}MM{suffix}"
    as_class = op_class(kind, where=lambda op: len(op.steps) == rank)
    return [as_class(abstract), as_class(correlation)]


AbstractConv2d, CorrMM = _classes(2, _forward, Correlate)
AbstractConv2d_gradInputs, CorrMM_gradInputs = _classes(2, _to_inputs, CorrelateToImages)
AbstractConv2d_gradWeights, CorrMM_gradWeights = _classes(2, _to_weights, CorrelateToFilters)
AbstractConv3d, Corr3dMM = _classes(3, _forward, Correlate)
AbstractConv3d_gradInputs, Corr3dMM_gradInputs = _classes(3, _to_inputs, CorrelateToImages)
AbstractConv3d_gradWeights, Corr3dMM_gradWeights = _classes(3, _to_weights, CorrelateToFilters)


def get_conv_gradinputs_shape(
    kernel_shape: Shape,
    top_shape: Shape,
    border_mode: Border,
    subsample: Sequence[int],
    filter_dilation: Steps = None,
    num_groups: int = 1,
) -> Shape:
    """The shape of the images, as far as those of the filters and the result decide it."""
    rank = len(subsample)
    kernel, gaps = kernel_shape[-rank:], filter_dilation or (1,) * rank
    margins = margins_of(border_mode, [1 if k is None else k for k in kernel], gaps)
    space = [
        None if n is None or k is None or step != 1 else n + (k - 1) * gap - before - after
        for n, k, (before, after), step, gap in zip(top_shape[2:], kernel, margins, subsample, gaps)
    ]
    channels = kernel_shape[-rank - 1]
    return (top_shape[0], None if channels is None else channels * num_groups, *space)


def get_conv_gradweights_shape(
    image_shape: Shape,
    top_shape: Shape,
    border_mode: Border,
    subsample: Sequence[int],
    filter_dilation: Steps = None,
    num_groups: int = 1,
    unshared: bool = False,
) -> Shape:
    """The shape of the filters, as far as those of the images and the result decide it."""
    rank = len(subsample)
    gaps = filter_dilation or (1,) * rank
    margins = margins_of(border_mode, [1] * rank, gaps)
    space = [
        None
        if n is None or m is None or step != 1 or border_mode == "half"
        else (m - n if border_mode == "full" else n + sum(margin) - m) // gap + 1
        for n, m, margin, step, gap in zip(image_shape[2:], top_shape[2:], margins, subsample, gaps)
    ]
    channels = None if image_shape[1] is None else image_shape[1] // num_groups
    return (top_shape[1], *top_shape[2:][: rank * unshared], channels, *space)


def check_conv_gradinputs_shape(
    image_shape: Shape,
    kernel_shape: Shape,
    output_shape: Shape,
    border_mode: Border,
    subsample: Sequence[int],
    filter_dilation: Steps = None,
) -> bool:
    """Say whether the sizes that are known fit together."""
    if not len(image_shape) == len(kernel_shape) == len(output_shape) == len(subsample) + 2:
        return False
    made = get_conv_output_shape(image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    unknown = (Variable, type(None))
    return all(
        isinstance(a, unknown) or isinstance(b, unknown) or a == b
        for a, b in zip(made, output_shape)
    )


def assert_shape(
    x: TensorLike, expected_shape: Shape | None, msg: str = "Unexpected shape."
) -> TensorVariable:
    x = as_tensor_variable(x)
    fits = [
        scalar.eq(size, n) for size, n in zip(sizes_of(x), expected_shape or ()) if n is not None
    ]
    return Assert(msg)(x, *fits) if fits else x


def old_conv2d(
    input: TensorLike,
    filters: TensorLike,
    image_shape: Shape | None = None,
    filter_shape: Shape | None = None,
    border_mode: Border = "valid",
    subsample: Sequence[int] = (1, 1),
    **unrolling: object,
) -> TensorVariable:
    return conv2d(input, filters, image_shape, filter_shape, border_mode, subsample)


def conv3d_of_movies(
    signals: TensorLike,
    filters: TensorLike,
    signals_shape: Shape | None = None,
    filters_shape: Shape | None = None,
    border_mode: str | Sequence[str] = "valid",
) -> TensorVariable:
    """``conv3d``, with time before the channels, and a border mode for each axis."""
    movies, kernels = (as_tensor_variable(x).swapaxes(1, 2) for x in (signals, filters))
    modes = [border_mode] * 3 if isinstance(border_mode, str) else border_mode
    margins = [margins_of(mode, [size], [1])[0] for mode, size in zip(modes, sizes_of(kernels)[2:])]
    return conv3d(pad(movies, margins), kernels).swapaxes(1, 2)
