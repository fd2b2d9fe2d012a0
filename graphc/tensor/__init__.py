"""Symbolic tensors: their types, and the functions of them."""

import importlib
from typing import Any

from graphc.errors import NotScalarConstantError
from graphc.scalar.dtypes import (
    all_dtypes,
    complex_dtypes,
    continuous_dtypes,
    discrete_dtypes,
    float_dtypes,
    int_dtypes,
    integer_dtypes,
    uint_dtypes,
)
from graphc.scalar.operators import SCALAR_OPS as _SCALAR_OPS
from graphc.tensor import (
    blas,
    extra_ops,
    fft,
    indexing,
    linalg,
    nlinalg,
    nnet,
    random,
    signal,
    slinalg,
)
from graphc.tensor.arithmetic import (
    allclose,
    betaln,
    ceil_intdiv,
    chi2sf,
    clip,
    complex_from_polar,
    deg2rad,
    divmod,
    gammal,
    gammau,
    iround,
    isclose,
    isfinite,
    largest,
    logaddexp,
    rad2deg,
    round,
    smallest,
)
from graphc.tensor.constructors import CONSTRUCTORS as _CONSTRUCTORS, tensor
from graphc.tensor.creation.filled import (
    Alloc,
    alloc,
    fill,
    ones,
    ones_like,
    second,
    zeros,
    zeros_like,
)
from graphc.tensor.creation.ranges import arange, eye, identity_like, mgrid, ogrid, tri, tril, triu
from graphc.tensor.elemwise import Elemwise, cast
from graphc.tensor.extra_ops import (
    bartlett,
    bincount,
    ravel_multi_index,
    searchsorted,
    unravel_index,
)
from graphc.tensor.flow.checks import Assert, PdbBreakpoint, assert_op
from graphc.tensor.indexing.diagonals import (
    diag,
    diagonal,
    fill_diagonal,
    fill_diagonal_offset,
    trace,
)
from graphc.tensor.indexing.gather import Gather, Scatter
from graphc.tensor.indexing.keys import choose, inc_subtensor, set_subtensor, take, take_along_axis
from graphc.tensor.indexing.sorting import (
    argsort,
    argtopk,
    flatnonzero,
    nonzero,
    nonzero_values,
    sort,
    topk,
    topk_and_argtopk,
)
from graphc.tensor.known import get_scalar_constant_value
from graphc.tensor.linalg import kron, matrix_transpose
from graphc.tensor.lowered.region import Region
from graphc.tensor.lowered.transfer import ToDevice, ToHost
from graphc.tensor.parsing.expression import from_expression
from graphc.tensor.products.contraction import (
    batched_dot,
    batched_tensordot,
    dot,
    einsum,
    matmul,
    outer,
    tensordot,
)
from graphc.tensor.products.dots import BatchedDot, Dot
from graphc.tensor.products.vectors import cross, inner, matvec, vdot, vecdot, vecmat
from graphc.tensor.reductions.cumulative import cumprod, cumsum
from graphc.tensor.reductions.reduction import (
    CAReduce,
    all,
    any,
    argmax,
    argmin,
    max,
    mean,
    min,
    prod,
    sum,
)
from graphc.tensor.reductions.softmax import logsumexp
from graphc.tensor.reductions.statistics import cov, max_and_argmax, norm, ptp, std, var
from graphc.tensor.shaping.assembly import (
    concatenate,
    horizontal_stack,
    repeat,
    roll,
    split,
    stack,
    stacklists,
    tile,
    vertical_stack,
)
from graphc.tensor.shaping.axes import (
    addbroadcast,
    flatten,
    moveaxis,
    ravel,
    shape_padaxis,
    shape_padleft,
    shape_padright,
    specify_shape,
    squeeze,
    swapaxes,
    transpose,
    unbroadcast,
)
from graphc.tensor.shaping.joining import Join, join
from graphc.tensor.shaping.shapes import Reshape, Shape, get_vector_length, reshape, shape, size
from graphc.tensor.shaping.views import DimShuffle, Rebroadcast, patternbroadcast
from graphc.tensor.slicing import IncSubtensor, Subtensor
from graphc.tensor.type import TensorType
from graphc.tensor.variable import (
    TensorConstant,
    TensorSharedVariable,
    TensorVariable,
    as_tensor_variable,
    constant,
)

as_tensor = as_tensor_variable

_SYNONYMS = {
    "abs": "abs_", "bitwise_and": "and_", "bitwise_not": "invert", "bitwise_or": "or_",
    "bitwise_xor": "xor", "floor_div": "int_div", "power": "pow", "square": "sqr", "where": "switch",
}  # fmt: skip

_DERIVATIVES = (
    "Lop",
    "Rop",
    "grad",
    "hessian",
    "hessian_vector_product",
    "jacobian",
    "verify_grad",
)

# Every scalar function is also a function of tensors.
globals().update({name: Elemwise(op) for name, op in _SCALAR_OPS.items() if name != "random_bits"})
globals().update({name: globals()[meaning] for name, meaning in _SYNONYMS.items()})
globals().update(_CONSTRUCTORS)


def __getattr__(name: str) -> Any:
    if name == "vectorize":
        return importlib.import_module("graphc.batching").vectorize
    if name not in _DERIVATIVES:
        raise AttributeError(f"module 'graphc.tensor' has no attribute {name!r}")
    return getattr(importlib.import_module("graphc.gradient"), name)
