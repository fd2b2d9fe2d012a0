"""Theano's older or internal names for tensors, their ops and random streams."""

from __future__ import annotations

from typing import Any

from graphc.tensor import TensorType, inc_subtensor, set_subtensor, sum
from graphc.tensor.blas import Dot22, Dot22Scalar, Gemm
from graphc.tensor.methods import TensorMethods
from graphc.tensor.random import RandomStreams
from graphc.tensor.random.streams import TRUNCATED_DEVIATION
from graphc.tensor.shaping.shapes import MakeVector, ShapeAt
from graphc.tensor.variable import TensorSharedVariable, as_tensor_variable, shared

Tensor, _tensor_py_operators, Shape_i = TensorType, TensorMethods, ShapeAt
ScalarSharedVariable, _shared = TensorSharedVariable, shared
dot22, dot22scalar, gemm, gemm_inplace = Dot22(), Dot22Scalar(), Gemm(), Gemm(inplace=True)
make_vector = MakeVector()


def advanced_set_subtensor1(x: Any, y: Any, indices: Any) -> Any:
    return set_subtensor(as_tensor_variable(x)[indices], y)


def advanced_inc_subtensor1(x: Any, y: Any, indices: Any) -> Any:
    return inc_subtensor(as_tensor_variable(x)[indices], y)


def advanced_subtensor1(x: Any, indices: Any) -> Any:
    return as_tensor_variable(x)[indices]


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
