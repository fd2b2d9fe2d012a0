"""Theano's older or internal names for tensors, their ops and random streams."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc import tensor
from graphc.compat.unittest_tools import _allclose
from graphc.graph import SharedVariable, Variable
from graphc.tensor import Elemwise, TensorType, TensorVariable, assert_op as assert_, nnet
from graphc.tensor.blas import Dot22, Dot22Scalar, Gemm
from graphc.tensor.methods import TensorMethods
from graphc.tensor.random import RandomStreams
from graphc.tensor.random.streams import TRUNCATED_DEVIATION, is_random_state
from graphc.tensor.shaping.shapes import MakeVector, ShapeAt
from graphc.tensor.variable import (
    TensorLike,
    TensorSharedVariable,
    as_tensor_variable,
    shared,
)

Tensor, _tensor_py_operators, Shape_i = TensorType, TensorMethods, ShapeAt
ScalarSharedVariable, _shared = TensorSharedVariable, shared
dot22, dot22scalar, gemm, gemm_inplace = Dot22(), Dot22Scalar(), Gemm(), Gemm(inplace=True)
make_vector = MakeVector()
float32_atol = float32_rtol = float64_rtol = 1e-5
float64_atol = 1e-8


def is_flat(var: TensorVariable, ndim: int | None = None, outdim: int | None = None) -> bool:
    return var.ndim == (ndim or outdim or 1)


def __getattr__(name: str) -> Elemwise:
    """``add_inplace`` and its kin. The optimizer decides what works in place."""
    op = getattr(tensor, name.removesuffix("_inplace"), None) if name.endswith("_inplace") else None
    if not isinstance(op, Elemwise):
        raise AttributeError(name)
    return op


class MRG_RandomStreams(RandomStreams):
    """The same Philox streams, with the other signatures that Theano's MRG generator has."""

    def __init__(self, seed: Any = 12345, use_cuda: Any = None) -> None:
        super().__init__(seed)

    def uniform(self, *arguments: Any, nstreams: Any = None, **options: Any) -> Any:
        return super().uniform(*arguments, **options)

    def binomial(self, *arguments: Any, nstreams: Any = None, **options: Any) -> Any:
        return super().binomial(*arguments, **options)

    def normal(
        self, *arguments: Any, nstreams: Any = None, truncate: bool = False, **options: Any
    ) -> Any:
        if not truncate:
            return super().normal(*arguments, **options)
        given = dict(zip(("size", "avg", "std", "ndim", "dtype"), arguments)) | options
        given["std"] = as_tensor_variable(given.get("std", 1.0)) * TRUNCATED_DEVIATION
        return self.truncated_normal(**given)

    def multinomial(self, *arguments: Any, nstreams: Any = None, **options: Any) -> Any:
        return super().multinomial(*arguments, **options)


MRG_RandomStream = MRG_RandomStreams


def relu(x: TensorLike, alpha: TensorLike = 0) -> TensorVariable | np.ndarray:
    """As in Theano, a NumPy array gives an array."""
    y = nnet.relu(x, alpha)
    return y.eval() if isinstance(x, np.ndarray) and not isinstance(alpha, Variable) else y


class _OfRandomStates(type):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, SharedVariable) and is_random_state(x)


class RandomStateSharedVariable(metaclass=_OfRandomStates):
    """For ``isinstance``, the class of the shared variables that hold a random stream's state."""
