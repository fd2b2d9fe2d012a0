"""Symbolic tensors: their types, and the functions of them."""

import importlib
from math import e, inf, nan, pi
from typing import Any

from numpy import euler_gamma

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
    special,
)
from graphc.tensor.arithmetic import (
    allclose,
    array_equal,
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
from graphc.tensor.creation.spacing import (
    geomspace,
    linspace,
    logspace,
    meshgrid,
    tril_indices,
    triu_indices,
)
from graphc.tensor.dtypes import asarray, can_cast, finfo, iinfo, isdtype, result_type
from graphc.tensor.elemwise import Elemwise, cast
from graphc.tensor.extra_ops import (
    bartlett,
    bincount,
    compress,
    diff,
    ravel_multi_index,
    searchsorted,
    unravel_index,
)
from graphc.tensor.flow.checks import Assert, PdbBreakpoint, assert_op
from graphc.tensor.indexing.diagonals import (
    diag,
    diagflat,
    diagonal,
    fill_diagonal,
    fill_diagonal_offset,
    trace,
)
from graphc.tensor.indexing.gather import Gather, Scatter
from graphc.tensor.indexing.interpolation import digitize, interp
from graphc.tensor.indexing.keys import (
    choose,
    inc_subtensor,
    inverse_permutation,
    permute_row_elements,
    set_subtensor,
    take,
    take_along_axis,
)
from graphc.tensor.indexing.sets import (
    isin,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from graphc.tensor.indexing.slicing import IncSubtensor, Subtensor
from graphc.tensor.indexing.sorting import (
    argsort,
    argtopk,
    argwhere,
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
from graphc.tensor.nnet import gelu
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
from graphc.tensor.products.polynomials import convolve, correlate, polyval
from graphc.tensor.products.vectors import cross, inner, matvec, vdot, vecdot, vecmat
from graphc.tensor.reductions.cumulative import cumprod, cumsum, cumulative_prod, cumulative_sum
from graphc.tensor.reductions.missing import (
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from graphc.tensor.reductions.norms import norm
from graphc.tensor.reductions.quantiles import median, percentile, quantile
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
from graphc.tensor.reductions.segments import segment_max, segment_sum
from graphc.tensor.reductions.softmax import logsumexp
from graphc.tensor.reductions.statistics import (
    average,
    corrcoef,
    count_nonzero,
    cov,
    max_and_argmax,
    ptp,
    std,
    trapezoid,
    var,
)
from graphc.tensor.shaping.assembly import (
    append,
    array_split,
    column_stack,
    concatenate,
    dstack,
    horizontal_stack,
    hstack,
    repeat,
    roll,
    split,
    stack,
    stacklists,
    tile,
    unstack,
    vertical_stack,
    vstack,
)
from graphc.tensor.shaping.axes import (
    addbroadcast,
    expand_dims,
    flatten,
    flip,
    fliplr,
    flipud,
    moveaxis,
    ravel,
    rot90,
    shape_padaxis,
    shape_padleft,
    shape_padright,
    specify_shape,
    squeeze,
    swapaxes,
    transpose,
    unbroadcast,
)
from graphc.tensor.shaping.broadcasting import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_arrays,
    broadcast_to,
    full,
    full_like,
)
from graphc.tensor.shaping.joining import Join, join
from graphc.tensor.shaping.padding import pad
from graphc.tensor.shaping.shapes import (
    Reshape,
    Shape,
    get_vector_length,
    ndim,
    reshape,
    shape,
    size,
)
from graphc.tensor.shaping.views import DimShuffle, Rebroadcast, patternbroadcast
from graphc.tensor.special import log_softmax, softmax, xlog1py, xlogy
from graphc.tensor.type import TensorType
from graphc.tensor.ufuncs import (
    cbrt,
    copysign,
    fmax,
    fmin,
    fmod,
    heaviside,
    isneginf,
    isposinf,
    logaddexp2,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    nan_to_num,
    select,
    sinc,
    where,
)
from graphc.tensor.variable import (
    TensorConstant,
    TensorSharedVariable,
    TensorVariable,
    as_tensor_variable,
    constant,
)

as_tensor, newaxis = as_tensor_variable, None

_SYNONYMS = {
    "subtract": "sub", "multiply": "mul", "divide": "true_div", "floor_divide": "int_div",
    "remainder": "mod", "negative": "neg", "absolute": "abs_", "fabs": "abs_", "sign": "sgn",
    "reciprocal": "inv", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
    "equal": "eq", "not_equal": "neq", "rint": "round_half_to_even", "conjugate": "conj",
    "expit": "sigmoid",
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "abs": "abs_", "amax": "max", "amin": "min", "around": "round", "array": "asarray",
    "astype": "cast", "bitwise_and": "and_", "bitwise_invert": "invert",
    "bitwise_left_shift": "left_shift", "bitwise_not": "invert", "bitwise_or": "or_",
    "bitwise_right_shift": "right_shift", "bitwise_xor": "xor", "concat": "concatenate",
    "degrees": "rad2deg", "digamma": "psi", "empty": "zeros", "empty_like": "zeros_like",
    "floor_div": "int_div", "permute_dims": "transpose", "positive": "identity", "power": "pow",
    "radians": "deg2rad", "square": "sqr", "true_divide": "true_div",
    "kn": "kv", "log1pexp": "softplus", "specify_broadcastable": "addbroadcast",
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
