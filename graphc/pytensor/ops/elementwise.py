"""Scalar ops, and the ops that map others over axes: ``Elemwise`` and ``Blockwise``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from pytensor.scalar import get_scalar_type
from pytensor.tensor import tensor

import graphc.tensor as T
from graphc import scalar
from graphc.batching import vectorize_graph
from graphc.graph import Variable
from graphc.pytensor.translation import Node, translate, translate_node, translates
from graphc.tensor import TensorVariable as Tensor, special
from graphc.tensor.creation.filled import extent
from graphc.tensor.shaping.shapes import sizes_of
from graphc.tensor.shaping.views import pad_left

_SAME_NAME = """
    ArcCos ArcCosh ArcSin ArcSinh ArcTan ArcTan2 ArcTanh Angle BetaInc Ceil Complex Conj Cos Cosh EQ
    Erf Erfc Erfcinv Erfcx Erfinv Exp Exp2 Expm1 Floor Gamma GammaInc GammaIncC GammaLn GE GT I0 I1
    Identity Imag Invert IsInf IsNan Iv Ive J0 J1 Jv Kve LE LT Log Log10 Log1mexp Log1p Log2 Mod NEQ
    Neg PolyGamma Pow Psi Real Second Sigmoid Sin Sinh Softplus Sqr Sqrt Sub Switch Tan Tanh Trunc
"""

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(scalar, name.lower()) for name in _SAME_NAME.split()},
    "Abs": scalar.abs_,
    "Add": T.Elemwise(scalar.add),
    "AND": T.Elemwise(scalar.and_),
    "Clip": lambda x, low, high: T.switch(x < low, low, T.switch(x > high, high, x)),
    "ComplexFromPolar": T.complex_from_polar,
    "Deg2Rad": T.deg2rad,
    "GammaL": T.gammal,
    "GammaU": T.gammau,
    "I0e": special.i0e,
    "I1e": special.i1e,
    "IntDiv": scalar.int_div,
    "Maximum": T.largest,
    "Minimum": T.smallest,
    "Mul": T.Elemwise(scalar.mul),
    "OR": T.Elemwise(scalar.or_),
    "Rad2Deg": T.rad2deg,
    "Reciprocal": scalar.inv,
    "RoundHalfAwayFromZero": scalar.round_half_away_from_zero,
    "RoundHalfToEven": scalar.round_half_to_even,
    "Sign": scalar.sgn,
    "TriGamma": scalar.tri_gamma,
    "TrueDiv": scalar.true_div,
    "XlogX": lambda x: special.xlogy(x, x),
    "XlogY0": T.arithmetic.xlogy0,
    "XOR": T.Elemwise(scalar.xor),
}


@translates(*_FUNCTIONS)
def scalar_function(node: Node, *operands: Tensor) -> Tensor:
    """Where the two differ on the result's precision, compute in PyTensor's."""
    name = next(kind.__name__ for kind in type(node.op).__mro__ if kind.__name__ in _FUNCTIONS)
    function, dtype = _FUNCTIONS[name], node.outputs[0].dtype
    result = function(*operands)
    if result.dtype == dtype or not dtype.startswith("float") or name == "Switch":
        return result
    return function(*[x if "complex" in x.dtype else T.cast(x, dtype) for x in operands])


@translates("Cast", props="o_type out_type")
def cast(node: Node, x: Tensor) -> Tensor:
    return T.cast(x, node.outputs[0].dtype)


@translates("Composite", props="fgraph")
def composite(node: Node, *operands: Tensor) -> list[Variable]:
    body = node.op.fgraph
    return translate(body.outputs, dict(zip(body.inputs, operands)))


def as_tensors(values: Sequence[Variable]) -> list[Tensor]:
    return [T.as_tensor_variable(x) for x in values]


def stretched(y: Tensor, models: Sequence[Tensor]) -> Tensor:
    """Broadcast a value that does not depend on all of the operands against the rest."""

    def fill(y: Tensor, model: Tensor) -> Tensor:
        y = pad_left(y, model.ndim)
        is_short = any(mine > its for mine, its in zip(y.broadcastable, model.broadcastable))
        return T.fill(model, y) if is_short else y

    return functools.reduce(fill, models, y)


@translates("Elemwise", props="scalar_op inplace_pattern")
def elemwise(node: Node, *operands: Tensor) -> list[Tensor]:
    element = node.op.scalar_op.make_node(*[get_scalar_type(x.dtype)() for x in operands])
    return [stretched(y, operands) for y in as_tensors(translate_node(element, operands))]


@translates("Blockwise", props="core_op signature")
def blockwise(node: Node, *operands: Tensor) -> list[Tensor]:
    depth = node.op.batch_ndim(node)
    cores = [tensor(dtype=x.dtype, shape=x.type.shape[depth:]) for x in node.inputs]
    examples, batches = [], {}
    for x in operands:
        if all(x.broadcastable[:depth]):
            examples.append(x.dimshuffle(range(depth, x.ndim)))
        else:
            examples.append(x.type.clone(shape=x.type.shape[depth:])())
            batches[examples[-1]] = x
    results = as_tensors(translate_node(node.op.core_op.make_node(*cores), examples))
    leads = [extent(sizes_of(x)[:depth]) for x in batches.values()]
    outputs = []
    for core, y in zip(results, vectorize_graph(results, batches)):
        models = [T.shape_padright(lead, core.ndim) for lead in leads]
        outputs.append(stretched(pad_left(y, depth + core.ndim), models))
    return outputs
