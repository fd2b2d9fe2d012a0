"""Giving products their BLAS forms."""

from __future__ import annotations

from typing import Any

from graphc import scalar
from graphc.graph import Apply
from graphc.opt.patterns import operands_of
from graphc.opt.rule import rule
from graphc.tensor import Dot, Elemwise, TensorVariable, cast, constant, dot, outer
from graphc.tensor.blas import Dot22, Dot22Scalar, Gemm, Gemv, Ger

_BLAS_DTYPES = ("float32", "float64", "complex64", "complex128")
_TAGS = ("fast_run", "blas")


def _peeled(x: TensorVariable) -> tuple[Any, list[Any]]:
    """Split off the scalar factors of a value that nothing else reads. ``None`` is a minus sign."""
    factors: list[Any] = []
    while len(x.clients) == 1:
        pair = operands_of(x, scalar.mul) or []
        splits = [(None, y) for y in operands_of(x, scalar.neg) or ()] + [
            (a, b) for a, b in zip(pair, pair[::-1]) if all(a.broadcastable) and b.type == x.type
        ]
        if not splits:
            break
        factor, x = splits[0]
        factors.append(factor)
    return x, factors


def _scaled(x: TensorVariable) -> tuple[Any, Any]:
    """Return the same value, and the product of its factors."""
    (x, factors), alpha = _peeled(x), constant(1, dtype=x.dtype)
    for factor in factors:
        alpha = -alpha if factor is None else alpha * cast(factor.dimshuffle(), x.dtype)
    return x, alpha


@rule(Dot, stage="specialize", tags=_TAGS, examples=[lambda x: dot(x, x.T)])
def dot_to_dot22(node: Apply[Dot]) -> Any:
    """A product of two floating-point matrices is a ``Dot22``."""
    if type(node.op) is not Dot or node.out.dtype not in _BLAS_DTYPES:
        return None
    return Dot22()(*node.inputs) if node.inputs[0].ndim == node.inputs[1].ndim == 2 else None


@rule(scalar.mul, stage="specialize", tags=_TAGS, examples=[lambda x, s: Dot22()(x, x.T) * s])
def scale_dot22(node: Apply) -> Any:
    """A scalar factor joins a ``Dot22``, unless it would widen the dtype."""
    for factor, product in (node.inputs, node.inputs[::-1]):
        inner = product.owner
        fits = all(factor.broadcastable) and product.type == node.out.type
        if fits and inner and isinstance(inner.op, Dot22) and len(product.clients) == 1:
            return Dot22Scalar()(*inner.inputs, factor.dimshuffle())
    return None


def _accumulated(z: Any, alpha: Any, x: Any, y: Any, beta: Any) -> Any:
    if x.ndim == y.ndim == 2:
        if x.broadcastable[1] and y.broadcastable[0]:
            return Ger()(z, alpha, x.dimshuffle(0), y.dimshuffle(1), beta)
        return Gemm()(z, alpha, x, y, beta)
    return Gemv()(z, alpha, x, y, beta) if x.ndim == 2 else Gemv()(z, alpha, y.T, x, beta)


@rule(
    scalar.add,
    scalar.sub,
    stage="specialize",
    tags=_TAGS,
    examples=[
        lambda x, y, s: x - s * dot(dot(y, y.T), y),
        lambda x: dot(x, x.sum(0)) - 2 * x.sum(1),
        lambda x: x + outer(x.sum(1), x.sum(0)),
    ],
)
def accumulate_product(node: Apply[Elemwise]) -> Any:
    """``beta * z + alpha * dot(x, y)`` is one ``Gemm``, ``Gemv`` or ``Ger``."""
    if node.out.dtype not in _BLAS_DTYPES or node.out.ndim not in (1, 2):
        return None
    if any(not x.type.is_compatible(node.out.type) for x in node.inputs):
        return None
    sources = [_peeled(x)[0].owner for x in node.inputs]
    if not any(source and isinstance(source.op, (Dot, Dot22Scalar)) for source in sources):
        return None
    terms = [_scaled(x) for x in node.inputs]
    if node.op.scalar_op == scalar.sub:
        terms[1] = terms[1][0], -terms[1][1]
    for (z, beta), (product, alpha) in (terms, terms[::-1]):
        inner = product.owner
        if inner and isinstance(inner.op, (Dot, Dot22Scalar)) and len(product.clients) == 1:
            alpha = alpha * inner.inputs[2] if inner.nin == 3 else alpha
            return _accumulated(z, alpha, inner.inputs[0], inner.inputs[1], beta)
    return None
