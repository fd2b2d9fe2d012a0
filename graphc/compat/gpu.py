"""The names of Theano's GPU backends, for graphs that the ``gpu`` tag places on an OpenCL device."""

from __future__ import annotations

from graphc import opencl
from graphc.compat import convolution
from graphc.compat.flags import config
from graphc.compat.stand_ins import class_of, op_class
from graphc.graph import Op
from graphc.tensor import (
    Alloc,
    BatchedDot,
    CAReduce,
    DimShuffle,
    Elemwise,
    Gather,
    IncSubtensor,
    Join,
    Region,
    Reshape,
    Scatter,
    Subtensor,
    TensorVariable,
    ToDevice,
    ToHost,
    as_tensor_variable,
    blas,
    zeros,
)
from graphc.tensor.variable import TensorLike, shared

shared_constructor = float32_shared_constructor = gpuarray_shared_constructor = shared
GpuCorrMM, GpuCorr3dMM = convolution.CorrMM, convolution.Corr3dMM
GpuCorrMM_gradInputs = convolution.CorrMM_gradInputs
GpuCorrMM_gradWeights = convolution.CorrMM_gradWeights
gpu_contiguous = as_cuda_ndarray_variable = as_tensor_variable


def _placed(name: str, *kinds: type[Op]) -> type:
    """Make a class whose instances are the ops of these kinds that were placed on the device."""

    def build(*inputs: object) -> None:
        raise TypeError(f"only the optimizer makes a {name}; compile with mode.including('gpu')")

    build.__name__ = name
    return op_class(*kinds, where=lambda op: op.device != "host")(build)


_PLACED: dict[str, list[type[Op]]] = {
    "GpuAdvancedIncSubtensor1": [Scatter],
    "GpuAdvancedSubtensor1": [Gather],
    "GpuAlloc": [Alloc],
    "GpuBatchedDot": [BatchedDot],
    "GpuCAReduce": [CAReduce, Region],
    "GpuDimShuffle": [DimShuffle],
    "GpuDot22": [blas.Dot22],
    "GpuDot22Scalar": [blas.Dot22Scalar],
    "GpuElemwise": [Elemwise],
    "GpuGemm": [blas.Gemm],
    "GpuGemv": [blas.Gemv],
    "GpuGer": [blas.Ger],
    "GpuIncSubtensor": [IncSubtensor],
    "GpuJoin": [Join],
    "GpuOp": [Op],
    "GpuReshape": [Reshape],
    "GpuSubtensor": [Subtensor],
}
globals().update({name: _placed(name, *kinds) for name, kinds in _PLACED.items()})


class _Transfer:
    """Equals the transfer ops of one direction. Called, it does nothing: the optimizer moves values."""

    def __init__(self, op: Op) -> None:
        self.op = op

    def __call__(self, x: TensorLike) -> TensorVariable:
        return as_tensor_variable(x)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self.op

    def __hash__(self) -> int:
        return hash(self.op)


gpu_from_host, host_from_gpu = _Transfer(ToDevice()), _Transfer(ToHost())
GpuFromHost = class_of("GpuFromHost", gpu_from_host, ToDevice)
HostFromGpu = class_of("HostFromGpu", host_from_gpu, ToHost)


def gpu_alloc_empty(*shape: TensorLike) -> TensorVariable:
    return zeros(shape, config.floatX)


def use(device: str, *unused: object, **options: object) -> None:
    config.device = device


def __getattr__(name: str) -> bool:
    """Looking for a device takes time, so that waits until a program asks."""
    if name == "cuda_available":
        return opencl.is_available()
    if name == "cuda_enabled":
        return config.device.startswith("gpu")
    if name == "pygpu_activated":
        return config.device.startswith("cuda")
    raise AttributeError(name)
