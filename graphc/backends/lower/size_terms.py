"""Evaluating scalar ops on terms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from graphc import scalar
from graphc.backends.ir import sizes
from graphc.backends.ir.dtypes import INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, DType
from graphc.backends.ir.sizes import ScalarFunction, Size, are_plain, larger
from graphc.backends.lower.bodies import body_for
from graphc.backends.maths.scalar_ops import has_expression
from graphc.graph import Constant, Variable
from graphc.graph.traversal import toposort
from graphc.scalar import Composite, Primitive
from graphc.scalar.fused import Reduce, identity_of
from graphc.scalar.op import ScalarOp
from graphc.scalar.type import ScalarVariable

_FIT_INT64 = frozenset([INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32])
_NEVER_OVERFLOWS = 1 << 24


def _at_least(a: Size, b: Size) -> Size:
    """A count that is kept from being negative seldom is, and then stays the term that it was."""
    return max(a, b) if are_plain([b]) and b == 0 else larger(a, b)


_ON_SIZES: dict[ScalarOp, Callable[..., Size]] = {
    scalar.add: operator.add,
    scalar.sub: operator.sub,
    scalar.mul: operator.mul,
    scalar.neg: operator.neg,
    scalar.minimum: sizes.smaller,
    scalar.maximum: _at_least,
    scalar.Cast("int64"): lambda size: size + 0,
}
"""As plain arithmetic, these are quicker at a new shape, and equal ones need no guard."""


def _term(op: ScalarOp, dtypes: tuple[str, ...], dtype: str, *operands: Size) -> Size:
    is_whole = DType.of(dtype) is INT64 and _FIT_INT64.issuperset(map(DType.of, dtypes))
    is_small = all(abs(x) < _NEVER_OVERFLOWS for x in operands if are_plain([x]))
    if op in _ON_SIZES and is_whole and is_small:
        return _ON_SIZES[op](*operands)
    return sizes.apply(ScalarFunction(op, dtypes, dtype), *operands)


def _folded(op: Reduce, x: np.ndarray, dtype: str) -> np.ndarray:
    op.check(x.shape)
    wide = op.acc_dtype
    combine = np.frompyfunc(functools.partial(_term, op.scalar_op, (wide, wide), wide), 2, 1)
    total = _mapped(scalar.Cast(wide), [x], (dtype,), wide)
    for axis in op.axes:
        start = {} if x.shape[axis] else {"initial": identity_of(op.scalar_op, wide).item()}
        total = combine.reduce(total, axis, keepdims=True, **start)
    return _mapped(scalar.Cast(op.dtype), [total], (wide,), op.dtype)


def _mapped(
    op: ScalarOp, operands: Sequence[np.ndarray], dtypes: tuple[str, ...], dtype: str
) -> np.ndarray:
    points = np.broadcast(*operands)
    terms = (_term(op, dtypes, dtype, *point) for point in points)
    return np.fromiter(terms, object).reshape(points.shape)


def body_terms(body: Composite, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Apply a body to arrays of terms. The operands of an op with no formula get guards."""
    values = dict(zip(body.inputs, operands))

    def value(x: ScalarVariable) -> np.ndarray:
        return np.asarray(x.data if isinstance(x, Constant) else values[x]).astype(object)

    for node in body.nodes:
        given, dtypes = [*map(value, node.inputs)], tuple(x.dtype for x in node.inputs)
        if isinstance(node.op, Reduce):
            values[node.out] = _folded(node.op, given[0], dtypes[0])
            continue
        if not (isinstance(node.op, (Primitive, scalar.Cast)) and has_expression(node, True)):
            given = [np.fromiter(map(sizes.fixed, x.flat), object).reshape(x.shape) for x in given]
        values[node.out] = _mapped(node.op, given, dtypes, node.out.dtype)
    return [*map(value, body.outputs)]


def scalar_terms(outputs: Sequence[Variable], given: dict[Variable, np.ndarray]) -> list[Size]:
    """Evaluate a graph of elementwise ops on scalars, from the values of its inputs."""

    def value(x: Variable) -> np.ndarray:
        return x.data if isinstance(x, Constant) else given[x]

    for node in toposort(outputs, list(given)):
        body = body_for(node)
        assert body is not None
        given.update(zip(node.outputs, body_terms(body, [*map(value, node.inputs)])))
    return [value(y).item() for y in outputs]
