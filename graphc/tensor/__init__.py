"""Symbolic tensors: their types, and the functions of them."""

from typing import Any

from graphc.scalar import SCALAR_OPS
from graphc.tensor import indexing
from graphc.tensor.creation import Alloc, alloc, fill, ones, ones_like, second, zeros, zeros_like
from graphc.tensor.elemwise import Elemwise, cast
from graphc.tensor.gather import Gather, Scatter
from graphc.tensor.joining import Join, join
from graphc.tensor.products import BatchedDot, Dot, dot
from graphc.tensor.reduction import CAReduce, all, any, argmax, argmin, max, mean, min, prod, sum
from graphc.tensor.shapes import Reshape, Shape, get_vector_length, reshape, shape
from graphc.tensor.slicing import IncSubtensor, Subtensor
from graphc.tensor.transfer import ToDevice, ToHost
from graphc.tensor.type import TensorType
from graphc.tensor.variable import TensorConstant, TensorVariable, as_tensor_variable, constant
from graphc.tensor.views import DimShuffle, Rebroadcast, patternbroadcast


def __getattr__(name: str) -> Any:
    """Every scalar function is also a function of tensors."""
    if name not in SCALAR_OPS:
        raise AttributeError(f"module 'graphc.tensor' has no attribute {name!r}")
    globals()[name] = Elemwise(SCALAR_OPS[name])
    return globals()[name]
