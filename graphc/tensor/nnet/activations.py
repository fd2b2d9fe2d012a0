"""Elementwise activation functions."""

from __future__ import annotations

import math
from typing import Any

from graphc import scalar
from graphc.scalar.op import like
from graphc.tensor.arithmetic import as_float, clip
from graphc.tensor.elemwise import Elemwise
from graphc.tensor.special import ndtr
from graphc.tensor.variable import TensorLike, TensorVariable, as_tensor_variable

sigmoid = Elemwise(scalar.sigmoid)
sigmoid_inplace = Elemwise(scalar.sigmoid, {0: 0})
softplus = Elemwise(scalar.softplus)


def relu(x: Any, alpha: Any = 0) -> Any:
    """``x`` where it is positive and ``alpha * x`` elsewhere. The slope at 0 is their mean."""
    x = as_tensor_variable(x)
    if isinstance(alpha, (int, float)) and alpha == 0:
        return scalar.switch(x > 0, x, scalar.switch(x < 0, 0, 0.5 * x))
    return scalar.switch(
        x > 0, x, scalar.switch(x < 0, alpha * x, 0.5 * (1 + as_tensor_variable(alpha)) * x)
    )


def elu(x: Any, alpha: Any = 1) -> Any:
    """``x`` where it is positive, else ``alpha * (exp(x) - 1)``."""
    x = as_tensor_variable(x)
    return scalar.switch(x > 0, x, alpha * scalar.expm1(x))


def selu(x: Any) -> Any:
    """The scaled ``elu`` of Klambauer and others (2017)."""
    return 1.0507009873554804934193349852946 * elu(x, 1.6732632423543772848170429916717)


def gelu(x: TensorLike, approximate: bool = False) -> TensorVariable:
    """``x`` times its normal distribution function, or the usual ``approximate`` form in tanh."""
    (z,) = as_float(x)
    if not approximate:
        return z * ndtr(z)
    return z * scalar.sigmoid(like(z, math.sqrt(8 / math.pi)) * (z + like(z, 0.044715) * z**3))


def silu(x: TensorLike) -> TensorVariable:
    """``x * sigmoid(x)``."""
    (z,) = as_float(x)
    return z * scalar.sigmoid(z)


def softsign(x: Any) -> Any:
    """``x / (1 + abs(x))``."""
    (x,) = as_float(x)
    return x / (1 + abs(x))


def hard_sigmoid(x: Any) -> Any:
    """A ramp of slope 0.2 from 0 to 1."""
    (x,) = as_float(x)
    return clip(x * like(x, 0.2) + like(x, 0.5), 0, 1)


def ultra_fast_sigmoid(x: Any) -> Any:
    """Theano's piecewise approximation of the sigmoid."""
    (x,) = as_float(x)
    half = abs(x) / 2
    middle = like(x, 0.935409070603099) + like(x, 0.0458812946797165) * (half - like(x, 1.7))
    outer = scalar.switch(half < 3, middle, like(x, 0.99505475368673))
    return (scalar.sgn(x) * scalar.switch(half < 1.7, 1.5 * half / (1 + half), outer) + 1) / 2
