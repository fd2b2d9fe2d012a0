"""Theano's cuDNN functions. They build ordinary graphs, which run on any backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphc.compat.convolution import Border, Steps
from graphc.compat.pooling import Sizes
from graphc.compat.stand_ins import op_class
from graphc.tensor import TensorVariable, as_tensor_variable, get_vector_length
from graphc.tensor.nnet.convolution import convolve, convolve_to_inputs, convolve_to_weights
from graphc.tensor.shaping.shapes import as_sizes, sizes_of
from graphc.tensor.signal.pool import pool
from graphc.tensor.variable import TensorLike


def dnn_available(context_name: str | None = None) -> bool:
    return True


dnn_present = dnn_available


@dataclass(frozen=True)
class GpuDnnConvDesc:
    """A convolution's options. Theano's is an op, so calling it gives the descriptor."""

    border_mode: Border = "valid"
    subsample: Steps = None
    dilation: Steps = None
    conv_mode: str = "conv"
    precision: str | None = None
    num_groups: int = 1

    def __call__(self, *shapes: TensorLike) -> GpuDnnConvDesc:
        return self

    def options(self) -> tuple[Border, Steps, bool, Steps, int]:
        if self.conv_mode not in ("conv", "cross"):
            raise ValueError(f"conv_mode is 'conv' or 'cross', got {self.conv_mode!r}")
        flips = self.conv_mode == "conv"
        return self.border_mode, self.subsample, flips, self.dilation, self.num_groups


def dnn_conv(
    img: TensorLike,
    kerns: TensorLike,
    border_mode: Border = "valid",
    subsample: Steps = None,
    dilation: Steps | str = None,
    conv_mode: str = "conv",
    direction_hint: str | None = None,
    workmem: str | None = None,
    algo: str | None = None,
    precision: str | None = None,
    num_groups: int = 1,
) -> TensorVariable:
    """Convolve over two axes or three. The choice of algorithm and precision is graphc's."""
    if isinstance(dilation, str):  # the old backend had no dilation, so conv_mode came here
        conv_mode = dilation
        dilation = None
    desc = GpuDnnConvDesc(border_mode, subsample, dilation, conv_mode, precision, num_groups)
    return convolve(as_tensor_variable(img).ndim - 2, img, kerns, None, None, *desc.options())


def _gradient(of_inputs: bool) -> Callable[..., TensorVariable]:
    def gradient(
        operand: TensorLike,
        topgrad: TensorLike,
        shape: TensorLike,
        border_mode: Border = "valid",
        subsample: Steps = None,
        dilation: Steps = None,
        conv_mode: str = "conv",
        precision: str | None = None,
        algo: str | None = None,
        num_groups: int = 1,
    ) -> TensorVariable:
        desc = GpuDnnConvDesc(border_mode, subsample, dilation, conv_mode, precision, num_groups)
        return _transposed(of_inputs, operand, topgrad, shape, desc)

    return gradient


def _transposed(
    of_inputs: bool,
    operand: TensorLike,
    topgrad: TensorLike,
    shape: TensorLike,
    desc: GpuDnnConvDesc,
) -> TensorVariable:
    ndim = as_tensor_variable(operand).ndim
    rest = as_sizes(shape, ndim), None, *desc.options()
    if of_inputs:
        return convolve_to_inputs(ndim - 2, topgrad, operand, *rest)
    return convolve_to_weights(ndim - 2, operand, topgrad, *rest)


dnn_conv3d = dnn_conv
dnn_gradinput = dnn_gradinput3d = _gradient(of_inputs=True)
dnn_gradweight = dnn_gradweight3d = _gradient(of_inputs=False)


def _blending(name: str, convolved: Callable[..., TensorVariable]) -> type:
    """Make the class of a cuDNN call, which gives ``alpha * result + beta * output``."""

    def build(
        first: TensorLike,
        second: TensorLike,
        output: TensorVariable,
        desc: GpuDnnConvDesc,
        alpha: TensorLike | None = None,
        beta: TensorLike | None = None,
        *,
        algo: str | None = None,
        inplace: bool = False,
        num_groups: int = 1,
        workmem: str | None = None,
    ) -> TensorVariable:
        result = convolved(first, second, sizes_of(output), desc)
        result = result if alpha is None else alpha * result
        return result if beta is None else result + beta * output

    build.__name__ = name
    return op_class()(build)


GpuDnnConv = _blending(
    "GpuDnnConv",
    lambda img, kern, shape, desc: convolve(len(shape) - 2, img, kern, None, None, *desc.options()),
)
GpuDnnConvGradI = _blending("GpuDnnConvGradI", lambda *given: _transposed(True, *given))
GpuDnnConvGradW = _blending("GpuDnnConvGradW", lambda *given: _transposed(False, *given))

_POOL_MODES = {"average": "average_inc_pad", "max_deterministic": "max"}


def dnn_pool(
    img: TensorLike, ws: TensorLike, stride: Sizes = None, mode: str = "max", pad: Sizes = None
) -> TensorVariable:
    """Pool whole windows only. Unlike in ``pool_2d``, the default stride is 1."""
    rank = len(ws) if isinstance(ws, Sequence) else get_vector_length(ws)
    steps, widths = (1,) * rank if stride is None else stride, (0,) * rank if pad is None else pad
    return pool(rank, img, ws, True, steps, widths, _POOL_MODES.get(mode, mode))
